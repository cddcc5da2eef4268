"""Seeded trainings in stock PyTorch, with nobody tracing. A seed gives a healthy run and a faulty one."""

import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Optional

import kept_runs
from truth import Truth

RIG = Path(__file__).resolve().parent.parent / "rig/run"
RELEASES = ["2.30.7", "2.32.3"]
# Their number shares no factor with that of the kinds of parallelism, so that all pairs come up.
FAULTS = [
    "slow-gpu",
    "slow-loader",
    "stuck-loader",
    "slow-gpu",
    "slow-link",
    "frozen-gpu",
    "slow-loader",
    "uneven",
    "slow-gpu",
]
# Every fourth seed has two faults.
PAIRS = [
    ("slow-gpu", "slow-link"),
    ("slow-gpu", "uneven"),
    ("slow-loader", "stuck-loader"),
    ("slow-loader", "slow-link"),
    ("slow-gpu", "frozen-gpu"),
]
HANGS = ["stuck-loader", "frozen-gpu"]
# For four ranks, a rate at which the GPUs set the pace though the ranks share two cores.
GFLOPS = {"ddp": 7, "fsdp": 6, "hsdp": 6, "tp+fsdp": 2.5, "ep": 4.5, "cp": 5, "pp": 6}
# Hosts, and the GPUs of each.
LAYOUTS = [(1, 4), (1, 4), (1, 4), (2, 2), (2, 2), (2, 2), (4, 1), (2, 4)]
STEPS, WARM_UP_STEPS, STEPS_BEFORE_CAPTURE = 26, 3, 11
HANG_SECONDS = 6
TIMEOUT_SECONDS = 300
BUSY_CORES = 0.25


class RunFailed(Exception):
    pass


def cpu_seconds_of_others() -> float:
    """What the machine has spent at normal priority, less our children's time."""
    user, _, system = Path("/proc/stat").read_text().split()[1:4]
    own = os.times()
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") - own.children_user - own.children_system


