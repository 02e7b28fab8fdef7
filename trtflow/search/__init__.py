"""`tune`: a search for the fastest recipe, above the executor."""
