"""A machine file's seconds and rates, in the picoseconds that kernels count."""

PS_PER_SECOND = 10**12
LONGEST_RUN_S = 50 * 86400

UNLIMITED = 1 << 62
# Far past the longest run, yet a few of them add up within 64 bits.
LONGEST_COST_PS = 10**17


def picoseconds(seconds: float) -> int:
    return min(round(seconds * PS_PER_SECOND), LONGEST_COST_PS)


def ps_per_byte(rate: float | None) -> float:
    """Zero if the rate is unlimited. A flop rate gives picoseconds per flop."""
    return PS_PER_SECOND / rate if rate else 0.0


def limit(value: int | None) -> int:
    return UNLIMITED if value is None else value