class TorchJob:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = pick = random.Random(seed)
        self.faults = PAIRS[seed // 4 % len(PAIRS)] if seed % 4 == 3 else (FAULTS[seed % len(FAULTS)],)
        self.parallel = list(GFLOPS)[seed % len(GFLOPS)]
        if "uneven" in self.faults:  # elsewhere, ranks must agree on a batch's size
            self.parallel = pick.choice(["ddp", "fsdp", "hsdp"])
        hosts, self.gpus = pick.choice(LAYOUTS)
        if "slow-link" in self.faults:  # there, each rank's link to the next is in use
            hosts, self.gpus, self.parallel = 4, 1, pick.choice(["ddp", "fsdp", "cp"])
        self.ranks = hosts * self.gpus
        self.stages = pick.choice([2, 4]) if self.parallel == "pp" else 1
        self.log_every = pick.choice([1, 1, 10])
        self.is_graphed = self.parallel == "ddp" and "uneven" not in self.faults and pick.random() < 0.2
        # In fewer steps, uneven batches can make any rank look slow.
        self.has_noise = self.faults[1:] == ("uneven",)
        self.steps = STEPS * (1 + self.has_noise) + STEPS_BEFORE_CAPTURE * self.is_graphed
        self.cluster = f"--nccl {pick.choice(RELEASES)} --ranks {self.ranks} --gpus-per-node {self.gpus}"
        self.cluster += " --nics" * (hosts > 1 and self.gpus > 1 and pick.random() < 0.3)
        self.training = " ".join([f"--parallel {self.parallel}", *self._choose_shape(), *self._choose_loop()])

    def _choose_shape(self) -> list[str]:
        pick, gflops = self.random, GFLOPS[self.parallel] * 4 / self.ranks
        if self.parallel == "pp":
            gflops /= 1 if self.stages == self.ranks else 2  # FSDP's hooks run for each microbatch
            return [f"--stages {self.stages} --layers {self.stages} --microbatches 4 --gflops {gflops:g}"]
        options = {
            "ddp": "--buffers" * (pick.random() < 0.6) + " --graph" * self.is_graphed,
            "hsdp": f"--shards {self.ranks // 2}",
            "ep": f"--experts {pick.choice([2, 4])}" + " --dropless" * (pick.random() < 0.5),
            "cp": f"--cp {pick.choice([2, 4])}",
        }
        accumulates = not self.is_graphed and pick.random() < 0.2
        # Only with more layers do prefetches run between reductions, and several buckets queue.
        layers = 4 if self.parallel in ("ddp", "fsdp") and self.seed // len(GFLOPS) % 2 else 2
        shape = [
            f"--layers {layers} --gflops {gflops * layers / 2:g}",
            options.get(self.parallel, ""),
            "--accumulate 2" * accumulates,
        ]
        return " ".join(shape).split()

    def _choose_loop(self) -> list[str]:
        pick = self.random
        loop = [f"--steps {self.steps} --log-every {self.log_every}"]
        loop += [f"--eval-every {pick.randint(8, 15)}"] * (pick.random() < 0.6)
        loop += [f"--checkpoint-every {pick.randint(12, 20)}"] * (pick.random() < 0.6)
        return loop

    def choose_first_steps(self) -> list[int]:
        """A slowdown comes before a hang. Two slowdowns begin together."""
        halfway = self.steps - STEPS // 2
        if self.faults[-1] in HANGS:
            return [0, halfway][-len(self.faults) :]
        return [halfway if self.random.random() < 0.4 and not self.has_noise else 0] * len(self.faults)

    def choose_fault(self, fault: str, step_ms: float) -> tuple[str, Truth]:
        """Returns the fault's options, and the truth but for the cost."""
        pick = self.random
        rank = pick.randrange(self.ranks)
        peer = (rank + 1) % self.ranks
        # A host that runs ahead hides a loader that takes less than a step.
        loading = step_ms * (pick.uniform(0.25, 0.7) + (self.log_every > 1))
        amount, truth = {
            "slow-gpu": (pick.uniform(1.2, 1.8), Truth("late_rank", rank, part="gpu", suspects=[rank])),
            "slow-loader": (loading, Truth("late_rank", rank, part="host", suspects=[rank])),
            "slow-link": (pick.uniform(3, 7), Truth("slow_link", rank, peer)),
            "uneven": (pick.uniform(0.3, 0.6), Truth("moving_straggler", suspects=[])),
        }.get(fault, (0, Truth("hang", rank, suspects=[rank])))
        if self.parallel == "pp" and truth.kind == "late_rank":
            replicas = self.ranks // self.stages
            truth.stage = [other for other in range(self.ranks) if other // replicas == rank // replicas]
        options = f"--fault {fault} --fault-rank {rank}" + f" --fault-seed {self.seed}" * (fault == "uneven")
        options += f" --amount {amount:.3g}" * (amount > 0) + f" --fault-peer {peer}" * (
            truth.peer is not None
        )
        return options, truth


class Recorder:
    def __init__(self, build: Path, gpu_timing: Optional[str]) -> None:
        self.build = build
        self.settings = {"RINGSIDE_GPU_TIMING": gpu_timing} if gpu_timing else {}

    def _run(self, job: TorchJob, faults: list[str], folder: Path) -> list[float]:
        """Leaves the maps in `folder`. Returns the ms of each step, or none if it hangs."""
        folder.mkdir()
        times, log = folder / "steps.json", folder / "log"
        rig = f"--torch --timeout {TIMEOUT_SECONDS} {job.cluster}".split()
        rig += ["--build", os.environ.get("RINGSIDE_RIG_BUILD") or str(self.build / "rig")]
        training = [*job.training.split(), *" ".join(faults[:1]).split(), "--step-times", str(times)]
        training += [f"--second-fault={second}" for second in faults[1:]]
        command = [str(self.build / "ringside"), "run", "--", str(RIG), *rig, "--", *training]
        environment = kept_runs.environment_for(folder) | self.settings
        hang = next((kind for kind in HANGS if kind in " ".join(faults)), None)
        with log.open("w") as output:
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            while process.poll() is None:
                if hang and re.search(f"the fault begins .*: {hang}", log.read_text(errors="replace")):
                    time.sleep(HANG_SECONDS)
                    if process.poll() is None:
                        return []
                time.sleep(0.1)
        finally:
            process.terminate()
            process.wait()
        if process.returncode != 0 or hang:
            said = log.read_text(errors="replace")[-2000:]
            raise RunFailed(f"{' '.join(command)} ended with {process.returncode}:\n{said}")
        return list(json.loads(times.read_text()))

    def _measure_costs(
        self, job: TorchJob, faults: list[str], truths: list[Truth], usual: list[float], first_step: int
    ) -> None:
        """Of two faults, each costs the mean of what it adds to the healthy job and to the other fault."""

        def cost(without: list[float], with_it: list[float], steps: slice) -> float:
            return 1 - sum(without[steps]) / sum(with_it[steps])

        faulty = truths[0].step_ms
        if len(faults) == 1:
            if faulty:
                truths[0].cost = cost(usual, faulty, slice(max(first_step, WARM_UP_STEPS), None))
            return
        with tempfile.TemporaryDirectory(prefix="ringside-accuracy-") as scratch:
            if not faulty:  # the second is a hang
                alone = self._run(job, faults[:1], Path(scratch, "alone"))
                truths[0].cost = cost(usual, alone, slice(WARM_UP_STEPS, job.steps - STEPS // 2))
                return
            singly = [self._run(job, [one], Path(scratch, str(place))) for place, one in enumerate(faults)]
        lasting = slice(max(first_step, WARM_UP_STEPS), None)
        both, first, second = (1 / (1 - cost(usual, times, lasting)) for times in (faulty, *singly))
        truths[0].cost = (first - 1 + both - second) / 2 / both
        truths[1].cost = (second - 1 + both - first) / 2 / both

    def record(self, seed: int, folder: Path) -> Truth:
        """Keeps both runs, and returns the truth of the faulty one."""
        job = TorchJob(seed)
        setup = " ".join([*map("=".join, self.settings.items()), job.cluster, "--", job.training])
        with tempfile.TemporaryDirectory(prefix="ringside-accuracy-") as scratch:
            healthy, faulty = Path(scratch, "healthy"), Path(scratch, "faulty")
            began, others_before = time.monotonic(), cpu_seconds_of_others()
            usual = self._run(job, [], healthy)
            step_ms = statistics.median(usual[WARM_UP_STEPS:])
            chosen = [job.choose_fault(fault, step_ms) for fault in job.faults]
            faults, truths = [options for options, _ in chosen], [truth for _, truth in chosen]
            first_steps = job.choose_first_steps()
            timed = [f"{fault} --fault-from {step}" for fault, step in zip(faults, first_steps)]
            truth = truths[0]
            truth.beside = truths[1] if truths[1:] else None
            truth.step_ms = self._run(job, timed, faulty)
            self._measure_costs(job, timed, truths, usual, first_steps[0])
            # Then a rank may be late by itself, and the two runs' times differ by more than the fault.
            was_busy = cpu_seconds_of_others() - others_before > BUSY_CORES * (time.monotonic() - began)
            caveat = " (the machine was busy)" * was_busy
            Truth(None, cost=0, label=job.parallel, setup=setup + caveat, step_ms=usual).save(healthy)
            truth.label, truth.setup = job.parallel, f"{setup} {' and '.join(timed)}{caveat}"
            truth.save(faulty)
            for run in healthy, faulty:
                kept_runs.pack(run, kept_runs.path_of(folder, seed, run.name))
        return truth
