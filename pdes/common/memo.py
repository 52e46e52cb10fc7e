"""Remembers the latest few results of some work, for the next run in the same process."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Unlike `lru_cache`, it takes a key apart from the work, and can leave out large results."""

    def __init__(self, length: int, is_small: Callable[[Value], bool] = lambda _: True) -> None:
        self._length, self._is_small = length, is_small
        self._values: dict[Hashable, Value] = {}

    def get(self, key: Hashable | None, work: Callable[[], Value]) -> Value:
        """A key stands for all that the work depends on. It is None if that cannot be known."""
        value = self._values.pop(key, None)
        if value is None:
            value = work()
        if key is not None and self._is_small(value):
            self._values = dict([*self._values.items(), (key, value)][-self._length :])
        return value
