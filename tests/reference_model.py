"""A slow, plain model of MPI on a packet network, in SimPy. It imports nothing from pdes.

Every packet, credit and message is an object with its own SimPy process, and a rank is a generator.
Times are whole picoseconds. There is one rank on each node, and routing is static.
"""

import itertools
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import simpy

ANY = -1
LEAST_CREDIT_BYTES = 32


class Compute(NamedTuple):
    time_ps: int


class Send(NamedTuple):
    peer: int
    size: int
    tag: int
    synchronous: bool = False


class Receive(NamedTuple):
    peer: int
    tag: int


class Wait(NamedTuple):
    """For all the sends and receives since the last wait."""


class Collective(NamedTuple):
    name: str
    size: int
    root: int
    members: tuple[int, ...]


class Link(NamedTuple):
    ps_per_byte: float
    latency_ps: int


class Costs(NamedTuple):
    payload: int
    header: int
    buffer: int
    eager_limit: int
    send_ps: int
    receive_ps: int
    latency_ps: int
    copy_ps_per_byte: int
    reduce_ps_per_byte: int
    collective_ps: int


def torus_route(shape, source, target):
    """The (vertex, virtual channel) of each hop in dimension order."""
    here, stride = source, 1
    for size in shape:
        end = target // stride % size
        while (start := here // stride % size) != end:
            upwards = (end - start) % size
            half_way = 2 * upwards == size
            step = 1 if 2 * upwards < size or (half_way and start % 2 == 0) else -1
            wraps_ahead = (end - start) * step < 0
            here += ((start + step) % size - start) * stride
            yield here, int(wraps_ahead)
        stride *= size


def tree_route(leaf_size, spines, source, target):
    """The same on a two-level tree, whose switches are (level, number), by d-mod-k."""
    yield (0, source // leaf_size), 0
    if source // leaf_size != target // leaf_size:
        yield (1, target % spines), 0
        yield (0, target // leaf_size), 0
    yield target, 0


@dataclass(eq=False)
class Transfer:
    """Bytes on their way from one node to another."""

    size: int
    # The (port, virtual channel) of each hop.
    route: list
    departed: simpy.Event
    arrived: simpy.Event
    sent: int = 0
    received: int = 0


class Packet(NamedTuple):
    transfer: Transfer
    size: int
    hop: int = 0
    tail_ps: int = 0


class Port:
    """One direction of a link, with virtual cut-through and credits for the buffer beyond it."""

    def __init__(self, env, link, costs):
        self.env, self.link, self.costs = env, link, costs
        # By virtual channel, and whether they hold the node's own messages.
        self.queues = defaultdict(deque)
        self.turn = (-1, False)
        self.busy = False
        self.used = Counter()
        self.owed = Counter()
        self.packets = 0
        self.contested_ps = None
        self.tied = False

    def _note_contest(self):
        """Two things at one instant, while packets wait, may rightly be taken in either order."""
        self.tied |= self.contested_ps == self.env.now
        if any(self.queues.values()):
            self.contested_ps = self.env.now

    def offer(self, packet):
        self._admit(packet)
        self._note_contest()

    def _admit(self, packet):
        channel = packet.transfer.route[packet.hop][1]
        behind_others = self.queues[channel, False] or self.queues[channel, True]
        if self.busy or behind_others or not self._has_room(packet, channel):
            self.queues[channel, packet.hop == 0].append(packet)
        else:
            self._start(packet, channel)

    def _serve(self):
        """Take the queues in turn, downwards, passing over those that lack credits."""
        self._note_contest()
        for key in sorted(self.queues, key=lambda key: (key < self.turn, key), reverse=True):
            queue, channel = self.queues[key], key[0]
            if not self.busy and queue and self._has_room(queue[0], channel):
                self.turn = key
                self._start(queue.popleft(), channel)

    def _credits(self, packet):
        is_last_hop = packet.hop == len(packet.transfer.route) - 1
        return 0 if is_last_hop else max(packet.size, LEAST_CREDIT_BYTES)

    def _has_room(self, packet, channel):
        return self.used[channel] + self._credits(packet) <= self.costs.buffer

    def _start(self, packet, channel):
        transfer, env = packet.transfer, self.env
        busy_ps = math.ceil((packet.size + self.costs.header) * self.link.ps_per_byte)
        tail_ps = max(env.now + busy_ps, packet.tail_ps)
        self.busy = True
        self.packets += 1
        self.used[channel] += self._credits(packet)
        env.process(self._become_free(busy_ps))
        env.process(self._cross(packet, tail_ps))
        if packet.hop:
            port, held_channel = transfer.route[packet.hop - 1]
            freed = max(packet.size, LEAST_CREDIT_BYTES)
            env.process(port.return_credits(held_channel, freed, tail_ps))
            return
        transfer.sent += packet.size
        if transfer.sent < transfer.size:
            self._admit(Packet(transfer, min(transfer.size - transfer.sent, self.costs.payload)))
        else:
            env.timeout(busy_ps).callbacks.append(lambda _: transfer.departed.succeed())

    def _become_free(self, busy_ps):
        yield self.env.timeout(busy_ps)
        self.busy = False
        self._serve()

    def _cross(self, packet, tail_ps):
        transfer, latency_ps = packet.transfer, self.link.latency_ps
        yield self.env.timeout(latency_ps)
        packet = packet._replace(hop=packet.hop + 1, tail_ps=tail_ps + latency_ps)
        if packet.hop < len(transfer.route):
            transfer.route[packet.hop][0].offer(packet)
            return
        yield self.env.timeout(packet.tail_ps - self.env.now)
        transfer.received += packet.size
        if transfer.received == transfer.size:
            transfer.arrived.succeed()

    def return_credits(self, channel, freed, tail_ps):
        """They go back in batches of a quarter of the buffer, if a full link can spare so many."""
        costs, link = self.costs, self.link
        spare = costs.buffer - round(2 * link.latency_ps / link.ps_per_byte) - 2 * costs.payload
        self.owed[channel] += freed
        if self.owed[channel] >= min(costs.buffer // 4, spare):
            batch = self.owed.pop(channel)
            yield self.env.timeout(tail_ps + link.latency_ps - self.env.now)
            self.used[channel] -= batch
            self._serve()


@dataclass(eq=False)
class Envelope:
    """A message or a posted receive, as far as matching is concerned."""

    source: int
    tag: int
    context: object
    # A receive's fires with its message, and a message's with nothing.
    matched: simpy.Event
    size: int = 0
    data_in: simpy.Event | None = None

    def accepts(self, message):
        fits = self.source in (ANY, message.source) and self.tag in (ANY, message.tag)
        return fits and self.context == message.context


@dataclass
class Rank:
    number: int
    posted: list = field(default_factory=list)
    unexpected: list = field(default_factory=list)
    # Processes that end with the processor time that the rank still owes for them.
    requests: list = field(default_factory=list)
    collectives_called: Counter = field(default_factory=Counter)
    finish_ps: int | None = None


class Model:
    """Runs one program for each rank. `links` maps each (vertex, vertex) to its Link."""

    def __init__(self, programs, links, route, costs):
        self.env, self.route, self.costs = simpy.Environment(), route, costs
        self.ports = {ends: Port(self.env, link, costs) for ends, link in links.items()}
        self.ranks = [Rank(number) for number in range(len(programs))]
        self.messages = 0
        self.last_admission = {}
        for rank, program in zip(self.ranks, programs, strict=True):
            self.env.process(self._run_rank(rank, program))
        self.env.run()

    def _run_rank(self, rank, program):
        yield from self._run(rank, program, context=None)
        rank.finish_ps = self.env.now

    def _run(self, rank, program, context):
        env, costs = self.env, self.costs
        for step in program:
            match step:
                case Compute(time_ps):
                    yield env.timeout(time_ps)
                case Send():
                    yield env.timeout(costs.send_ps + step.size * costs.copy_ps_per_byte)
                    rank.requests.append(env.process(self._send(rank, step, context)))
                case Receive(peer, tag):
                    wanted = Envelope(peer, tag, context, env.event())
                    rank.requests.append(env.process(self._receive(rank, wanted)))
                case Wait():
                    yield from self._wait(rank)
                case Collective():
                    yield from self._collective(rank, step)

    def _wait(self, rank):
        """The processor takes in each message as soon as both are ready."""
        while rank.requests:
            done = yield self.env.any_of(rank.requests)
            rank.requests = [request for request in rank.requests if request not in done]
            yield self.env.timeout(sum(done.values()))

    def _collective(self, rank, call):
        yield self.env.timeout(self.costs.collective_ps)
        rank.collectives_called[call.members] += 1
        context = call.members, rank.collectives_called[call.members]
        members = call.members[call.root :] + call.members[: call.root]
        rounds = ALGORITHMS[call.name](members.index(rank.number), len(members))
        for tag, (target, source, combines) in enumerate(rounds):
            steps = [] if source is None else [Receive(members[source], tag)]
            steps += [] if target is None else [Send(members[target], call.size, tag)]
            combine = Compute(combines * call.size * self.costs.reduce_ps_per_byte)
            yield from self._run(rank, [*steps, Wait(), combine], context)

    def _transfer(self, source, target, size):
        hops = list(self.route(source, target))
        links = itertools.pairwise([source, *(vertex for vertex, _ in hops)])
        route = [(self.ports[ends], hop[1]) for ends, hop in zip(links, hops, strict=True)]
        transfer = Transfer(size, route, self.env.event(), self.env.event())
        route[0][0].offer(Packet(transfer, min(size, self.costs.payload)))
        return transfer

    def _flight(self, transfer):
        yield transfer.arrived
        yield self.env.timeout(self.costs.latency_ps)

    def _send(self, rank, send, context):
        env, me = self.env, rank.number
        self.messages += 1
        message = Envelope(me, send.tag, context, env.event(), send.size, env.event())
        eager = send.size <= self.costs.eager_limit and not send.synchronous
        data = self._transfer(me, send.peer, send.size if eager else 0)
        env.process(self._admit(message, send.peer, data))
        if not eager:
            yield message.matched
            yield from self._flight(self._transfer(send.peer, me, 0))
            data = self._transfer(me, send.peer, send.size)
        env.process(self._flight(data)).callbacks.append(lambda _: message.data_in.succeed())
        yield data.departed
        return 0

    def _admit(self, message, target, transfer):
        """Match a message once it is in, but never ahead of an earlier one.

        A collective's rounds are told apart by their tags, so they may overtake each other.
        """
        key = message.source, target, message.context, message.context and message.tag
        earlier = self.last_admission.get(key)
        self.last_admission[key] = self.env.active_process
        yield from self._flight(transfer)
        if earlier:
            yield earlier
        rank = self.ranks[target]
        wanted = next((each for each in rank.posted if each.accepts(message)), None)
        if wanted:
            rank.posted.remove(wanted)
            wanted.matched.succeed(message)
        else:
            rank.unexpected.append(message)

    def _receive(self, rank, wanted):
        message = next(filter(wanted.accepts, rank.unexpected), None)
        if message:
            rank.unexpected.remove(message)
        else:
            rank.posted.append(wanted)
            message = yield wanted.matched
        message.matched.succeed()
        yield message.data_in
        return self.costs.receive_ps + message.size * self.costs.copy_ps_per_byte


# A collective is a list of rounds: (send to, receive from, whether to combine what came).
# Ranks are counted from the root, and there is a power of two of them.


def _distances(ranks):
    return [1 << bit for bit in range(ranks.bit_length() - 1)]


def _dissemination(me, ranks):
    return [((me + far) % ranks, (me - far) % ranks, False) for far in _distances(ranks)]


def _recursive_doubling(me, ranks):
    return [(me ^ far, me ^ far, True) for far in _distances(ranks)]


def _binomial_reduce(me, ranks):
    for far in _distances(ranks):
        is_child, is_parent = me % (2 * far) == far, me % (2 * far) == 0
        yield (me - far if is_child else None, me + far if is_parent else None, is_parent)


def _binomial_bcast(me, ranks):
    return [(child, parent, False) for parent, child, _ in _binomial_reduce(me, ranks)][::-1]


def _ring(me, ranks):
    return [((me + 1) % ranks, (me - 1) % ranks, False)] * (ranks - 1)


def _pairwise(me, ranks):
    return [(me ^ far, me ^ far, False) for far in range(1, ranks)]


ALGORITHMS = {
    "barrier": _dissemination,
    "allreduce": _recursive_doubling,
    "reduce": _binomial_reduce,
    "bcast": _binomial_bcast,
    "allgather": _ring,
    "alltoall": _pairwise,
}
