"""The graphical lasso, and the graphs that it gives."""
