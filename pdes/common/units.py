"""Quantities as people write them, such as `175 MB/s`, `4KiB` and `0.1 us`.

Text always needs its unit, except a size, which is in bytes without one. A Python number is in
bytes, seconds, bytes/s or flop/s; a machine's keys refuse one for a time or a rate.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Annotated, NoReturn

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from pdes.errors import InputError

# Pass this as pydantic's `context` to treat numbers as strictly as text.
UNITS_REQUIRED = {"units_required": True}

QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(.*)")
DECIMAL = {prefix: Decimal(1000) ** n for n, prefix in enumerate(["", *"kMGTPE"])}
BINARY = {f"{prefix}i": Decimal(1024) ** n for n, prefix in enumerate("KMGTP", 1)}
PREFIXES = {**DECIMAL, "K": DECIMAL["k"], **BINARY, "ki": BINARY["Ki"]}
BYTES_IN = {"B": 1, "byte": 1, "bytes": 1, "Byte": 1, "Bytes": 1, "b": 8, "bit": 8, "bits": 8}
SIZES = {p + name: scale / per for p, scale in PREFIXES.items() for name, per in BYTES_IN.items()}
RATES = {unit + per: scale for unit, scale in SIZES.items() for per in ("/s", "/sec", "ps")}
SHORT_TIMES = {f"{p}s": Decimal(1000) ** -n for n, p in enumerate(["", *"munp"])}
TIMES = {unit + end: scale for unit, scale in SHORT_TIMES.items() for end in ("", "ec")}
TIMES |= {"min": Decimal(60), "h": Decimal(3600)}
FLOP_RATES = {
    prefix.lower() + name: scale
    for prefix, scale in DECIMAL.items()
    for name in ("flop/s", "flops", "flops/s")
}


@dataclass(frozen=True, eq=False)
class Dimension:
    """One kind of quantity: the units that it is read in, and those that it is written in."""

    noun: str
    examples: str
    units: dict[str, Decimal]
    written: dict[str, Decimal]
    smallest: float
    largest: float
    any_case: bool = False

    def parse(self, value: object) -> float:
        if isinstance(value, Real) and not isinstance(value, bool):
            amount = float(value) if abs(value) < 1e300 else math.inf  # type: ignore[operator]
        else:
            amount = self._read(value) if isinstance(value, str) else self._refuse(value)
        if not self.smallest <= amount <= self.largest:
            low, high = self.format(self.smallest), self.format(self.largest)
            raise InputError(f"{value} is out of range: a {self.noun} is from {low} to {high}")
        return amount

    def _refuse(self, value: object) -> NoReturn:
        raise InputError(f"{value!r:.60} is not a {self.noun}, such as {self.examples}")

    @lru_cache(maxsize=1024)  # noqa: B019 (dimensions last as long as the process)
    def _read(self, value: str) -> float:
        match = QUANTITY.fullmatch(value.strip()) or self._refuse(value)
        number = Decimal(match[1].replace("_", ""))
        # Keyboards give either the micro sign or the Greek letter.
        unit = re.sub("[\u00b5\u03bc]", "u", "".join(match[2].split()))
        scale = self.units.get(unit.lower() if self.any_case else unit)
        if scale is not None:
            return float(number * scale)
        if not unit and number == 0:
            return 0.0
        problem = f"has the unknown unit {match[2]!r}" if unit else "needs a unit"
        raise InputError(f"{value!r:.60} {problem}: write a {self.noun} like {self.examples}")

    def format(self, value: float, exact: bool = False) -> str:
        """In the largest unit that fits: to four digits, or so that it reads back the same."""
        return self._write(str(value) if exact else f"{value:.4g}")

    @lru_cache(maxsize=1024)  # noqa: B019
    def _write(self, digits: str) -> str:
        amount = Decimal(digits)
        by_size = sorted(self.written, key=self.written.__getitem__, reverse=True)
        unit = next((u for u in by_size if self.written[u] <= abs(amount)), by_size[-1])
        unit = unit if amount else next(iter(self.written))
        return f"{(amount / self.written[unit]).normalize():f} {unit}"


def _with_prefixes(unit: str) -> dict[str, Decimal]:
    return {prefix + unit: scale for prefix, scale in DECIMAL.items()}


SIZE = Dimension(
    "size", "256 B, 4 KiB or 1.5 MB", {**SIZES, "": Decimal(1)}, _with_prefixes("B"), 0, 1e18
)
TIME = Dimension("time", "100 ns, 0.1 us or 2 ms", TIMES, SHORT_TIMES, 0, 1e6, any_case=True)
BANDWIDTH = Dimension(
    "bandwidth", "175 MB/s (bytes) or 1.4 Gb/s (bits)", RATES, _with_prefixes("B/s"), 1, 1e21
)
FLOP_RATE = Dimension(
    "flop rate", "5.6 Gflop/s", FLOP_RATES, _with_prefixes("flop/s"), 1, 1e21, any_case=True
)

WATTS = {"W": Decimal(1), "kW": Decimal(10**3), "MW": Decimal(10**6)}
POWER = Dimension("power", "750 W, 300 kW or 1.2 MW", WATTS, WATTS, 0, 1e18)

parse_watts, format_watts = POWER.parse, POWER.format
parse_seconds, format_seconds = TIME.parse, TIME.format
parse_bandwidth, format_bandwidth = BANDWIDTH.parse, BANDWIDTH.format
parse_flops, format_flops = FLOP_RATE.parse, FLOP_RATE.format


def parse_bytes(value: object) -> int:
    amount = SIZE.parse(value)
    if not amount.is_integer():
        raise InputError(f"{value} is not a whole number of bytes")
    return int(amount)


def format_bytes(value: float, exact: bool = False) -> str:
    """Binary units for a round number of them, and decimal units otherwise."""
    for prefix, scale in reversed(BINARY.items()):
        count, rest = divmod(value, int(scale))
        if 0 < count < 1024 and not rest:
            return f"{int(count)} {prefix}B"
    return f"{value} B" if exact and value % 1000 else SIZE.format(value, exact)


def _validator(parse: Callable[[object], float]) -> PlainValidator:
    def validate(value: object, info: ValidationInfo) -> float:
        is_bare = info.context == UNITS_REQUIRED and isinstance(value, Real)
        return parse(str(value) if is_bare else value)

    return PlainValidator(validate)


def _serializer(write: Callable[[float, bool], str]) -> PlainSerializer:
    return PlainSerializer(lambda value: write(value, True), when_used="json")


def _schema(dimension: Dimension) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "number"], "format": dimension.noun})


Bytes = Annotated[int, _validator(parse_bytes), _serializer(format_bytes), _schema(SIZE)]
Seconds = Annotated[float, _validator(parse_seconds), _serializer(format_seconds), _schema(TIME)]
Bandwidth = Annotated[
    float, _validator(parse_bandwidth), _serializer(format_bandwidth), _schema(BANDWIDTH)
]
Flops = Annotated[float, _validator(parse_flops), _serializer(format_flops), _schema(FLOP_RATE)]
Watts = Annotated[float, _validator(parse_watts), _serializer(format_watts), _schema(POWER)]
