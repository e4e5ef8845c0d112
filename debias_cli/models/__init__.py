"""A checkpoint as one `Classifier`, and back."""
