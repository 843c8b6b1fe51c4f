"""SSM/PCA patterns."""
