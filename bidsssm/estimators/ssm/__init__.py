"""The Scaled Subprofile Model."""
