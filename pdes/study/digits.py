"""Writes a result's numbers, with no more digits than its range supports."""

import math

from pdes.common.units import format_seconds
from pdes.result import Result

FEWEST_DIGITS, MOST_DIGITS = 2, 4


def supported_digits(value: float, low: float, high: float) -> int:
    """The last digit is worth at most a third of the distance to the range's nearer end."""
    margin = min(value - low, high - value)
    if margin <= 0:
        return MOST_DIGITS
    digits = math.floor(math.log10(value)) - math.floor(math.log10(margin / 3)) + 1
    return min(max(digits, FEWEST_DIGITS), MOST_DIGITS)


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def supported(value: float, result: Result) -> float:
    """Rounded to as many digits as the result's runtime gets."""
    return rounded(value, supported_digits(result.runtime_s, *result.range_s))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def time_and_range(runtime_s: float, low_s: float, high_s: float) -> tuple[str, str]:
    digits = supported_digits(runtime_s, low_s, high_s)
    runtime, low, high = (format_seconds(rounded(s, digits)) for s in (runtime_s, low_s, high_s))
    return runtime, f"{low} to {high}"
