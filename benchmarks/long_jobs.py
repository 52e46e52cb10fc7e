"""What fast-forward saves on long jobs, as whole processes.

    python benchmarks/long_jobs.py [RECORDING]

RECORDING is a folder from `pdes record`, to replay with and without --every-step.
"""

import json
import sys

from measure import PDES, measure, table_head, table_row

FEW_STEPS = 50
# Each app's parameter that counts its steps.
COUNTS = {
    "pingpong": "repeats",
    "collective": "repeats",
    "halo": "steps",
    "ljs": "steps",
    "kmc": "cycles",
    "stencil": "steps",
}


def run(words: str) -> tuple[float, float]:
    """The seconds of the whole process, and of its event loops."""
    done = measure([PDES, "run", *words.split(), "--json"])
    return done.wall_s, json.loads(done.output)["engine"]["wall_s"]


def main(recording: str | None = None) -> None:
    run("fat-tree pingpong")
    whole_machine = "bluegene-l ljs --ranks 65536 -p steps=1000000"
    print(f"`{whole_machine}` takes {run(whole_machine)[0]:.1f} s.\n")
    print(table_head("App on `summit`", "Every step", "Default", "Gain", "A million steps"))
    for app, count in COUNTS.items():
        short, long = (f"summit {app} -p {count}={steps}" for steps in (FEW_STEPS, 10**6))
        full_s, few_s, many_s = (run(job)[0] for job in (f"{short} --every-step", short, long))
        cells = f"{full_s:.1f} s", f"{few_s:.1f} s", f"{full_s / few_s:.1f}x", f"{many_s:.1f} s"
        print(table_row([f"`{app}`", *cells]), flush=True)
    if recording:
        fast, full = (run(f"bluegene-l {recording} {option}") for option in ("", "--every-step"))
        print("\n" + table_head("The recording", "Default", "Every step", "Ratio"))
        for label, fast_s, full_s in zip(("Whole process", "Event loop"), fast, full, strict=True):
            print(
                table_row([label, f"{fast_s:.2f} s", f"{full_s:.2f} s", f"{full_s / fast_s:.1f}x"])
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
