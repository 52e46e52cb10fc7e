"""Sweeps, plots, reports and calibration."""
