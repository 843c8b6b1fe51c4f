"""One module or package per method: its settings, and `derive`."""
