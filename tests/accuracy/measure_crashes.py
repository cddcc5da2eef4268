"""Measures what `why` says of jobs in stock PyTorch that crash, hang, never start, finish or are cancelled.

Flight Recorder's own analyser, and `ringside analyze`, get PyTorch's dumps of the same runs. docs/accuracy.md
explains the method.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from kept_runs import environment_for
from record_torch import seeds
from torch_runs import RELEASES, RIG, TIMEOUT_SECONDS

CONDA_PACKAGE = RIG.parent.parent.parent / "scripts/conda-package"
# What the first finding's kind must be. Their number shares no factor with that of the kinds of parallelism.
OUTCOMES: dict[str, set[str]] = {
    "kill": {"crash"},
    "raise": {"crash"},
    "stuck-loader": {"hang"},
    "segfault": {"crash"},
    "finish": set(),
    "raise-then-destroy": {"hang", "crash"},
    "exit": {"hang", "crash"},
    "skip": {"hang", "mismatch"},
    "cancel": set(),
    "never-starts": {"hang"},
    "broken-link": {"crash"},
}
PARALLEL = ["ddp", "fsdp", "hsdp", "tp+fsdp", "ep --experts 2", "cp", "pp --stages 2 --microbatches 2"]
# From the fault. A job may wait for good, as NCCL's bootstrap has no timeout.
SECONDS_TO_END = 20
Json = dict[str, Any]


@dataclass
class Run:
    seed: int
    outcome: str
    culprits: set[int]
    cancelled_by: Optional[signal.Signals]
    command: list[str]

    @property
    def is_of_failure(self) -> bool:
        return bool(OUTCOMES[self.outcome])


def plan(seed: int, build: Path) -> Run:
    pick, outcome = random.Random(seed), list(OUTCOMES)[seed % len(OUTCOMES)]
    rank, gpus, parallel = pick.randrange(4), pick.choice([1, 2, 2, 4]), PARALLEL[seed % len(PARALLEL)]
    culprits = {rank}
    if outcome == "broken-link":  # there, each rank's link to the next is in use
        gpus, parallel, culprits = 1, pick.choice(["ddp", "fsdp", "cp"]), {rank, (rank + 1) % 4}
    cluster = (
        f"--torch --nccl {pick.choice(RELEASES)} --ranks 4 --gpus-per-node {gpus} --timeout {TIMEOUT_SECONDS}"
    )
    # A torchrun for each of four hosts would take as long to start as the job.
    launcher = ["--program", str(RIG.parent / "torch/torchrun.py")] * (gpus > 1 and pick.random() < 0.6)
    fault = {"finish": "none", "cancel": "slow-loader --amount 1"}.get(outcome, outcome)
    training = f"--parallel {parallel} --layers 2 --gflops 50 --steps {10**4 if outcome == 'cancel' else 12}"
    training += f" --log-every {1 if outcome == 'skip' else pick.choice([1, 1, 4])} --nccl-timeout 8"
    training += f" --fault {fault} --fault-rank {rank} --fault-peer {(rank + 1) % 4}"
    training += f" --fault-from {pick.randint(3, 8)}"
    rig = [str(RIG), "--build", str(build / "rig"), *cluster.split(), *launcher, "--", *training.split()]
    number = pick.choice([signal.SIGTERM, signal.SIGINT, signal.SIGKILL]) if outcome == "cancel" else None
    return Run(
        seed,
        outcome,
        culprits if OUTCOMES[outcome] else set(),
        number,
        [str(build / "ringside"), "run", "--", *rig],
    )


def output_of(*command: object, environment: Optional[dict[str, str]] = None) -> str:
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, check=False
    )
    return done.stdout


def record(run: Run, folder: Path, py_spy: str) -> None:
    (folder / "dumps").mkdir(parents=True)
    environment = environment_for(folder) | {
        "PATH": f"{py_spy}/bin:{os.environ['PATH']}",
        "TORCH_FR_BUFFER_SIZE": "2000",
        "TORCH_FR_DUMP_TEMP_FILE": str(folder / "dumps/nccl_trace_rank_"),
        "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1000",  # or the watchdog lingers for a minute
    }
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(run.command, env=environment, stdout=output, stderr=output) as job,
    ):
        while job.poll() is None and "the fault begins" not in log.read_text(errors="replace"):
            time.sleep(0.1)
        if run.cancelled_by == signal.SIGTERM:
            job.terminate()
        elif run.cancelled_by:
            for line in output_of(run.command[0], "status", "--json", environment=environment).splitlines():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(json.loads(line)["pid"], run.cancelled_by)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(SECONDS_TO_END)
        job.terminate()


def flight_recorders_culprits(dumps: Path, torch: str, tabulate: str) -> set[int]:
    if not any(dumps.iterdir()):
        return set()
    command = [f"{torch}/bin/python", f"{torch}/bin/torchfrtrace", str(dumps), "--allow-incomplete-ranks"]
    environment = os.environ | {"PYTHONPATH": str(next(Path(tabulate).rglob("tabulate-*-info")).parent)}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=False).stderr
    # Its first complaint is of the earliest collective, and the rest follow from that.
    first = re.search(r"(?:missing ranks: |missed FR dumps from ranks \()\{(.*?)}|error msg: (.*)", said)
    if not first:
        return set()
    return set(
        map(int, re.findall(r"\d+", first[1]) if first[1] else re.findall(r"Culprit rank (\d+)", first[2]))
    )


def culprits_in(report: Json) -> set[int]:
    fatal = [one for one in report.get("findings", []) if one["kind"] in ("crash", "hang", "mismatch")]
    return {rank for one in fatal if one.get("cause") != "unknown" for rank in one["suspects"]}


def claims_about(run: Run, folder: Path, packages: dict[str, str]) -> list[tuple[str, bool]]:
    ringside = run.command[0]
    report = json.loads(output_of(ringside, "why", "--json", environment=environment_for(folder)) or "{}")
    kinds = [finding["kind"] for finding in report.get("findings", [])]
    endings = [job["ending"] for job in report.get("jobs", [])]
    ending = {"finish": "finished", "cancel": "cancelled"}.get(run.outcome, "failed")
    claims = [
        (
            "why: the ending is right",
            endings == [ending] or (run.outcome, endings) == ("never-starts", ["cancelled"]),
        )
    ]
    if not run.is_of_failure:
        claims.append(("why: a finished or cancelled job is no crash", "crash" not in kinds))
    named = {"why": culprits_in(report)}
    if run.is_of_failure:
        from_dumps = json.loads(output_of(ringside, "analyze", "--json", folder / "dumps") or "{}")
        named["analyze on the dumps"] = culprits_in(from_dumps)
        named["Flight Recorder"] = flight_recorders_culprits(
            folder / "dumps", packages["torch"], packages["tabulate"]
        )
    for tool, ranks in named.items():
        claims.append((f"{tool}: no innocent rank is named", ranks <= run.culprits))
        is_right = ranks == run.culprits and (tool != "why" or bool(OUTCOMES[run.outcome] & set(kinds[:1])))
        if run.is_of_failure:
            claims += [
                (f"{tool}: the first failure is right{of}", is_right) for of in ("", f", of {run.outcome}")
            ]
    if (
        not all(holds for claim, holds in claims if claim.startswith("why"))
        or not named.get("analyze on the dumps", set()) <= run.culprits
    ):
        print(f"{run.seed}: {' '.join(run.command[6:])}\n  {endings}, {kinds}, {named}", flush=True)
    return claims


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs; those that are there are only judged again")
    parser.add_argument("seeds", type=seeds, help="such as 0-43")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--at-once", type=int, default=1, help="runs")
    arguments = parser.parse_args()
    packages = {
        "py-spy": output_of(CONDA_PACKAGE, "py-spy-0.4", "py-spy=0.4", "libgcc>=14").strip(),
        "tabulate": output_of(CONDA_PACKAGE, "tabulate-0.9", "tabulate=0.9").strip(),
        "torch": output_of(RIG, "--build", arguments.build / "rig", "--torch", "--prepare").split()[-1],
    }

    def measure(seed: int) -> list[tuple[str, bool]]:
        run, folder = plan(seed, arguments.build.resolve()), arguments.folder.resolve() / str(seed)
        if not folder.exists():
            record(run, folder, packages["py-spy"])
            time.sleep(0.5)  # for the last exit status
        return claims_about(run, folder, packages)

    rows: dict[str, list[bool]] = collections.defaultdict(list)
    with concurrent.futures.ThreadPoolExecutor(arguments.at_once) as pool:
        for claims in pool.map(measure, arguments.seeds):
            for row, holds in claims:
                rows[row].append(holds)
    for row, results in sorted(rows.items()):
        print(f"{row:<76}{sum(results):>4} of {len(results)}")


if __name__ == "__main__":
    main()
