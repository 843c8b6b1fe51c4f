"""Regional volume, thickness and area from FreeSurfer 5 to 8 and FastSurfer."""

from bidsssm.inputs.freesurfer_measures import Measure, Measures
from bidsssm.inputs.freesurfer_stats import read_subject
from bidsssm.inputs.freesurfer_subjects import find_subjects
from bidsssm.inputs.freesurfer_tables import read_stats_tables

__all__ = ["Measure", "Measures", "find_subjects", "read_stats_tables", "read_subject"]
