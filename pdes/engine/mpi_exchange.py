"""Carries a round's remote events between workers that are MPI processes.

A worker's *peers* are those that it has lately had events for. Each gets one batch a round, even an
empty one, so a worker knows how many batches to wait for without any table of all workers. A
*notice* tells a worker that it has gained or lost a sender. Notices are taken before their sender
joins the reduction that finds GVT, so nobody finishes that reduction with one still to come.

Through Python a round would cost as much as a hundred events, so kernels call the C library that
mpi4py has loaded.
"""

import ctypes
from typing import TYPE_CHECKING

from pdes.common.records import Int32, Record, Word
from pdes.engine.core import Engine, remote_event
from pdes.jit import State, Table, address_of, c_hook, call_hook, inline, kernel

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


FUNCTIONS = ("Isend", "Issend", "Irecv", "Improbe", "Imrecv", "Get_count", "Test")
POLLS_BETWEEN_YIELDS = 32
# A peer is dropped after so many rounds with no events, which cost about as much as two notices.
IDLE_ROUNDS = 16
# A quick worker may be a round ahead of a slow one, so odd rounds use the tag after each of these.
BATCH_TAG, NOTICE_TAG, TIME_TAG = 0, 2, 4

STATUS_WORDS = 8  # enough for every implementation of MPI


class Send(Record):
    request: Word
    word: Word  # all of the message, unless that is a batch


class Arrival(Record):
    """A message that has been matched, but not yet received."""

    message: Word
    words: int


class CInt(Record):
    value: Int32


class MpiExchange(State):
    connected: bool
    receiving: bool
    parity: int
    polls: int
    peers: Table[int]
    peer_count: int
    rounds_left: Table[int]  # for each worker: until it is dropped, or 0 if it is no peer
    sender_count: int  # the workers that have this one as a peer
    arrivals: Table[Arrival]
    sends: Table[Send]
    send_count: int

    # What MPI writes to.
    time_request: Table[Word]
    time: Table[Word]
    request: Table[Word]
    message: Table[Word]
    notice: Table[Word]
    number: Table[CInt]
    status: Table[Word]

    # MPI's handles and constants, then the addresses of functions.
    world: int
    word_type: int
    any_source: int
    isend: int
    issend: int
    irecv: int
    improbe: int
    imrecv: int
    get_count: int
    test: int
    sched_yield: int

    def connect(self, communicator: "Intracomm") -> None:
        from mpi4py import MPI

        self.connected, self.any_source = True, MPI.ANY_SOURCE
        # mpi4py gives handles without a sign, and MPICH's may be negative.
        self.world, self.word_type = (
            ctypes.c_int64(each.handle).value for each in (communicator, MPI.INT64_T)
        )
        library = ctypes.CDLL(MPI.__file__)
        for name in FUNCTIONS:
            setattr(self, name.lower(), c_hook(library[f"MPI_{name}"]))
        self.sched_yield = c_hook(library["sched_yield"])
        for name in ("peers", "rounds_left", "arrivals"):
            self.allocate(name, communicator.size)
        self.allocate("sends", 3 * communicator.size)  # at most a notice, a batch and a time each
        for name in ("time_request", "time", "request", "message", "notice", "number"):
            self.allocate(name, 1)
        self.allocate("status", STATUS_WORDS)


@kernel
def begin_exchange(engine: Engine, exchange: MpiExchange) -> None:
    """Send the batches, and learn GVT and how many events are on their way here."""
    exchange.parity ^= 1
    exchange.send_count = 0
    _update_peers(engine, exchange)
    notices = exchange.send_count
    _send_batches(engine, exchange)
    for index in range(notices):
        _finish_taking_notices(exchange, exchange.sends[index].request)
    engine.gvt_ps = _least_of_all(engine, exchange, engine.earliest_ps)
    engine.inbox_count = _match_batches(exchange) // engine.remote_words
    exchange.receiving = True


@kernel
def finish_exchange(engine: Engine, exchange: MpiExchange) -> None:
    """Take those events into an inbox that has room for them."""
    received_words = 0
    for index in range(exchange.sender_count):
        arrival = exchange.arrivals[index]
        address = address_of(engine.inbox[received_words]) if arrival.words else 0
        _receive(exchange, arrival.message, address, arrival.words)
        received_words += arrival.words
    for index in range(exchange.send_count):
        _finish(exchange, exchange.sends[index].request)
    exchange.receiving = False


@inline
def _update_peers(engine: Engine, exchange: MpiExchange) -> None:
    for index in range(engine.receiver_count):
        worker = engine.receivers[index]
        if not exchange.rounds_left[worker]:
            exchange.peers[exchange.peer_count] = worker
            exchange.peer_count += 1
            _send_word(exchange, exchange.issend, worker, NOTICE_TAG, 1)
        exchange.rounds_left[worker] = IDLE_ROUNDS + 1
    for index in range(exchange.peer_count - 1, -1, -1):
        worker = exchange.peers[index]
        exchange.rounds_left[worker] -= 1
        if not exchange.rounds_left[worker]:
            exchange.peer_count -= 1
            exchange.peers[index] = exchange.peers[exchange.peer_count]
            _send_word(exchange, exchange.issend, worker, NOTICE_TAG, -1)


