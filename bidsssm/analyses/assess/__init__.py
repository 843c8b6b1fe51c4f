"""After a fit: validation, scoring, and the statistics of the scores."""
