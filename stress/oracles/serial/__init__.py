"""Comparing a run's outcome with those of the calls made one after another."""
