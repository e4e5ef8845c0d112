"""The work of each command, with one file for each."""
