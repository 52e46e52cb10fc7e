"""Names the places in a workload's source that its rows came from."""

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload import program as ops
from pdes.workload.moved_rows import MovedRows
from pdes.workload.program import Program
from pdes.workload.tables import SourceLines
from pdes.workload.traces.sites import Sites

UNKNOWN = "an unknown call"


def site_names(program: Program, rows: Integers) -> tuple[list[str], Integers]:
    """The sites' names, and each row's index among them. A workload with no source has none."""
    code = program.rows[rows]
    computes = np.isin(code["op"], (ops.COMPUTE, ops.WORK)) & (code["kind"] != ops.FILE_TIME)
    locate, sources = program.locate, rows
    while isinstance(locate, MovedRows):
        sources, locate = locate.source_row[sources], locate.locate
    if isinstance(locate, SourceLines):
        places, relation = [locate(0, row) for row in sources.tolist()], "at"
        sites = np.arange(len(places))
    elif isinstance(locate, Sites) and len(locate.names) > 1:
        places, relation = [name or UNKNOWN for name in locate.names], "before"
        sites = locate.of_row[sources].astype(np.int64)
    else:
        return [], rows
    kinds, kind_of_row = np.unique(2 * sites + computes, return_inverse=True)
    texts = [f"compute {relation} " * (kind % 2) + places[kind // 2] for kind in kinds.tolist()]
    names, number_of_kind = np.unique(texts, return_inverse=True)
    return names.tolist(), number_of_kind[kind_of_row]
