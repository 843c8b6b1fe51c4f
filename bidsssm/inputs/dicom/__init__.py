"""DICOM as archives export it, read in memory: its people, studies, series and voxels."""
