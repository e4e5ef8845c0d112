"""The run folder: what it holds, whether that is up to date, and who may write to it."""
