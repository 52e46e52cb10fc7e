"""The algorithms of each collective, and which of them a machine uses."""

from collections.abc import Callable
from functools import cache

from pdes import plugins
from pdes.common.collective_kinds import Collective
from pdes.common.names import plain_name
from pdes.errors import InputError
from pdes.jit.plugin_checks import check_compiles
from pdes.machine.schema import Choice, Machine
from pdes.mpi.algorithms import (  # noqa: F401 (they register)
    exchanges,
    multi_link,
    nccl,
    reductions,
    rooted,
    scans,
    vendors,
)
from pdes.mpi.algorithms.libraries import library_choices
from pdes.mpi.algorithms.pipelines import RINGS
from pdes.mpi.step import Call

ALGORITHM_ARGUMENTS = (Call, int)
# The collectives that can run in the network, and that have a two-level form.
TREE_KINDS = (Collective.BARRIER, Collective.BCAST, Collective.REDUCE, Collective.ALLREDUCE)

CONDITIONS = (
    *("up_to", "total_up_to", "min_ranks", "max_ranks"),
    *("power_of_two", "world_only", "one_node", "buffer", "forms"),
)
DEFAULTS = {key: field.default for key, field in Choice.model_fields.items()}
NCCL = "nccl"  # stands for whichever algorithm NCCL would choose


def find_algorithm(kind: Collective, name: str) -> Callable[..., bool]:
    """A plain function of (call, step), for `jit.hook` to compile."""
    algorithm = plugins.look_up(plugins.ALGORITHMS[kind], name, _algorithm_of(kind))
    if not plugins.is_built_in(algorithm):
        check_compiles(algorithm, ALGORITHM_ARGUMENTS)
    return algorithm


def choices_for(kind: Collective, machine: Machine) -> list[Choice]:
    """The machine's choices, then its library's, as far as the first that always applies.

    An in-network collective keeps the spelling that it has under `network.offload`.
    """
    key = Collective(kind).name.lower()
    listed = machine.mpi.collectives.get(key, [])
    try:
        given = [_choice(algorithm=listed)] if isinstance(listed, str) else listed
        own = [_checked(kind, choice, machine) for choice in given]
    except InputError as error:
        raise InputError(f"mpi.collectives.{key}: {error}") from None
    choices = own + _of_library(machine.mpi.library, kind)
    return choices[: next(n for n, choice in enumerate(choices, 1) if _always_applies(choice))]


def is_nccl(kind: Collective, name: str) -> bool:
    """A plug-in may take this name, as it may any other."""
    return name == NCCL and name not in plugins.ALGORITHMS[kind]


def needs_teams(kind: Collective, choice: Choice, machine: Machine) -> bool:
    """Whether a choice must know which members share a node."""
    name = choice.algorithm
    return (
        name == NCCL
        or name in machine.network.offload
        or (kind, name) == (Collective.SCAN, "mpich")
    )


def needs_lowest_send(kind: Collective, choice: Choice) -> bool:
    """Whether a choice sends from the first member up, even in a call that is not in place."""
    return (kind, choice.algorithm) == (Collective.ALLTOALLV, "in-order")


@cache
def _of_library(library: str, kind: Collective) -> list[Choice]:
    return [_choice(**keys) for keys in library_choices(library, kind)]


def _choice(**keys: object) -> Choice:
    return Choice.model_construct(None, **keys)  # building its validator would slow every start


def _algorithm_of(kind: Collective) -> str:
    return f"the {Collective(kind).name.lower()} algorithm"


def _checked(kind: Collective, choice: Choice, machine: Machine) -> Choice:
    names = {name: name for name in plugins.ALGORITHMS[kind]}
    trees = {plain_name(name): name for name in machine.network.offload}
    if kind in RINGS:
        names[NCCL] = NCCL
    if kind in TREE_KINDS:
        names |= trees
    elif choice.two_level:
        raise InputError("only barrier, bcast, reduce and allreduce have a two_level form")
    name = plugins.look_up(names, choice.algorithm, _algorithm_of(kind))
    if is_nccl(kind, name) and choice.two_level:
        raise InputError("nccl has no two_level form; it follows the nodes by itself")
    if choice.on_network and name not in machine.network.offload:
        raise InputError("on_network is only for a name under network.offload")
    _check_transport(kind, name, choice, machine)
    if choice.offload is None:
        return choice.model_copy(update={"algorithm": name})
    if (kind, name) != (Collective.ALLREDUCE, NCCL):
        raise InputError("only an allreduce by nccl takes an offload")
    if choice.offload not in trees:
        raise InputError(f"its offload, {choice.offload}, is not a name under network.offload")
    return choice.model_copy(update={"algorithm": name, "offload": trees[choice.offload]})


def _check_transport(kind: Collective, name: str, choice: Choice, machine: Machine) -> None:
    for key in ("nccl_protocols", "channels_per_nic"):
        if _is_given(choice, key) and not is_nccl(kind, name):
            raise InputError(f"{key} is only for the algorithm nccl")
    if _is_given(choice, "channels_per_nic") and kind != Collective.ALLREDUCE:
        raise InputError("channels_per_nic changes only the trees of an allreduce")
    for key in ("message_overhead", "direct"):
        if _is_given(choice, key) and (is_nccl(kind, name) or name in machine.network.offload):
            raise InputError(f"{key} is not for nccl, nor for a name under network.offload")


def _is_given(choice: Choice, key: str) -> bool:
    return bool(getattr(choice, key) != DEFAULTS[key])


def _always_applies(choice: Choice) -> bool:
    return not any(_is_given(choice, key) for key in CONDITIONS)
