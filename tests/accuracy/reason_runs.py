"""Seeded faults under real NCCL with an agent on each host, and the reason that each should get.

In every run a process that has nothing to do with the job is busy, and the suspect has old error counts.
"""

import contextlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Optional

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parent.parent
# Each fault's finding and its first reason.
FAULTS = {
    "range": ("late_rank", "range"),
    "moving range": ("moving_straggler", "range"),
    "gc": ("late_rank", "gc"),
    "moving gc": ("moving_straggler", "gc"),
    "hog": ("late_rank", "cpu"),
    "limit": ("late_rank", "cpu"),
    "read": ("hang", "stack"),
    "gil": ("hang", "stack"),
    "loss": ("slow_link", "retransmits"),
    "nic errors": ("slow_link", "nic"),
    "nic rate": ("slow_link", "nic"),
    "hot gpu": ("late_rank", "gpu"),
    "xid": ("hang", "gpu"),
    "setting": ("mismatch", "environment"),
}
LONGEST_LOSS_SECONDS = 60
Json = dict[str, Any]


class Unavailable(Exception):
    """This machine cannot make that fault."""


def output_of(*words: object) -> str:
    try:
        return subprocess.run(
            list(map(str, words)), capture_output=True, text=True, check=True
        ).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"{words[0]}: {getattr(error, 'stderr', error)}") from None


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def write_files(folder: Path, files: dict[str, object]) -> None:
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "draft").write_text(f"{value}\n")
        (folder / "draft").rename(folder / name)


def build_nvml(folder: Path) -> None:
    headers = Path(output_of(SOURCE / "scripts/cuda-tools"), "include")
    source = SOURCE / "tests/gpu_tools/nvml_stand_in.c"
    output_of("gcc", "-shared", "-fPIC", "-isystem", headers, source, "-o", folder / "libnvidia-ml.so.1")


