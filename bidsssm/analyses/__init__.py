"""One module per method: its settings, and cohort to result."""
