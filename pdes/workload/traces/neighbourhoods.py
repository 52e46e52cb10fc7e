"""Calls that post several messages under one request: neighbourhood collectives, MPI_Isendrecv."""

import numpy as np

from pdes.workload.traces import calls as kinds
from pdes.workload.traces.additions import (
    NEIGHBOUR_TAG,
    PART_HANDLES,
    PERSISTENT_TAGS,
    Addition,
    insert,
)
from pdes.workload.traces.calls import (
    PERSISTENT,
    SAME_CALL,
    Calls,
    Index,
    number_rows,
    occurrences,
    spread,
)


def tag_messages(calls: Calls, messages: Index) -> None:
    """Ranks may start persistent collectives in any order, so each has a tag of its own."""
    records = calls.records
    records["tag"][messages] = NEIGHBOUR_TAG
    messages = messages[records["flags"][messages] & PERSISTENT > 0]
    is_first = np.diff(messages, prepend=-1) > 1
    firsts = messages[is_first]
    number = occurrences(number_rows(calls.rank_of(firsts), records["comm"][firsts]))
    records["tag"][messages] = PERSISTENT_TAGS - number[np.cumsum(is_first) - 1]


def repeat_for_messages(calls: Calls, uses: Index, lasts: Index) -> None:
    """Replace each start or wait by one for every message of the call that `lasts` ends."""
    records = calls.records
    heads = np.flatnonzero(records["flags"] & SAME_CALL == 0)
    firsts = heads[np.searchsorted(heads, lasts, "right") - 1]
    firsts += records["kind"][firsts] == kinds.CALL_POLL  # a collective's own record is no message
    use, offset = spread(lasts + 1 - firsts)
    copies, messages = records[uses[use]], firsts[use] + offset
    # The request's one status need not describe any of its receives.
    copies["flags"] = copies["flags"] & ~np.uint16(kinds.MATCHED) | SAME_CALL
    # A start finds its message by the request, so persistent messages cannot share one.
    lasting = records["flags"][messages] & PERSISTENT > 0
    handles = PART_HANDLES + messages[lasting]
    copies["request"][lasting] = records["request"][messages[lasting]] = handles
    records["kind"][uses] = kinds.CALL_POLL
    insert(calls, Addition(uses[use], copies))
