"""`pdes show`: a machine's keys and size, an app's parameters, or a trace's summary."""

import argparse
from pathlib import Path

from pdes.cli import options
from pdes.cli.printing import definitions, print_json, section
from pdes.common import bundled
from pdes.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME|PATH", help="a machine, an app or a trace")
    options.add_set_option(parser)
    options.add_plugin_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: argparse.Namespace) -> None:
    kind = _kind_of(arguments.name)
    if kind != "machines" and arguments.overrides:
        raise InputError(f"--set changes a machine, and {arguments.name} is not one")
    if kind != "machines" and arguments.plugins:
        raise InputError(f"--plugin is for a machine, and {arguments.name} is not one")
    describe = {"machines": _machine, "apps": _app, "traces": _trace}[kind]
    data, lines = describe(arguments)
    if arguments.json:
        print_json(data)
    else:
        print("\n".join(lines))


def _kind_of(name: str) -> bundled.Kind:
    for kind in bundled.KINDS:
        if bundled.find(kind, name):
            return kind
    path = Path(name).expanduser()
    if not name or not path.exists():
        from pdes.common.names import nearest

        names = [other for kind in bundled.KINDS for other in bundled.names(kind)]
        hint = nearest(name, names) or " `pdes list` names the bundled ones."
        raise InputError(f"there is no machine, app, trace or file called {name}.{hint}")
    suffix = path.suffix.lower()
    return "apps" if suffix == ".py" else "machines" if suffix in (".yaml", ".yml") else "traces"


def _machine(arguments: argparse.Namespace) -> tuple[object, list[str]]:
    import yaml

    from pdes.cli.bills import bill_data, bill_facts, bill_lines
    from pdes.common.units import format_bandwidth
    from pdes.machine.load import load_machine, locating_errors, machine_to_dict
    from pdes.machine.notices import machine_notices
    from pdes.network.building import build_topology
    from pdes.network.routing import find_routing
    from pdes.plugins import load_plugins
    from pdes.study.costing import machine_bill

    load_plugins(arguments.plugins)
    machine = load_machine(arguments.name, options.assignments(arguments.overrides, "--set"))
    with locating_errors(machine):
        topology = build_topology(machine.network)
        find_routing(machine.network, topology)
    size, keys = topology.summary(), machine_to_dict(machine)
    bill = machine_bill(machine, topology)
    notices = [*topology.notices, *machine_notices(machine), *(bill.notices if bill else [])]
    rate = size["bisection_bandwidth"]
    bisection = "unlimited" if rate is None else f"{format_bandwidth(rate)} each way"
    facts = [
        ("nodes", f"{size['nodes']:,}, for {size['nodes'] * machine.node.ranks:,} ranks"),
        ("switches", f"{size['switches']:,}"),
        ("cables", f"{size['cables']:,}"),
        ("diameter", f"{size['diameter']:,} hops"),
        ("bisection", bisection + (" (an estimate)" if size["bisection_is_estimate"] else "")),
        *bill_facts(bill),
        ("validation", machine.validation or "Not validated."),
        *(("note", notice) for notice in notices),
    ]
    hardware = {part: keys[part] for part in ("node", "network", "mpi") if part in keys}
    lines = [
        f"{machine.name}: {machine.description}".removesuffix(": "),
        *definitions(facts),
        *bill_lines(bill),
        "",
        yaml.safe_dump(hardware, sort_keys=False, default_flow_style=None, width=100).rstrip(),
    ]
    return {**keys, "summary": size, **bill_data(bill), "notices": notices}, lines


def _app(arguments: argparse.Namespace) -> tuple[object, list[str]]:
    from pdes.workload.sources import describe_app

    app = describe_app(arguments.name)
    parameters = [
        (
            f"{one['name']}={one['default_text']}".removesuffix("="),
            f"{one['help']} [{one['type']}{', required' if one['required'] else ''}]".strip(),
        )
        for one in app["parameters"]
    ]
    return app, [
        f"{app['name']}: {app['description']}",
        *section("Parameters (-p NAME=VALUE)", definitions(parameters)),
        "",
        f"Source: {app['path']}",
    ]


def _trace(arguments: argparse.Namespace) -> tuple[object, list[str]]:
    from pdes.workload.sources import find_workload
    from pdes.workload.traces import summarise

    summary = summarise(find_workload(arguments.name))
    facts = [(key.removesuffix("_s"), _in_words(key, value)) for key, value in summary.items()]
    return summary, [arguments.name, *definitions(fact for fact in facts if fact[1])]


def _in_words(key: str, value: object) -> str:
    from pdes.common.units import format_seconds

    if isinstance(value, dict):
        return "; ".join(f"{name}: {_in_words(key, part)}" for name, part in value.items())
    if isinstance(value, list):
        return (" " if key == "notices" else ", ").join(_in_words(key, part) for part in value)
    if isinstance(value, int | float):
        return format_seconds(value) if key.endswith("_s") else f"{value:,}"
    return str(value or "")
