"""All that is particular to texts: reading and tokenising them, their attributes and edits."""
