"""Reads GOAL schedules: for each rank, a graph of sends, receives and computation."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdes.common.records import Array, Record
from pdes.errors import InputError
from pdes.jit import entry, inline
from pdes.workload.check import MAX_BYTES
from pdes.workload.program import ANY, COMPUTE, LARGEST_INT32, RECEIVE, SEND, Program
from pdes.workload.traces.calls import MAX_GAP_NS, Source, check_ranks
from pdes.workload.traces.goal.dependencies import (
    NONE,
    Edge,
    GoalOperation,
    Schedule,
    lay_out_lanes,
)
from pdes.workload.traces.record_arrays import array_of
from pdes.workload.traces.tokens import WORD, Lines, Tokens, read_bytes, tokenise
from pdes.workload.traces.trace import Locator, Origin, Trace

ANY_COMMENT = re.compile(rb"(?://|#)[^\r\n]*|/\*.*?(?:\*/|$)", re.DOTALL)
KEYWORDS = (
    *("rank", "{", "}", ":", "send", "recv", "calc", "requires", "irequires"),
    *("b", "to", "from", "tag", "cpu", "nic"),
)
RANK_BLOCK, OPEN, CLOSE, COLON, SENDS, RECEIVES, CALC, REQUIRES, IREQUIRES = range(9)
BYTES, TO, FROM, TAG, CPU, NIC, LABEL_WORD, NUMBER = range(9, 17)
LARGEST_TAG, LARGEST_NIC = 2**53 - 1, 255  # a token holds no larger tag exactly
FEW_CPUS = 256

PARSED, NO_BLOCK, BAD_RANK, NO_STATEMENT, BAD_OPERATION, PEER_NOT_A_RANK, BAD_OPTION = range(7)
LABEL_AGAIN, NO_LABEL = 7, 8
SYNTAX_FAULTS = {
    NO_BLOCK: "expected `rank N {{`, not {found}",
    BAD_RANK: "this rank has a block already, or is not below num_ranks",
    NO_STATEMENT: "expected send, recv, calc, a dependency or `}}`, not {found}",
    BAD_OPERATION: "write `calc 500`, `send 8b to 1` or `recv 8b from 0`, with whole numbers",
    PEER_NOT_A_RANK: "the peer, {found}, is not a rank",
    BAD_OPTION: "{found} is out of range: a tag has 53 bits, a cpu 31 and a nic 8",
    LABEL_AGAIN: "the label {found} is used twice in this rank",
    NO_LABEL: "no earlier operation of this rank has the label {found}",
}


class ParserProgress(Record):
    nodes: int
    edges: int
    token: int


class Parser(NamedTuple):
    tokens: Tokens
    line_start: NDArray[np.integer]
    line_number: NDArray[np.integer]
    keyword: NDArray[np.int8]  # by word
    node_of: NDArray[np.int32]  # by word
    progress: Array[ParserProgress]  # just one


def read(files: list[str]) -> Trace:
    graph = parse(tokenise(files, map(read_schedule, files), symbols=b"{}:"))
    nodes, ranks, source = graph.nodes, len(graph.blocks), Source(files, "line")
    if not len(nodes):
        raise InputError(f"{files[0]}: the schedule holds no compute and no communication")
    if nodes["tag"].max() > LARGEST_INT32:
        nodes["tag"] = np.unique(np.append(nodes["tag"], ANY), return_inverse=True)[1][:-1] + ANY
    if nodes["cpu"].max() >= FEW_CPUS:
        number_cpus(graph)
    rows, first_row, places = lay_out_lanes(graph, source)
    program = Program(rows, first_row, np.array([0, ranks]), np.arange(ranks, dtype=np.int32))
    program.locate = Locator(source, places)
    program.notices.append("The times of `calc` are the schedule's own, not this machine's.")
    if nics := int(nodes["nic"].max()):
        program.notices.append(
            f"The schedule names {nics + 1} NICs. They are counted round each node from the rank's "
            "own, so a node with fewer shares them."
        )
    counts = np.bincount(nodes["op"], minlength=RECEIVE + 1)
    names = {"calc": COMPUTE, "send": SEND, "recv": RECEIVE}
    calls = {name: int(counts[op]) for name, op in names.items() if counts[op]}
    return Trace(program, Origin("goal", calls=calls))


def number_cpus(graph: Schedule) -> None:
    """Close the gaps in each rank's numbers, since every number up to the largest costs memory."""
    block = np.searchsorted(np.sort(graph.blocks[:, 0]), np.arange(len(graph.nodes)), "right") << 32
    keys = block | graph.nodes["cpu"]
    used = np.union1d(keys, block)  # cpu 0 stays the rank's own
    graph.nodes["cpu"] = np.searchsorted(used, keys) - np.searchsorted(used, block)


def read_schedule(path: str) -> bytes:
    """The text, with no comments but those that start with #."""
    text = read_bytes(path)
    if b"/*" in text:
        text = ANY_COMMENT.sub(lambda comment: re.sub(rb"[^\r\n]+", b" ", comment[0]), text)
    return text.replace(b"//", b"#")


