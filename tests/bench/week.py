"""Measures what `why` finds of brief faults: at once at any rate, and after a week from the history.

Exits with 1 if a target is missed. docs/accuracy.md explains the method.
"""

import argparse
import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from long_runs import ALL, Fault, LongJob, brief_faults, settings_for

DAY, GIBIBYTE = 24 * 3600, 1 << 30


def measure(build: Path, job: LongJob, label: str) -> bool:
    with tempfile.TemporaryDirectory(dir="/dev/shm" if not job.history_bytes else None) as name:
        folder = Path(name)
        job.play(build / "test-bin/long-job", folder)
        command = [str(build / "ringside"), "why", "--json"]
        if job.history_bytes:
            shutil.rmtree(folder / "run")
            command += ["--history-dir", str(folder / "history")]
        if job.history_bytes:
            with contextlib.closing(sqlite3.connect(folder / "history/history.sqlite")) as database:
                (each,) = database.execute("SELECT 1.0 * sum(bytes) / sum(count) FROM summaries").fetchone()
            print(f"a summary takes {each:.1f} bytes")
        size = sum(path.stat().st_size for path in folder.glob("history/*"))
        began = time.monotonic()
        report = json.loads(subprocess.check_output(command, env=settings_for(folder)))
        seconds = time.monotonic() - began
    faults = [fault for fault in job.faults if fault.rank != ALL]
    missed = [fault for fault in faults if not job.shows(report, fault)]
    innocent = job.innocent_in(report)
    is_met = len(missed) <= 0.05 * len(faults) and not innocent and size <= job.history_bytes
    print(
        f"{label:<24}{len(faults) - len(missed)} of {len(faults)} found, {len(innocent)} innocent, "
        f"{size >> 20} MiB of history, why in {seconds:.1f} s: {'met' if is_met else 'MISSED'}",
        flush=True,
    )
    for fault in missed:
        print("  missed", fault)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--rates", type=int, nargs="*", default=[5, 50, 500, 5000, 50_000], help="calls a second"
    )
    parser.add_argument("--days", type=float, default=6.95, help="0 leaves the long job out")
    parser.add_argument(
        "--block-in", type=int, default=32, help="far from the faults, only one block in this many is written"
    )
    arguments = parser.parse_args()
    build, seed, results = arguments.build.resolve(), arguments.seed, []
    for rate in arguments.rates:
        faults = brief_faults(seed + rate, 4, 2400, 20)
        job = LongJob(2400, rate, faults, has_stamps=rate <= 1000, seed=seed)
        results.append(measure(build, job, f"{rate} calls a second"))
    if seconds := arguments.days * DAY:
        # Half of the faults are on the first night. All ranks also stop for a checkpoint every half hour.
        faults = brief_faults(seed, 8, seconds / 14, 20) + brief_faults(seed + 1, 8, seconds, 20)
        for fault in faults:
            # An episode across a checkpoint would cost less than is expected of it.
            if not fault.stop and fault.end % 1800 < 55:
                fault.start, fault.end = fault.start + 60, fault.end + 60
        faults.append(Fault(ALL, 1800, seconds, stop=20, every=1800))
        job = LongJob(
            seconds, 250, faults, 8, 4, seed=seed, history_bytes=GIBIBYTE, block_in=arguments.block_in
        )
        results.append(measure(build, job, f"{arguments.days} days"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
