"""Builds the tables of communicators, and of the algorithms that their collectives choose from."""

import numpy as np
from numpy.typing import NDArray

from pdes.common.collective_kinds import Collective
from pdes.machine.schema import Choice
from pdes.mpi.algorithms import NCCL, choices_for, needs_teams
from pdes.mpi.algorithms.multi_link import leading_sides
from pdes.mpi.algorithms.nccl_tuning import Shape
from pdes.mpi.choices import build_rules, form_bits
from pdes.mpi.code import Code
from pdes.mpi.costs import Costs
from pdes.mpi.lanes import NONE
from pdes.mpi.stages import CollectiveTables, Communicator, Member
from pdes.mpi.step import Call
from pdes.mpi.teams import form_teams
from pdes.workload.forms import V_FORM
from pdes.workload.program import COLLECTIVE, GPU, LIST, Program


def build_collectives(
    code: Code,
    costs: Costs,
    program: Program,
    node_of_rank: NDArray[np.integer],
    kinds: set[Collective],
) -> CollectiveTables:
    collectives, machine = CollectiveTables(), costs.machine
    collectives.code, collectives.call = code, Call()
    flags = np.bitwise_or.reduce(program.rows["flags"][program.rows["op"] == COLLECTIVE])
    choices = {kind: _possible(choices_for(kind, machine), int(flags)) for kind in kinds}
    wanted = any(choice.two_level for listed in choices.values() for choice in listed)
    collectives.comms, collectives.members = _communicators(program, node_of_rank, wanted)
    if (collectives.comms["leaders"] != NONE).any():
        for kind in (Collective.REDUCE, Collective.BCAST):
            choices[kind] = _possible(choices_for(kind, machine), int(flags))
    listed = [(kind, choice) for kind in choices for choice in choices[kind]]
    if any(needs_teams(kind, choice, machine) for kind, choice in listed):
        _add_teams(collectives, node_of_rank)
        collectives.trees = len(machine.network.offload)
        collectives.allocate("tree_links", 2 * collectives.trees * (int(node_of_rank.max()) + 1))
    by_nccl = any(choice.algorithm == NCCL for _, choice in listed)
    shapes = _number_shapes(collectives) if by_nccl else []
    collectives.choices, collectives.first_choice = build_rules(costs, choices, shapes)
    if kinds:
        nodes = np.count_nonzero(np.bincount(node_of_rank))
        collectives.call.sides = np.array(leading_sides(machine, int(nodes)), np.int64)
        collectives.call.list_peers = program.list_peers
        collectives.call.bytes_before = np.concatenate([[0], np.cumsum(program.list_sizes)])
    return collectives


def _possible(choices: list[Choice], flags: int) -> list[Choice]:
    """Leave out those that need a flag which no call has. Each would have to be compiled."""
    flags |= V_FORM if flags & LIST else 0
    return [c for c in choices if not (form_bits(c) | (GPU if c.buffer == "gpu" else 0)) & ~flags]


def _add_teams(collectives: CollectiveTables, node_of_rank: NDArray[np.integer]) -> None:
    teams = form_teams(collectives.comms["size"], node_of_rank[collectives.members["rank"]])
    collectives.seats, collectives.spreads = teams.seats, teams.spreads
    collectives.call.team_start, collectives.call.team_positions = teams.start, teams.positions


def _number_shapes(collectives: CollectiveTables) -> list[Shape]:
    spreads = collectives.spreads
    figures = np.column_stack([collectives.comms["size"], spreads["nodes"], spreads["rails"]])
    shapes, numbers = np.unique(np.maximum(figures, 1), axis=0, return_inverse=True)
    collectives.comms["shape"] = numbers.ravel()
    return [Shape(*shape) for shape in shapes.tolist()]


def _communicators(
    program: Program, node_of_rank: NDArray[np.integer], two_level: bool
) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """The program's own, then one for each of their nodes, then one for each one's leaders."""
    sizes, ranks = np.diff(program.comm_start), program.comm_members
    count, comm_of = len(sizes), np.repeat(np.arange(len(sizes)), sizes)
    # A team is the members of one communicator on one node.
    keys = (comm_of << 32) + node_of_rank[ranks]
    _, leaders, team_of, team_sizes = np.unique(keys, True, True, True)
    teams = np.bincount(comm_of[leaders], minlength=count)
    layered = (teams > 1) & (teams < sizes) & two_level
    per_node = _even_ranks_per_node(program.comm_start, comm_of, leaders[team_of], sizes, teams)
    if layered.any():
        sizes = np.concatenate([sizes, team_sizes, teams])
        ranks = np.concatenate([ranks, ranks[np.argsort(team_of, kind="stable")], ranks[leaders]])

    comms, members = np.zeros(len(sizes), Communicator.dtype), np.zeros(len(ranks), Member.dtype)
    comms["start"], comms["size"] = np.cumsum(sizes) - sizes, sizes
    comms["ranks_per_node"], comms["leaders"] = 1, NONE
    comms["ranks_per_node"][:count] = per_node
    if layered.any():
        comms["ranks_per_node"][count : count + len(leaders)] = team_sizes
    comms["leaders"][:count][layered] = count + len(leaders) + np.flatnonzero(layered)
    starts = np.repeat(comms["start"].astype(np.int64), sizes)
    members["rank"] = ranks
    members["by_rank"] = np.argsort((starts << 32) + ranks, kind="stable") - starts
    members["node_comm"][: len(team_of)] = count + team_of
    members["node_position"][: len(team_of)] = team_of - (np.cumsum(teams) - teams)[comm_of]
    return comms, members


def _even_ranks_per_node(
    start: NDArray[np.int64],
    comm_of: NDArray[np.int64],
    leader_of: NDArray[np.int64],
    sizes: NDArray[np.int64],
    teams: NDArray[np.int64],
) -> NDArray[np.int64]:
    """For communicators whose members fill nodes evenly and in order; 1 for the rest."""
    per_node = np.maximum(sizes // np.maximum(teams, 1), 1)
    slots = np.arange(len(comm_of))
    misplaced = slots - leader_of != (slots - start[comm_of]) % per_node[comm_of]
    uneven = (np.bincount(comm_of[misplaced], minlength=len(sizes)) > 0) | (sizes % per_node > 0)
    return np.where(uneven, 1, per_node)
