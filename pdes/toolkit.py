"""What a plug-in's routing rules, congestion controls and collective algorithms can call."""

from pdes.jit import inline
from pdes.jit.primitives import bit_length
from pdes.mpi.algorithms import patterns
from pdes.mpi.step import blocks_bytes, listed_receive, listed_send
from pdes.network.fabric import (
    backlog_ps,
    credits_in_use,
    has_credit,
    has_failed,
    neighbour,
    port_count,
    random_below,
)
from pdes.network.rule_helpers import queueing_ps
from pdes.network.topologies import dragonfly, fat_tree, graph, torus
from pdes.nic.flows import NO_WINDOW, Flow, Signal

__all__ = [
    "NO_WINDOW",
    "Flow",
    "Signal",
    "backlog_ps",
    "bit_length",
    "blocks_bytes",
    "credits_in_use",
    "dragonfly",
    "fat_tree",
    "graph",
    "has_credit",
    "has_failed",
    "inline",
    "listed_receive",
    "listed_send",
    "neighbour",
    "patterns",
    "port_count",
    "queueing_ps",
    "random_below",
    "torus",
]
