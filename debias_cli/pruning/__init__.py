"""Scoring weights, choosing among them, and applying the choice. Tensors in, tensors out."""
