"""Seeded training jobs under real NCCL, pipelines among them, with each kind of fault."""

import random
import subprocess
from pathlib import Path
from typing import NamedTuple

import cluster_runs
import rig_runs
from truth import Truth

SLOW = ["imbalance", "pauses", "stall", "late host", "slow host", "episode"]
SLOW += ["imbalance", "spread", "stall", "bad worker", "link episode"]
FAULTS = [*SLOW, "astray", "astray"]
EPISODE_STEPS = 40


class Layout(NamedTuple):
    ranks: int
    gpus: int = 1  # of a host
    stages: int = 0
    tensor: int = 0


FLAT = [Layout(4), Layout(6), Layout(6, 2), Layout(8, 4), Layout(6, 2, tensor=2), Layout(8, 4, tensor=4)]
PIPELINES = [Layout(4, 1, 2), Layout(6, 1, 3), Layout(8, 1, 4), Layout(8, 2, 2), Layout(8, 2, 2, 2)]
# The layouts in which each way of going astray hangs the job, and leaves a majority.
ASTRAY = {
    "order": [Layout(6, 1, tensor=2), Layout(6, 1, 2)],
    "skip-exchange": PIPELINES[:3],
    "extra-call": [Layout(6, 1, tensor=2), Layout(6, 2, tensor=2)],
    "first-send": FLAT,
    "freeze": FLAT + PIPELINES,
    "algorithm": FLAT[:3],
}
LAYOUTS = {
    "imbalance": PIPELINES,
    "bad worker": PIPELINES,
    "late host": [layout for layout in FLAT + PIPELINES if layout.gpus > 1],
    "slow host": [Layout(5), Layout(6)],  # its links must be under half of their like
    "link episode": FLAT[:3],
    "episode": FLAT,
}


