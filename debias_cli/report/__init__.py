"""Results as tables, Markdown, JUnit XML and a page. Data in, text out."""
