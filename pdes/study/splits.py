"""Ranks every way to divide a language model's training among some GPUs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Protocol, Unpack

from pdes import api
from pdes.common.names import plain_name
from pdes.common.user_code import run_file
from pdes.errors import InputError
from pdes.machine.load import load_machine
from pdes.machine.schema import Machine
from pdes.result import Result
from pdes.study.choices import RunChoices
from pdes.workload.job import Job
from pdes.workload.params import by_name, resolve
from pdes.workload.sources import app_parameters, find_workload

APP = "llm"
SIZES = ("tp", "cp", "pp", "vp", "ep", "micro_batch")
MOST_DIVIDED = 1_000_000


class Model(Protocol):
    """What the search reads of the app's model."""

    layers: int
    heads: int
    experts: int


@dataclass(frozen=True)
class RankedSplit:
    sizes: dict[str, int]  # the app's parameters
    dp: int
    memory_bytes: int  # on the fullest GPU
    fits: bool
    estimate_s: float  # from a closed form
    runtime_s: float | None = None
    tokens_per_s: float | None = None
    shares: dict[str, float] | None = None


@dataclass(frozen=True)
class Ranking:
    splits: list[RankedSplit]  # those simulated, then the others that fit, then the rest
    best: Result


def rank_splits(
    machine: api.PathName | Machine,
    *,
    params: Mapping[str, object],
    ranks: int | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    overrides: Mapping[str, object] | None = None,
    top: int = 8,
    say: Callable[[str], None] = lambda line: None,
    **options: Unpack[RunChoices],
) -> Ranking:
    """Estimate every valid split, and simulate the `top` best of those that fit in memory.

    Sizes that `params` gives are fixed. `options` are those of `pdes.simulate`.
    """
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")
    machine = load_machine(machine, overrides)
    ranks, per_node = api.job_size(machine, ranks, nodes, ranks_per_node)
    if ranks is None:
        raise InputError("give the number of GPUs to divide, with --ranks or --nodes")
    valid = _valid_splits(Job(machine, ranks, ranks_per_node=per_node), params)
    waiting = sorted(valid, key=lambda split: (not split.fits, split.estimate_s))
    if not waiting[0].fits:
        least = min(split.memory_bytes for split in waiting)
        raise InputError(
            f"none of the {len(waiting):,} valid splits fits a GPU: the smallest needs "
            f"{least / 1e9:,.0f} GB. Try more GPUs, -p recompute=full or -p sharding=fsdp"
        )
    own = {key: params[key] for key in params if plain_name(key) not in map(plain_name, SIZES)}
    chosen = [split for split in waiting[:top] if split.fits]
    done, best = [], None
    for split in chosen:
        say(f"simulating {' '.join(f'{name}={size}' for name, size in split.sizes.items())}")
        result = api.simulate(
            machine, APP, ranks=ranks, ranks_per_node=per_node, params=own | split.sizes, **options
        )
        best = best if best and best.runtime_s <= result.runtime_s else result
        done.append(_with_result(split, result))
    assert best
    return Ranking(
        sorted(done, key=lambda split: split.runtime_s or 0) + waiting[len(done) :], best
    )


def _with_result(split: RankedSplit, result: Result) -> RankedSplit:
    assert result.merit
    value, shares = result.merit["value"], result.merit["shares"]
    return replace(split, runtime_s=result.runtime_s, tokens_per_s=value, shares=shares)


def _valid_splits(job: Job, params: Mapping[str, object]) -> list[RankedSplit]:
    """The app itself says what is valid, how much memory it takes and what it may cost."""
    path, parameters = find_workload(APP), app_parameters(APP, job.machine)
    app, values = run_file(path, path.read_bytes(), "app"), resolve(parameters, params, APP)
    if values["global_batch"] is None:
        raise InputError("splits compare at one batch size; give -p global_batch=SEQUENCES")
    fixed = {name: values[name] for name in by_name(parameters, params, APP) if name in SIZES}
    model, gpus = app.model_of(values), job.machine.node.gpus
    capacity = gpus and gpus.memory and gpus.memory / -(-job.ranks_per_node // gpus.count)
    found, problem = [], ""
    for sizes in _candidates(job.ranks, model, values["global_batch"], fixed):
        try:
            split = app.split_of(job.ranks, values | sizes)
        except InputError as error:
            problem = problem or f": {error}"
            continue
        size = int(split.memory_bytes.max())
        estimate_s = app.estimate_s(job, split, values)
        found.append(
            RankedSplit(sizes, split.dp, size, not capacity or size <= capacity, estimate_s)
        )
    if not found:
        raise InputError(
            f"no split of this model and batch is valid on {job.ranks:,} GPUs{problem}"
        )
    return found


def _candidates(
    gpus: int, model: Model, batch: int, fixed: dict[str, int]
) -> Iterator[dict[str, int]]:
    def choices(name: str, whole: int) -> list[int]:
        return [fixed[name]] if name in fixed else _divisors(whole)

    for tp in choices("tp", math.gcd(gpus, model.heads)):
        for cp in choices("cp", gpus // tp):
            for pp in choices("pp", gpus // (tp * cp)):
                # Interleaving divides a stage's layers, so that no chunk is longer than it must be.
                chunks = choices("vp", -(-model.layers // pp) if pp > 1 else 1)
                batches = choices("micro_batch", batch * tp * cp * pp // gpus)
                for rest in product(chunks, choices("ep", model.experts), batches):
                    yield dict(zip(SIZES, (tp, cp, pp, *rest), strict=True))


def _divisors(whole: int) -> list[int]:
    if whole > MOST_DIVIDED:
        raise InputError(f"a batch or a size of over {MOST_DIVIDED:,} is too large to search")
    small = [part for part in range(1, math.isqrt(whole) + 1) if whole % part == 0]
    return sorted({1, *small, *(whole // part for part in small)})
