"""What an MPI call is when a trace gives no more than its name."""

import re

from pdes.workload.program import BUFFERED, SYNCHRONOUS
from pdes.workload.traces.calls import BEGIN, FINISH, LOCAL, POLL, UNMODELLED, UNSEEN

COLLECTIVES = "barrier|bcast|(all)?gather|scatter|alltoall|(all)?reduce(?!_local)|(ex)?scan"
# The first match holds. Any other call is local.
KINDS = {
    "init(_thread)?$": BEGIN,
    "finalize$": FINISH,
    "(wait|test)(any|all|some)?$|i?m?probe|request_get_status": POLL,
    "win_(.*(attr|keyval|name|errhandler|info)|get_group|shared_query|[cf]2[fc])": LOCAL,
    "r?(put|get|(get_)?accumulate)$|fetch_and_op|compare_and_swap|win_": UNSEEN,
    f"i?(neighbor_)?({COLLECTIVES})|pready|parrived": UNSEEN,
    "file_(?![cf]2[fc])|intercomm_|(cart|graph|dist_graph)_(create|sub)": UNMODELLED,
    "comm_(split|i?dup|create(_group|_from_group)?$|spawn|accept|connect|join)": UNMODELLED,
}


def kind_of_call(name: str) -> int:
    bare = name.lower().removeprefix("mpi_")
    return next((kind for pattern, kind in KINDS.items() if re.match(pattern, bare)), LOCAL)


def mode_of_send(name: str) -> int:
    """The flag for Ssend, Bsend and their relatives."""
    mode = re.match("mpi_i?([sb])send", name.lower())
    return {"s": SYNCHRONOUS, "b": BUFFERED}[mode[1]] if mode else 0
