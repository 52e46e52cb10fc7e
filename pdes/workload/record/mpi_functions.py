"""The one table of MPI calls: what the shim writes for each, and what it means to the reader.

A call's `parameters` name its C arguments by position; their types come from the user's `mpi.h`.
The shim stores the arguments named `comm`, `peer`, `tag` and `request` by itself. `before` and
`after` are C statements, written with the helpers of `shim.c`.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from pdes.common.collective_kinds import Collective
from pdes.workload.program import BUFFERED, SYNCHRONOUS

# Calls that move none of the program's data, but may wait for other processes or for a buffer.
OTHER_WAITING_PATTERN = (
    "buffer_(detach|i?flush)|(comm|session)_(detach|i?flush)_buffer|comm_(disconnect|set_info)"
    "|session_(init|finalize)|(publish|unpublish|lookup)_name|(open|close)_port|grequest_start"
)


class Role(IntEnum):
    """What a record does in a replay."""

    ITEM = auto()  # one more entry of the call before it
    NOTHING = auto()  # takes no time, or only waits for what a later call waits for too
    POLLS = auto()  # all the fruitless tests and probes in a row, after the first
    SEND = auto()
    RECEIVE = auto()
    EXCHANGE = auto()  # a send, with a receive as its item
    PROBE = auto()  # its item is the message that it found
    MATCH = auto()  # a probe that reserves a message
    RECEIVE_MATCHED = auto()  # its item is the message
    COLLECTIVE = auto()  # the items of an all-to-all are its sends; its tag is 1 if in place
    START = auto()  # its items are persistent requests
    COMPLETE = auto()  # its items are the requests that completed, each with its status
    INSPECT = auto()  # the same, but the requests live on
    CANCEL = auto()
    FREE = auto()
    CREATE = auto()  # its items are a new communicator and, on its first rank, its members
    INIT = auto()  # creates MPI_COMM_WORLD, or MPI_COMM_SELF
    FINALIZE = auto()
    MARK = auto()  # its size is MPI_Pcontrol's level, and its tag the label of any name after that
    NEIGHBOURS = auto()  # its items are its receives, with a size of -1, and its sends
    WINDOW = auto()  # makes the window that is in place of its request
    ONE_SIDED = auto()  # uses such a window, which is in place of its communicator
    UNMODELLED = auto()  # communication that keeps its recorded time
    FILE = auto()  # file I/O, and waiting for anything but the program's messages, which do too


@dataclass(frozen=True)
class MpiFunction:
    name: str
    role: Role
    parameters: str = ""
    after: str = ""
    before: str = ""
    kind: int = 0  # a send's flags, or a Collective
    persistent: bool = False

    @property
    def has_request(self) -> bool:
        return "request" in self.parameters.split()


def _nonblocking(call: MpiFunction) -> MpiFunction:
    parameters = call.parameters.removesuffix(" status") + " request"
    after = call.after.replace("matched(status);", "")
    return replace(call, name="I" + call.name.lower(), parameters=parameters, after=after)


def _three_forms(call: MpiFunction) -> list[MpiFunction]:
    """A blocking call, its non-blocking form and its persistent form."""
    posted = _nonblocking(call)
    parameters = posted.parameters
    if call.role in (Role.COLLECTIVE, Role.NEIGHBOURS):
        parameters = call.parameters + " info request"
    persistent = replace(posted, name=call.name + "_init", parameters=parameters, persistent=True)
    return [call, posted, persistent]


def _collective(name: str, kind: Collective, parameters: str, after: str) -> MpiFunction:
    # On an intercommunicator the same arguments mean other things, and some may be junk.
    guarded = f"if (!is_inter(comm)) {{ {after} }}"
    return MpiFunction(name, Role.COLLECTIVE, parameters, guarded, kind=kind)


_OWN = "sized(count, type);"
_RECEIVED = "sized(rcount, rtype);"
_AT_ROOT = "if (rank_in(comm) == peer)"
_MESSAGE = "buffer count type peer tag comm"
_BLOCKS = "buffer count type rbuffer rcount rtype"
_VECTOR = "buffer rbuffer count type op"
_EXCHANGE = _OWN + " item(0, source, rtag, 0); matched(status);"
_IN_PLACE = "head()->tag = buffer == MPI_IN_PLACE;"
_EACH_PEER = (
    _IN_PLACE + " for (int i = 0, n = size_of(comm); i < n; i++) block(i, buffer == MPI_IN_PLACE"
)

_WITH_THREE_FORMS = [
    MpiFunction("Send", Role.SEND, _MESSAGE, _OWN),
    MpiFunction("Rsend", Role.SEND, _MESSAGE, _OWN),
    MpiFunction("Ssend", Role.SEND, _MESSAGE, _OWN, kind=SYNCHRONOUS),
    MpiFunction("Bsend", Role.SEND, _MESSAGE, _OWN, kind=BUFFERED),
    MpiFunction("Recv", Role.RECEIVE, _MESSAGE + " status", "matched(status);"),
    _collective("Barrier", Collective.BARRIER, "comm", ""),
    _collective("Bcast", Collective.BCAST, "buffer count type peer comm", _OWN),
    _collective("Reduce", Collective.REDUCE, _VECTOR + " peer comm", _OWN),
    _collective("Allreduce", Collective.ALLREDUCE, _VECTOR + " comm", _OWN),
    _collective("Scan", Collective.SCAN, _VECTOR + " comm", _OWN),
    _collective("Exscan", Collective.SCAN, _VECTOR + " comm", _OWN),
    _collective("Allgather", Collective.ALLGATHER, _BLOCKS + " comm", _RECEIVED),
    _collective("Alltoall", Collective.ALLTOALL, _BLOCKS + " comm", _RECEIVED + _IN_PLACE),
    _collective("Reduce_scatter_block", Collective.REDUCE_SCATTER, _VECTOR + " comm", _OWN),
    _collective(
        "Gather", Collective.GATHER, _BLOCKS + " peer comm", f"{_AT_ROOT} {_RECEIVED} else {_OWN}"
    ),
    _collective(
        "Scatter", Collective.SCATTER, _BLOCKS + " peer comm", f"{_AT_ROOT} {_OWN} else {_RECEIVED}"
    ),
    # In the `v` forms each rank writes only its own block.
    _collective(
        "Gatherv",
        Collective.GATHER,
        "buffer count type rbuffer rcounts offsets rtype peer comm",
        f"{_AT_ROOT} sized(rcounts[peer], rtype); else {_OWN}",
    ),
    _collective(
        "Scatterv",
        Collective.SCATTER,
        "buffer counts offsets type rbuffer rcount rtype peer comm",
        f"{_AT_ROOT} sized(counts[peer], type); else {_RECEIVED}",
    ),
    _collective(
        "Allgatherv",
        Collective.ALLGATHER,
        "buffer count type rbuffer rcounts offsets rtype comm",
        "sized(rcounts[rank_in(comm)], rtype);",
    ),
    _collective(
        "Reduce_scatter",
        Collective.REDUCE_SCATTER,
        "buffer rbuffer rcounts type op comm",
        "sized(rcounts[rank_in(comm)], type);",
    ),
    _collective(
        "Alltoallv",
        Collective.ALLTOALLV,
        "buffer counts offsets type rbuffer rcounts roffsets rtype comm",
        _EACH_PEER + " ? bytes(rcounts[i], rtype) : bytes(counts[i], type));",
    ),
    _collective(
        "Alltoallw",
        Collective.ALLTOALLV,
        "buffer counts offsets types rbuffer rcounts roffsets rtypes comm",
        _EACH_PEER + " ? bytes(rcounts[i], rtypes[i]) : bytes(counts[i], types[i]));",
    ),
]

_WITH_TWO_FORMS = [
    MpiFunction(
        "Sendrecv",
        Role.EXCHANGE,
        "buffer count type peer tag rbuffer rcount rtype source rtag comm status",
        _EXCHANGE,
    ),
    MpiFunction(
        "Sendrecv_replace",
        Role.EXCHANGE,
        "buffer count type peer tag source rtag comm status",
        _EXCHANGE,
    ),
    MpiFunction(
        "Mrecv",
        Role.RECEIVE_MATCHED,
        "buffer count type message status",
        "item(reserved, 0, 0, 0);",
        before="int64_t reserved = HANDLE(*message);",
    ),
]


def _completion(name: str, parameters: str, done: str, after: str) -> MpiFunction:
    """MPI overwrites completed requests, so the shim keeps a copy from before the call."""
    before = f"keep({'count' if 'count' in parameters else 1}, requests);"
    return MpiFunction(
        name, Role.COMPLETE, parameters, f"if ({done}) {{ {after} }} else polled();", before
    )


def _inspection(test: MpiFunction) -> MpiFunction:
    """The form of MPI_Testall, and its like, that frees no request."""
    return replace(test, name=test.name.replace("Test", "Request_get_status_"), role=Role.INSPECT)


def _creation(name: str, parameters: str) -> MpiFunction:
    return MpiFunction(name, Role.CREATE, parameters, "created(*new, *new);")


def _neighbourhood(name: str, parameters: str, size: str = "count, type") -> list[MpiFunction]:
    after = (
        f"for (int i = 0, n = neighbours(comm); i < n; i++) item(0, targets[i], 0, bytes({size}));"
    )
    call = MpiFunction(f"Neighbor_{name}", Role.NEIGHBOURS, f"{parameters} comm", after)
    return _three_forms(call)


def _one_sided(names: str, parameters: str, after: str = "") -> list[MpiFunction]:
    return [
        MpiFunction(name, Role.ONE_SIDED, f"{parameters} window", after) for name in names.split()
    ]


def _transfers(names: str, parameters: str) -> list[MpiFunction]:
    """Each with the form that has a request."""
    plain = _one_sided(names, parameters, _OWN)
    return plain + [replace(_nonblocking(call), name="R" + call.name.lower()) for call in plain]


# Version 1 of the recording has only their times.
LATER_CALLS = [
    *_neighbourhood("allgather", "_ count type _ _ _"),
    *_neighbourhood("allgatherv", "_ count type _ _ _ _"),
    *_neighbourhood("alltoall", "_ count type _ _ _"),
    *_neighbourhood("alltoallv", "_ counts _ type _ _ _ _", "counts[i], type"),
    *_neighbourhood("alltoallw", "_ counts _ types _ _ _ _", "counts[i], types[i]"),
    MpiFunction("Win_create", Role.WINDOW, "_ _ _ _ comm made"),
    MpiFunction("Win_create_dynamic", Role.WINDOW, "_ comm made"),
    MpiFunction("Win_allocate", Role.WINDOW, "_ _ _ comm _ made"),
    MpiFunction("Win_allocate_shared", Role.WINDOW, "_ _ _ comm _ made"),
    MpiFunction("Win_free", Role.ONE_SIDED, "freed", before="head()->comm = HANDLE(*freed);"),
    *_transfers("Put Get", "_ count type peer _ _ _"),
    *_transfers("Accumulate", "_ count type peer _ _ _ _"),
    *_transfers("Get_accumulate", "_ _ _ _ count type peer _ _ _ _"),
    *_one_sided("Fetch_and_op", "_ _ type peer _ _", "sized(1, type);"),
    *_one_sided("Compare_and_swap", "_ _ _ type peer _", "sized(1, type);"),
    *_one_sided("Win_start Win_post", "_ _"),
    *_one_sided("Win_unlock", "peer"),
    *_one_sided("Win_fence Win_flush Win_flush_local", "_"),
    *_one_sided("Win_complete Win_wait Win_unlock_all Win_flush_all Win_flush_local_all", ""),
    MpiFunction("Win_test", Role.ONE_SIDED, "window flag", "if (!*flag) polled();"),
    # Only an exclusive lock has others to wait for.
    *_one_sided(
        "Win_lock",
        "type peer mode",
        "if (type == MPI_LOCK_SHARED || mode & MPI_MODE_NOCHECK) polled();",
    ),
    MpiFunction("Win_lock_all", Role.NOTHING),
]

_ONE = "completed(0, status);"
_ANY = "if (*index != MPI_UNDEFINED) completed(*index, status);"
_ALL = "for (int i = 0; i < count; i++) completed(i, statuses + i);"
_SOME = "for (int i = 0; i < *done; i++) completed(indices[i], statuses + i);"
_RESERVE = "matched(status); head()->request = HANDLE(*message);"
_POLL = "if (!*flag) polled();"
_FOUND = "item(0, peer, tag, 0); matched(status);"
_TESTS = [
    _completion("Testany", "count requests index flag status", "*flag && *index >= 0", _ANY),
    _completion("Testall", "count requests flag statuses", "*flag", _ALL),
    _completion("Testsome", "count requests done indices statuses", "*done > 0", _SOME),
]

CALLS = [
    *(form for call in _WITH_THREE_FORMS for form in _three_forms(call)),
    *_WITH_TWO_FORMS,
    *map(_nonblocking, _WITH_TWO_FORMS),
    MpiFunction("Probe", Role.PROBE, "peer tag comm status", _FOUND),
    MpiFunction("Iprobe", Role.PROBE, "peer tag comm flag status", f"{_POLL} else {{{_FOUND}}}"),
    MpiFunction(
        "Request_get_status",
        Role.INSPECT,
        "handle flag status",
        f"{_POLL} else {_ONE}",
        "keep(1, &handle);",
    ),
    MpiFunction("Mprobe", Role.MATCH, "peer tag comm message status", _RESERVE),
    MpiFunction(
        "Improbe", Role.MATCH, "peer tag comm flag message status", f"{_POLL} else {{{_RESERVE}}}"
    ),
    _completion("Wait", "requests status", "1", _ONE),
    _completion("Waitany", "count requests index status", "1", _ANY),
    _completion("Waitall", "count requests statuses", "1", _ALL),
    _completion("Waitsome", "count requests done indices statuses", "1", _SOME),
    _completion("Test", "requests flag status", "*flag", _ONE),
    *_TESTS,
    *map(_inspection, _TESTS),
    MpiFunction("Start", Role.START, "requests", "item(HANDLE(*requests), 0, 0, 0);"),
    MpiFunction(
        "Startall",
        Role.START,
        "count requests",
        "for (int i = 0; i < count; i++) item(HANDLE(requests[i]), 0, 0, 0);",
    ),
    MpiFunction("Cancel", Role.CANCEL, "request"),
    MpiFunction(
        "Request_free", Role.FREE, "freed", "head()->request = HANDLE(*kept);", "keep(1, freed);"
    ),
    _creation("Comm_dup", "comm new"),
    _creation("Comm_dup_with_info", "comm _ new"),
    _creation("Comm_split", "comm _ _ new"),
    MpiFunction(
        "Comm_split_type",
        Role.CREATE,
        "comm type _ _ new",
        "created(*new, *new); if (type == MPI_COMM_TYPE_SHARED) shares_memory();",
    ),
    _creation("Comm_create", "comm _ new"),
    _creation("Cart_create", "comm _ _ _ _ new"),
    _creation("Cart_sub", "comm _ new"),
    _creation("Graph_create", "comm _ _ _ _ new"),
    _creation("Dist_graph_create", "comm _ _ _ _ _ _ _ new"),
    _creation("Dist_graph_create_adjacent", "comm _ _ _ _ _ _ _ _ new"),
    # These have no parent that all callers, and only they, belong to.
    _creation("Comm_create_group", "_ _ _ new"),
    _creation("Comm_create_from_group", "_ _ _ _ new"),
    _creation("Intercomm_create", "_ _ _ _ _ new"),
    _creation("Intercomm_merge", "_ _ new"),
    # The copy may not be asked for its members until the request completes.
    MpiFunction("Comm_idup", Role.CREATE, "comm new request", "created(*new, comm);"),
    MpiFunction("Comm_idup_with_info", Role.CREATE, "comm _ new request", "created(*new, comm);"),
    MpiFunction("Pcontrol", Role.MARK),
    MpiFunction("Comm_free", Role.NOTHING),
    MpiFunction("Init", Role.INIT),
    MpiFunction("Init_thread", Role.INIT),
    MpiFunction("Finalize", Role.FINALIZE),
]

# Records that are no MPI function. The shim knows them by these names, in capitals.
MARKERS = [
    MpiFunction("item", Role.ITEM),
    MpiFunction("poll", Role.NOTHING),
    MpiFunction("polls", Role.POLLS),
    MpiFunction("predefined", Role.INIT),
    MpiFunction("failed_call", Role.UNMODELLED),
]

_BY_NAME = {call.name: call for call in MARKERS + CALLS + LATER_CALLS}
_UNMODELLED = re.compile(
    r"Win_(attach|detach|set_info|sync)|P(send|recv)_init|Pready.*|Parrived"
    r"|Comm_(spawn.*|accept|connect|join)|Intercomm_create_from_groups"
    r"|MPIX_(\w+_enqueue|Stream_(i?send|i?recv|comm_create.*)|Comm_(agree|shrink|revoke)"
    r"|Threadcomm_.*)",
    re.IGNORECASE,
)
_FILE = re.compile(
    r"File_(i?read.*|i?write.*|open|close|delete|sync|preallocate|seek.*"
    r"|set_(view|size|info|atomicity)|get_(size|position_shared))|" + OTHER_WAITING_PATTERN,
    re.IGNORECASE,
)


def full_name(name: str) -> str:
    return name if name.startswith("MPIX_") else f"MPI_{name}"


def find_call(name: str) -> MpiFunction | None:
    """The entry for `MPI_<name>`, or None for a local function that need not be traced.

    A library's extension goes by its full name, which starts with MPIX_.
    """
    name = name.removesuffix("_c")  # the large-count forms differ only in their types
    if name in _BY_NAME:
        return _BY_NAME[name]
    if _UNMODELLED.fullmatch(name):
        return MpiFunction(name, Role.UNMODELLED)
    return MpiFunction(name, Role.FILE) if _FILE.fullmatch(name) else None
