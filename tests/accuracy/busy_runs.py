"""Seeded jobs under real NCCL that are too busy for their summaries, so that most of the time is in gaps."""

import random
import subprocess
from pathlib import Path

import rig_runs
from training_runs import Layout
from truth import Truth

FAULTS = ["stall", "late", "link", "imbalance", "stall", "pauses"]
FLAT = [Layout(3), Layout(4), Layout(4, 2), Layout(6, 2)]
PIPELINES = [Layout(4, 1, 2)]
SECONDS = 13


class BusyJob(rig_runs.Job):
    def __init__(self, seed: int, build: Path) -> None:
        self.build, self.seed, self.fault = build, seed, FAULTS[seed % len(FAULTS)]
        self.random = pick = random.Random(seed)
        layouts = {"imbalance": PIPELINES, "stall": FLAT + PIPELINES, "link": FLAT[:2]}
        self.layout = pick.choice(layouts.get(self.fault, FLAT))
        self.ranks, gpus, stages, _ = self.layout
        self.nccl, self.gpu_timing = pick.choice(rig_runs.RELEASES), "off"
        self.cluster = f"--gpus-per-node {gpus}"
        self.workload = f"--no-check --bytes 64K --seed {seed} --jitter 0.02"
        self.workload += f" --pp {stages} --norm --compute-us 1000" if stages else " --compute-us 1000"
        self.setup = f"NCCL {self.nccl}, {self.ranks} ranks, {self.cluster}: {self.workload}"

    def step_time(self, folder: Path, steps: int, fault: str = "") -> float:
        """With the small maps of a container, for which the rig is fast enough."""
        maps = folder.with_suffix(".maps")
        maps.mkdir(parents=True)
        folder.mkdir()
        in_small_shm = 'mount -t tmpfs -o size=64m tmpfs "$RINGSIDE_RUN_DIR" && "$@"'
        in_small_shm += ' && cp "$RINGSIDE_RUN_DIR"/samples-* "$0"'
        command = ["unshare", "--mount", "--map-root-user", "sh", "-c", in_small_shm, str(folder)]
        command += self.command(f"{fault} --iters {steps}")
        done = subprocess.run(
            command, env=self.environment(folder), capture_output=True, text=True, check=True
        )
        return rig_runs.mean_of("mean", done.stdout)

    def choose(self, step: float, steps: int) -> tuple[str, Truth]:
        pick, (ranks, gpus, stages, _) = self.random, self.layout
        rank, added = pick.randrange(ranks), step * pick.uniform(0.25, 0.6)
        part = " --slow-gpu" * (pick.random() < 0.5)
        stops = pick.randint(3, 8)
        stop = f"--slow-us {round(added * steps / stops)} --once"
        stop += f" --fault-from {steps // 20} --fault-every {steps // stops}"
        peer = (rank + 1) % ranks
        return {
            "stall": (f"--slow-rank {rank} {stop}{part}", Truth("stall", rank, gpus_per_host=gpus)),
            "late": (
                f"--slow-rank {rank} --slow-us {round(added)}{part}",
                Truth("late_rank", rank, gpus_per_host=gpus),
            ),
            "link": (
                f"--slow-sender {rank} --slow-receiver {peer} --link-mbs {(64 << 10) / step}",
                Truth("slow_link", rank, peer),
            ),
            "imbalance": (
                f"--last-stage-load {pick.uniform(1.5, 2)}",
                Truth("imbalance", suspects=list(range(ranks - ranks // max(stages, 1), ranks))),
            ),
            "pauses": (
                f"--moving --once --slow-us 20000 --fault-share {added / 20000}{part}",
                Truth("moving_straggler", suspects=[]),
            ),
        }[self.fault]


def record(seed: int, build: Path, folder: Path) -> None:
    job = BusyJob(seed, build)
    healthy, faulty = folder / f"{seed}-healthy", folder / f"{seed}-faulty"
    steps = round(SECONDS * 1e6 / 1.5 / job.step_time(folder / f"{seed}-trial", 100))
    step = job.step_time(healthy, steps)
    Truth(None, label="healthy", setup=job.setup).save(healthy)
    fault, truth = job.choose(step, steps)
    truth.cost = 1 - step / job.step_time(faulty, steps, fault)
    truth.label, truth.setup = job.fault, f"{job.setup} {fault}"
    truth.save(faulty)
