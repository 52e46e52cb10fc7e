"""Turns the schema's complaints into messages that name the file, the line and the likely fix."""

from collections.abc import Iterator
from typing import get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pdes.common.names import nearest
from pdes.common.sections import Section
from pdes.machine.document import Document, KeyPath
from pdes.machine.schema import Machine

MAX_SHOWN = 5
WORDING = {
    "model_type": "should be a section of keys",
    "dict_type": "should be a section of keys",
    "list_type": "should be a list, such as [a, b]",
    "tuple_type": "should be a list, such as [a, b]",
    "int_parsing": "should be a whole number",
    "int_type": "should be a whole number",
    "int_from_float": "should be a whole number",
    "bool_parsing": "should be true or false",
    "bool_type": "should be true or false",
}


def sections(annotation: object) -> list[type[Section]]:
    """The sections that a key of this type can hold."""
    if get_origin(annotation) is None and isinstance(annotation, type):
        return [annotation] if issubclass(annotation, Section) else []
    return [section for part in get_args(annotation) for section in sections(part)]


def all_keys(section: type[Section] = Machine, path: KeyPath = ()) -> Iterator[KeyPath]:
    for name, field in section.model_fields.items():
        yield (*path, name)
        for inner in sections(field.annotation):
            yield from all_keys(inner, (*path, name))


def explain(error: ValidationError, document: Document, root: type[Section] = Machine) -> str:
    # An unknown key comes first, since it is often why another is missing.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    lines: dict[KeyPath, str] = {}
    for problem in problems:
        path = _path_in(document.data, problem["loc"], problem["type"] == "missing")
        # Each branch of a union complains; the one that got furthest in is the one meant.
        lines = {other: line for other, line in lines.items() if other != path[: len(other)]}
        if not any(other[: len(path)] == path for other in lines):
            lines[path] = f"{document.place(path)}: {_describe(problem, path, root)}"
        if len(lines) == MAX_SHOWN:
            break
    return "\n".join(lines.values())


def _path_in(data: object, location: tuple[int | str, ...], is_missing: bool) -> KeyPath:
    """Pydantic's location, less the labels that it adds for the branches of a union."""
    path = []
    for step in location:
        inside = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(inside, dict) and step in inside:
            data = inside[step]
            path.append(str(step))
    return (*path, str(location[-1])) if is_missing else tuple(path)


def _describe(problem: ErrorDetails, path: KeyPath, root: type[Section]) -> str:
    key, kind = ".".join(path), problem["type"]
    if kind == "extra_forbidden":
        return f"unknown key {key}.{_suggest_key(path, root)}"
    if kind == "missing":
        return f"{key} is missing"
    if kind == "value_error":
        return f"{key}: {problem['ctx']['error']}"
    wording = WORDING.get(kind, problem["msg"].removeprefix("Input "))
    return f"{key} {wording[0].lower()}{wording[1:]}, not {problem['input']!r:.60}"


def _suggest_key(path: KeyPath, root: type[Section]) -> str:
    keys = [("extends",), *all_keys()] if root is Machine else list(all_keys(root))
    section = tuple(step for step in path[:-1] if any(step in key for key in keys))
    siblings = [key[-1] for key in keys if key[:-1] == section]
    elsewhere = [".".join(key) for key in keys if key[-1] == path[-1]]
    if path == ("extends",) and root is Machine:
        return " Only a file can extend a machine."
    if tuple(path[-1].split(".")) in keys:
        return " In a file, nest the parts of a dotted key."
    if elsewhere:
        return nearest(".".join(path), elsewhere) or f" Did you mean {elsewhere[0]}?"
    return nearest(path[-1], siblings) or f" The keys here are {', '.join(siblings)}."
