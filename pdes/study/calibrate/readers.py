"""Turns files of results into curves. Each format has a reader in a module of its own."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import numpy as np

from pdes.common.text_files import read_text
from pdes.errors import InputError
from pdes.study.calibrate.benchmarks import GROUP_PATTERNS, STREAM_WINDOW, Curve
from pdes.study.calibrate.csv_tables import read_csv_tables
from pdes.study.calibrate.imb import BANNER, read_imb
from pdes.study.calibrate.nccl import BLOCKS, PROGRAM, read_nccl
from pdes.study.calibrate.osu import read_osu
from pdes.study.calibrate.output_table import NotUsed, OutputTable, Setting, checked_setting

MAX_FILE_BYTES = 64 * 2**20
MAX_SIZES = 2000

HEADING = re.compile(r"#\s*(?:(?P<osu>OSU\s)|(?P<imb>Benchmarking\s)|nThread\s+\d+\s+nGpus)", re.I)
# What launchers put before each line: Open MPI's time and tag, Hydra's [0], and the 0: of srun or
# the "host 0:" of PALS.
LABEL = re.compile(
    r"^[ \t]*(?:[^\n#]{0,120}?<stdout>:|\[\d+\] |(?:[\w.-]+ +)?\d+:(?= |$))", re.MULTILINE
)
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def read_files(
    paths: list[Path], options: Mapping[str, object], column: str | None, notices: list[str]
) -> list[Curve]:
    """The curves of all the files. An option that applies to none of them is refused."""
    curves = [curve for path in paths for curve in read_curves(path, options, column, notices)]
    for key, wanted in checked_setting(options).items():
        if not any(_as_simulated(curve, key) == wanted for curve in curves):
            option = "op" if key == "pattern" else key.replace("_", "-")
            reason = f"{curves[0].origin} is {curves[0].title}" if curves else "it is for files"
            raise InputError(f"--{option} {options[key]} would have no effect: {reason}")
    # A printed table's origin has its line too.
    if column and not {curve.origin for curve in curves} & set(map(str, paths)):
        raise InputError("--column would have no effect: it is for CSV files")
    return curves


def _as_simulated(curve: Curve, key: str) -> object:
    if key != "ranks_per_node" or curve.group_of_rank:
        return getattr(curve, key)
    if curve.path != "network":
        return curve.ranks
    return curve.ranks_per_node if curve.pattern in GROUP_PATTERNS else curve.ranks // 2


def read_curves(
    path: Path, options: Mapping[str, object], column: str | None, notices: list[str]
) -> list[Curve]:
    """`options` supply the settings that the file does not state."""
    text, earlier = read_text(path, MAX_FILE_BYTES), len(notices)
    given = checked_setting(options)
    if HEADING.search(text):
        tables = _printed_tables(path, LABEL.sub("", COLOUR.sub("", text)), given, notices)
    elif text.lstrip().startswith("{"):
        raise InputError(f"{path}: it is JSON; give what the benchmark printed")
    else:
        tables = read_csv_tables(path, column)
    curves = [_curve(table, given, notices) for table in tables if table.rows]
    if not curves:
        reasons = "".join(f"\n{notice}" for notice in notices[earlier:][:5])
        raise InputError(f"{path}: it has no rows of size and time that can be fitted{reasons}")
    return curves


def _curve(table: OutputTable, given: Setting, notices: list[str]) -> Curve:
    setting = table.likely | given | table.setting
    pattern = setting.get("pattern", "pingpong")
    if pattern in GROUP_PATTERNS and "ranks" not in setting:
        raise InputError(f"{table.origin}: it does not say how many ranks ran; give --ranks")
    if pattern not in GROUP_PATTERNS:
        setting["ranks"] = 2 * setting.get("pairs", 1)
        if (stated := table.setting.get("ranks", setting["ranks"])) != setting["ranks"]:
            raise InputError(
                f"{table.origin}: {pattern} is between pairs, and this has {stated} ranks; "
                "give the number of pairs in a column, or the op ring"
            )
    if setting["ranks"] < 2:
        raise InputError(f"{table.origin}: one rank sends no messages, so there is nothing to fit")
    if nodes := setting.get("nodes"):
        setting["ranks_per_node"] = -(-setting["ranks"] // nodes)
        setting.setdefault("path", "network" if nodes > 1 else "node")
    if "path" not in setting:
        notices.append(f"{table.origin}: its ranks are taken to be on different nodes (--path).")
    blocks = setting["ranks"] if table.is_total and pattern in BLOCKS else 1
    times = defaultdict(list)
    for size, seconds in table.rows:
        times[size // blocks].append(seconds)
    if len(times) > MAX_SIZES:
        raise InputError(f"{table.origin}: more than the limit of {MAX_SIZES:,} sizes")
    sizes = sorted(times)
    return Curve(
        table.origin,
        pattern,
        sizes=np.array(sizes),
        seconds=np.array([median(times[size]) for size in sizes]),
        path=setting.get("path", "network"),
        buffer=setting.get("buffer", "host"),
        ranks=setting["ranks"],
        ranks_per_node=setting.get("ranks_per_node", 1),
        window=setting.get("window", STREAM_WINDOW),
        group_of_rank=setting.get("group_of_rank", ()),
    )


def _printed_tables(path: Path, text: str, given: Setting, notices: list[str]) -> list[OutputTable]:
    tables, line, start, preamble = [], 1, 0, ""
    named = PROGRAM.search(path.name.lower())
    hint = given.get("pattern") or (named[0] if named else None)
    headings = list(HEADING.finditer(text))
    for heading, following in zip(headings, [*headings[1:], None], strict=True):
        before = text[start : heading.start()]
        line, start = line + before.count("\n"), heading.start()
        if banners := list(BANNER.finditer(before)):
            preamble = before[banners[-1].start() :]
        body = text[start : following and following.start()]
        table = OutputTable(f"{path}, line {line}")
        try:
            if heading["osu"]:
                read_osu(table, body)
            elif heading["imb"]:
                read_imb(table, body, preamble)
            else:
                programs = re.findall(r"(?<!concluded: )\b(\w+)_perf", before)
                read_nccl(table, body, programs[-1] if programs else "", hint)
        except NotUsed as reason:
            notices.append(f"{table.origin}: {reason}.")
        else:
            notices += table.notices
            tables.append(table)
    return tables
