"""Seeded jobs under real NCCL: each is run healthy, and again with a fault."""

import collections
import json
import os
import random
import re
import shutil
import statistics
import subprocess
from pathlib import Path

from truth import Truth

RIG = Path(__file__).resolve().parent.parent / "rig/run"
RELEASES = ["2.26.5", "2.27.3", "2.30.7", "2.32.3"]
FAULTS = ["host", "gpu", "link", "link behind a buffer", "intermittent rank", "intermittent link", "mismatch"]


def mean_of(label: str, output: str) -> float:
    return statistics.mean(map(float, re.findall(label + r" ([\d.]+)", output)))


SAMPLED_OPERATIONS = 3000


class Job:
    cluster, algorithms = "", "Ring"

    def __init__(self, seed: int, build: Path) -> None:
        self.build = build
        self.random = pick = random.Random(seed)
        self.seed, self.fault = seed, FAULTS[seed % len(FAULTS)]
        self.ranks = pick.randint(2, 6)
        self.nccl = pick.choice(RELEASES)
        self.gpu_timing = pick.choice(["on", "off"])
        op = pick.choice(
            ["allreduce", "allreduce", "allgather", "reducescatter", "mixed", "sendrecv", "alltoall"]
        )
        comms, in_flight = pick.choice([1, 1, 2]), 1 if op == "mixed" else pick.choice([1, 1, 3])
        self.operations = comms * in_flight * (8 if op == "mixed" else 1)
        self.workload = f"--no-check --op {op} --comms {comms} --in-flight {in_flight}"
        self.workload += (
            f" --bytes {pick.choice([256, 1024, 2048])}K --compute-us {pick.choice([0, 1000, 3000])}"
        )
        self.iterations = 24 if self.operations > 4 else 50
        self.share = pick.uniform(0.25, 0.5) if "intermittent" in self.fault else 1
        self.setup = f"NCCL {self.nccl}, {self.ranks} ranks, GPU timing {self.gpu_timing}: {self.workload}"

    def command(self, options: str) -> list[str]:
        rig = [
            RIG,
            "--build",
            self.build / "rig",
            "--nccl",
            self.nccl,
            "--ranks",
            self.ranks,
            *self.cluster.split(),
        ]
        rig += ["--plugin", self.build / ".libs/libnccl-profiler-ringside.so"]
        return [*map(str, rig), "--", *self.workload.split(), *options.split()]

    def environment(self, folder: Path) -> dict[str, str]:
        maps = folder.with_suffix(".maps")
        settings = {"GPU_TIMING": self.gpu_timing, "OUTPUT_DIR": folder, "AGENT_SOCKET": "off"}
        settings |= {"RUN_DIR": maps, "BPF_DIR": maps}
        own = {f"RINGSIDE_{name}": str(value) for name, value in settings.items()}
        return {**os.environ, **own, "NCCL_ALGO": self.algorithms}

    def run(self, folder: Path, fault: str = "", sampled: bool = False) -> str:
        """Returns what the ranks print. A fault is first switched on and off, untraced, to learn its cost."""
        maps = folder.with_suffix(".maps")
        before = self.iterations // 6 * 6 if fault else 2
        iterations = SAMPLED_OPERATIONS // self.operations if sampled else self.iterations
        options = (
            f"{fault} --iters {before + iterations} --seed {self.seed} --fault-from {before} --measure-fault"
        )
        options += f" --call ringside_trace_start@{before}" * (not sampled)
        done = subprocess.run(
            self.command(options), env=self.environment(folder), capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise RuntimeError(f"seed {self.seed}: {done.stderr}")
        if sampled:
            folder.mkdir()
            with (folder / "samples.jsonl").open("w") as lines:
                subprocess.run([self.build / "ringside", "samples", "--json", maps], stdout=lines, check=True)
        return done.stdout

    def cost_in(self, output: str) -> float:
        plain = mean_of("without the fault", output)
        share = mean_of("struck", output) / mean_of("over", output)
        added = share * (mean_of("with it", output) - plain)
        return added / (plain + added)

    def busiest_channel_bytes(self, healthy: Path, sender: int, receiver: int) -> float:
        """For each operation, in the first communicator."""
        trace = json.loads(next(healthy.glob(f"*-rank{sender}-*.json")).read_text())
        pid = min(comm["pid"] for comm in trace["ringside"]["communicators"])
        sent: collections.Counter[int] = collections.Counter()
        for event in trace["traceEvents"]:
            if event["name"] == f"send to {receiver}" and event["pid"] == pid:
                sent[event["args"]["channel"]] += event["args"]["bytes"]
        return max(sent.values()) / self.iterations / self.operations

    def choose_fault(self, healthy: Path, microseconds: float) -> tuple[str, Truth]:
        pick = self.random
        rank = pick.randrange(self.ranks)
        if self.fault == "mismatch":
            what = pick.choice(["size", "type", "function"])
            # Of two ranks that disagree, neither is the odd one.
            return f"--mismatch-rank {rank} --mismatch {what}", Truth("mismatch", rank, tie=self.ranks == 2)
        share = self.share
        if "link" in self.fault:
            peer = (rank + 1) % self.ranks
            wire_microseconds = microseconds * pick.uniform(0.4, 1.2) / share
            rate = self.busiest_channel_bytes(healthy, rank, peer) / wire_microseconds
            extra = f"--slow-sender {rank} --slow-receiver {peer} --link-mbs {rate} --fault-share {share}"
            return extra + " --behind-buffer" * ("buffer" in self.fault), Truth("slow_link", rank, peer)
        part = self.fault if share == 1 else pick.choice(["host", "gpu"])
        delay = round(microseconds * pick.uniform(0.2, 0.9) / share)
        extra = f"--slow-rank {rank} --slow-us {delay} --fault-share {share}" + " --slow-gpu" * (
            part == "gpu"
        )
        return extra, Truth("late_rank", rank, part=part)


def record(seed: int, build: Path, folder: Path, sampled: bool = False) -> None:
    job = Job(seed, build)
    if sampled and job.fault == "mismatch":  # which samples cannot show
        job.fault = "host"
    healthy, faulty = folder / f"{seed}-healthy", folder / f"{seed}-faulty"
    microseconds = mean_of("mean", job.run(healthy))
    extra, truth = job.choose_fault(healthy, microseconds)
    if sampled:
        truth.part = None
        shutil.rmtree(healthy)
        shutil.rmtree(healthy.with_suffix(".maps"))
        job.run(healthy, sampled=True)
    Truth(None, label="healthy", setup=job.setup).save(healthy)
    output = job.run(faulty, extra, sampled)
    if truth.kind != "mismatch":
        truth.cost = job.cost_in(output)
    truth.label = job.fault
    truth.setup = f"{job.setup} {extra}"
    truth.save(faulty)
