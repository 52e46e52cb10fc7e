"""Workers on four hosts: the digest of one worker, a build on each host, and a prompt end.

The hosts are network namespaces of this machine, each with a name of its own and a virtual cable
to a switch. It needs root, iproute2 and MPICH.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measure import PDES

from pdes import api
from pdes.model.scenario import SYNCS
from pdes.run.launcher import find_mpiexec, is_root
from pdes.run.running import run_here

HOSTS = [f"10.213.0.{number}" for number in range(1, 5)]
SWITCH = "pdes-switch"
MACHINE, RANKS = "bluegene-l", 512
LONG_JOB = [PDES, "run", MACHINE, "ljs", "--ranks", str(RANKS), "-p", "steps=20000", "--every-step"]
# Stands in for rsh. Each namespace is named after its address.
LAUNCHER = """#!/bin/sh
host=$1; shift
setup="hostname $host && mount -t tmpfs shm /dev/shm"
exec ip netns exec "pdes-$host" unshare --uts --mount sh -c "$setup && $*"
"""
ENVIRONMENT = {
    "UCX_TLS": "tcp,self",  # no shared memory between hosts
    "FI_PROVIDER": "tcp",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # there are more tasks than cores
    "OPENBLAS_NUM_THREADS": "1",
}


def halo_and_sum(log, job):
    with open(log, "a") as builds:
        print(socket.gethostname(), file=builds)
    job.exchange(job.grid(3).neighbours(), 1000)
    job.allreduce(8)


def take_part(folder):
    """What each of the launcher's tasks runs."""
    prepare = partial(api.prepare, MACHINE, partial(halo_and_sum, folder / "builds"), ranks=RANKS)
    scenario = api.once_on_each_host(None, prepare)
    for sync in SYNCS:
        result = api.run(scenario, sync=sync)
        if is_root():
            print_row(f"{result.engine.processes} processes", result)


def print_row(name, result):
    engine = result.engine
    figures = (engine.rounds, engine.events, engine.rolled_back, engine.remote_events)
    cells = name, engine.sync, result.digest, *(f"{figure:,}" for figure in figures)
    print("|", " | ".join(cells), "|", flush=True)


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def make_hosts(stack):
    spaces = [f"pdes-{host}" for host in HOSTS]
    for space in (SWITCH, *spaces):
        ip("netns", "add", space)
        stack.callback(ip, "netns", "delete", space)
    ip("-n", SWITCH, "link", "add", "switch", "up", "type", "bridge")
    for number, (space, host) in enumerate(zip(spaces, HOSTS, strict=True)):
        port = f"port{number}"
        ip("-n", SWITCH, "link", "add", port, "type", "veth", "peer", "cable", "netns", space)
        ip("-n", SWITCH, "link", "set", port, "master", "switch", "up")
        ip("-n", space, "address", "add", f"{host}/29", "dev", "cable")
        for device in ("cable", "lo"):
            ip("-n", space, "link", "set", device, "up")
    time.sleep(2)  # until the kernel reports the cables as running
    return spaces


def mpiexec(launcher, tasks):
    words = [launcher, HOSTS[0], find_mpiexec(), "-iface", "cable", "-hosts", ",".join(HOSTS)]
    words += ["-launcher", "rsh", "-launcher-exec", launcher]
    return [*words, "-n", str(tasks), "-ppn", str(-(-tasks // len(HOSTS)))]


def compare(launcher, tasks, spaces):
    folder = launcher.parent
    print("| Workers | Sync | Digest | Rounds | Events | Rolled back | Remote events |")
    scenario = api.settled(api.prepare(MACHINE, partial(halo_and_sum, os.devnull), ranks=RANKS))
    print_row("One", run_here(scenario))
    print_row(f"{tasks} in one process", run_here(scenario, workers=tasks, optimistic=False))
    program = [sys.executable, Path(__file__).absolute(), "--take-part", folder]
    subprocess.run([*mpiexec(launcher, tasks), *program], check=True)
    builds = Counter((folder / "builds").read_text().split())
    for space, host in zip(spaces, HOSTS, strict=True):
        cable = json.loads(ip("-n", space, "-json", "-statistics", "link", "show", "cable"))[0]
        print(f"{host}: {builds[host]} build, {cable['stats64']['tx']['bytes']:,} bytes sent")


def kill_a_worker(launcher, space):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*mpiexec(launcher, len(HOSTS)), *LONG_JOB], **quiet) as run:
        time.sleep(8)
        os.kill(max(map(int, ip("netns", "pids", space).split())), signal.SIGKILL)
        killed = time.perf_counter()
        status = run.wait()
    print(f"Killing a worker ended the run in {time.perf_counter() - killed:.2f} s,", end=" ")
    print(f"with status {status}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=64, help="a multiple of 4")
    parser.add_argument("--take-part", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.take_part:
        take_part(options.take_part)
        return
    os.environ |= ENVIRONMENT
    with ExitStack() as stack:
        launcher = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "launch"
        launcher.write_text(LAUNCHER)
        launcher.chmod(0o700)
        spaces = make_hosts(stack)
        compare(launcher, options.tasks, spaces)
        kill_a_worker(launcher, spaces[-1])


if __name__ == "__main__":
    main()
