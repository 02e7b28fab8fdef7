"""Timing, the probes, and what follows from their figures."""
