"""Reads a tree from Slurm's topology.conf or topology.yaml."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from pdes.common.host_lists import Line, expand, words
from pdes.errors import InputError
from pdes.network.topologies.named_links import Pairs, Spellings, check_count

CONF_KEY = re.compile(r"(\w+)\s*=")
CONF_START = re.compile(r"(SwitchName|BlockName|RingName|TorusName)\s*=", re.IGNORECASE)
# `scontrol show topology` adds Level. Slurm itself makes no use of LinkSpeed.
CONF_KEYS = ("switchname", "switches", "nodes", "linkspeed", "level")
YAML_START = re.compile(r"""(^|[-{\[,])\s*["']?topology["']?\s*:""")
YAML_KEYS = {"switch": "switchname", "children": "switches", "nodes": "nodes"}

# A switch's place, and its keys and values as topology.conf has them.
Entry = tuple[str, list[tuple[str, str]]]


def is_conf(lines: list[Line]) -> bool:
    return any(CONF_START.search(text) for _, text in lines)


def is_yaml(lines: list[Line]) -> bool:
    return any(YAML_START.search(text) for _, text in lines)


def read_conf(lines: list[Line]) -> tuple[Pairs, list[str]]:
    """The links and the nodes."""
    return _tree(_conf_entries(lines))


def read_yaml(text: str, path: Path, name: object, notices: list[str]) -> tuple[Pairs, list[str]]:
    """The links and the nodes of the named tree, or else of the default or only one."""
    try:
        listed = _items(yaml.compose(text, yaml.BaseLoader), path)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not YAML: {' '.join(str(error).split())[:200]}") from None
    topologies = [_keys(item, path) for item in listed]
    trees = {_text(keys.get("topology"), path): keys for keys in topologies if "tree" in keys}
    if not trees:
        raise InputError(
            f"{path} has no tree. Slurm's other topologies group nodes, and do not say which "
            "switches join them; for a torus, use `topology: torus`"
        )
    if name is None:
        defaults = [one for one, keys in trees.items() if _is_default(keys, path)]
        name = defaults[0] if defaults else next(iter(trees)) if len(trees) == 1 else None
        if len(topologies) > 1:
            notices.append(f"Of the topologies in {path.name}, the tree {name} is used.")
    if str(name) not in trees:
        raise InputError(f"{path}: set network.parameters.tree to one of {', '.join(trees)}")
    switches = _keys(trees[str(name)]["tree"], path).get("switches")
    return _tree(_yaml_entry(switch, path) for switch in _items(switches, path))


def _is_default(keys: dict[str, yaml.Node], path: Path) -> bool:
    flag = keys.get("cluster_default")
    return flag is not None and _text(flag, path).lower() in ("true", "yes", "y", "1")


def _place(node: yaml.Node | None, path: Path) -> str:
    return f"{path}, line {node.start_mark.line + 1}" if node else str(path)


def _items(node: yaml.Node | None, path: Path) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode):
        raise InputError(f"{_place(node, path)}: expected a list of topologies or of switches")
    return list(node.value)


def _keys(node: yaml.Node, path: Path) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{_place(node, path)}: expected keys with values")
    keys = {_text(key, path).lower(): value for key, value in node.value}
    if len(keys) < len(node.value):
        raise InputError(f"{_place(node, path)}: a key is given twice")
    return keys


def _text(node: yaml.Node | None, path: Path) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{_place(node, path)}: expected a name, or a list such as cn[0-7,12]")
    return "" if node.value in ("null", "~") else str(node.value)


def _yaml_entry(switch: yaml.Node, path: Path) -> Entry:
    place, keys = _place(switch, path), _keys(switch, path)
    if "switch" not in keys or keys.keys() - YAML_KEYS.keys():
        raise InputError(f"{place}: expected switch, with children or nodes, not {', '.join(keys)}")
    return place, [(YAML_KEYS[key], _text(value, path)) for key, value in keys.items()]


def _conf_entries(lines: list[Line]) -> Iterator[Entry]:
    held, has_started = "", False
    for place, text in lines:
        if text.endswith("\\"):
            held += text[:-1]
            continue
        before, *parts = CONF_KEY.split(held + text)
        held = ""
        if not parts and not has_started and not before.lower().startswith("include"):
            continue  # a title
        if before.strip():
            raise InputError(f"{place}: expected SwitchName=, not {before.strip()[:60]!r}")
        if unknown := [key for key in parts[::2] if key.lower() not in CONF_KEYS]:
            raise InputError(
                f"{place}: a tree has SwitchName, Switches and Nodes, not {unknown[0]}"
            )
        has_started = True
        yield place, list(zip(map(str.lower, parts[::2]), parts[1::2], strict=True))
    if held:
        raise InputError(f"{place}: the line ends with a backslash, but nothing follows it")


def _switches(entries: Iterable[Entry]) -> dict[str, tuple[str, dict[str, list[str]]]]:
    switches: dict[str, tuple[str, dict[str, list[str]]]] = {}
    spell, total = Spellings(), 0
    for place, values in entries:
        keys: dict[str, list[str]] = {}
        for key, value in values:
            names = spell(name for word in words(value) for name in expand(word, place))
            keys.setdefault(key, []).extend(names)
            total += len(names)
            check_count(total, place)
        if len(keys.get("switchname", [])) != 1:
            raise InputError(f"{place}: each line needs one SwitchName")
        (name,) = keys["switchname"]
        if name in switches:
            raise InputError(f"{place}: switch {name} is defined twice")
        switches[name] = place, keys
    return switches


def _tree(entries: Iterable[Entry]) -> tuple[Pairs, list[str]]:
    switches = _switches(entries)
    pairs: Pairs = []
    nodes: dict[str, None] = {}
    for name, (place, keys) in switches.items():
        children, hosts = keys.get("switches", []), keys.get("nodes", [])
        if unknown := [child for child in children if child not in switches or child == name]:
            raise InputError(f"{place}: {unknown[0]} is not another switch of this file")
        # `scontrol show topology` lists every node below an upper switch too.
        if "level" in keys and children:
            hosts = []
        if clash := [host for host in hosts if host in switches]:
            raise InputError(f"{place}: {clash[0]} is both a node and a switch")
        pairs += [(child, name) for child in dict.fromkeys(hosts + children)]
        nodes |= dict.fromkeys(hosts)
    return pairs, list(nodes)
