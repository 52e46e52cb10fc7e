"""Predict how long a parallel program takes on a supercomputer."""

__version__ = "0.1.0"
