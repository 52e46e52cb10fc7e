"""The failures that users see as a message instead of a traceback."""


class PdesError(Exception):
    """A failure with a message written for the user."""

    exit_status = 1


class InputError(PdesError, ValueError):
    """Something the user gave is wrong. The message names the cause and the place."""

    exit_status = 2


class DeadlockError(PdesError):
    """The workload's ranks wait for each other for ever."""


class RoutingDeadlockError(PdesError):
    """Packets wait for each other's buffers for ever."""
