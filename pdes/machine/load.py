"""From a name, a path or a dictionary to a checked machine, and back."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pdes.common import bundled
from pdes.common.names import nearest
from pdes.common.units import UNITS_REQUIRED
from pdes.errors import InputError
from pdes.machine.checks import check_machine
from pdes.machine.complaints import explain
from pdes.machine.document import Document, Places, read_yaml
from pdes.machine.layers import apply, overrides_layer
from pdes.machine.schema import FORMAT_VERSION, Machine

MachineSource = str | os.PathLike[str] | Machine | Mapping[str, object] | Document
MAX_EXTENDS = 32
DOTTED_KEY = re.compile(r"\b(?:node|network|mpi|apps|fits|prices)(?:\.[\w-]+)+")


def load_machine(source: MachineSource, overrides: Mapping[str, object] | None = None) -> Machine:
    """Load a machine, and change the dotted keys in `overrides`.

    A time or a rate needs its unit here too: `{"network.link.latency": "100 ns"}`.
    """
    if isinstance(source, Machine):
        if not overrides:
            check_machine(source)
            return source
        source = machine_to_dict(source)
    if isinstance(source, Mapping):
        source = Document(data=dict(source))
    if isinstance(source, Document):
        document = _inherit(source, Path(), [])
    else:
        document = _read(find_machine(source), [])
    if overrides:
        document = _derive(document, overrides_layer(overrides))
    try:
        machine = Machine.model_validate(document.data, context=UNITS_REQUIRED)
    except ValidationError as error:
        raise InputError(explain(error, document)) from None
    machine._places = Places(document.places)
    with locating_errors(machine):
        check_machine(machine)
    return machine


@contextmanager
def locating_errors(machine: Machine) -> Iterator[None]:
    """Put the file and line in front of any InputError that names one of the machine's keys."""
    try:
        yield
    except InputError as error:
        key = DOTTED_KEY.search(str(error))
        if not key or not machine._places.places:
            raise
        place = machine._places.place(tuple(key[0].split(".")))
        raise InputError(f"{place}: {error}") from None


def machine_to_dict(machine: Machine) -> dict[str, Any]:
    """The keys that differ from their defaults, with units. It loads back as the same machine."""
    return {"version": machine.version, **machine.model_dump(mode="json", exclude_defaults=True)}


def find_machine(source: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """A bundled machine's file, or a path that starts from `folder`."""
    path = folder / os.path.expanduser(source)
    if os.path.exists(path) and not path.is_dir():
        return path
    if found := bundled.find("machines", str(source)):
        return found
    names = bundled.names("machines")
    raise InputError(
        f"{source} is neither a file nor a bundled machine.{nearest(str(source), names)} "
        f"The bundled machines are {', '.join(names)}"
    )


def _read(path: Path, children: list[Path]) -> Document:
    document = read_yaml(path)
    if not isinstance(document.data, dict):
        raise InputError(f"{path}: not a machine file, which has keys such as network or extends")
    document.data.setdefault("name", path.stem)
    network = document.data.get("network")
    if isinstance(network, dict) and isinstance(network.get("file"), str):
        network["file"] = os.path.abspath(path.parent / os.path.expanduser(network["file"]))
    return _inherit(document, path.parent, [*children, path.resolve()])


def _inherit(document: Document, folder: Path, children: list[Path]) -> Document:
    parent = document.data.pop("extends", None)
    if parent is None:
        return document
    place = document.place(("extends",))
    if not isinstance(parent, str):
        raise InputError(f"{place}: extends takes one machine's name or path")
    try:
        path = find_machine(parent, folder)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if path.resolve() in children:
        raise InputError(f"{place}: extending {parent} goes round in a circle")
    if len(children) > MAX_EXTENDS:
        raise InputError(f"{place}: more than {MAX_EXTENDS} files extend each other")
    return _derive(_read(path, children), document)


def _derive(base: Document, layer: Document) -> Document:
    derived = apply(base, layer)
    if derived.data.get("version") == 1 and base.data.get("version") != layer.data.get("version"):
        derived.data["version"] = FORMAT_VERSION  # one of the two may have newer keys
    is_changed = any(derived.data.get(k) != base.data.get(k) for k in ("node", "network", "mpi"))
    if is_changed and base.data.get("validation") and "validation" not in layer.data:
        # What was measured on one machine is no evidence for another.
        derived.data["validation"] = f"Not validated: changed from {base.data.get('name')}."
    return derived
