"""Measures what `why` finds of one brief fault under real NCCL, at several rates of calls.

docs/accuracy.md explains the method.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Optional

from long_runs import SECOND, settings_for
from rig_runs import RIG

# The cluster, the workload, and about how many seconds an iteration takes.
SHAPES = [
    ("--ranks 4 --gpus-per-node 2", "--bytes 64K --compute-us 195000", 0.2),
    ("--ranks 4 --gpus-per-node 1", "--bytes 64K --compute-us 17000", 0.02),
    ("--ranks 2 --gpus-per-node 1", "--bytes 4K --compute-us 1500 --in-flight 10", 0.02),
    ("--ranks 2 --gpus-per-node 1", "--bytes 4K --comms 2 --in-flight 20", 0.012),
    ("--ranks 4 --gpus-per-node 2", "--bytes 4K --compute-us 300 --in-flight 20", 0.028),
]


def is_found(report: dict[str, Any], kind: str, rank: int, length: float, cost: float) -> bool:
    """With its rank, its length to a fifth, its cost to a third, and no other finding."""
    return [
        finding["kind"] == kind
        and finding["suspects"] == [rank]
        and abs((finding["to_unix_ns"] - finding["from_unix_ns"]) / SECOND / length - 1) <= 1 / 5
        and abs(finding["cost_ns"] / SECOND / cost - 1) <= 1 / 3
        for finding in report["findings"]
    ] == [True]


def measure(build: Path, seed: int, folder: Path, kept: Optional[Path]) -> list[bool]:
    pick, (cluster, workload, iteration) = random.Random(seed), SHAPES[seed // 2 % len(SHAPES)]
    rank, is_stall = pick.randrange(int(cluster.split()[1])), seed % 2 == 0
    first = round(pick.uniform(6, 14) / iteration)
    count, added = (1, 1.0) if is_stall else (round(27 / iteration), iteration / 9)
    fault = f"--slow-rank {rank} --slow-us {round(added * 1e6)} --once --fault-from {first}"
    fault += f" --fault-until {first + count} --iters {first + count + round(6 / iteration)}"
    ringside, settings = str(build / "ringside"), settings_for(folder)
    history = ["--history-dir", str(folder / "history")]
    agent = [ringside, "agent", "--listen", "0", *history]

    def why(*arguments: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(
            subprocess.check_output([ringside, "why", "--json", *arguments], env=settings)
        )
        return report

    with subprocess.Popen(
        agent, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as running:
        rig = [str(RIG), "--build", str(build / "rig"), *cluster.split(), "--", "--no-check"]
        command = [ringside, "run", "--", *rig, *workload.split(), *fault.split()]
        output = subprocess.check_output(command, env=settings, text=True, stderr=subprocess.STDOUT)
        time.sleep(1)
        running.terminate()
    reports = [why(*history)]
    if kept:
        shutil.copytree(folder / "history", kept / str(seed))
    shutil.rmtree(folder / "run")
    with subprocess.Popen(
        [*agent, "--history-size", "1MiB"], env=settings, stdout=subprocess.DEVNULL
    ) as running:
        time.sleep(1.5)
        running.terminate()
    reports.append(why(*history))
    call = float(re.findall(r"mean ([\d.]+)", output)[0]) / 1e6
    calls = [
        int(found[1]) if (found := re.search(rf"--{name} (\d+)", workload)) else 1
        for name in ("comms", "in-flight")
    ]
    length = added if is_stall else count * call * calls[0] * calls[1]
    results = [
        is_found(report, "stall" if is_stall else "late_rank", rank, length, count * added)
        for report in reports
    ]
    print(f"seed {seed}, {1 / call:.0f} calls a second, {count * added:.1f} s in {length:.1f} s: {results}")
    for report in reports if not all(results) else []:
        print(
            "  ",
            [
                (
                    one["who"],
                    one["kind"],
                    one["cost_ns"] / SECOND,
                    (one["to_unix_ns"] - one["from_unix_ns"]) / SECOND,
                )
                for one in report["jobs"][0]["episodes"]
            ],
            flush=True,
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder for each run's history")
    arguments = parser.parse_args()
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            results.append(measure(arguments.build.resolve(), seed, Path(folder), arguments.keep))
    at_once, thinned = map(sum, zip(*results))
    print(f"found at once: {at_once} of {len(results)}; from a history of 1 MiB: {thinned}")


if __name__ == "__main__":
    main()
