"""Apps and traces, and the program tables that both become."""
