"""Seeded jobs under real NCCL on NVLink hosts, mostly with GPU timing off."""

import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import rig_runs
from truth import Truth

FAULTS = [
    "host",
    "gpu",
    "link",
    "intermittent rank",
    "host",
    "intermittent link",
    "gpu",
    "hang",
    "frozen gpu",
]
# Hosts, and the GPUs of each.
LAYOUTS = [(2, 4), (2, 4), (2, 2), (3, 2), (4, 2)]
FOREVER_MICROSECONDS = 10**9
HANG_DEADLINE_SECONDS = 60


def has_hung(folder: Path) -> bool:
    """A slow start can be reported too, and then resumes. Hosts report up to two seconds apart."""
    written = {path.stat().st_mtime: path.name for path in folder.glob("*.json")}
    return bool(written) and written[max(written)].startswith("dump") and time.time() > max(written) + 2


def run_until_hung(job: rig_runs.Job, options: str, folder: Path, keeps_maps: bool = False) -> None:
    environment = job.environment(folder) | {"RINGSIDE_HANG_TIMEOUT": "2s"}
    with subprocess.Popen(
        job.command(options), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as rig:
        deadline = time.monotonic() + HANG_DEADLINE_SECONDS
        while not has_hung(folder) and time.monotonic() < deadline:
            time.sleep(0.1)
        rig.terminate()
    folder.mkdir(exist_ok=True)
    if keeps_maps:
        shutil.copytree(
            folder.with_suffix(".maps"), folder / "maps", ignore=shutil.ignore_patterns("control*")
        )


class ClusterJob(rig_runs.Job):
    def __init__(self, seed: int, build: Path) -> None:
        self.build, self.seed, self.fault = build, seed, FAULTS[seed % len(FAULTS)]
        self.random = pick = random.Random(seed)
        hosts, self.gpus = pick.choice(LAYOUTS)
        self.ranks = hosts * self.gpus
        self.nccl = pick.choice(rig_runs.RELEASES)
        self.gpu_timing = "on" if pick.random() < 0.15 else "off"
        self.cluster = f"--gpus-per-node {self.gpus}" + " --nics" * (pick.random() < 0.5)
        self.algorithms = "Ring;allreduce:" + pick.choice(["Ring", "Tree"])
        op = pick.choice(
            ["allreduce", "allreduce", "allreduce", "allgather", "reducescatter", "mixed", "alltoall"]
        )
        self.workload = f"--no-check --op {op} --bytes {pick.choice([256, 1024])}K"
        self.workload += f" --compute-us {pick.choice([5000, 10000, 20000])}"
        self.operations = 8 if op == "mixed" else 1
        if op != "mixed" and pick.random() < 0.3:
            norm = pick.random() < 0.5
            self.workload += f" --tp {self.gpus} --layers 2" + " --norm" * norm
            self.operations = 3 + norm
        self.workload += " --graph" * (pick.random() < 0.2)
        self.iterations = 12 if op == "mixed" else 30
        self.share = pick.uniform(0.3, 0.5) if "intermittent" in self.fault else 1
        self.setup = f"NCCL {self.nccl}, {self.ranks} ranks, {self.cluster}, {self.algorithms}"
        self.setup += f", GPU timing {self.gpu_timing}: {self.workload}"

    def choose_link(self, healthy: Path, microseconds: float) -> tuple[str, Truth]:
        done = subprocess.run(
            [self.build / "ringside", "analyze", "--json", healthy], capture_output=True, check=True
        )
        links = sorted(
            json.loads(done.stdout)["jobs"][0]["links"],
            key=lambda link: (link["sender"], link["receiver"], link["channel"]),
        )
        link = self.random.choice(links)
        wire_microseconds = microseconds * self.operations * self.random.uniform(0.5, 1.5) / self.share
        rate = link["bytes"] / self.iterations / wire_microseconds
        extra = f"--slow-sender {link['via']} --slow-receiver {link['receiver']} --link-mbs {rate}"
        return f"{extra} --fault-share {self.share}", Truth("slow_link", link["via"], link["receiver"])

    def hang(self, folder: Path) -> Truth:
        rank = self.random.randrange(self.ranks)
        fault = f"--hang-rank {rank} --hang-at 4"
        if self.fault == "frozen gpu":
            fault = f"--slow-rank {rank} --slow-gpu --slow-us {FOREVER_MICROSECONDS} --fault-from 4"
        run_until_hung(self, f"{fault} --iters 8", folder)
        return Truth("hang", rank, setup=f"{self.setup} {fault}")


def record(seed: int, build: Path, folder: Path) -> None:
    job = ClusterJob(seed, build)
    healthy, faulty = folder / f"{seed}-healthy", folder / f"{seed}-faulty"
    microseconds = rig_runs.mean_of("mean", job.run(healthy))
    Truth(None, label="healthy", setup=job.setup).save(healthy)
    if job.fault in ("hang", "frozen gpu"):
        truth = job.hang(faulty)
    else:
        choose = job.choose_link if "link" in job.fault else job.choose_fault
        extra, truth = choose(healthy, microseconds)
        truth.cost = job.cost_in(job.run(faulty, extra))
        truth.setup = f"{job.setup} {extra}"
    truth.label, truth.gpus_per_host, truth.part = job.fault, job.gpus, None
    truth.save(faulty)
