"""How a file, or a set of overrides, changes the machine beneath it."""

from collections.abc import Mapping

from pdes.errors import InputError
from pdes.machine.document import Document, KeyPath, parse_yaml
from pdes.network.building import keys_of
from pdes.network.keys import NetworkKeys, topology_named


def overrides_layer(overrides: Mapping[str, object]) -> Document:
    """Nest dotted keys. Text is read as YAML, as it would be in a file."""
    layer = Document(data={})
    for key, value in overrides.items():
        path, origin = tuple(key.strip().split(".")), f"--set {key}"
        if isinstance(value, str) and path[0] not in ("name", "description", "validation"):
            if not value.strip():
                raise InputError(f"{origin}: the value is missing; write null to remove a key")
            value = parse_yaml(value, origin, numbered=False).data
        section = layer.data
        for name in path[:-1]:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise InputError(f"{origin}: {name} is also set as a whole")
        if path[-1] in section:
            raise InputError(f"{origin}: a key inside it is also set")
        section[path[-1]] = _plain(value)
        layer.places |= {path[:end]: origin for end in range(1, len(path) + 1)}
    return layer


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def apply(base: Document, layer: Document) -> Document:
    """Sections merge key by key, lists are replaced, and null removes a key."""
    data = dict(base.data)
    old, new = data.get("network"), layer.data.get("network")
    if isinstance(old, dict) and isinstance(new, dict):
        keys = keys_of(topology_named(old, new)) or NetworkKeys
        data["network"] = keys.inherited(old, new)
    places = dict(base.places)
    merged = _merge(data, layer.data, (), layer, places)
    return Document(layer.places | places, data=merged)


def _merge(
    old: object, new: object, path: KeyPath, layer: Document, places: dict[KeyPath, str]
) -> object:
    """`places` is updated with the layer's place for each value that it replaces."""

    def merge_keys(section: dict[str, object], changes: dict[str, object]) -> dict[str, object]:
        # A null is kept, so that a misspelt key is still noticed; the schema reads it as left out.
        return section | {
            key: _merge(section.get(key), value, (*path, key), layer, places)
            for key, value in changes.items()
        }

    if isinstance(old, dict) and isinstance(new, dict):
        return merge_keys(old, new)
    if isinstance(old, list) and isinstance(new, dict) and new and all(map(str.isdecimal, new)):
        for index in new:
            if int(index) >= len(old):
                raise InputError(
                    f"{layer.place((*path, index))}: {'.'.join(path)} has {len(old)} items, "
                    "numbered from 0"
                )
        return list(merge_keys({str(index): item for index, item in enumerate(old)}, new).values())
    if old is not None:
        for stale in [key for key in places if key[: len(path)] == path]:
            del places[stale]
    if path in layer.places:
        places[path] = layer.places[path]
    return merge_keys({}, new) if isinstance(new, dict) else new
