"""Scoring models on the validation rows and choosing one, as pure functions of arrays."""
