"""An app's parameters: read from its signature and docstring, and set from what the user typed."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypedDict, Union, cast, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, Field, JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from pdes.common import units
from pdes.common.names import nearest, plain_name
from pdes.errors import InputError
from pdes.machine.load import locating_errors
from pdes.machine.schema import Machine

Count = Annotated[int, Field(ge=1, le=2**62)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Efficiency = Annotated[float, Field(gt=0, le=1)]
Buffer = Literal["host", "gpu"]

# Each type's name for users, and how its values are shown.
KNOWN_TYPES: list[tuple[object, str, Callable[..., str]]] = [
    (units.Bytes, "size", units.format_bytes),
    (units.Seconds, "time", units.format_seconds),
    (units.Bandwidth, "bandwidth", units.format_bandwidth),
    (units.Flops, "flop rate", units.format_flops),
    (Count, "whole number from 1", str),
    (Positive, "number above 0", "{:g}".format),
    (NonNegative, "number from 0", "{:g}".format),
    (Share, "number from 0 to 1", "{:g}".format),
    (Efficiency, "number above 0, up to 1", "{:g}".format),
    (int, "whole number", str),
    (float, "number", "{:g}".format),
    (bool, "true|false", lambda value: str(value).lower()),
    (object, "value", str),
]
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class ParameterDescription(TypedDict):
    name: str
    type: str
    choices: list[object]
    required: bool
    default: JsonValue
    default_text: str
    help: str


@dataclass(frozen=True)
class Parameter:
    name: str
    type: object  # without its `| None`
    optional: bool
    default: object  # inspect.Parameter.empty if there is none
    help: str

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def choices(self) -> tuple[object, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    def describe(self) -> ParameterDescription:
        other = "|".join(map(str, self.choices)) or str(getattr(self.type, "__name__", "value"))
        known = [(noun, show) for kind, noun, show in KNOWN_TYPES if kind == self.type]
        noun, show = known[0] if known else (other, str)
        default = None if self.required else self.resolve({})
        return {
            "name": self.name,
            "type": noun,
            "choices": list(self.choices),
            "required": self.required,
            "default": to_json(default),
            "default_text": "" if default is None else show(default),
            "help": self.help,
        }

    def resolve(self, given: Mapping[str, object]) -> object:
        if self.name in given:
            return self.convert(given[self.name])
        if self.required:
            raise InputError(f"the parameter {self.name} has no default; give -p {self.name}=VALUE")
        # A default may be written with its unit, like anything that the user types.
        return self.convert(self.default) if isinstance(self.default, str) else self.default

    def convert(self, given: object) -> object:
        value = given.item() if isinstance(given, np.generic) else given
        value = value.strip() if isinstance(value, str) else value
        if self.optional and str(value).lower() in ("none", "null", ""):
            return None
        if self.choices:
            return self._choose(value)
        base = get_args(self.type)[0] if get_origin(self.type) is Annotated else self.type
        is_known = any(self.type is kind for kind, *_ in KNOWN_TYPES)
        adapter_for = _known_adapter if is_known else _adapter
        try:
            return adapter_for(self.type).validate_python(_untype(value, base))
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "value_error":
                problem = str(first["ctx"]["error"])
            else:
                wording = first["msg"].removeprefix("Input ").partition(",")[0]
                wording = wording.replace("valid integer", "whole number").replace("valid ", "")
                problem = f"{wording.replace('a boolean', 'true or false')}, not {given!r:.60}"
            raise InputError(f"parameter {self.name}: {problem}") from None

    def _choose(self, value: object) -> object:
        for choice in self.choices:
            if plain_name(str(choice)) == plain_name(str(value)):
                return choice
        names = [str(choice) for choice in self.choices]
        raise InputError(
            f"parameter {self.name}: {value!r:.60} is not one of {', '.join(names)}."
            + nearest(str(value), names)
        )


def _adapter(annotation: object) -> TypeAdapter[object]:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(cast(type[object], annotation), config=config)


# An app's own types are made anew each time that it loads, and may not be hashable.
_known_adapter: Callable[[object], TypeAdapter[object]] = cache(_adapter)


def _untype(value: object, base: object) -> object:
    """Read the spellings that pydantic does not: 2e16 or 32,000 for an int, 4,4,8 for a list."""
    if isinstance(value, str) and get_origin(base) in (list, tuple):
        return re.split(r"[\s,x]+", value.strip("[]() "))
    if isinstance(value, str) and base in (int, float) and GROUPED_DIGITS.fullmatch(value):
        value = value.replace(",", "")
    if base is int and isinstance(value, str | float):
        with suppress(InvalidOperation):
            number = Decimal(str(value))
            if number.is_finite() and number.adjusted() < 30 and number == int(number):
                return int(number)
    return value


def to_json(value: object) -> JsonValue:
    return to_jsonable_python(value, fallback=str)


def summary_and_help(build: Callable[..., object]) -> tuple[str, dict[str, str]]:
    """The docstring's text, and the entries of its `Args:` section."""
    text, _, arguments = (inspect.getdoc(build) or "").partition("Args:\n")
    entries = re.findall(r"^ {1,4}(\w+): (.*(?:\n {5,}.*)*)", arguments, re.MULTILINE)
    return text.strip(), {name: " ".join(words.split()) for name, words in entries}


def parameters_of(build: Callable[..., object]) -> list[Parameter]:
    """Every named argument after the job."""
    helps = summary_and_help(build)[1]
    parameters = []
    for item in list(inspect.signature(build, eval_str=True).parameters.values())[1:]:
        if item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
            continue
        kind = item.annotation
        if kind is item.empty:
            has_example = item.default is not None and item.default is not item.empty
            kind = type(item.default) if has_example else object
        parts = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
        if len(parts) == 2 and NoneType in parts:
            kind = parts[parts[0] is NoneType]
        optional = NoneType in parts or item.default is None
        parameters.append(
            Parameter(item.name, kind, optional, item.default, helps.get(item.name, ""))
        )
    return parameters


def with_defaults(parameters: list[Parameter], machine: Machine, app: str) -> list[Parameter]:
    """The parameters, with the defaults that the machine has for this app."""
    with locating_errors(machine):
        try:
            values = by_name(parameters, machine.apps.get(app, {}), app)
            return [
                replace(one, default=one.resolve(values)) if one.name in values else one
                for one in parameters
            ]
        except InputError as error:
            raise InputError(f"apps.{app}: {error}") from None


def resolve(parameters: list[Parameter], given: Mapping[str, object], app: str) -> dict[str, Any]:
    """A value for every parameter."""
    chosen = by_name(parameters, given, app)
    return {parameter.name: parameter.resolve(chosen) for parameter in parameters}


def by_name(
    parameters: list[Parameter], given: Mapping[str, object], app: str
) -> dict[str, object]:
    """The given values, under the parameters' own spellings."""
    names = {plain_name(parameter.name): parameter.name for parameter in parameters}
    names |= {name: name for name in names.values()}
    known = [parameter.name for parameter in parameters]
    chosen = {}
    for key, value in given.items():
        name = names.get(key) or names.get(plain_name(str(key)))
        if name is None:
            hint = nearest(str(key), known) or f" It has: {', '.join(known) or 'none'}."
            raise InputError(f"{app} has no parameter {key}.{hint}")
        if name in chosen:
            raise InputError(f"the parameter {name} is given twice")
        chosen[name] = value
    return chosen
