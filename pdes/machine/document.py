"""Reads YAML as plain data, and remembers the line that each key came from."""

import pickle
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import yaml

from pdes.common.text_files import read_text
from pdes.errors import InputError

MAX_FILE_BYTES = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
KeyPath = tuple[str, ...]
MERGE_TAG = "tag:yaml.org,2002:merge"
# YAML 1.1 reads 010 as eight and 1:30 as ninety. Such values stay text, for the schema to read.
PLAIN_INTEGER = re.compile(r"[-+]?(0|[1-9][\d_]{0,30})")


class Mark(Protocol):
    line: int  # PyYAML's two parsers each have a class for this


@dataclass
class Places:
    """The place in the user's input of each key and list item."""

    # Two machines are equal wherever they were written.
    places: dict[KeyPath, str] = field(default_factory=dict, compare=False)

    def place(self, path: KeyPath) -> str:
        """Where a key was given, or else the nearest section that contains it."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, "the machine")


@dataclass(kw_only=True)
class Document(Places):
    data: Any


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, MAX_FILE_BYTES), str(path))


def parse_yaml(text: str, origin: str, numbered: bool = True) -> Document:
    """`origin` names the text in messages, with a line number if it is `numbered`."""
    document: Document = pickle.loads(_parsed(text, origin, numbered))
    return document


@lru_cache(maxsize=32)
def _parsed(text: str, origin: str, numbered: bool) -> bytes:
    """A sweep reads one file for each point. It is pickled, so that each caller gets a copy."""
    reader = _Reader(origin, numbered)
    text = text.replace("\u00a0", " ")  # as in text pasted from a web page
    try:
        reader.check_depth(text)
        root = yaml.compose(text, Loader)
        return pickle.dumps(Document(reader.places, data=root and reader.convert(root, ())))
    except yaml.MarkedYAMLError as error:
        raise InputError(reader.explain(error, text)) from None
    except yaml.YAMLError:
        raise InputError(f"{origin}: not YAML text; it holds control characters") from None


class _Reader:
    def __init__(self, origin: str, numbered: bool) -> None:
        self.origin, self.numbered = origin, numbered
        self.places: dict[KeyPath, str] = {(): origin}
        self.values = 0

    def at(self, mark: Mark | None) -> str:
        return f"{self.origin}, line {mark.line + 1}" if self.numbered and mark else self.origin

    def explain(self, error: yaml.MarkedYAMLError, text: str) -> str:
        message = f"{self.at(error.problem_mark)}: not valid YAML: {error.problem}"
        lines = text.splitlines()
        if error.problem_mark and "\t" in "".join(lines[error.problem_mark.line :][:1]):
            return f"{message}. Indent with spaces, not tabs"
        if error.context_mark and self.numbered:
            return f"{message} ({error.context} from line {error.context_mark.line + 1})"
        return message

    def check_depth(self, text: str) -> None:
        """Composing recurses in C, so deep nesting has to be refused before it starts."""
        depth = 0
        for event in yaml.parse(text, Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{self.at(event.start_mark)}: nested over {MAX_DEPTH} deep")

    def convert(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> object:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.at(node.start_mark)}: with aliases expanded, this passes the limit of "
                f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        if node.tag.startswith(("!", "tag:yaml.org,2002:python")):
            raise InputError(f"{self.at(node.start_mark)}: tags such as {node.tag} are not read")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, path, depth + 1)
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        items = []
        for index, item in enumerate(node.value):
            self.places[(*path, str(index))] = self.at(item.start_mark)
            items.append(self.convert(item, (*path, str(index)), depth + 1))
        return items

    def mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key, value in node.value:
            place = self.at(key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a name")
            if key.tag == MERGE_TAG:
                shared = self.convert(value, path, depth)
                for part in shared if isinstance(shared, list) else [shared]:
                    if not isinstance(part, dict):
                        raise InputError(f"{place}: << takes a mapping")
                    merged = part | merged
                continue
            here = (*path, key.value)
            if key.value in own:
                raise InputError(f"{place}: {'.'.join(here)} is repeated from {self.places[here]}")
            self.places[here] = place
            own[key.value] = self.convert(value, here, depth)
        return merged | own


def _scalar(node: yaml.ScalarNode) -> object:
    kind, text = node.tag.rpartition(":")[2], node.value
    if kind == "null":
        return None
    if kind == "bool":
        return yaml.SafeLoader.bool_values.get(text.lower(), text)
    if kind == "int" and PLAIN_INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if not node.style and re.fullmatch(r"[-+]?\d+(\.\d*|(\.\d*)?[eE][-+]?\d+)", text):
        return float(text)
    return text
