"""The model that the engine runs. An LP is a node, with its ranks and NICs, or a switch."""

from pdes.common.faults import TOO_LONG
from pdes.engine.core import Event, fault
from pdes.engine.durations import LONGEST_RUN_PS
from pdes.engine.model import Model
from pdes.engine.pool import pool_has_room
from pdes.engine.rounds import run_rounds
from pdes.jit import entry, inline, view
from pdes.model.prefetching import prefetch_state, prefetch_what_state_names
from pdes.mpi.dependency_log import log_has_room
from pdes.mpi.envelopes import RESUMES, Envelope
from pdes.mpi.interpreter import handle_mpi_event, run_lanes
from pdes.mpi.messages import deliver
from pdes.mpi.ranks import Ranks
from pdes.mpi.requests import poll_completions
from pdes.network.events import NETWORK_KINDS
from pdes.network.interconnect import Interconnect
from pdes.network.interface import handle_network_event, whole_event
from pdes.nic.nics import Nics


class Simulation(Model):
    net: Interconnect
    nics: Nics
    mpi: Ranks

    def __init__(self, mpi: Ranks) -> None:
        super().__init__(mpi.engine)
        self.net, self.nics, self.mpi = mpi.nics.net, mpi.nics, mpi

    @entry
    def advance(self) -> int:
        return run_rounds(self)

    @inline
    def handle(self, event: Event) -> None:
        if event.kind != RESUMES:
            event = whole_event(self.net, event)
        if self.engine.now_ps > LONGEST_RUN_PS:
            fault(self.engine, TOO_LONG, 0, 0)
        elif event.kind >= NETWORK_KINDS:
            handle_mpi_event(self.mpi, event)
        elif handle_network_event(self.net, self.nics, event):
            deliver(self.mpi, view(event, Envelope))
        if self.nics.completion_count:
            poll_completions(self.mpi)
        if self.mpi.runnable_count:
            run_lanes(self.mpi)

    @inline
    def anticipate(self, lp: int, event: Event) -> None:
        prefetch_state(self.mpi, self.net, lp, event)

    @inline
    def anticipate_again(self, lp: int, event: Event) -> None:
        prefetch_what_state_names(self.mpi, self.net, lp, event)

    @inline
    def has_room(self) -> bool:
        return (
            pool_has_room(self.net.waiting_packets)
            and pool_has_room(self.nics.partial_messages)
            and pool_has_room(self.nics.connections)
            and pool_has_room(self.mpi.mailboxes)
            and pool_has_room(self.mpi.mailboxes.receives)
            and pool_has_room(self.mpi.mailboxes.messages)
            and log_has_room(self.mpi.accounts.log)
        )

    def make_room(self) -> None:
        super().make_room()
        for pool in (
            self.net.waiting_packets,
            self.nics.partial_messages,
            self.nics.connections,
            self.mpi.mailboxes,
            self.mpi.mailboxes.receives,
            self.mpi.mailboxes.messages,
            self.mpi.accounts.log,
        ):
            pool.make_room()
