"""From a cohort and its measurements to a result. Nothing here sees a file."""
