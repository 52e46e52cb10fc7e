"""Which nodes a job gets, and which rank runs where."""
