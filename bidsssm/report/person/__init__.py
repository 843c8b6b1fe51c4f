"""One person's page, in the order of a clinical report."""
