"""The work of each command, a file each."""