class TrainingJob(rig_runs.Job):
    def __init__(self, seed: int, build: Path) -> None:
        self.build, self.seed, self.fault = build, seed, FAULTS[seed % len(FAULTS)]
        self.random = pick = random.Random(seed)
        self.astray = pick.choice(list(ASTRAY)) if self.fault == "astray" else ""
        self.layout = pick.choice(
            ASTRAY[self.astray] if self.astray else LAYOUTS.get(self.fault, FLAT + PIPELINES)
        )
        self.ranks, gpus, stages, tensor = self.layout
        # Earlier releases do not report calls.
        self.nccl = pick.choice(rig_runs.RELEASES[2 * (self.astray == "first-send") :])
        self.gpu_timing = "on" if pick.random() < 0.25 else "off"
        self.cluster = f"--gpus-per-node {gpus}"
        is_plain = not stages and not tensor
        has_experts = is_plain and self.fault in ("pauses", "spread") and pick.random() < 0.5
        compute = 8000 if stages or "episode" in self.fault else 20_000 if tensor else 40_000
        self.workload = f"--no-check --op {'alltoall' if has_experts else 'allreduce'} --bytes 256K"
        self.workload += f" --compute-us {compute} --seed {seed}" + f" --pp {stages}" * bool(stages)
        self.workload += f" --tp {tensor} --layers 2" * bool(tensor)
        self.workload += " --norm" * (not is_plain and self.astray != "extra-call")
        self.workload += " --warm-up-us 300000" * (pick.random() < 0.5)
        self.workload += " --evaluate-every 10" * (pick.random() < 0.4)
        self.iterations = 200 if "episode" in self.fault else 20 if stages else 40
        # In a step: how often a slow rank sleeps, and how many operations its time is printed for.
        self.computes = (8 if tensor else 4) if stages else 2 if tensor else 1
        self.operations = 1 if stages or is_plain else 4
        self.setup = f"NCCL {self.nccl}, {self.ranks} ranks, {self.cluster}"
        self.setup += f", GPU timing {self.gpu_timing}: {self.workload}"

    def step_time(self, folder: Path, fault: str = "--jitter 0.02") -> float:
        """Traces a run from its start, and returns the mean microseconds of a step."""
        environment = self.environment(folder) | {"RINGSIDE_TRACE": "1"}
        command = self.command(f"{fault} --iters {self.iterations}")
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return rig_runs.mean_of("mean", done.stdout) * self.operations

    def slow_fault(self, step: float) -> tuple[str, Truth]:
        pick, (ranks, gpus, stages, _) = self.random, self.layout
        rank = pick.randrange(ranks)
        host = list(range(rank - rank % gpus, rank - rank % gpus + gpus))
        added = step * pick.uniform(0.25, 0.6)
        part = " --slow-gpu" * (pick.random() < 0.5)
        late = f"--slow-us {round(added / self.computes)}{part} --jitter 0.02"
        first = pick.randrange(20, 150)
        episode = f"--fault-from {first} --fault-until {first + EPISODE_STEPS}"
        rate = f"--link-mbs {(256 << 10) / added} --jitter 0.02"
        last_stage = list(range(ranks - ranks // max(stages, 1), ranks))
        stop = f"--slow-us {round(step * pick.uniform(5, 10))}{part} --jitter 0.02 --once"
        stop += f" --fault-from 5 --fault-every {self.iterations // 3}"
        receiver = (host[-1] + 1) % ranks
        return {
            "imbalance": (
                f"--last-stage-load {pick.uniform(1.3, 1.8)} --jitter 0.02",
                Truth("imbalance", suspects=last_stage),
            ),
            "pauses": (
                f"--moving --once --slow-us {round(added)}{part}",
                Truth("moving_straggler", suspects=[]),
            ),
            "spread": (
                f"--jitter {pick.uniform(0.35, 0.5)} --by-step",
                Truth("moving_straggler", suspects=[]),
            ),
            "stall": (f"--slow-rank {rank} {stop}", Truth("stall", rank, gpus_per_host=gpus)),
            "late host": (
                f"--slow-rank {','.join(map(str, host))} {late}",
                Truth("late_rank", suspects=host),
            ),
            "bad worker": (f"--slow-rank {rank} {late}", Truth("late_rank", rank, gpus_per_host=gpus)),
            "episode": (f"--slow-rank {rank} {late} {episode}", Truth("late_rank", rank, gpus_per_host=gpus)),
            "slow host": (f"--slow-nics {rank} {rate}", Truth("slow_link", suspects=[rank])),
            "link episode": (
                f"--slow-sender {host[-1]} --slow-receiver {receiver} {rate} {episode}",
                Truth("slow_link", host[-1], receiver),
            ),
        }[self.fault]

    def go_astray(self, folder: Path) -> Truth:
        rank = self.random.randrange(self.ranks)
        fault = f"--astray-rank {rank} --astray {self.astray} --hang-at 4"
        # A frozen process writes no dump.
        cluster_runs.run_until_hung(self, f"{fault} --iters 8", folder, keeps_maps=self.astray == "freeze")
        kind = "mismatch" if self.astray == "algorithm" else "hang"
        return Truth(kind, suspects=[rank], label=self.astray, setup=f"{self.setup} {fault}")


def record(seed: int, build: Path, folder: Path) -> None:
    job = TrainingJob(seed, build)
    healthy, faulty = folder / f"{seed}-healthy", folder / f"{seed}-faulty"
    step = job.step_time(healthy)
    Truth(None, label="healthy", setup=job.setup).save(healthy)
    if job.astray:
        job.go_astray(faulty).save(faulty)
        return
    fault, truth = job.slow_fault(step)
    added = job.step_time(faulty, fault) - step
    # An episode counts by what it costs while it lasts.
    part = EPISODE_STEPS / job.iterations if "episode" in job.fault else 1
    truth.cost, truth.label, truth.setup = added / (added + step * part), job.fault, f"{job.setup} {fault}"
    truth.save(faulty)
