"""Regional volume, thickness and area from FreeSurfer 5 to 8 and FastSurfer."""
