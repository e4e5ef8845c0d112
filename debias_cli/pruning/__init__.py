"""Masks and the losses that train them. Tensors in, tensors out."""
