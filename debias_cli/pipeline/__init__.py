"""The stages, the run folder, and the public functions that compose them."""
