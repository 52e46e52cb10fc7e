"""Run one simulator on one case, and read its figures from what it prints."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from measure import PDES, Measurement, measure
from peers_networks import LATENCY_NS, Network
from peers_traces import Workload, write_dumpi, write_goal


@dataclass(frozen=True)
class Run:
    label: str
    process: Measurement
    # Committed events or packet-hops for each second in the event loop.
    rate: float | None = None
    prediction_s: float | None = None
    # Events that were rolled back, for each one that was committed.
    undone: float | None = None


@dataclass(frozen=True)
class Phold:
    lps: int
    events: int
    end: int
    lookahead: float = 0.1


# ROSS's number for each mode. The parallel ones run on two processes.
MODES = {"sequential": 1, "conservative": 2, "optimistic": 3}


def pdes_phold(phold: Phold, mode: str, *options: str) -> Run:
    command = [sys.executable, Path(__file__).with_name("phold.py"), *options]
    command += ["--lps", phold.lps, "--events", phold.events, "--end", phold.end]
    command += ["--lookahead", phold.lookahead]
    if mode != "sequential":
        command += ["--workers", 2, "--sync", mode]
    process = measure(command)
    report = json.loads(process.output)
    label = " ".join([f"pdes, {mode}", *options])
    return Run(label, process, report["rate"], undone=report["rolled_back"] / report["events"])


def pdes_run(
    label: str, network: Network, arguments: list[str], folder: Path, *, rate: bool = False
) -> Run:
    """Every step and one worker, since the peers that replay MPI skip none and use one core."""
    machine = folder / "machine.yaml"
    machine.write_text(yaml.safe_dump(network.machine()))
    process = measure([PDES, "run", machine, *arguments, "--every-step", "--workers", 1, "--json"])
    result = json.loads(process.output)
    hops_per_s = result["packet_hops"] / result["engine"]["wall_s"] if rate else None
    return Run(label, process, hops_per_s, result["runtime_s"])


def ross(binary: Path, mpiexec: str, phold: Phold, mode: str, folder: Path) -> Run:
    processes = 1 if mode == "sequential" else 2
    command = [binary, "--remote=0.25", "--mean=1", f"--lookahead={phold.lookahead}"]
    command += [f"--nlp={phold.lps // processes}", f"--start-events={phold.events}"]
    command += [f"--end={phold.end}", f"--synch={MODES[mode]}"]
    if processes > 1:
        # Its default pool has no room for the events that are on their way or uncommitted.
        spare_events = max(4096, phold.lps * phold.events // 16)
        command = [mpiexec, "-n", processes, *command, f"--extramem={spare_events}"]
    process = measure(command, folder)
    events = _number(r"Net Events Processed\s+(\S+)", process)
    undone = _number(r"Events Rolled Back\s+(\S+)", process) / events
    rate = events / _number(r"Running Time = (\S+)", process)
    return Run(f"ROSS, {mode}", process, rate, undone=undone)


def codes(binary: Path, network: Network, workload: Workload, folder: Path) -> Run:
    for name, content in network.codes_files.items():
        (folder / name).write_bytes(content)
    (folder / "network.conf").write_text(network.codes_configuration())
    prefix = write_dumpi(workload, folder)
    trace = ["--workload_type=dumpi", f"--workload_file={prefix}"]
    # Every message is eager, as on our side, which spares CODES the handshakes.
    options = [f"--num_net_traces={workload.ranks}", f"--eager_threshold={2**30}"]
    process = measure([binary, "--synch=1", *trace, *options, "--", "network.conf"], folder)
    packets = _number(r"finished (?:packets|chunks) (\d+)", process)
    links = _number(r"hops traversed (\S+)", process)
    if network.pdes["topology"] != "torus":
        links += 1  # these models count the switches on a path, and we count its links
    rate = packets * links / _number(r"Running Time = (\S+)", process)
    return Run("CODES", process, rate, _number(r"max runtime (\S+) ns", process) / 1e9)


def simgrid(smpirun: Path, network: Network, trace: Path, folder: Path) -> Run:
    (folder / "platform.xml").write_text(network.simgrid_platform())
    (folder / "hosts").write_text("".join(f"node{node}\n" for node in range(network.nodes)))
    # Without its correction factors SimGrid models the same ideal machine as we do.
    settings = ["smpi/bw-factor:0:1", "smpi/lat-factor:0:1", "network/crosstraffic:0"]
    settings += ["smpi/allreduce:rdb", "smpi/alltoall:pair"]
    command = [smpirun, "-np", network.nodes, "-platform", "platform.xml", "-hostfile", "hosts"]
    command += ["-replay", trace, *(f"--cfg={setting}" for setting in settings)]
    process = measure([*command, "--log=root.app:file:log"], folder)
    found = re.findall(r"Simulation time (\S+)", (folder / "log").read_text())
    if not found:
        sys.exit(f"SimGrid did not finish:\n{(folder / 'log').read_text()[-2000:]}")
    return Run("SimGrid", process, prediction_s=float(found[-1]))


def loggopsim(binary: Path, network: Network, workload: Workload, folder: Path) -> Run:
    """The conversion from text, by the txt2bin beside the binary, is not timed."""
    schedule = folder / "schedule.bin"
    measure([binary.with_name("txt2bin"), "-i", write_goal(workload, folder), "-o", schedule])
    latency_ps = network.typical_hops * LATENCY_NS * 1000
    costs = ["-L", latency_ps, "-o", 0, "-g", 0, "-G", round(1e12 / network.bandwidth)]
    process = measure([binary, "-f", schedule, "--batchmode", *costs, "-S", 2**30], folder)
    finish_ps = _number(r"Maximum finishing time at host \d+: (\d+)", process)
    return Run("LogGOPSim", process, prediction_s=finish_ps / 1e12)


def _number(pattern: str, process: Measurement) -> float:
    found = re.search(pattern, process.output)
    if not found:
        sys.exit(f"Expected '{pattern}' in:\n{process.output[-2000:]}")
    return float(found[1])
