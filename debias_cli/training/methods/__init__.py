"""A file for each method: its recipe and its own settings. None imports torch at the top."""
