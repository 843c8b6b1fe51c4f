"""Tables as people save them, and what they say about each scan."""
