"""Answering an `apply` from the receipt of an identical one that found nothing to do, without loading the pipeline."""
