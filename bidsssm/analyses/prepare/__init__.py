"""Before a fit: which columns are used, and whether each scan belongs."""
