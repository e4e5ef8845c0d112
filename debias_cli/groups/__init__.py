"""Where groups come from. Arrays in, arrays out."""
