"""Times `ringside analyze` beside Python's json.load, on simulated traces of 1,024 ranks.

Exits with 1 if a target is missed. docs/performance.md explains the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from simulation import Plan, generate

SLOW_RANK = 677


def prepare(folder: Path, steps: int) -> int:
    """Returns the traces' size in bytes."""
    if not folder.exists():
        plan = Plan(8, 32, 4, gpus_per_host=8, steps=steps, slow_ranks=[SLOW_RANK], slow_by=4000)
        generate(plan, folder)
    return sum(path.stat().st_size for path in folder.iterdir())


def analyze(program: Path, folder: Path) -> tuple[float, float]:
    """Returns the seconds and the peak MiB."""
    began = time.monotonic()
    # A child's peak counts from its parent's size, so a small parent measures it.
    command = ["/usr/bin/time", "--format", "%M", str(program), "analyze", "--json", str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.monotonic() - began
    if [finding["rank"] for finding in json.loads(done.stdout)["findings"]] != [SLOW_RANK]:
        sys.exit(f"wrong findings for {folder}")
    return seconds, int(done.stderr) / 1024


def load_in_python(folder: Path) -> float:
    began = time.monotonic()
    for path in folder.iterdir():
        with path.open() as file:
            json.load(file)
    return time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument(
        "--keep", type=Path, help="keep the 9 GB of traces here, and use those that are there"
    )
    arguments = parser.parse_args()
    program = arguments.build.resolve() / "ringside"
    missed = False

    def row(name: str, value: float, unit: str, least: float, most: float) -> None:
        nonlocal missed
        missed |= not least <= value <= most
        print(f"{name:<52}{value:>8.3g} {unit:<4}{'met' if least <= value <= most else 'MISSED'}", flush=True)

    with tempfile.TemporaryDirectory(prefix="ringside-bench-") as scratch:
        small, large, largest = (
            (arguments.keep or Path(scratch)) / name for name in ("small", "large", "largest")
        )
        sizes = [prepare(small, 10), prepare(large, 100), prepare(largest, 131)]
        os.sync()
        print("traces of {:.2f}, {:.2f} and {:.2f} GB".format(*(size / 1e9 for size in sizes)))
        pairs = [(analyze(program, small)[0], load_in_python(small)) for _ in range(3)]
        row(
            "speed against json.load, at least 5",
            statistics.median(b / a for a, b in pairs),
            "x",
            5,
            float("inf"),
        )
        runs = [(analyze(program, small), analyze(program, large)) for _ in range(3)]
        growth = statistics.median(long[0] / short[0] for short, long in runs)
        row("time for ten times the input, at most 12", growth, "x", 0, 12)
        row(
            "speed on the large traces",
            sizes[1] / 1e9 / statistics.median(long[0] for _, long in runs),
            "GB/s",
            0,
            float("inf"),
        )
        row("peak memory on the largest, at most 1024", analyze(program, largest)[1], "MiB", 0, 1024)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
