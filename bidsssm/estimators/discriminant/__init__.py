"""Linear classifiers of scans, and the second stage of a differential diagnosis."""
