"""Dividing the rows into groups that follow or break a shortcut, as functions of arrays."""
