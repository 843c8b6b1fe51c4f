"""A simulated cohort."""
