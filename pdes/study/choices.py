"""The keywords of `pdes.simulate`, in the groups that studies hand on to it."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from pdes.common.outputs import PathName
from pdes.placement.allocation import Source


class ModelChoices(TypedDict, total=False):
    fidelity: str | None
    seed: int
    plugins: Sequence[PathName]
    every_step: bool
    timeline: bool
    critical_path: bool
    link_history: bool


class JobChoices(ModelChoices, total=False):
    """For a study that places and runs the job itself."""

    ranks: int | None
    nodes: int | None
    ranks_per_node: int | None
    params: Mapping[str, object] | None
    overrides: Mapping[str, object] | None


class RunChoices(ModelChoices, total=False):
    """For a study that sets the job's size and parameters itself."""

    allocation: Source
    mapping: Source
    workers: int | None
    sync: str
    progress: bool
