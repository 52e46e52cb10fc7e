"""Lists the designs that can be built from a design file's choices, each with its bill."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from pydantic import JsonValue

from pdes.common.units import format_bandwidth
from pdes.errors import InputError
from pdes.machine.load import load_machine, locating_errors, machine_to_dict
from pdes.machine.schema import Machine
from pdes.network.bill.counting import Bill, bill_of
from pdes.network.bill.price_list import format_speed
from pdes.network.building import build_topology, keys_of
from pdes.network.keys import tied_to_topology, without
from pdes.network.routing import find_routing
from pdes.network.topology import Topology
from pdes.study.design.keys import DesignFile
from pdes.study.design.sizing import SIZERS, smallest_wirings

MAX_COMBINATIONS = 5000
USUAL_RADIX = 64
# Each topology's rule that adapts to the load, and its rule that does not.
USUAL_RULES = {"fat-tree": ["adaptive", "d-mod-k"]}
OTHER_RULES = ["ugal", "minimal"]
INNER_LINKS = ("switch_link", "global_link")


class Choice(NamedTuple):
    """One value of each of the choices, except the routing rule."""

    topology: str
    radix: int
    taper: float
    bandwidth: float
    nics: int
    rail_optimised: bool

    @property
    def kind(self) -> str:
        return "rail-optimised " * self.rail_optimised + self.topology

    @property
    def links(self) -> str:
        return f"{self.nics} x {format_speed(self.bandwidth)}"

    @property
    def name(self) -> str:
        return f"{self.kind}, radix {self.radix}, taper {self.taper:g}, {self.links}"


@dataclass(frozen=True, eq=False)
class Design:
    choice: Choice
    wiring: dict[str, JsonValue]
    machine: Machine
    bill: Bill
    rules: list[str]  # of routing, of which the search finds the best


@dataclass(frozen=True)
class Space:
    designs: list[Design]
    notices: list[str]


def list_designs(file: DesignFile) -> Space:
    choices = list(_choices(file))
    designs: dict[tuple[str, float, bytes], Design] = {}
    refusals: dict[str, str] = {}
    unbuildable = []
    for choice in choices:
        if not (built := _build(file, choice)):
            unbuildable.append(choice)
            continue
        wiring, machine, topology = built
        rules, refused = _rules(file, machine, topology)
        refusals |= refused
        # A looser taper or a larger radix may well give the same network again.
        cables = hashlib.sha256(topology.peer_port.data).digest()
        if not rules:
            unbuildable.append(choice)
        elif (key := (choice.topology, choice.bandwidth, cables)) not in designs:
            with locating_errors(file.machine):
                bill = bill_of(topology, machine.prices, machine.floor, None)
            assert bill, "every link has the chosen bandwidth"
            designs[key] = Design(choice, wiring, machine, bill, rules)
    used = {rule for design in designs.values() for rule in design.rules}
    if unusable := sorted(refusals.keys() - used):
        raise file.error(("choices", "routing"), refusals[unusable[0]])
    if not designs:
        problem = f"none of them joins {file.keys.nodes:,} nodes. Try a larger radix or taper"
        raise file.error(("choices",), problem)
    repeats = len(choices) - len(unbuildable) - len(designs)
    return Space(list(designs.values()), _notices(file, unbuildable, repeats))


def rewired(file: DesignFile, choice: Choice, wiring: dict[str, JsonValue]) -> Machine:
    """The file's machine with another network. All its links have the chosen bandwidth."""
    keys = machine_to_dict(file.machine)
    old, own_keys = keys["network"], keys_of(str(wiring["topology"]))
    assert own_keys, "only built-in topologies are sized"
    network = without(old, tied_to_topology()) | {"nodes": file.keys.nodes} | wiring
    network["link"] = old.get("link", {}) | {"bandwidth": format_bandwidth(choice.bandwidth, True)}
    network["nic"] = old.get("nic", {}) | {"count": choice.nics}
    for key in own_keys.own_keys().intersection(old, INNER_LINKS):
        network[key] = without(old[key], {"bandwidth"})
    return load_machine(
        without(keys, {"validation", "name"})
        | {"description": choice.name, "network": network}
        | {"prices": keys.get("prices", {}) | {"radixes": [choice.radix]}}
    )


