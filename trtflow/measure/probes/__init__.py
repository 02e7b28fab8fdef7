"""A file a probe. Its `probe` takes a `Subject` and its own settings, and gives JSON facts."""
