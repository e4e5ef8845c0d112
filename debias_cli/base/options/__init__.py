"""The options, each declared once. Nothing here imports torch."""