def with_routing(machine: Machine, rule: str) -> Machine:
    network = machine.network.model_copy(update={"routing": rule})
    return machine.model_copy(update={"network": network})


def _choices(file: DesignFile) -> Iterator[Choice]:
    """What the file leaves out is the machine's own. Smaller radixes and tapers come first."""
    given, network = file.keys.choices, file.machine.network
    if not (bandwidths := given.bandwidth or [network.link.bandwidth or 0.0])[0]:
        raise file.error(("choices", "bandwidth"), "it is missing, and the machine has none")
    numbers: list[Sequence[float]] = [
        given.radix or file.machine.prices.radixes or [network.radix or USUAL_RADIX],
        given.taper,
        bandwidths,
        given.nics or [network.nic.count],
    ]
    topologies = list(dict.fromkeys(given.topology or SIZERS))
    radixes, tapers, speeds, nics = (sorted(set(values)) for values in numbers)
    count = len(topologies) * len(radixes) * len(tapers) * len(speeds) * len(nics)
    if count > MAX_COMBINATIONS:
        problem = f"they give {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}"
        raise file.error(("choices",), problem)
    for topology, radix, taper, speed, nic in product(topologies, radixes, tapers, speeds, nics):
        has_rails = topology == "fat-tree" and nic > 1
        for rails in sorted(set(given.rail_optimised)) if has_rails else [False]:
            yield Choice(topology, int(radix), taper, speed, int(nic), rails)


def _build(
    file: DesignFile, choice: Choice
) -> tuple[dict[str, JsonValue], Machine, Topology] | None:
    nics = file.keys.nodes * choice.nics
    for wiring in smallest_wirings(choice.topology, nics, choice.radix, choice.taper):
        keys: dict[str, JsonValue] = {"topology": choice.topology, **wiring.keys}
        keys |= {"rail_optimised": True} if choice.rail_optimised else {}
        with suppress(InputError):
            machine = rewired(file, choice, keys)
            return keys, machine, build_topology(machine.network)
    return None


def _rules(
    file: DesignFile, machine: Machine, topology: Topology
) -> tuple[list[str], dict[str, str]]:
    """The rules to try on a network, and why it cannot use the others that the file names."""
    of_transport = machine.network.transport.usual_routing()
    usual = [of_transport] if of_transport else USUAL_RULES.get(topology.kind, OTHER_RULES)
    rules, refusals = [], {}
    for rule in dict.fromkeys(file.keys.choices.routing or usual):
        try:
            find_routing(with_routing(machine, rule).network, topology)
            rules.append(rule)
        except InputError as error:
            refusals[rule] = str(error)
    return rules, refusals


def _notices(file: DesignFile, unbuildable: list[Choice], repeats: int) -> list[str]:
    notices = []
    if unbuildable:
        kinds = ", ".join(dict.fromkeys(choice.topology for choice in unbuildable))
        notices.append(
            f"{len(unbuildable):,} combinations cannot be built with their radix, taper and "
            f"routing rules ({kinds})."
        )
    if repeats:
        notices.append(f"{repeats:,} combinations repeat another's network, and are left out.")
    network = file.machine.network
    inner = [key for key in INNER_LINKS if getattr(network, key)]
    dropped = [
        f"{key}.bandwidth"
        for key in inner
        if getattr(network, key).bandwidth not in (None, network.link.bandwidth)
    ]
    dropped += [key for key in ("changed_links", "parameters") if getattr(network, key)]
    if dropped:
        names = ", ".join(f"network.{key}" for key in dropped)
        notices.append(f"The designs do not keep the machine's {names}.")
    return notices
