"""Measures how often a finding's first reason is the fault that was put into a run. It needs root.

Exits with 1 if that is under 90%, or if a reason ever names what had nothing to do with it.
docs/reasons.md explains the method.
"""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

from reason_runs import FAULTS, ReasonRun


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--first-seed", type=int, default=2000, help="those below 2000 are for tuning")
    parser.add_argument("--seeds", type=int, default=3 * len(FAULTS))
    parser.add_argument("--verbose", action="store_true", help="also print the findings that are right")
    arguments = parser.parse_args()
    results: dict[str, list[bool]] = collections.defaultdict(list)
    unrelated = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        fault = list(FAULTS)[seed % len(FAULTS)]
        with tempfile.TemporaryDirectory(prefix="ringside-reasons-") as folder:
            run = ReasonRun(fault, seed, arguments.build.resolve(), Path(folder))
            findings = run.play()
        results[fault].append(run.is_right(findings))
        unrelated += run.blames_the_unrelated(findings)
        if arguments.verbose or not run.is_right(findings) or run.blames_the_unrelated(findings):
            print(f"{seed}: {fault}, rank {run.rank} of {run.hosts * run.gpus}, NCCL {run.nccl}")
            for finding in findings:
                print(
                    f"  {finding['kind']}: {finding['summary']}",
                    *(one["text"] for one in finding["because"]),
                    sep="\n    ",
                    flush=True,
                )
    for fault, own in results.items():
        print(f"{fault:<16}{sum(own):>3} of {len(own)}")
    right = sum(map(sum, results.values()))
    print(f"finding and first reason are right in {right} of {arguments.seeds}")
    print(f"something unrelated is named in {unrelated}")
    return int(right < 0.9 * arguments.seeds or unrelated > 0)


if __name__ == "__main__":
    sys.exit(main())
