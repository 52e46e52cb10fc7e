"""Writes the reference of machine keys, and their JSON Schema, from the schema itself.

`python -m pdes.machine.reference docs` refreshes both.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from pydantic.json_schema import JsonSchemaValue

from pdes.common.sections import Section
from pdes.machine import schema
from pdes.machine.complaints import sections

EXTENDS = {"type": "string", "description": "A machine to start from: a bundled name or a path."}
TYPE_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}
HEADING = """# Machine keys

Every key of a [machine file](machines.md). A cost that is left out is zero, and a limit that is
left out is absent. `python -m pdes.machine.reference docs` writes this page, and
[machine.schema.json](machine.schema.json) for editors.
"""


def json_schema() -> JsonSchemaValue:
    whole = schema.Machine.model_json_schema()
    named = {**whole["$defs"], "Machine": whole}
    for kind in _all_sections(schema.Machine):
        for name, text in _descriptions(kind).items():
            named[kind.__name__]["properties"][name]["description"] = text
    for section in named.values():
        # A file that extends another may leave out any key.
        section.pop("required", None)
        for key in section["properties"].values():
            key.pop("title", None)
            if "$ref" in key:
                key.pop("default", None)
    whole["properties"] = {"extends": EXTENDS, **whole["properties"]}
    return whole


def _descriptions(section: type[Section]) -> dict[str, str]:
    """The text under each key. A key that several topologies share has each one's text."""
    texts: dict[str, str] = {}
    for base in reversed(section.__mro__[: section.__mro__.index(Section)]):
        for key, text in _docstrings(base):
            texts[key] = f"{texts.get(key, '')} {text}".strip()
    return texts


def _docstrings(section: type) -> Iterator[tuple[str, str]]:
    """Pydantic could read them itself, but that would slow every start."""
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    for statement, following in pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                yield key, text


def _all_sections(section: type[Section]) -> set[type[Section]]:
    inner = {kind for key in section.model_fields.values() for kind in sections(key.annotation)}
    return {section}.union(*map(_all_sections, inner))


def key_reference() -> str:
    whole = json_schema()
    pending, seen = [("", whole)], {"#/$defs/Link"}
    lines = [HEADING]
    while pending:
        path, section = pending.pop(0)
        lines += [f"## `{path}`" if path else "## Top level", ""]
        lines += [section["description"], ""] if "description" in section else []
        lines += ["| Key | Value | Meaning |", "|---|---|---|"]
        inner = []
        for name, key in section["properties"].items():
            lines.append(f"| `{name}` | {_value(key)} | {_meaning(name, key, path)} |")
            for reference in set(_references(key)) - seen:
                seen.add(reference)
                inner.append((f"{path}.{name}".lstrip("."), whole["$defs"][reference[8:]]))
        pending = inner + pending
        lines.append("")
    return "\n".join(lines)


def _meaning(name: str, key: JsonSchemaValue, path: str) -> str:
    fallback = f"As `mpi.{name}`." if path == "mpi.protocols" else ""
    default = key.get("default")
    return key.get("description", fallback) + (
        f" Default {json.dumps(default)}." if default else ""
    )


def _references(key: object) -> Iterator[str]:
    if isinstance(key, dict) and "$ref" in key:
        yield key["$ref"]
    elif isinstance(key, dict | list):
        for part in key.values() if isinstance(key, dict) else key:
            yield from _references(part)


def _value(key: JsonSchemaValue) -> str:
    match key:
        case {"anyOf": choices}:
            return ", or ".join(_value(one) for one in choices if one != {"type": "null"})
        case {"$ref": reference}:
            return "`bandwidth`, `latency`" if reference.endswith("/Link") else "section"
        case {"enum": words}:
            return ", ".join(f"`{word}`" for word in words)
        case {"format": quantity}:
            return quantity
        case {"items": item} | {"prefixItems": [item, *_]}:
            return f"list ({_value(item)})"
        case {"additionalProperties": dict(item)}:
            return f"by name: {_value(item)}"
    return TYPE_WORDS.get(key["type"]) or key["type"]


def pages() -> dict[str, str]:
    return {
        "machine-keys.md": key_reference(),
        "machine.schema.json": json.dumps(json_schema(), separators=(",", ":")) + "\n",
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(sys.argv[1]) / name).write_text(text, encoding="utf-8")
