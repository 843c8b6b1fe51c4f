"""Finding and reading what the user has: datasets, images, tables, atlases."""
