"""Any data set as one `Manifest`, and manifests as batches."""