def parse(lines: Lines) -> Schedule:
    ranks = int(lines[:1].integers(1, "num_ranks", 0, 2**52)[0])
    check_ranks(ranks, f"{lines.files[0]}, line {lines.number[0]}")
    # An operation has two tokens or more, and an edge three. Untouched pages cost no memory.
    most = len(lines.tokens) // 2
    nodes = array_of(GoalOperation, np.zeros(most, GoalOperation.dtype))
    edges = array_of(Edge, np.empty(most, Edge.dtype))
    graph = Schedule(nodes, edges, np.full((ranks, 2), NONE, np.int32))
    keyword = lines.words.positions(KEYWORDS).astype(np.int8)
    keyword[keyword < 0], keyword[0] = LABEL_WORD, NUMBER
    node_of = np.full(len(keyword), NONE, np.int32)
    progress = array_of(ParserProgress, np.zeros(1, ParserProgress.dtype))
    parser = Parser(lines.tokens, lines.start, lines.number, keyword, node_of, progress)
    fault = _parse(parser, graph)
    if fault:
        at = min(progress["token"][0], len(lines.tokens) - 1)
        word = lines.spell(lines.tokens[at])
        cause = SYNTAX_FAULTS[fault].format(found=repr(word) if word else "the end of the file")
        raise lines.error(int(np.searchsorted(lines.start, at, side="right")) - 1, cause)
    for rank in np.flatnonzero(graph.blocks[:, 0] == NONE)[:1]:
        cause = f"the file ends with no block for rank {rank}; an idle rank needs an empty one"
        raise lines.error(len(lines) - 1, cause)
    nodes = array_of(GoalOperation, nodes[: progress["nodes"][0]])
    edges = array_of(Edge, edges[: progress["edges"][0]])
    return Schedule(nodes, edges, graph.blocks)


@entry
def _parse(parser: Parser, graph: Schedule) -> int:
    progress, line = parser.progress[0], 0
    progress.token = 2
    while progress.token < len(parser.tokens) - 1:
        if _kind(parser, 0) != RANK_BLOCK or _kind(parser, 2) != OPEN:
            return NO_BLOCK
        rank = _whole(parser, 1, len(graph.blocks) - 1)
        if rank < 0 or graph.blocks[rank, 0] != NONE:
            return BAD_RANK
        first = graph.blocks[rank, 0] = progress.nodes
        progress.token += 3
        while _kind(parser, 0) != CLOSE:
            if REQUIRES <= _kind(parser, 1) <= IREQUIRES:
                fault = _edge(parser, graph, first)
            else:
                while (
                    line + 1 < len(parser.line_start)
                    and parser.line_start[line + 1] <= progress.token
                ):
                    line += 1
                graph.nodes[progress.nodes].line = parser.line_number[line]
                fault = _operation(parser, graph, first)
            if fault:
                return fault
        graph.blocks[rank, 1] = progress.nodes
        progress.token += 1
    return PARSED


@inline
def _token(parser: Parser, ahead: int) -> float:
    return parser.tokens[min(parser.progress[0].token + ahead, len(parser.tokens) - 1)]


@inline
def _word(parser: Parser, ahead: int) -> int:
    """Numbers count as the empty word."""
    return int(max(WORD - _token(parser, ahead), 0.0))


@inline
def _kind(parser: Parser, ahead: int) -> int:
    return parser.keyword[_word(parser, ahead)]


@inline
def _whole(parser: Parser, ahead: int, largest: int) -> int:
    """A number from ANY up, or else less than that."""
    token = _token(parser, ahead)
    return int(token) if ANY <= token <= largest and token == int(token) else ANY - 1


@inline
def _edge(parser: Parser, graph: Schedule, first: int) -> int:
    edge = graph.edges[parser.progress[0].edges]
    edge.later, edge.earlier = (
        parser.node_of[_word(parser, 0)],
        parser.node_of[_word(parser, 2)],
    )
    if min(edge.later, edge.earlier) < first:
        parser.progress[0].token += 2 * (edge.later >= first)
        return NO_LABEL
    edge.on_start = _kind(parser, 1) == IREQUIRES
    parser.progress[0].edges += 1
    parser.progress[0].token += 3
    return PARSED


@inline
def _operation(parser: Parser, graph: Schedule, first: int) -> int:
    progress = parser.progress[0]
    if _kind(parser, 1) == COLON and _word(parser, 0):
        if parser.node_of[_word(parser, 0)] >= first:
            return LABEL_AGAIN
        parser.node_of[_word(parser, 0)] = progress.nodes
        progress.token += 2
    node, kind = graph.nodes[progress.nodes], _kind(parser, 0)
    if not SENDS <= kind <= CALC:
        return NO_STATEMENT
    node.size = _whole(parser, 1, MAX_GAP_NS if kind == CALC else MAX_BYTES)
    well_formed = _kind(parser, 2) == BYTES and _kind(parser, 3) == (TO if kind == SENDS else FROM)
    if node.size < 0 or not (kind == CALC or well_formed):
        return BAD_OPERATION
    lowest = ANY if kind == RECEIVES else 0
    if kind == CALC:
        node.op, node.size = COMPUTE, node.size * 1000
        progress.token += 2
    else:
        progress.token += 4
        node.op = SEND if kind == SENDS else RECEIVE
        node.peer = _whole(parser, 0, len(graph.blocks) - 1)
        if node.peer < lowest:
            return PEER_NOT_A_RANK
        progress.token += 1
    while TAG <= _kind(parser, 0) <= NIC and _kind(parser, 1) == NUMBER:
        option = _kind(parser, 0)
        progress.token += 1
        largest = LARGEST_TAG if option == TAG else LARGEST_INT32 if option == CPU else LARGEST_NIC
        value = _whole(parser, 0, largest)
        if value < (lowest if option == TAG else 0):
            return BAD_OPTION
        if option == TAG:
            node.tag = value
        elif option == CPU:
            node.cpu = value
        else:
            node.nic = value
        progress.token += 1
    progress.nodes += 1
    return PARSED
