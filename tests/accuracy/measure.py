"""Measures how often `ringside analyze` names the fault that was put into a run.

Exits with 1 if fewer than 95% of the faults of any kind that cost 10% or more come first, if more than
1% of the healthy runs have a finding, or if another host is named for more than 1%.
docs/accuracy.md explains the method.
"""

import argparse
import collections
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import busy_runs
import cluster_runs
import generated_runs
import pattern_runs
import rig_runs
import training_runs
from truth import Truth

LEAST_COST = 0.1
NO_OTHER_HOST = "faults with no other host named"
RECORDERS: dict[str, Callable[[int, Path, Path], None]] = {
    "rig": rig_runs.record,
    "clusters": cluster_runs.record,
    "training": training_runs.record,
    "busy": busy_runs.record,
    "samples": functools.partial(rig_runs.record, sampled=True),
    "generator": generated_runs.record,
    "patterns": pattern_runs.record,
    "generated-samples": functools.partial(generated_runs.record, sampled=True),
}


class Score:
    def __init__(self, build: Path, from_maps: bool) -> None:
        self.from_maps = from_maps
        self.program = build / "ringside"
        self.rows: dict[str, list[bool]] = collections.defaultdict(list)
        self.cost_errors: dict[str, list[float]] = collections.defaultdict(list)

    def add(self, folder: Path) -> None:
        truth = Truth.load(folder)
        records = folder.with_suffix(".maps") if self.from_maps else folder
        done = subprocess.run([self.program, "analyze", "--json", records], capture_output=True, check=True)
        findings = json.loads(done.stdout)["findings"]
        right = truth.agrees_with(findings)
        if truth.kind is None:
            rows = ["healthy"]
        elif truth.cost < LEAST_COST:
            rows = ["faults that cost under 10%"]
        else:
            rows = ["faults", f"faults of kind {truth.kind}", f"  {truth.label}"]
            rows += ["  those that cost under 25%"] * (truth.cost < 0.25)
            self.rows["  no further finding"].append(len(findings) <= 1)
            if right and truth.kind != "mismatch":
                self.cost_errors[str(truth.kind)].append(
                    abs(
                        findings[0]["episode_cost_share" if "episode" in truth.label else "cost_share"]
                        - truth.cost
                    )
                )
            if right and truth.part:
                self.rows["  host or GPU, of the late ranks found"].append(findings[0]["part"] == truth.part)
        if truth.gpus_per_host:
            self.rows[NO_OTHER_HOST].append(not truth.wrongs(findings))
            if right and truth.label in ("host", "hang"):
                self.rows["  the one rank, of the late or absent hosts found"].append(
                    len(findings[0]["suspects"]) == 1
                )
        for row in rows:
            self.rows[row].append(right)
        if not right or (truth.gpus_per_host and truth.wrongs(findings)):
            said = "\n  ".join(finding["summary"] for finding in findings) or "no finding"
            print(f"{folder.name}: {truth.setup}, cost {truth.cost:.0%}\n  {said}", flush=True)

    def share(self, row: str) -> float:
        return sum(self.rows[row]) / max(len(self.rows[row]), 1)

    def report(self) -> bool:
        for row, results in sorted(self.rows.items(), key=lambda item: (item[0][0] == " ", item[0])):
            print(f"{row:<52}{sum(results):>4} of {len(results):<4} right, {self.share(row):.1%}")
        for kind, errors in self.cost_errors.items():
            print(
                f"the stated cost of a {kind} is off by {100 * statistics.median(errors):.1f} points (median)"
            )
        spares_hosts = NO_OTHER_HOST not in self.rows or self.share(NO_OTHER_HOST) >= 0.99
        kinds = [row for row in self.rows if row.startswith("faults of kind")]
        finds_faults = min(map(self.share, ["faults", *kinds])) >= 0.95
        return finds_faults and self.share("healthy") >= 0.99 and spares_hosts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=RECORDERS)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--first-seed", type=int, default=2000, help="those below 2000 are for tuning")
    parser.add_argument("--seeds", type=int, default=154, help="each gives a healthy run and a faulty one")
    parser.add_argument("--keep", type=Path, help="keep the traces here, and use those that are there")
    parser.add_argument("--summaries", action="store_true", help="judge real NCCL's runs by their maps alone")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    score = Score(build, arguments.summaries)
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        with tempfile.TemporaryDirectory(prefix="ringside-accuracy-") as scratch:
            folder = (arguments.keep or Path(scratch)).resolve()
            if not (folder / f"{seed}-faulty").exists():
                RECORDERS[arguments.source](seed, build, folder)
            for run in ("healthy", "faulty"):
                score.add(folder / f"{seed}-{run}")
    return 0 if score.report() else 1


if __name__ == "__main__":
    sys.exit(main())
