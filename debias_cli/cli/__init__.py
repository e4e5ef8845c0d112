"""The command line: options in, tables and progress out. Nothing here imports torch at the top."""
