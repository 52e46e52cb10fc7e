"""Groups rows by combinations of whole numbers."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.arrays import Floats, Integers
from pdes.workload.traces.calls import occurrences, starts_of

Hashes = NDArray[np.uint64]


def numbered(*keys: NDArray[np.generic]) -> Integers:
    """For each entry, how many earlier ones have the same keys."""
    return occurrences(grouped(*keys))


def grouped(*keys: NDArray[np.generic]) -> Integers:
    """A number from 0 for each distinct combination of keys."""
    return np.unique(mixed(*keys), return_inverse=True)[1]


def mixed(*keys: NDArray[np.generic]) -> Hashes:
    """A 64-bit hash of each combination of keys, which are whole numbers."""
    state = np.ones(len(keys[0]), np.uint64)
    for key in keys:
        state = (state + key.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(32)
    return state


def sums_before(hashes: Hashes) -> Hashes:
    """The difference of two of these is a hash of the entries between, in any order."""
    return np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])


def firsts(group: Integers) -> Integers:
    """The first entry of each group."""
    return np.unique(group, return_index=True)[1]


def largest(group: Integers, values: NDArray[np.number]) -> Floats:
    """The largest value of each group."""
    found = np.full(group.max(initial=-1) + 1, -np.inf)
    np.maximum.at(found, group, values.astype(float))
    return found


def means(group: Integers, values: NDArray[np.number]) -> Floats:
    return np.bincount(group, values.astype(float)) / np.bincount(group)


def are_alike(group: Integers, values: NDArray[np.number]) -> NDArray[np.bool_]:
    """For each group, whether all its values are equal."""
    return largest(group, values) == -largest(group, -values.astype(float))


def quantiles(group: Integers, values: Floats, share: float) -> Floats:
    """For each entry, the value that this share of its group's values lie below."""
    ordered, counts = values[np.lexsort((values, group))], np.bincount(group)
    places = starts_of(counts)[:-1] + share * (counts - 1)
    return np.interp(places, np.arange(len(ordered)), ordered)[group]
