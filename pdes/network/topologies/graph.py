"""Any graph."""
