"""The event queue, the event loop, rollback and workers. It knows nothing of networks or ranks."""
