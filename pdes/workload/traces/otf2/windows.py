"""Gives the one-sided records of an archive their communicators and their requests."""

import numpy as np

from pdes.workload.traces import calls as kinds
from pdes.workload.traces.additions import TRANSFER_HANDLES
from pdes.workload.traces.calls import Calls, by_value
from pdes.workload.traces.one_sided import action_of
from pdes.workload.traces.otf2.unrecorded import named


def follow_windows(calls: Calls, windows: dict[int, int]) -> None:
    """`windows` has the id of each one's communicator. A handle is an id plus one."""
    records = calls.records
    index = np.flatnonzero(records["kind"] == kinds.CALL_ONE_SIDED)
    if not len(index):
        return
    waits = named(calls, "wait|test", kinds.CALL_ONE_SIDED)
    requested = np.append(waits, named(calls, "r(put|get|accumulate)", kinds.CALL_ONE_SIDED))
    records["request"][requested] = TRANSFER_HANDLES + records["extra"][requested]
    for handle, own in list(by_value(records["comm"], index)):
        records["comm"][own] = windows.get(handle - 1, kinds.UNKNOWN - 1) + 1
    is_known = np.array([*map(action_of, calls.names)])[records["name"][index]] > 0
    records["kind"][index[~is_known]] = kinds.CALL_UNSEEN
    # A call's first record says all that is needed, except in a wait for several transfers.
    records["kind"][index[records["flags"][index] & kinds.SAME_CALL > 0]] = kinds.CALL_LOCAL
    # A transfer's completion at its target follows that at its origin.
    is_repeat = np.diff(records["request"][waits], prepend=0) == 0
    is_repeat &= records["flags"][waits] & kinds.SAME_CALL > 0
    records["kind"][waits[~is_repeat]] = kinds.CALL_WAIT
