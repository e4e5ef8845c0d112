"""The run folder: its record, its stored features and its candidates."""
