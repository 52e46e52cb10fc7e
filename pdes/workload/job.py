"""`Job`: what an app calls to say what its ranks do."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pdes.common.arrays import Floats
from pdes.common.time import LONGEST_RUN_S, PS_PER_SECOND
from pdes.common.units import format_bytes
from pdes.errors import InputError
from pdes.machine.matrix import Precision
from pdes.machine.rates import processor_of
from pdes.machine.schema import Machine
from pdes.workload import program as ops
from pdes.workload.builder import Request, whole
from pdes.workload.comm import Collectives
from pdes.workload.grid import Grid, balanced_shape, order_on_torus
from pdes.workload.irregular import Messages
from pdes.workload.products import MatrixRates, matrix_rates
from pdes.workload.program import BLOCKING, NOBODY, Merit, Program, TimeShare

Peers = ArrayLike | Messages
Operands = dict[str, ArrayLike]
SEND_MODES = {"standard": 0, "synchronous": ops.SYNCHRONOUS, "buffered": ops.BUFFERED}
MAX_LISTED = 150_000_000  # about 8 GB while it is sorted


class MessageOptions(TypedDict, total=False):
    """What every send and receive takes. `mode` and `variation` act on sends only."""

    tag: ArrayLike
    gpu: bool | None
    pack: bool
    mode: Literal["standard", "synchronous", "buffered"]
    variation: float
    where: ArrayLike | None


class KernelShape(TypedDict, total=False):
    """What decides a kernel's rates, beyond its flops and bytes."""

    working_set: ArrayLike
    gathered: ArrayLike
    threads: ArrayLike


