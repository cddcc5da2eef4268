"""Holds what `ringside fleet` says that a job lost against the job's own times, under real NCCL.

docs/accuracy.md explains the method.
"""

import argparse
import contextlib
import json
import random
import re
import shutil
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import remote_write
from long_runs import settings_for
from rig_runs import RIG, mean_of

RANKS, TOKEN = 3, "a token for this run"
# In the first of them, the fault is switched on and off to learn its cost.
MEASURED_ITERATIONS = 36


@dataclass
class Played:
    hosts: set[str]
    lost: float  # in GPU-seconds
    truly_lost: float
    page: str  # behind the finding's link, once the agent and the maps are gone


def wait_for(condition: Callable[[], Any]) -> Any:
    for _ in range(600):
        with contextlib.suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise TimeoutError


def get(url: str) -> str:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
    text: str = remote_write.OPENER.open(request).read().decode()
    return text


@dataclass
class LedgerRun:
    """A job of one GPU on each of three hosts. `watch` is killed and started again in the middle of it."""

    build: Path
    folder: Path
    fault: str
    iterations: int
    window: int = 30
    database: str = "prometheus"

    def __post_init__(self) -> None:
        self.agent, self.watch = remote_write.free_address(), remote_write.free_address()
        self.settings = settings_for(self.folder)

    @contextlib.contextmanager
    def serving(self, *arguments: str) -> Iterator[None]:
        command = [str(self.build / "ringside"), *arguments, "--token-file", str(self.folder / "token")]
        with subprocess.Popen(command, env=self.settings, stdout=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.kill()

    def watching(self, url: str) -> contextlib.AbstractContextManager[None]:
        options = f"--hosts {self.agent} --listen {self.watch} --prometheus {url} --window {self.window}s"
        pace = f"--interval={self.window / 6:.1f}s"
        return self.serving("watch", *options.split(), pace, f"--reports-dir={self.folder}/reports")

    def start_job(self) -> "subprocess.Popen[str]":
        rig = [str(RIG), "--build", str(self.build / "rig"), f"--ranks={RANKS}", "--gpus-per-node=1"]
        workload = f"--no-check --bytes 256K --compute-us 20000 {self.fault} --measure-fault"
        workload += f" --fault-from {MEASURED_ITERATIONS} --iters {MEASURED_ITERATIONS + self.iterations}"
        command = [str(self.build / "ringside"), "run", "--", *rig, "--timeout=900", "--", *workload.split()]
        return subprocess.Popen(command, env=self.settings, text=True, stdout=subprocess.PIPE)

    def report_from(self, url: str) -> dict[str, Any]:
        command = [str(self.build / "ringside"), "fleet", "--prometheus", url, "--json"]
        report: dict[str, Any] = json.loads(subprocess.check_output(command))
        return report

    def metric(self, pattern: str) -> list[str]:
        return re.findall(pattern, get(f"http://{self.watch}/metrics"), re.M)

    def play(self) -> Played:
        (self.folder / "token").write_text(TOKEN)
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(remote_write.running(self.database, self.folder, scraped=[self.watch]))
            agent = stack.enter_context(contextlib.ExitStack())
            agent.enter_context(self.serving("agent", "--listen", self.agent))
            with self.watching(url):
                wait_for(lambda: self.report_from(url)["is_whole"])
                job = stack.enter_context(self.start_job())
                wait_for(lambda: self.report_from(url)["jobs"])
                link = wait_for(lambda: self.metric(r'^ringside_finding\{.*report="https?([^"]+)"'))[0]
            with self.watching(url):
                output = job.communicate()[0]
                wait_for(lambda: self.metric("^ringside_watch_jobs 0"))
                (until,) = self.metric(r"^ringside_judged_until_timestamp_seconds\S* (\S+)")
                is_scraped = f"ringside_judged_until_timestamp_seconds>{float(until) - 0.1}"
                query = f"{url}/api/v1/query?nocache=1&query={urllib.parse.quote(is_scraped)}"
                wait_for(lambda: json.loads(get(query))["data"]["result"])
                agent.close()
                shutil.rmtree(self.folder / "run")
                report, page = self.report_from(url), get("http" + link)
        added = (mean_of("with it", output) - mean_of("without the fault", output)) / 1e6
        ends = {part[end] for part in report["parts"] for end in ("host", "peer_host")}
        truly_lost = RANKS * added * (mean_of("struck", output) + MEASURED_ITERATIONS / 2)
        return Played(ends - {None}, report["lost_gpu_hours"] * 3600, truly_lost, page)


def measure(build: Path, seed: int, folder: Path) -> bool:
    pick = random.Random(seed)
    rank, delay, iterations = pick.randrange(RANKS), pick.randint(5, 30) * 1000, pick.randint(1200, 1800)
    late = f"--slow-rank {rank} --slow-us {delay}"
    fault = [
        late,
        f"{late} --slow-gpu --fault-until {iterations * 2 // 3}",
        f"--slow-nics {rank} --link-mbs {pick.randint(12, 30)}",
    ][seed % 3]
    database = remote_write.DATABASES[seed % 2]
    played = LedgerRun(build, folder, fault, iterations, database=database).play()
    error = played.lost / played.truly_lost - 1
    print(f"seed {seed}, {database}, {fault}: {played.truly_lost:.1f} GPU-seconds,", end=" ")
    print(f"stated {error:+.0%} off, to {sorted(played.hosts)}", flush=True)
    return abs(error) <= 0.15 and f"node{rank}" in played.hosts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=6)
    arguments = parser.parse_args()
    right = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            right += measure(arguments.build.resolve(), seed, Path(folder))
    print(f"on the right host and within 15%: {right} of {arguments.seeds}")


if __name__ == "__main__":
    main()
