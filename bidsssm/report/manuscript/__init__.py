"""What goes into a paper: numbered figures, tables, methods and references, in one Word file."""
