"""Metrics on true groups, and the selection score on inferred ones."""
