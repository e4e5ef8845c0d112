"""Writing the chosen model as the files that users ship."""
