"""Host names as schedulers write them, and the text files that list them."""

import math
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from pdes.common.limits import MAX_RANKS
from pdes.common.text_files import read_text
from pdes.errors import InputError

MAX_FILE_BYTES = 1 << 30
# Commas separate hosts too, except inside brackets.
HOST_EXPRESSION = re.compile(r"(?:\[[^\[\]]*\]|[^\s,;\"'])+")
RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")
HOST_NAME = re.compile(r"\w[\w.+-]*")
# Results call a node "node 12", which is one name.
NODE_AND_SPACE = re.compile(r"\bnode (?=\d)", re.IGNORECASE)
HOST_TITLES = {"host", "hosts", "hostname", "name", "nodelist", "host_name", "nodename"}
NODE_TITLES = {"node", "nodes"}
SLOT_TITLES = {"slots", "count", "cpus", "cores", "ranks", "tasks"}

# A line's place, for messages, and its text.
Line = tuple[str, str]


def read_lines(path: Path) -> Iterator[Line]:
    """Each line that holds more than a comment or empty cells."""
    return lines_of(read_text(path, MAX_FILE_BYTES), path)


def lines_of(text: str, path: Path) -> Iterator[Line]:
    for number, line in enumerate(text.split("\n"), 1):
        content = line.partition("#")[0].strip()
        if HOST_EXPRESSION.search(content):
            yield f"{path}, line {number}", content


def words(line: str) -> list[str]:
    return HOST_EXPRESSION.findall(NODE_AND_SPACE.sub("node", line))


def titled_columns(lines: list[Line], *wanted: set[str]) -> tuple[list[Line], bool]:
    """The lines without their titles, and whether those named the wanted columns.

    If they did, each line is cut down to these columns, in this order.
    """
    titles = words(lines[0][1].lower()) if lines else []
    found = [[index for index, title in enumerate(titles) if title in names] for names in wanted]
    if not all(found):
        return lines[len(titles) == 1 and any(found) :], False
    chosen = []
    for where, line in lines[1:]:
        cells = words(line)
        if len(cells) != len(titles):
            raise InputError(f"{where}: expected a value for each of {', '.join(titles)}")
        chosen.append((where, ",".join(cells[indices[0]] for indices in found)))
    return chosen, True


def with_titled_slots(lines: list[Line]) -> list[Line]:
    """A table of hosts and their slots, as the lines of Open MPI's host file."""
    table, is_titled = titled_columns(lines, HOST_TITLES | NODE_TITLES, SLOT_TITLES)
    if not is_titled:
        return table
    return [(where, " slots=".join(line.rsplit(",", 1))) for where, line in table]


def is_number(word: str) -> bool:
    return word.isdecimal() and len(word) <= 18


def expand(word: str, where: str) -> list[str]:
    """The hosts of one Slurm expression: cn[08-10,14] is cn08, cn09, cn10 and cn14."""
    if HOST_NAME.fullmatch(word) and not RANGE.fullmatch(word):
        return [word]
    pieces = re.split(r"\[([^\[\]]*)\]", f"[{word}]" if RANGE.fullmatch(word) else word)
    if not HOST_NAME.fullmatch("0".join(pieces[::2])):
        raise InputError(f"{where}: {word[:80]!r} is not a host name or a list such as cn[0-7,12]")
    brackets = [[_span(part, where) for part in inside.split(",")] for inside in pieces[1::2]]
    if math.prod(sum(len(span) for span, _ in bracket) for bracket in brackets) > MAX_RANKS:
        raise InputError(f"{where}: {word[:80]} lists more than {MAX_RANKS:,} hosts")
    choices = [[piece] for piece in pieces]
    choices[1::2] = [[f"{n:0{width}}" for span, width in spans for n in span] for spans in brackets]
    return ["".join(parts) for parts in product(*choices)]


def _span(text: str, where: str) -> tuple[range, int]:
    """The numbers of a range, and the width to which they are padded."""
    match = RANGE.fullmatch(text.replace(" ", ""))
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise InputError(f"{where}: {text[:80]!r} is not a number or a rising range such as 0-7")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


def is_ipv6(word: str) -> bool:
    return word.count(":") > 1 and bool(re.fullmatch(r"[\da-fA-F:]+", word))


def split_domain(host: str) -> tuple[str, str]:
    """A host's own name, and its domain if it has one. An address has none."""
    name, _, domain = host.partition(".")
    return (host, "") if re.fullmatch(r"[\d.]+", host) else (name, domain.rstrip("."))
