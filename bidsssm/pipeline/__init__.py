"""The steps of a derivation and of scoring, which every command and the API run."""
