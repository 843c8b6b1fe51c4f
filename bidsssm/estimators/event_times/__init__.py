"""Times to an event: the Cox model, concordance, and the prognostic pattern."""
