"""Reads traces of every format into programs, and writes the native one.

`formats` lists the readers. Most of them only decode their files into the table of `calls`, which
`lowering` turns into a program through `communicator_tracking`, `request_matching`,
`collective_matching` and `rows`.
"""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike

from pdes.common.inputs import note_read
from pdes.workload.program import Program
from pdes.workload.traces.contents import summarise_trace
from pdes.workload.traces.formats import find_format, register_format
from pdes.workload.traces.native import read_native, write_native, write_trace
from pdes.workload.traces.replay import replayable, trace_parameters
from pdes.workload.traces.trace import Origin, Trace

__all__ = [
    "Origin",
    "Trace",
    "load_trace",
    "read_native",
    "read_trace",
    "register_format",
    "summarise",
    "trace_parameters",
    "write_native",
    "write_trace",
]


def load_trace(path: str | PathLike[str]) -> Trace:
    """A trace as it was recorded. `path` is a file or its folder."""
    format, files = find_format(path)
    note_read(path)
    module, _, function = format.reader.partition(":")
    trace: Trace = getattr(import_module(module), function or "read")(files)
    return trace


def read_trace(path: str | PathLike[str], params: Mapping[str, object] | None = None) -> Program:
    """A checked trace, with its parameters applied. A run fits it to its machine."""
    resolved = trace_parameters(params)
    return replayable(load_trace(path), str(path), resolved)


def summarise(path: str | PathLike[str]) -> dict[str, object]:
    """A trace's ranks, calls, bytes, message sizes and skipped calls, ready for JSON."""
    return summarise_trace(load_trace(path), find_format(path)[0].name)