class Job(Collectives):
    """The program of all ranks at once.

    An argument is one value for all ranks, or an array with one for each. Peers are world ranks,
    and a rank whose peer is `NOBODY` skips the call. Sizes are in bytes.
    """

    ANY = ops.ANY
    NOBODY = ops.NOBODY

    def __init__(
        self,
        machine: Machine,
        ranks: int,
        *,
        ranks_per_node: int | None = None,
        seed: int = 0,
        resizable: bool = False,
    ) -> None:
        super().__init__(machine, ranks)
        self.ranks_per_node = ranks_per_node or machine.node.ranks
        self.seed = seed
        self.resizable = resizable
        self.fidelity: str | None = None
        self._notices: list[str] = []
        self._merit: Merit | None = None
        self._window_ps = (0, 0)

    def default_ranks(self, ranks: int) -> None:
        """Use this many ranks unless the user chose a number. It must be the app's first call."""
        if self._tables.rows:
            raise InputError("default_ranks must come before the job's other calls")
        if self.resizable:
            self._resize(ranks)
            self.resizable = False

    def prefer_fidelity(self, fidelity: Literal["train", "packet", "analytic"]) -> None:
        """Use this fidelity unless the user chose one."""
        self.fidelity = fidelity

    @cached_property
    def random(self) -> np.random.Generator:
        """Random numbers that follow the run's seed."""
        return np.random.default_rng(self.seed % 2**64)

    @cached_property
    def torus(self) -> tuple[int, ...] | None:
        """The shape of the torus or mesh, if the job fills one with a rank on each node."""
        network = self.machine.network
        shapes = [partition.shape for partition in network.partitions] + [network.shape or []]
        filled = [tuple(shape) for shape in shapes if shape and math.prod(shape) == self.ranks]
        return filled[0] if filled and self.ranks_per_node == 1 else None

    def grid(
        self,
        shape: int | Sequence[int],
        *,
        periodic: bool | Sequence[bool] = True,
        fastest: Literal["first", "last"] = "first",
        reorder: bool = True,
    ) -> Grid:
        """Arrange the ranks in a grid of this shape, or a balanced one of this many dimensions.

        With `reorder`, a grid that has the sides of the job's torus is turned to lie on it.
        """
        if isinstance(shape, int | np.integer):
            shape = balanced_shape(self.ranks, int(whole(shape, "a grid's dimensions", 1, 6)))
        sides = whole(shape, "a grid's side", 1).tolist()
        if math.prod(sides) != self.ranks:
            raise InputError(f"a grid of {sides} does not hold exactly {self.ranks:,} ranks")
        order: Sequence[int] = range(len(sides))[:: 1 if fastest == "first" else -1]
        if reorder and self.torus:
            order = order_on_torus(sides, order, self.torus)
        return Grid(sides, np.broadcast_to(periodic, len(sides)).tolist(), order)

    def compute(
        self,
        seconds: ArrayLike | None = None,
        *,
        flops: ArrayLike | None = None,
        bytes: ArrayLike | None = None,
        variation: float | Literal["exponential"] = 0.0,
        gpu: bool | None = None,
        where: ArrayLike | None = None,
        **shape: Unpack[KernelShape],
    ) -> None:
        """Work for a time, or for as long as the machine needs for the flops and memory traffic.

        `variation` is a relative standard deviation, drawn anew for each rank and each repeat.
        Caches serve `bytes` as far as they hold the `working_set`. `gathered` bytes are scattered
        reads of it, which stall the kernel if they miss. Few `threads` leave a GPU partly idle.
        """
        if unknown := shape.keys() - KernelShape.__optional_keys__:
            raise InputError(f"compute has no option {unknown.pop()}")
        if shape and seconds is not None:
            raise InputError(f"{min(shape)} goes with flops and bytes, not with seconds")
        if (seconds is None) == (flops is None and bytes is None):
            raise InputError("compute takes either seconds, or flops and bytes")
        active = self._active(where)
        if seconds is not None:
            time_s = self._per_rank(seconds, "seconds")
            self._operand(time_s, "seconds", active, (0, LONGEST_RUN_S))
            size = self._operand(time_s * float(PS_PER_SECOND), "seconds", active)
            if variation == "exponential":
                self._tables.add_row(ops.COMPUTE, size=size, flags=ops.EXPONENTIAL)
            else:
                self._tables.add_row(ops.COMPUTE, size=size, variation=_spread(variation))
            return
        work = 0 if flops is None else flops, 0 if bytes is None else bytes
        if shape:
            work = self._at_peak_rates(*work, shape, bool(self._gpu_flag(gpu)), active)
        self._tables.add_row(
            ops.WORK,
            size=self._operand(work[0], "flops", active),
            extra=self._operand(work[1], "bytes", active),
            variation=_spread(variation),
            flags=self._gpu_flag(gpu),
        )

    def synchronise(self, *, where: ArrayLike | None = None) -> None:
        """Wait for the rank's GPU to report that its kernels have ended. A host has no need to."""
        gpus = self.machine.node.gpus
        if self.on_gpu and gpus and gpus.synchronise:
            self.compute(gpus.synchronise, where=where)

    def matrix_rates(self, precision: Precision) -> MatrixRates:
        """What a rank's matrix products take at this precision, to pass on to `compute`."""
        return matrix_rates(self.machine.node, self.ranks_per_node, self.on_gpu, precision)

    def copy(
        self, size: ArrayLike, *, to: Literal["gpu", "host"], where: ArrayLike | None = None
    ) -> None:
        """Copy between the rank's GPU and the host."""
        if to not in ("gpu", "host"):
            raise InputError(f"a copy goes to 'gpu' or 'host', not {to!r}")
        flags = self._gpu_flag(True) * (to == "gpu")
        size = self._operand(size, "size", self._active(where))
        self._tables.add_row(ops.COPY, size=size, flags=flags)

    def messages(self, senders: ArrayLike, receivers: ArrayLike, sizes: ArrayLike) -> Messages:
        """Any pattern, with an entry for each message. It stands for peers and size in a call."""
        return Messages(self._tables, senders, receivers, sizes)

    def check_message_count(self, count: int) -> None:
        """Refuse a pattern that is too large to list, before the app sets about making it."""
        if count > MAX_LISTED:
            raise InputError(
                f"this needs a list of {count:,} messages, and the limit is {MAX_LISTED:,}; "
                "use fewer ranks or a smaller problem"
            )

    def send(
        self, to: Peers, size: ArrayLike | None = None, **options: Unpack[MessageOptions]
    ) -> None:
        self._tables.add_row(ops.SEND, request=BLOCKING, **self._sending(to, size, options))

    def recv(self, source: Peers, **options: Unpack[MessageOptions]) -> None:
        """Receive from a rank or from `ANY`. The size is that of the send."""
        self._tables.add_row(ops.RECEIVE, request=BLOCKING, **self._message(source, False, options))

    def isend(
        self,
        to: Peers,
        size: ArrayLike | None = None,
        *,
        into: Request | None = None,
        **options: Unpack[MessageOptions],
    ) -> Request:
        return self._start(ops.SEND, into, **self._sending(to, size, options))

    def irecv(
        self, source: Peers, *, into: Request | None = None, **options: Unpack[MessageOptions]
    ) -> Request:
        return self._start(ops.RECEIVE, into, **self._message(source, False, options))

    def sendrecv(
        self, to: ArrayLike, size: ArrayLike, source: ArrayLike, **options: Unpack[MessageOptions]
    ) -> None:
        self.wait(self.irecv(source, **options), self.isend(to, size, **options))

    def iexchange(
        self,
        peers: Sequence[ArrayLike] | Peers,
        size: Sequence[ArrayLike] | ArrayLike | None = None,
        **options: Unpack[MessageOptions],
    ) -> list[Request]:
        """Post a receive from each of a list of peers, then a send to each.

        `size` is one size for all, or a Python list with a size for each peer.
        """
        listed = peers if isinstance(peers, list | tuple) else [cast(Peers, peers)]
        sizes = size if isinstance(size, list | tuple) else [cast(ArrayLike, size)] * len(listed)
        if len(sizes) != len(listed):
            raise InputError(f"exchange has {len(listed)} peers but {len(sizes)} sizes")
        receives = [self.irecv(peer, **options) for peer in listed]
        return receives + [self.isend(*pair, **options) for pair in zip(listed, sizes, strict=True)]

    def exchange(
        self,
        peers: Sequence[ArrayLike] | Peers,
        size: Sequence[ArrayLike] | ArrayLike | None = None,
        **options: Unpack[MessageOptions],
    ) -> None:
        """`iexchange`, and wait for all of it."""
        if requests := self.iexchange(peers, size, **options):
            self.wait(*requests)

    def inject(
        self, size: ArrayLike, to: ArrayLike | None = None, *, where: ArrayLike | None = None
    ) -> None:
        """Put open-loop traffic on the network: nobody receives it and the rank does not wait.

        Without `to`, each goes to another rank drawn at random.
        """
        operands = self._sending(0 if to is None else to, size, {"where": where, "gpu": False})
        if to is None:
            operands["peer"] = np.where(operands["peer"] == NOBODY, NOBODY, ops.RANDOM_PEER)
        self._tables.add_row(ops.SEND, request=BLOCKING, **operands | {"flags": ops.DATAGRAM})

    def measure_traffic(self, start_s: float, end_s: float) -> None:
        """Report the throughput and latency of injected traffic over this span of time."""
        if not 0 <= start_s < end_s <= LONGEST_RUN_S:
            raise InputError(f"cannot measure traffic from {start_s} s to {end_s} s")
        self._window_ps = (round(start_s * PS_PER_SECOND), round(end_s * PS_PER_SECOND))

    def merit(self, amount: float, unit: str) -> None:
        """Report `amount` divided by the runtime, such as merit(atoms * steps, "atom-steps/s")."""
        self._merit = Merit(float(amount), unit)

    def share(
        self, name: str, *, seconds: float = 0.0, phase: str = "", late: bool | None = None
    ) -> None:
        """Report a share of the runtime beside the merit: `seconds`, or the time in a phase.

        Of a phase, `late=True` counts only the waits for late partners, and `False` only the rest.
        """
        if self._merit is None:
            raise InputError("job.share() adds to the figure of merit, so job.merit() comes first")
        if phase and phase not in self._phases:
            raise InputError(f"there is no phase {phase!r}; there are {', '.join(self._phases)}")
        share = TimeShare(str(name), float(seconds), phase, late)
        self._merit = replace(self._merit, shares=(*self._merit.shares, share))

    def notice(self, text: str) -> None:
        """Tell the user of an assumption, beside the result."""
        self._notices.append(text)

    def memory(self, size: ArrayLike, *, gpu: bool | None = None) -> None:
        """Say how many bytes each rank holds. A job that would not fit gets a notice."""
        node, sharing = self.machine.node, self.ranks_per_node
        capacity, holder = node.memory, "node"
        if self._gpu_flag(gpu) and node.gpus:
            capacity, holder = node.gpus.memory, "GPU"
            sharing = -(-sharing // node.gpus.count)
        sizes = np.broadcast_to(self._per_rank(size, "size").astype(float), self.ranks)
        needed = np.bincount(self.rank // sharing, sizes).max()
        if capacity is not None and needed > capacity:
            self.notice(
                f"The problem would not fit: it needs {format_bytes(int(needed))} on a {holder}, "
                f"which has {format_bytes(capacity)}."
            )

    def finish(self) -> Program:
        """The program, ending with a wait for whatever is still open."""
        if self._unentered:
            raise InputError(next(iter(self._unentered.values())))
        self.wait()
        return replace(
            self._tables.finish(),
            phases=self._phases,
            notices=self._notices,
            merit=self._merit,
            window_ps=self._window_ps,
        )

    def _at_peak_rates(
        self,
        flops: ArrayLike,
        size: ArrayLike,
        shape: KernelShape,
        on_gpu: bool,
        active: NDArray[np.bool_] | None,
    ) -> tuple[Floats, Floats]:
        """The flops and bytes that take as long at the full rates as these do in this shape."""

        def amount(value: ArrayLike, name: str) -> Floats:
            self._operand(value, name, active)  # for its checks
            return self._per_rank(value, name).astype(float)

        processor = processor_of(self.machine.node, self.ranks_per_node, on_gpu)
        flops, size = amount(flops, "flops"), amount(size, "bytes")
        if "working_set" in shape:
            working_set = amount(shape["working_set"], "working_set")
            stall = processor.stall(amount(shape.get("gathered", 0), "gathered"), working_set)
            size = processor.memory_equivalent(size, working_set)
            flops, size = flops + stall[0], size + stall[1]
        elif "gathered" in shape:
            raise InputError("gathered needs the working_set that it is gathered from")
        if "threads" in shape:
            slowdown = processor.slowdown(amount(shape["threads"], "threads"))
            flops, size = flops * slowdown, size * slowdown
        return flops, size

    def _sending(self, to: Peers, size: ArrayLike | None, options: MessageOptions) -> Operands:
        if (size is None) != isinstance(to, Messages):
            raise InputError("a send takes a peer and a size, or else job.messages() alone")
        if (mode := options.get("mode", "standard")) not in SEND_MODES:
            raise InputError(f"mode must be one of {', '.join(SEND_MODES)}, not {mode!r}")
        operands = self._message(to, True, options, SEND_MODES[mode])
        operands["variation"] = _spread(options.get("variation", 0.0))
        if size is not None:
            operands["size"] = self._operand(size, "size", self._active(options.get("where")))
        return operands

    def _message(
        self, peer: Peers, sending: bool, options: MessageOptions, flags: int = 0
    ) -> Operands:
        """The operands that sends and receives have in common."""
        if unknown := options.keys() - MessageOptions.__optional_keys__:
            known = ", ".join(MessageOptions.__annotations__)
            raise InputError(f"a message has no option {unknown.pop()}; it takes {known}")
        active = self._active(options.get("where"))
        tags = (0 if sending else ops.ANY, ops.LARGEST_INT32)
        tag = self._operand(options.get("tag", 0), "tag", active, tags)
        flags |= self._gpu_flag(options.get("gpu")) | (ops.PACK if options.get("pack") else 0)
        if isinstance(peer, Messages):
            lists = peer.lists[not sending]
            if active is not None:
                nothing = np.zeros(0, np.int32)
                lists = np.where(
                    active, lists, self._tables.add_lists(np.array([0]), nothing, None)
                )
            return {"tag": tag, "flags": flags | ops.LIST, "extra": lists}
        peers = self._operand(peer, "a peer", active, (-(2**31), 2**31), otherwise=NOBODY)
        # ANY must be given alone: in an array, -1 is far more often rank 0's `job.rank - 1`.
        no_wildcard = sending or np.ndim(peer) > 0
        absent = (peers >= self.ranks) | (peers < NOBODY) | ((peers == ops.ANY) & no_wildcard)
        if absent.any():
            rank = int(np.argmax(absent))
            raise InputError(
                f"rank {rank} {'sends to' if sending else 'receives from'} rank "
                f"{peers.flat[rank]}, but the job has ranks 0 to {self.ranks - 1}"
            )
        return {"tag": tag, "flags": flags, "peer": peers}


def _spread(variation: float | str) -> float:
    if isinstance(variation, str) or np.ndim(variation) or not 0 <= variation <= 10:
        raise InputError(
            f"variation must be one number from 0 to 10, or 'exponential' for a time; "
            f"not {variation!r}"
        )
    return float(variation)