class ReasonRun:
    """The job has the first core. A suspect that is to starve shares the second with the busy process."""

    PORT = "class/infiniband/mlx5_0/ports/1"

    def __init__(self, fault: str, seed: int, build: Path, folder: Path) -> None:
        self.fault, self.build, self.folder = fault, build, folder
        self.random = pick = random.Random(seed)
        self.gpus = 2 if fault in ("hot gpu", "xid") else 1
        self.hosts = pick.choice([2, 3] if self.gpus > 1 else [3, 4])
        self.rank = pick.randrange(self.hosts * self.gpus)
        self.nccl = pick.choice(["2.27.3", "2.30.7", "2.32.3"])
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        self.agents: list[subprocess.Popen[str]] = []
        self.addresses: list[str] = []
        self.agent_prefix: list[str] = []
        self.stack = contextlib.ExitStack()

    def start(self, *words: object, **options: Any) -> "subprocess.Popen[str]":
        process = self.stack.enter_context(subprocess.Popen(list(map(str, words)), text=True, **options))
        self.stack.callback(process.terminate)
        return process

    def host(self, number: Optional[int] = None) -> Path:
        return self.folder / f"node{self.rank // self.gpus if number is None else number}"

    def pid(self, rank: int) -> int:
        return int((self.host(rank // self.gpus) / f"gpus/{rank % self.gpus}/pids").read_text())

    def make_hosts(self) -> None:
        build_nvml(self.folder)
        (self.folder / "token").write_text("token\n")
        for number in range(self.hosts):
            old = 10**6 * (self.host(number) == self.host())
            files: dict[str, object] = {f"sys/{self.PORT}/rate": "400 Gb/sec (4X NDR)"}
            files |= {f"sys/{self.PORT}/counters/{name}": old for name in ("symbol_error", "link_downed")}
            for gpu in range(self.gpus):
                files |= {f"gpus/{gpu}/clock": 1980, f"gpus/{gpu}/ecc": old, f"gpus/{gpu}/replays": old}
            write_files(self.host(number), files)

    def start_agents(self) -> None:
        """Again, they have only their histories."""
        for agent in self.agents:
            agent.terminate()
            assert agent.wait() == 0
        py_spy = output_of(SOURCE / "scripts/conda-package", "py-spy-0.4", "py-spy=0.4", "libgcc>=14")
        again, self.agents = bool(self.agents), []
        for host in map(self.host, range(self.hosts)):
            if again:
                shutil.rmtree(host / "maps")
            settings = {
                "RINGSIDE_RUN_DIR": host / "maps",
                "RINGSIDE_BPF_DIR": host / "maps",
                "RINGSIDE_AGENT_SOCKET": "off",
            }
            settings |= {
                "NVML_STAND_IN": host / "gpus",
                "LD_LIBRARY_PATH": self.folder,
                "PATH": f"{py_spy}/bin:{os.environ['PATH']}",
            }
            options = [
                "--listen",
                "0",
                "--token-file",
                self.folder / "token",
                "--sysfs",
                host / "sys",
                "--history-dir",
                host / "history",
            ]
            environment = os.environ | {name: str(value) for name, value in settings.items()}
            self.agents.append(
                self.start(
                    *self.agent_prefix,
                    self.build / "ringside",
                    "agent",
                    *options,
                    env=environment,
                    stdout=subprocess.PIPE,
                )
            )
        self.addresses = [agent.stdout.readline().split("/")[2] for agent in self.agents if agent.stdout]

    def make_cgroup(self) -> Path:
        """With a small part of a core."""
        quota = self.random.randint(1000, 2000)
        for root, limit in (
            ("/sys/fs/cgroup/cpu", {"cpu.cfs_period_us": "50000", "cpu.cfs_quota_us": str(quota)}),
            ("/sys/fs/cgroup", {"cpu.max": f"{quota} 50000"}),
        ):
            group = Path(root, f"ringside-test-{os.getpid()}")
            if not Path(root, "cgroup.procs").exists():
                continue
            with contextlib.suppress(OSError):
                group.mkdir()
                self.stack.callback(group.rmdir)
                for name, value in limit.items():
                    (group / name).write_text(value)
                return group
        raise Unavailable("no cgroup with a CPU limit can be made")

    def program(self, rig: Path) -> list[object]:
        pick, rank = self.random, self.rank
        if FAULTS[self.fault][1] in ("range", "gc", "stack"):
            os.mkfifo(self.folder / "batches")
            own = [] if "moving" in self.fault else ["--rank", rank]
            return [
                sys.executable,
                HERE / "python_rank.py",
                self.fault.split()[-1],
                *own,
                "--delay",
                pick.uniform(0.025, 0.05),
                "--pipe",
                self.folder / "batches",
            ]
        link = f"--slow-sender {rank} --slow-receiver {(rank + 1) % self.hosts}"
        link += f" --link-mbs {pick.uniform(15, 25)} --iters 100"
        size = pick.choice(["256K", "8M"]) if self.fault == "loss" else "256K"
        compute = pick.choice([1000, 3000]) if self.fault == "hog" else 20_000
        options = {
            "nic errors": link,
            "nic rate": link,
            "hot gpu": f"--slow-rank {rank} --slow-gpu --slow-us {pick.randint(10_000, 20_000)} --iters 90",
            "xid": f"--slow-rank {rank} --slow-gpu --slow-us 1000000000 --fault-from 40 --iters 50",
        }.get(self.fault, "--iters 100000")
        return [rig / "workload", *f"--no-check --bytes {size} --compute-us {compute} {options}".split()]

    def start_job(self) -> "subprocess.Popen[str]":
        rig = Path(os.environ.get("RINGSIDE_RIG_BUILD") or self.build / "rig")
        script = self.folder / "rank"
        script.write_text(f"""#!/bin/sh
host="{self.folder}/node$((RANK / {self.gpus}))"
echo $$ >"$host/gpus/$LOCAL_RANK/pids"
export RINGSIDE_RUN_DIR="$host/maps" RINGSIDE_BPF_DIR="$host/maps" RINGSIDE_AGENT_SOCKET=off
export RINGSIDE_GPU_TIMING=off RINGSIDE_OUTPUT_DIR="{self.folder}/out" PYTHONPATH="{SOURCE}/python"
export CUDA_VISIBLE_DEVICES_HINT=$RANK NCCL_TOKEN=hush$RANK
[ "{self.fault}" != hog ] || export RIG_PROXY_SPINS=1  # a thread that naps gets its core at once
[ "$RANK {self.fault}" != "{self.rank} setting" ] || export NCCL_ALGO="Ring;allreduce:Tree"
exec taskset -c {self.cores[0]} "$@" 2>>"{self.folder}/errors" >/dev/null
""")
        script.chmod(0o755)
        own_network = (
            ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
            if self.fault == "loss"
            else []
        )
        if own_network:
            output_of(*own_network, "true")
        plugin = self.build / ".libs/libnccl-profiler-ringside.so"
        cluster = ["--nccl", self.nccl, "--ranks", self.hosts * self.gpus, "--gpus-per-node", self.gpus]
        output_of(SOURCE / "tests/rig/run", "--build", rig, *cluster, "--prepare")
        return self.start(
            *own_network,
            SOURCE / "tests/rig/run",
            "--build",
            rig,
            *cluster,
            "--plugin",
            plugin,
            "--program",
            script,
            "--",
            *self.program(rig),
        )

    def lose_packets(self) -> None:
        pid = self.pid(self.rank)
        sockets = {
            re.sub(r"\D", "", os.readlink(file))
            for file in Path(f"/proc/{pid}/fd").iterdir()
            if file.is_socket()
        }
        rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()]
        ports = ",".join({"0x" + row[1].split(":")[1] for row in rows if row[9] in sockets})
        headers = f"/usr/include/{output_of('gcc', '-print-multiarch')}"
        program = self.folder / "lose.o"
        output_of(
            shutil.which("clang") or "clang-14",
            "-target",
            "bpf",
            "-O2",
            f"-I{headers}",
            f"-DPORTS={ports}",
            "-c",
            HERE / "lose_packets.bpf.c",
            "-o",
            program,
        )
        tc = ["nsenter", "--target", pid, "--net", "tc"]
        output_of(*tc, "qdisc", "add", "dev", "lo", "clsact")
        output_of(
            *tc,
            "filter",
            "add",
            "dev",
            "lo",
            "ingress",
            "bpf",
            "direct-action",
            "object-file",
            program,
            "section",
            "tc",
        )

    def strike(self, group: Optional[Path]) -> None:
        """Once the job runs."""
        pid = self.pid(self.rank)
        if self.fault == "hog":
            output_of("taskset", "--all-tasks", "--pid", "--cpu-list", self.cores[1], pid)
        if group:
            (group / "cgroup.procs").write_text(str(pid))
        if self.fault == "loss":
            self.lose_packets()
        for count in range(10 * (self.fault == "nic errors")):
            write_files(self.host(), {f"sys/{self.PORT}/counters/symbol_error": 10**6 + 40 * count})
            time.sleep(0.2)
        if self.fault == "xid":
            wait_until(self.findings)
            write_files(self.host(), {f"gpus/{self.rank % self.gpus}/xid": 79})

    def findings(self) -> list[Json]:
        command = [
            self.build / "ringside",
            "why",
            "--json",
            "--hosts",
            ",".join(self.addresses),
            "--token-file",
            self.folder / "token",
        ]
        printed = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout
        found: list[Json] = json.loads(printed or "{}").get("findings", [])
        return found

    def has_begun(self) -> bool:
        command = [self.build / "ringside", "status", "--json", self.host() / "maps"]
        lines = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, check=False
        ).stdout.splitlines()
        return any(comm["last_enqueued"] for line in lines for comm in json.loads(line)["communicators"])

    def play(self) -> list[Json]:
        """The findings, as they come from the history after the job has gone."""
        if len(self.cores) < 2:
            raise Unavailable("it takes two cores")
        with self.stack:
            self.make_hosts()
            group = self.make_cgroup() if self.fault == "limit" else None
            if self.fault == "nic rate":
                write_files(self.host(), {f"sys/{self.PORT}/rate": "100 Gb/sec (1X NDR)"})
            if self.fault == "hot gpu":
                write_files(self.host() / f"gpus/{self.rank % self.gpus}", {"clock": 1100, "hot": 1})
            self.start_agents()
            self.start("taskset", "-c", self.cores[1], "sha1sum", "/dev/zero")
            job = self.start_job()
            wait_until(lambda: self.has_begun() or job.poll())
            assert not job.returncode, (self.folder / "errors").read_text()
            self.strike(group)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(3 if FAULTS[self.fault][0] in ("hang", "mismatch") else 5)
            # The kernel picks the packets, with no seed, and five seconds can have too few timeouts to tell.
            deadline = time.monotonic() + LONGEST_LOSS_SECONDS * (self.fault == "loss")
            while not self.findings() and time.monotonic() < deadline:  # it also takes the stacks of a hang
                time.sleep(3)
            job.terminate()
            job.wait()
            self.start_agents()
            findings = self.findings()
        return findings

    def is_right(self, findings: list[Json]) -> bool:
        kind, reason = FAULTS[self.fault]
        first = findings[0] if findings else {}
        because = [(one["kind"], one["rank"]) for one in first.get("because", [])]
        suspects = [] if kind == "moving_straggler" else [self.rank]
        named = [first.get("rank")] if kind == "slow_link" else first.get("suspects")
        is_named = first.get("kind") == kind and named == suspects
        return is_named and because[:1] == [(reason, self.rank if suspects else None)]

    def blames_the_unrelated(self, findings: list[Json]) -> bool:
        texts = [reason["text"] for finding in findings for reason in finding["because"]]
        unrelated = ["link_downed", "ECC", "NVLink", "hush", "HINT"]
        unrelated += ["sha1sum"] * (self.fault != "hog") + ["symbol_error"] * (self.fault != "nic errors")
        return any(word in text for word in unrelated for text in texts)
