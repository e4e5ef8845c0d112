"""Reading any data set as a `Manifest`, and loading a manifest's rows in batches."""