@inline
def _send_batches(engine: Engine, exchange: MpiExchange) -> None:
    sent = 0
    for index in range(engine.receiver_count):
        worker = engine.receivers[index]
        address = address_of(remote_event(engine, engine.batches, sent))
        words = engine.batch_sizes[worker] * engine.remote_words
        _send(exchange, exchange.isend, worker, BATCH_TAG, address, words)
        sent += engine.batch_sizes[worker]
    for index in range(exchange.peer_count):
        if not engine.batch_sizes[exchange.peers[index]]:
            _send(exchange, exchange.isend, exchange.peers[index], BATCH_TAG, 0, 0)


@inline
def _least_of_all(engine: Engine, exchange: MpiExchange, time_ps: int) -> int:
    """Reduce by dissemination: each step doubles the workers that this one has heard of.

    MPI's non-blocking reduction is slower, since it builds a schedule for every call.
    """
    time, request = exchange.time[0], exchange.time_request[0]
    data, tag = (address_of(time), 1, exchange.word_type), TIME_TAG + exchange.parity
    distance = 1
    while distance < engine.workers:
        target = (engine.worker + distance) % engine.workers
        source = (engine.worker - distance) % engine.workers
        _send_word(exchange, exchange.isend, target, TIME_TAG, time_ps)
        _call(exchange.irecv, (*data, source, tag, exchange.world, address_of(request)))
        _finish_taking_notices(exchange, request)
        time_ps, distance = min(time_ps, time.value), 2 * distance
    return time_ps


@inline
def _match_batches(exchange: MpiExchange) -> int:
    """Wait for each sender's batch, and return the words in all."""
    number, status = address_of(exchange.number[0]), address_of(exchange.status[0])
    words = 0
    for index in range(exchange.sender_count):
        arrival = exchange.arrivals[index]
        while not _has_matched(exchange, BATCH_TAG, arrival.message):
            _pause(exchange)
        _call(exchange.get_count, (status, exchange.word_type, number))
        arrival.words = exchange.number[0].value
        words += arrival.words
    return words


@kernel
def _send_word(exchange: MpiExchange, function: int, worker: int, tag: int, value: int) -> None:
    word = exchange.sends[exchange.send_count].word
    word.value = value
    _send(exchange, function, worker, tag, address_of(word), 1)


@inline
def _send(
    exchange: MpiExchange, function: int, worker: int, tag: int, address: int, words: int
) -> None:
    data, request = (
        (address, words, exchange.word_type),
        exchange.sends[exchange.send_count].request,
    )
    _call(function, (*data, worker, tag + exchange.parity, exchange.world, address_of(request)))
    exchange.send_count += 1


@inline
def _has_matched(exchange: MpiExchange, tag: int, message: Word) -> bool:
    # A receive from any source would do, but between hosts it hangs in MPICH 5.0 over UCX.
    wanted = exchange.any_source, tag + exchange.parity, exchange.world
    number, status = address_of(exchange.number[0]), address_of(exchange.status[0])
    _call(exchange.improbe, (*wanted, number, address_of(message), status))
    return exchange.number[0].value != 0


@inline
def _receive(exchange: MpiExchange, message: Word, address: int, words: int) -> None:
    data, request = (address, words, exchange.word_type), exchange.request[0]
    _call(exchange.imrecv, (*data, address_of(message), address_of(request)))
    _finish(exchange, request)


@kernel
def _finish_taking_notices(exchange: MpiExchange, request: Word) -> None:
    while not _has_finished(exchange, request):
        if _has_matched(exchange, NOTICE_TAG, exchange.message[0]):
            _receive(exchange, exchange.message[0], address_of(exchange.notice[0]), 1)
            exchange.sender_count += exchange.notice[0].value
        _pause(exchange)


@kernel
def _finish(exchange: MpiExchange, request: Word) -> None:
    while not _has_finished(exchange, request):
        _pause(exchange)


@inline
def _has_finished(exchange: MpiExchange, request: Word) -> bool:
    number, status = address_of(exchange.number[0]), address_of(exchange.status[0])
    _call(exchange.test, (address_of(request), number, status))
    return exchange.number[0].value != 0


@inline
def _pause(exchange: MpiExchange) -> None:
    """Between polls. MPI's own waits would starve workers that share this core."""
    exchange.polls += 1
    if exchange.polls % POLLS_BETWEEN_YIELDS == 0:
        call_hook(exchange.sched_yield, (0,))


@inline
def _call(function: int, arguments: tuple[int, ...]) -> None:
    if call_hook(function, arguments) & 0xFFFFFFFF:  # it returns a C int
        raise RuntimeError("an MPI call between workers failed")
