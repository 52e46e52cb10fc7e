"""Random numbers as hashes: there is no generator state to roll back or to share."""

import math

from pdes.engine.primitives import wrapping_product
from pdes.jit import inline, kernel

MASK = (1 << 63) - 1


@inline
def mix(key: int, value: int) -> int:
    """A well-spread, non-negative hash of two integers."""
    bits = wrapping_product(value, 0x1E3779B97F4A7C15) ^ key ^ 0x2545F4914F6CDD1D
    bits = wrapping_product(bits, 0x3F58476D1CE4E5B9) & MASK
    bits = wrapping_product(bits ^ (bits >> 31), 0x14D049BB133111EB) & MASK
    return bits ^ (bits >> 29)


@inline
def below(bits: int, count: int) -> int:
    """An integer from 0 to count - 1, for a count under 2**31."""
    return ((bits >> 31) * count) >> 32


@inline
def uniform(bits: int) -> float:
    """A number strictly between 0 and 1."""
    return ((bits >> 11) + 0.5) * 2.0**-52


@inline
def exponential(bits: int) -> float:
    """An exponential draw with a mean of 1."""
    return -math.log(uniform(bits))


@kernel
def normal(bits: int) -> float:
    return math.sqrt(2 * exponential(bits)) * math.cos(2 * math.pi * uniform(mix(bits, 1)))


@kernel
def lognormal(bits: int, deviation: float) -> float:
    """A positive draw with a mean of 1 and this standard deviation."""
    variance = math.log(1.0 + deviation * deviation)
    return math.exp(math.sqrt(variance) * normal(bits) - variance / 2)
