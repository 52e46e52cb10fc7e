"""Predicts timings that were measured on real machines. `python -m validation` runs it."""
