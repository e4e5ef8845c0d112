"""The methods, and the one training loop that they share."""
