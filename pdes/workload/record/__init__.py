"""Record an unmodified MPI program through the profiling interface."""
