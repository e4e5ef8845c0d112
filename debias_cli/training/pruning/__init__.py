"""Scoring weights, choosing which to prune, and applying the choice."""
