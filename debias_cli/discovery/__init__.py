"""Finding the groups that a shortcut makes. Arrays in, arrays out."""
