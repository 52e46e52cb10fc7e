"""The congestion controls, and the plug-in of docs/transports.md as it is written there."""

import re
import shlex
from pathlib import Path

import pytest
from flow_jobs import ONE_SWITCH, PAYLOAD, RATE, ROCE, incast, machine, run

import pdes
from pdes.jit import COMPILED, State, Table, call_hook, entry
from pdes.network.transport_keys import Transport
from pdes.nic.flows import Flow, Signal
from pdes.nic.transports import find_control

PAGE = (Path(__file__).parents[2] / "docs" / "transports.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"^    pdes (.*)", PAGE.replace("\\\n", ""), re.MULTILINE)
CONTROL = "import pdes\n@pdes.congestion_control('mine')\ndef mine(flow, signal):\n"


class Bench(State):
    control: int
    signal: Signal
    flows: Table[Flow]

    def __init__(self, **keys):
        super().__init__()
        self.signal = Signal()
        self.control, self.signal.options = find_control(Transport(**keys))
        self.allocate("flows", 1)
        self.flows["rate"] = self.flows["line_rate"] = RATE

    def gigabits_at(self, time_us, marked=False):
        self.signal.now_ps, self.signal.marked = round(1e6 * time_us), marked
        _call(self)
        return self.flows["rate"][0] * 8e-9


@entry
def _call(bench: Bench) -> int:
    return call_hook(bench.control, (bench.flows[0], bench.signal))


RATES_AFTER_A_NOTICE = {3.9: 100, 4: 50.777, 303.9: 50.777, 304: 75.388, 604: 87.694, 1e5: 100}


def test_dcqcn_s_rates_after_one_notice():
    often = Bench(kind="roce")
    often.gigabits_at(0, marked=True)
    for time_us, rate in RATES_AFTER_A_NOTICE.items():
        once = Bench(kind="roce")
        once.gigabits_at(0, marked=True)
        assert often.gigabits_at(time_us) == once.gigabits_at(time_us)
        assert once.gigabits_at(time_us) == pytest.approx(rate, abs=1e-3)


def test_dcqcn_cuts_once_a_period_down_to_its_least_rate():
    bench = Bench(kind="roce")
    rates = [bench.gigabits_at(time_us / 2, marked=True) for time_us in range(80)]
    assert rates[::8] == pytest.approx([100, 50, 25, 12.5, 6.25, 3.125, 1.5625, 1, 1, 1], rel=0.01)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transports")
    for source, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(source)
    return folder


def test_dctcp_keeps_the_link_full_and_the_queue_near_its_threshold(examples):
    threshold, senders, size = 20 * PAYLOAD, 4, 2000 * PAYLOAD
    marking = {"above": threshold, "always_above": threshold}
    network = machine(ONE_SWITCH, ROCE | {"congestion_control": "dctcp", "ecn": marking})
    options = {"plugins": [examples / "dctcp.py"]}
    one, two = (
        run(network, incast([1, 2, 14, 15]), size, workers=workers, **options) for workers in (1, 2)
    )
    assert two.engine.processes == 2 and two.digest == one.digest
    assert one.runtime_s == pytest.approx(senders * size / RATE, rel=0.01)
    assert one.transport["marked_packets"] > 0 == one.transport["pauses"]
    # The queue is how far the last sender ends ahead of the receiver. It peaks at K + n.
    queue = (one.runtime_s - one.details.finish_s[1:].max()) * RATE
    assert queue < threshold + senders * PAYLOAD + 2e-6 * RATE


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_run(command, examples, cli, monkeypatch):
    monkeypatch.chdir(examples)
    status, _, errors = cli(*shlex.split(command))
    assert status == 0, errors


@pytest.mark.skipif(not COMPILED, reason="Python itself reports these")
@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (CONTROL + "    return flow.alpha\n", "line 4: cannot compile mine"),
        (CONTROL + "    flow.rate = 0\n    return 9\n", "set a rate that is not above 0"),
        (
            CONTROL.replace("flow,", "flow: int,") + "    return 9\n",
            "subclass of pdes.toolkit.Flow",
        ),
    ],
)
def test_a_mistake_in_a_control_is_named(tmp_path, source, complaint):
    (tmp_path / "mine.py").write_text(source)
    network = machine(ONE_SWITCH, ROCE | {"congestion_control": "mine"})
    with pytest.raises(pdes.InputError, match=complaint):
        run(network, [(0, 1)], 8, plugins=[tmp_path / "mine.py"])
