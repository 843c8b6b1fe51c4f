"""The ways in. Each reader builds a `ScanTable`, and nothing after it knows which one did."""
