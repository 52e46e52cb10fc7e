"""Pairs the halves of each sendRecv, which SimGrid writes without tags, with their other ends."""

import numpy as np

from pdes.common.arrays import Integers
from pdes.workload.program import ANY, NOBODY
from pdes.workload.traces.calls import (
    CALL_RECEIVE,
    CALL_SEND,
    Calls,
    Mask,
    any_in,
    number_rows,
    occurrences,
)

NO_PARTNER = (
    "the other end of a message between these two ranks is not in the trace. SimGrid's format has "
    "no line for an MPI_Sendrecv with MPI_PROC_NULL on one side; use `pdes record`"
)
NO_TAG = (
    "SimGrid's format leaves out the tags of a sendRecv, and the order of the messages between "
    "these two ranks does not show them; use `pdes record`"
)


def restore_tags(calls: Calls, name: int) -> None:
    """`name` is that of a sendRecv's records. They come with the tag 0."""
    records = calls.records
    kind, peer, tag = records["kind"], records["peer"], records["tag"]
    index = np.flatnonzero(((kind == CALL_SEND) | (kind == CALL_RECEIVE)) & (peer != NOBODY))
    is_send, rank = kind[index] == CALL_SEND, calls.rank_of(index)
    source, target = np.where(is_send, rank, peer[index]), np.where(is_send, peer[index], rank)
    is_lost = records["name"][index] == name
    # Where a rank receives from any source, its messages cannot be told apart by their senders.
    is_wild = np.isin(target, target[source < 0])
    pair = number_rows(np.where(is_wild, ANY, source), target)
    channel = number_rows(pair, tag[index])
    is_doubtful = any_in(pair, is_lost) & any_in(pair, _surplus(channel, is_send) != 0)

    loose = is_doubtful & is_wild & ~is_send & ((source < 0) | is_lost)
    if (tag[index[is_doubtful & is_wild]] > 0).any():
        tag[index[loose]] = ANY
        calls.notices.append(
            "A sendRecv has no tags in this format. Where one meets a receive from any source, "
            "both took messages of any tag."
        )
    chosen = is_doubtful & ~is_wild & (target < calls.ranks) & (source < calls.ranks)
    calls.refuse(index[chosen & is_lost & (_surplus(pair, is_send) != 0)], NO_PARTNER)
    _copy_tags(calls, index[chosen], pair[chosen], is_send[chosen], is_lost[chosen])


def _copy_tags(calls: Calls, index: Integers, pair: Integers, is_send: Mask, is_lost: Mask) -> None:
    """Take the nth send of a pair to meet its nth receive."""
    tag = calls.records["tag"]
    order = np.lexsort((is_send, occurrences(2 * pair + is_send), pair))
    other = np.empty_like(order)
    other[order] = order.reshape(-1, 2)[:, ::-1].ravel()
    tag[index[is_lost]] = np.maximum(tag[index[other[is_lost]]], 0)
    unpaired = _surplus(number_rows(pair, tag[index]), is_send) != 0
    has_wildcard = any_in(pair, tag[index] == ANY)
    calls.refuse(index[is_lost & any_in(pair, unpaired) & ~has_wildcard], NO_TAG)


def _surplus(group: Integers, is_send: Mask) -> Integers:
    """Of sends over receives, in each one's group."""
    return np.bincount(group, 2 * is_send - 1).astype(np.int64)[group]
