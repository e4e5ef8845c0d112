"""Opening any checkpoint as a `Classifier`, and writing it back in its own format."""
