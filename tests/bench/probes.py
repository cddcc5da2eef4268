"""Measures what the probes cost: on a host of 8 ranks, in each context switch, and in Python's collections.

Exits with 1 if a target is missed. It needs root. docs/performance.md explains the method.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from reason_runs import SOURCE, build_nvml, write_files

RANKS, SECONDS, PAIRS = 8, 20, 7
# As many as an mlx5 port has whose names say errors or congestion.
COUNTERS = [f"counters/error_{n}" for n in range(12)] + [f"hw_counters/err_{n}" for n in range(24)]
SWITCHES = """
import os, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
(ping, to_ping), (pong, to_pong) = os.pipe(), os.pipe()
if os.fork() == 0:
    os.close(to_ping)
    while os.read(ping, 1):
        os.write(to_pong, b"x")
    os._exit(0)
began = time.perf_counter()
for _ in range(50_000):
    os.write(to_ping, b"x")
    os.read(pong, 1)
print((time.perf_counter() - began) / 100_000)
"""
COLLECTIONS = """
import gc, statistics, time
import ringside
ringside.enable()
(callback,) = gc.callbacks
def churn(callbacks):
    gc.callbacks[:] = callbacks
    began = time.process_time()
    for _ in range(100_000):
        cycle = []
        cycle.append(cycle)
    return time.process_time() - began
print(statistics.median(churn([callback]) / churn([]) for _ in range(101)))
"""


def number_from(program: str, plugin: Path) -> float:
    environment = os.environ | {"NCCL_PROFILER_PLUGIN": str(plugin), "PYTHONPATH": str(SOURCE / "python")}
    return float(subprocess.check_output([sys.executable, "-B", "-c", program], env=environment))


def scrape(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        text: str = response.read().decode()
    return text


def by_probe(text: str) -> dict[str, float]:
    found = re.findall(r'^ringside_agent_probe_cpu_seconds_total\{probe="(\w+)"\} (\S+)', text, re.M)
    return {probe: float(seconds) for probe, seconds in found}


class Host:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder = build, folder
        settings = {"RUN_DIR": folder / "maps", "BPF_DIR": folder / "maps", "AGENT_SOCKET": "off"}
        self.environment = os.environ | {f"RINGSIDE_{name}": str(value) for name, value in settings.items()}
        self.environment |= {"NVML_STAND_IN": str(folder / "gpus"), "LD_LIBRARY_PATH": str(folder)}
        build_nvml(folder)

    def start(
        self, stack: contextlib.ExitStack, *words: object, off: str = "none"
    ) -> "subprocess.Popen[str]":
        environment = self.environment | {"RINGSIDE_PROBES_OFF": off}
        process = subprocess.Popen(
            list(map(str, words)),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def start_ranks(self, stack: contextlib.ExitStack, off: str) -> None:
        plugin = self.build / ".libs/libnccl-profiler-ringside.so"
        for rank in range(RANKS):
            process = self.start(
                stack,
                self.build / "test-bin/bench",
                plugin,
                "--gap-us",
                35000,
                "--collectives",
                10**6,
                off=off,
            )
            files: dict[str, object] = {f"gpus/{rank}/pids": process.pid, f"gpus/{rank}/clock": 1980}
            files |= {f"sys/class/infiniband/mlx5_{rank}/ports/1/{name}": 0 for name in [*COUNTERS, "rate"]}
            write_files(self.folder, files)

    def start_agent(self, stack: contextlib.ExitStack) -> str:
        """Its URL, once every probe is at work."""
        agent = self.start(
            stack, self.build / "ringside", "agent", "--listen", 0, "--sysfs", self.folder / "sys"
        )
        assert agent.stdout
        url = agent.stdout.readline().split()[1]
        while 'state="idle"' in (text := scrape(url)):
            time.sleep(0.1)
        assert text.count('state="ok"') == len(by_probe(text)), "a probe is not at work"
        return url


def ranks_cpu(text: str) -> float:
    return sum(map(float, re.findall(r"^ringside_cpu_seconds_total\S* (\S+)", text, re.M)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build.resolve()
    plugin = build / ".libs/libnccl-profiler-ringside.so"
    collectors, switches = {}, []
    for off in ("all", "none"):
        with contextlib.ExitStack() as stack:
            host = Host(build, Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))))
            host.start_ranks(stack, off)
            with contextlib.ExitStack() as agent:
                url = host.start_agent(agent)
                time.sleep(3)
                before = scrape(url)
                time.sleep(SECONDS)
                after = scrape(url)
            collectors[off] = 100 * (ranks_cpu(after) - ranks_cpu(before)) / SECONDS
            for _ in range(PAIRS * (off == "none")):
                plain = number_from(SWITCHES, plugin)
                with contextlib.ExitStack() as agent:
                    host.start_agent(agent)
                    switches.append((plain, number_from(SWITCHES, plugin)))
    shares = {
        probe: 100 * (seconds - by_probe(before)[probe]) / SECONDS
        for probe, seconds in by_probe(after).items()
    }
    print(
        "the agent's probes, % of a core:",
        ", ".join(f"{probe} {share:.3f}" for probe, share in shares.items()),
    )
    print(f"the collectors, % of a core: {collectors['none']:.2f}; with no probe {collectors['all']:.2f}")
    added = 1e9 * statistics.median(probed - plain for plain, probed in switches)
    print(f"a context switch: {added:.0f} ns more, or {statistics.median(b / a for a, b in switches):.3f} x")
    rows = [
        ("all probes, % of a core", sum(shares.values()) + max(collectors["none"] - collectors["all"], 0), 1),
        ("a loop that only makes garbage, x", number_from(COLLECTIONS, plugin), 1.05),
    ]
    for name, value, target in rows:
        print(f"{name:<36}{value:>8.4g}  under {target}: {'met' if value < target else 'MISSED'}")
    return 0 if all(value < target for _, value, target in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
