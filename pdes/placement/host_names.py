"""Which node a host's name means."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pdes.common.host_lists import is_number, split_domain
from pdes.common.names import nearest
from pdes.errors import InputError
from pdes.network.topologies.graph import Graph
from pdes.network.topology import Topology

ADVICE = "list the hosts in a file with the title 'host node' and lines such as 'a01n01 0'"
LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)")


class Directory:
    """Known names. Case does not matter, and either side may leave out the domain."""

    def __init__(self, named: Iterable[tuple[str, int]] = ()) -> None:
        self._known: dict[str, dict[str, int]] = defaultdict(dict)
        for host, node in named:
            self.add(host, node)

    def add(self, host: str, node: int) -> None:
        name, domain = split_domain(host.lower())
        self._known[name][domain] = node

    def find(self, host: str, where: str) -> int | None:
        name, domain = split_domain(host.lower())
        domains = self._known.get(name, {})
        if domain:
            return domains.get(domain, domains.get(""))
        if "" not in domains and len(set(domains.values())) > 1:
            choices = " or ".join(f"{name}.{domain}" for domain in list(domains)[:2])
            raise InputError(f"{where}: {host} could be {choices}")
        return domains.get("", next(iter(domains.values()), None))


class Namer:
    """Finds the nodes of one list's hosts: by the network's own names, or else by their numbers."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        names = topology.names[: topology.nodes] if isinstance(topology, Graph) else []
        self._names = [name.replace(" ", "") for name in names]
        self.directory = Directory((name, node) for node, name in enumerate(self._names))
        self.has_names = any(not name.startswith("node ") for name in names)
        # The first host to show each part of a name that must be the same in all.
        self._first: dict[str, tuple[object, str]] = {}

    def node(self, host: str, where: str) -> int:
        node = int(host) if is_number(host) else self._named(host, where)
        check_node(node, host, where, self._topology)
        return node

    def _named(self, host: str, where: str) -> int:
        name = host if self.has_names else f"node{self._number(host, where)}"
        if not self._names:
            return int(name.removeprefix("node"))
        node = self.directory.find(name, where)
        if node is None:
            hint = nearest(host, self._names[:10_000])
            raise InputError(f"{where}: the network has no host {host[:80]!r}.{hint}")
        return node

    def _number(self, host: str, where: str) -> int:
        name, domain = split_domain(host.lower())
        parts = LAST_NUMBER.fullmatch(name) if has_number(host) else None
        if not parts:
            raise InputError(f"{where}: {host} has no node number; {ADVICE}")
        for kind, value in (("stem", (parts[1], parts[3])), ("domain", domain)):
            if value and (first := self._first.setdefault(kind, (value, host)))[0] != value:
                raise InputError(
                    f"{where}: {first[1]} and {host} differ in more than their last number, so "
                    f"their names do not say which nodes they are; {ADVICE}"
                )
        return int(parts[2])


def has_number(host: str) -> bool:
    """The digits of an IPv6 address do not count, since they are hexadecimal."""
    return ":" not in host and any(map(str.isdecimal, split_domain(host)[0]))


def check_node(node: int, host: str, where: str, topology: Topology) -> None:
    if node >= topology.nodes:
        raise InputError(
            f"{where}: {host} is node {node}, and the machine's nodes are 0 to {topology.nodes - 1}"
        )
