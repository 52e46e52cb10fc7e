"""Looks parts up in a machine's prices, and in the bundled list for what those leave out."""

import math
from functools import cache
from pathlib import Path

import yaml

from pdes.common.units import parse_bandwidth
from pdes.errors import InputError
from pdes.network.bill.keys import Prices

# A link may be this much faster than its parts' nominal speed.
SPEED_TOLERANCE = 1.01


@cache
def bundled_prices() -> Prices:
    text = Path(__file__).with_name("prices.yaml").read_text(encoding="utf-8")
    return Prices.model_validate(yaml.safe_load(text))


def format_speed(bandwidth: float) -> str:
    return f"{bandwidth * 8 / 1e9:.4g} Gb/s"


def format_money(amount: float, currency: str) -> str:
    """To three digits, which is more than any price list supports."""
    for scale, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")):
        if float(f"{amount:.3g}") >= scale or scale == 1:
            digits = f"{amount / scale:.3g}{suffix}"
            break
    return f"${digits}" if currency == "USD" else f"{digits} {currency}"


class PriceList:
    """It remembers whether any price that it gave came from the bundled list."""

    def __init__(self, prices: Prices) -> None:
        self.currency = prices.currency
        self.own, self.bundled = _by_speed(prices), _bundled_by_speed()
        self.is_estimate = False

    def parts_for(self, bandwidth: float) -> tuple[float, int]:
        """The slowest speed on sale that is fast enough, or else several of the fastest."""
        speeds = sorted(self.own.keys() | self.bundled.keys())
        speed = next((one for one in speeds if bandwidth <= one * SPEED_TOLERANCE), speeds[-1])
        return speed, math.ceil(bandwidth / speed / SPEED_TOLERANCE)

    def price(self, bandwidth: float, key: str) -> float:
        speed, count = self.parts_for(bandwidth)
        if key not in self.own.get(speed, {}):
            self.is_estimate = True
            if self.currency != bundled_prices().currency:
                raise _missing(speed, key, f"prices are not in {self.currency}")
        return count * self._value(speed, key)

    def power_w(self, bandwidth: float, key: str) -> float:
        speed, count = self.parts_for(bandwidth)
        return count * self._value(speed, f"{key}_w")

    def copper_reach_m(self, bandwidth: float) -> float:
        return self._value(self.parts_for(bandwidth)[0], "copper_reach_m")

    def _value(self, speed: float, key: str) -> float:
        values = self.bundled.get(speed, {}) | self.own.get(speed, {})
        if key not in values:
            raise _missing(speed, key, "list does not have that speed")
        return values[key]


def _by_speed(prices: Prices) -> dict[float, dict[str, float]]:
    """Two spellings of one speed are one entry, in which the later wins."""
    speeds: dict[float, dict[str, float]] = {}
    for name, parts in prices.speeds.items():
        speeds.setdefault(parse_bandwidth(name), {}).update(parts.model_dump(exclude_none=True))
    return speeds


@cache
def _bundled_by_speed() -> dict[float, dict[str, float]]:
    return _by_speed(bundled_prices())


def _missing(speed: float, key: str, reason: str) -> InputError:
    return InputError(f"prices.speeds needs {key} for {format_speed(speed)}: the bundled {reason}")
