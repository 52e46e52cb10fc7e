"""A lane is one sequential program of a rank, and a request is what a lane can wait for."""

from pdes.common.records import Float32, Int16, Int32, Record, UInt8

NONE = -1  # for any number of a lane, a request, an account, a rank, a core or a choice


class Lane(Record):
    clock_ps: int  # may run ahead of the simulation until the lane next sends
    loops: int  # turns left, as one number with a digit for each open loop
    rows_run: int  # but for those that only loop or mark
    rows_skipped: int  # by fast-forward
    draw_key: int  # with those two, it decides the random numbers
    after_ps: int  # work that follows the wait
    send_bytes: int
    row: Int32
    last_row: Int32
    step: Int32  # within a list or a collective
    rank: Int32
    account: Int32
    core: Int32  # if it takes turns with other lanes to compute
    own_request: Int32  # for its blocking calls
    first_request: Int32  # the rank's request 0. The one before it counts running lanes.
    joins: Int32  # the request that stays open while it runs
    waits_for: Int32
    next_waiter: Int32
    # A send that is paid for, and leaves when the simulation reaches the lane's clock.
    send_to: Int32
    send_tag: Int32
    send_request: Int32
    context: Int32
    # The collective that it is in: which of its communicator's that is, and the current stage.
    number: Int32
    group: Int32
    position: Int32
    root: Int32
    choice: Int16
    weight: UInt8  # in `Code.weights`: how many times what it does now counts
    stage: UInt8
    protocol: UInt8
    send_flags: UInt8
    running: bool
    is_first: bool
    in_step: bool  # the rank has other lanes, so this one never runs ahead


class RequestState(Record):
    done_ps: int
    processed_ps: int  # when a core that did nothing else would have taken in every message
    overhead_ps: int
    # Of the message that finished last: when both sides were ready, what an empty network would
    # take, and its queueing at the nodes. If it was a lane that finished last, `sent_ps` is the
    # complement of that lane's account, and so is negative.
    sent_ps: int
    ideal_ps: Float32
    queued_ps: Float32
    pending: Int32
    waiter: Int32
