"""Opening MODEL and DATA together, and checking that they fit each other."""
