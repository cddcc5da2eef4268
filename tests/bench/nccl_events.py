"""Measures the CPU that NCCL itself spends on each kind of event that Ringside asks for, with `perf`.

docs/performance.md explains the method.
"""

import argparse
import collections
import json
import re
import subprocess
import tempfile
from pathlib import Path

from long_runs import settings_for
from rig_runs import RIG

RANKS, COLLECTIVES = 2, 3000
# NCCL's functions for each of Ringside's kinds. The first that matches counts.
KINDS = {
    "kernel": r"KernelCh|profilerProxyProgress|profilerEnqueueOp|ProfilerPostPlanWork|ProfilerNeedsProxy",
    "proxy_step": r"ncclProfiler.*ProxyStep",
    "proxy_op": r"ncclProfiler.*ProxyOp",
    "coll": r"ncclProfiler.*(Group|CollApi|Task)",
}
# From NCCL 2.31, all that this thread does is for the stamps.
STAMP_THREAD = "ncclProfilerThreadFunc"


def measure(build: Path, version: str, folder: Path) -> None:
    ringside, profile, settings = str(build / "ringside"), str(folder / "perf.data"), settings_for(folder)
    rig = f"--nccl {version} --ranks {RANKS} --gpus-per-node 1"
    workload = f"--no-check --bytes 1M --compute-us 2000 --iters {COLLECTIVES}"
    job = [
        ringside,
        "run",
        "--",
        str(RIG),
        "--build",
        str(build / "rig"),
        *rig.split(),
        "--",
        *workload.split(),
    ]
    perf = ["perf", "record", "--quiet", "--event=cpu-clock", "--freq=15000", "--output", profile]
    output = subprocess.check_output([*perf, *job], env=settings, text=True, stderr=subprocess.STDOUT)
    lines = subprocess.check_output(
        ["perf", "script", "--input", profile, "--fields=tid,period,ip,sym"], text=True
    )
    samples = [(words[0], int(words[1]), words[-1]) for words in map(str.split, lines.splitlines())]
    stamp_threads = {thread for thread, _, function in samples if function == STAMP_THREAD}
    spent: collections.Counter[str] = collections.Counter()
    for thread, nanoseconds, function in samples:
        kinds = (kind for kind, names in KINDS.items() if re.search(names, function))
        spent["kernel" if thread in stamp_threads else next(kinds, "")] += nanoseconds
    status = subprocess.check_output([ringside, "status", "--json"], env=settings, text=True)
    seconds = RANKS * COLLECTIVES * float(re.findall(r"mean ([\d.]+)", output)[0]) / 1e6
    for kind in KINDS:
        count = sum(json.loads(line)["totals"][kind]["count"] for line in status.splitlines())
        print(
            f"NCCL {version}  {kind:<11}{count / RANKS / COLLECTIVES:5.1f} for a collective,"
            f"{spent[kind] / count:9.0f} ns each,{spent[kind] / 1e9 / seconds:7.2%} of a core"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build.resolve()
    for version in ("2.30.7", "2.32.3"):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            measure(build, version, Path(folder))


if __name__ == "__main__":
    main()
