"""Presents results as sentences, tables, Markdown, JUnit XML and HTML."""
