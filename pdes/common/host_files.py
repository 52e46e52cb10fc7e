"""Reads the hosts, slots and ranks in the files of Slurm, Open MPI, MPICH, PBS and LSF."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pdes.common.host_lists import Line, expand, is_ipv6, is_number, words
from pdes.errors import InputError

OPEN_MPI_RANK = re.compile(r"rank\s*(\d{1,18})\s*=\s*", re.IGNORECASE)
# As `srun -l`, Hydra's `mpiexec -l` and Open MPI's `--tag-output` label what a rank prints.
RANK_LABEL = re.compile(r"(\d{1,18}):\s+|\[(\d{1,18})\]\s+|\[\S*,(\d{1,18})\]<stdout>:\s*")
OPTION = re.compile(r"(?<=[\s,;])([\w-]+)\s*=\s*(\S+)")
COUNT_OPTIONS = {"slots", "count", "cpu"}
OTHER_OPTIONS = re.compile(
    r"slot|(slots|count|cpu)_max|max_(slots|count|cpu)|user(_?name)?|port|binding|ifhn"
    r"|boards|sockets(_per_board)?|cores(_per_socket)?"
)
COUNT_AFTER = re.compile(r"(.+)[:*](\d{1,9})")
# LSF's `bjobs` writes 4*cn1:4*cn2.
LSF_HOSTS = re.compile(r"(?:^|:)(?:(\d{1,9})\*)?([^:*]+)")
# PBS's exec_host is cn1/0*4+cn2/0*4, and Torque's cn1/0-3+cn2/0,2.
PBS_HOST = re.compile(r"([^/]+)/(\d{1,9}(?:[-,]\d{1,9})*)(?:\*(\d{1,9}))?")
# PBS's exec_vnode is (cn1:ncpus=4)+(cn2[0]:ncpus=2+cn2[1]:ncpus=2), where [0] is part of a host.
PBS_VNODE = re.compile(r"\(?([\w.-]+)(?:\[\d+\])?((?::\w+=[^:()]+)+)\)?")
CORES = re.compile(r"\d+(-\d+)?")


@dataclass(frozen=True)
class Mention:
    """One appearance of a host in a file."""

    where: str
    host: str
    slots: int = 1
    rank: int | None = None
    # A bare number after the name. It is LSF's slots or core, or the node in a table of nodes.
    after: int | None = None
    # A bare number before the name. It is the count of `uniq -c`, or the rank in a table of ranks.
    before: int | None = None
    # Its place in a run such as cn[1-4], or None if it stands alone.
    in_run: int | None = None


def mentions(lines: list[Line]) -> list[Mention]:
    """The hosts in the order written, except those that Open MPI's `^` excludes."""
    lines = list(_without_c_comments(lines))
    excluded = {
        mention.host.lower()
        for where, line in lines
        if line.startswith("^")
        for mention in _line(where, line[1:])
    }
    found = (one for where, line in lines if line[0] != "^" for one in _line(where, line))
    return _with_leading_numbers([one for one in found if one.host.lower() not in excluded])


def _without_c_comments(lines: list[Line]) -> Iterator[Line]:
    is_open = False
    for where, line in lines:
        text = re.sub(r"/\*.*?\*/|//.*", " ", f"/* {line}" if is_open else line)
        text, opening, _ = text.partition("/*")
        is_open = bool(opening)
        if text.strip():
            yield where, text.strip()


def _with_leading_numbers(found: list[Mention]) -> list[Mention]:
    """They are ranks if one of them is 0, and otherwise counts of slots."""
    if any(one.before == 0 for one in found):
        return [one if one.before is None else replace(one, rank=one.before) for one in found]
    return [one if one.before is None else replace(one, slots=one.before) for one in found]


def _line(where: str, line: str) -> list[Mention]:
    if label := OPEN_MPI_RANK.match(line) or RANK_LABEL.match(line):
        found = _line(where, line[label.end() :])
        if len(found) != 1:
            raise InputError(f"{where}: expected a rank and one host")
        return [Mention(where, found[0].host, rank=int(label[label.lastindex or 1]))]
    if line.startswith("(") or "/" in line.partition("=")[0]:
        return [one for part in re.split(r"\+|\s+", line) if part for one in _pbs(where, part)]
    slots = _slots_option(where, line)
    found = _names_and_numbers(where, words(OPTION.sub("", line)))
    return found if slots is None else [replace(one, slots=slots) for one in found]


def _slots_option(where: str, line: str) -> int | None:
    slots = None
    for key, value in OPTION.findall(line):
        name, value = key.lower().replace("-", "_"), value.strip(",;\"'")
        if name in COUNT_OPTIONS:
            # In a rank file, `slots` is a list of cores.
            slots = int(value) if is_number(value) else slots
        elif not OTHER_OPTIONS.fullmatch(name):
            raise InputError(f"{where}: {key[:80]}= is not an option of a host file")
    return slots


def _pbs(where: str, part: str) -> list[Mention]:
    if chunk := PBS_VNODE.fullmatch(part):
        host, stated = chunk[1], dict(re.findall(r":(\w+)=(\d{1,9})\b", chunk[2]))
        slots = int(stated.get("mpiprocs", stated.get("ncpus", 1)))
    elif chunk := PBS_HOST.fullmatch(part):
        host, slots = chunk[1], len(expand(f"[{chunk[2]}]", where)) * int(chunk[3] or 1)
    else:
        raise InputError(f"{where}: {part[:80]!r} is not a host, nor one of PBS's such as cn1/0*4")
    return [Mention(where, name, slots) for name in expand(host, where)]


def _names_and_numbers(where: str, cells: list[str]) -> list[Mention]:
    shape = "".join("9" if CORES.fullmatch(cell) else "a" for cell in cells)
    if len(set(shape)) < 2:
        return [one for cell in cells for one in _word(where, cell)]
    if re.fullmatch("(a9)+|(9a)+", shape) and all(
        is_number(cell) for cell in cells[shape.index("9") :: 2]
    ):
        pairs = zip(cells[shape.index("a") :: 2], cells[shape.index("9") :: 2], strict=True)
        # Several to a line are LSB_MCPU_HOSTS, or `uniq -c` with its lines joined.
        field = {"a9": "after", "9a": "before"}.get(shape, "slots")
        return [
            replace(one, **{field: int(number)})  # type: ignore[arg-type]
            for name, number in pairs
            for one in _word(where, name)
        ]
    if re.fullmatch("a9+", shape) and "[" not in cells[0]:
        return _word(where, cells[0])  # LSF's affinity file: a rank's host, cores and memory
    raise InputError(f"{where}: cannot tell which of these numbers are nodes, and which are counts")


def _word(where: str, word: str) -> list[Mention]:
    if re.match(r"\d{1,9}\*\D", word):
        return [
            replace(one, slots=int(count or 1))
            for count, name in LSF_HOSTS.findall(word)
            for one in _word(where, name)
        ]
    word, slots = word.rpartition("@")[2], 1  # Open MPI's user@host
    if is_ipv6(word) or re.fullmatch(r"\+n\d+", word):
        return [Mention(where, word)]
    if counted := COUNT_AFTER.fullmatch(word):
        word, slots = counted[1], int(counted[2])
    hosts = expand(word, where)
    return [
        Mention(where, host, slots, in_run=index if "[" in word else None)
        for index, host in enumerate(hosts)
    ]
