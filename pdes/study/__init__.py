"""What takes many runs, or presents them: sweeps, searches, calibration, plots and reports."""
