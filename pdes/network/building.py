"""From a machine's `network` section to its topology."""

import inspect
from collections.abc import Hashable
from contextlib import nullcontext
from copy import copy

from pdes import plugins
from pdes.common.memo import Memo
from pdes.common.names import plain_name
from pdes.common.user_code import blaming
from pdes.errors import InputError
from pdes.network.keys import Link, NetworkKeys
from pdes.network.topologies import Network
from pdes.network.topologies.graph import from_links
from pdes.network.topology import GLOBAL_LINK, Topology

MOST_PORTS_REMEMBERED = 1 << 21

_wirings: Memo[Topology] = Memo(4, lambda built: len(built.peer_port) <= MOST_PORTS_REMEMBERED)


def keys_of(name: str) -> type[NetworkKeys] | None:
    """A built-in topology's keys: the type of the `network` that its function takes."""
    build = plugins.TOPOLOGIES.get(name)
    return (
        inspect.get_annotations(build)["network"] if build and plugins.is_built_in(build) else None
    )


def wiring_key(network: Network) -> Hashable | None:
    """Stands for the cables of a network, whatever their speeds. None if it depends on a file."""
    keys = keys_of(network.topology)
    if keys is None or network.file:
        return None
    names = sorted(keys.own_keys() - {"switch_link", "global_link"})
    values = [getattr(network, name) for name in names]
    return network.topology, network.nic.count, repr(values)


def build_topology(network: Network, nodes_needed: int | None = None) -> Topology:
    """The whole network, or the smallest of its partitions that has `nodes_needed` nodes."""
    build = plugins.look_up(plugins.TOPOLOGIES, network.topology, "network.topology")
    is_built_in, watched = plugins.is_built_in(build), _Watched(network)
    offered = {
        **network.parameters,
        "network": network if is_built_in else watched,
        "nodes_needed": nodes_needed,
    }
    names = list(inspect.signature(build).parameters)
    arguments = {name: offered[name] for name in names if name in offered}
    code = build.__code__

    def wire() -> Topology:
        with nullcontext() if is_built_in else blaming(code.co_filename, code.co_firstlineno):
            built = build(**arguments)
            return built if isinstance(built, Topology) else from_links(built, network)

    key = wiring_key(network)
    topology = copy(_wirings.get(key and (key, arguments.get("nodes_needed")), wire))
    topology.kind = plain_name(network.topology)
    topology.parameters = tuple(name for name in names if name not in ("network", "nodes_needed"))
    switch_link = completed(network.switch_link, network.link)
    topology.links = (network.link, switch_link, completed(network.global_link, switch_link))
    if not is_built_in:
        _refuse_unread_keys(network, topology, watched.unread)
    _refuse_keys_of_other_kind(network, topology)
    return topology


class _Watched:
    """The network section, for a plug-in. It notes which of the topologies' keys go unread."""

    def __init__(self, network: Network) -> None:
        self.section, self.unread = network, network.given_keys()

    def __getattr__(self, name: str) -> object:
        # A method, such as `model_dump`, may read any key.
        self.unread = self.unread - {name} if name in Network.model_fields else set()
        return getattr(self.section, name)


def _refuse_unread_keys(network: Network, topology: Topology, unread: set[str]) -> None:
    if network.global_link and not (topology.link_class == GLOBAL_LINK).any():
        raise InputError(
            f"network.global_link means nothing for a {topology.kind}, which has no global links. "
            "Use switch_link for all the links between switches, or changed_links for some"
        )
    if ignored := unread - {"switch_link", "global_link"}:
        raise InputError(
            f"network.{min(ignored)} means nothing for a {topology.kind}, whose plug-in does not "
            "read it. A plug-in's own arguments go in network.parameters"
        )


def _refuse_keys_of_other_kind(network: Network, topology: Topology) -> None:
    """Some keys need nodes that forward packets, and some need switches."""
    foreign = {
        "transit_first": network.transit_first and not topology.direct,
        "nic.stripe_from": network.nic.stripe_from is not None and topology.direct,
        "switch_link": network.switch_link is not None and topology.direct,
    }
    reason = "it has no switches" if topology.direct else "its nodes do not forward packets"
    for key, is_given in foreign.items():
        if is_given:
            raise InputError(f"network.{key} means nothing for a {topology.kind}: {reason}")


def completed(link: Link | None, general: Link) -> Link:
    """A special link, with what it leaves out taken from the general one."""
    if link is None:
        return general
    given = {key: getattr(link, key) for key in link.model_fields_set}
    return general.model_copy(update={k: value for k, value in given.items() if value is not None})
