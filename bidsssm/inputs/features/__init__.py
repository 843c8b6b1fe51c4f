"""Each kind of features: found, checked, and gathered into measurements."""
