"""Measuring a model on labelled rows, and judging its figures against gates."""
