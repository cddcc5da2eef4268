"""Measures what `ringside agent` costs beside many busy processes. Exits with 1 if a target is missed.

docs/performance.md explains the method.
"""

import argparse
import contextlib
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

# At weight 1, this pace writes as many samples as a busy 400 Gb/s NIC does at the default weight.
LOAD = ["--gap-us", "35000", "--collectives", "1000000", "--shapes", "8"]
# At the default weight, this is that NIC itself, which fills every period's summaries.
FULL_LOAD = ["--gap-us", "350", "--collectives", "100000000", "--shapes", "8"]
SCRAPE_EVERY = 15


def scrape(url: str) -> tuple[float, bytes]:
    """As Prometheus asks for it."""
    began = time.perf_counter()
    request = urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        body: bytes = response.read()
    return time.perf_counter() - began, body


def total(body: bytes, series: str) -> float:
    return sum(map(float, re.findall(rf"^{series}.* (\S+)$", gzip.decompress(body).decode(), re.M)))


def mebibytes(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(pid: int, url: str, seconds: int, maps_mib: float) -> bool:
    _, first = scrape(url)
    began = time.monotonic()
    for _ in range(seconds // SCRAPE_EVERY):
        time.sleep(SCRAPE_EVERY)
        _, last = scrape(url)
    elapsed = time.monotonic() - began

    def rate(series: str) -> float:
        return (total(last, series) - total(first, series)) / elapsed

    running, text = total(last, "ringside_running"), gzip.decompress(last)
    series = sum(not line.startswith(b"#") for line in text.splitlines())
    print(
        f"{running:.0f} processes, {rate('ringside_operations_total'):.0f} events a second, {series} series"
    )
    print(f"a scrape is {len(text) / 1e6:.2f} MB, or {len(last) / 1e3:.0f} kB with gzip")
    print(f"the history grows by {rate('ringside_agent_history_bytes') / 1e3:.0f} kB a second")
    rows = [
        ("CPU, % of a core", 100 * rate("ringside_agent_cpu_seconds_total"), 2),
        ("a scrape, median of 21, ms", 1000 * statistics.median(scrape(url)[0] for _ in range(21)), 100),
        ("peak memory beyond the maps, MiB", mebibytes(pid, "VmHWM") - maps_mib, 100),
        ("samples missed, a second", rate("ringside_missed_samples_total"), 1),
    ]
    for name, value, target in rows:
        print(f"{name:<36}{value:>8.3g}  under {target}: {'met' if value < target else 'MISSED'}")
    return all(value < target for _, value, target in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--processes", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--bpffs", type=Path, help="use BPF maps, pinned in a new folder here, and not files")
    parser.add_argument(
        "--history", action="store_true", help="keep a history, beside processes at full pace"
    )
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    with contextlib.ExitStack() as stack:
        maps, pins = (
            stack.enter_context(tempfile.TemporaryDirectory(dir=place))
            for place in ("/dev/shm", arguments.bpffs)
        )
        settings = {
            "RUN_DIR": maps,
            "BPF_DIR": pins,
            "AGENT_SOCKET": "off",
            "SAMPLE_WEIGHT": "100" if arguments.history else "1",
            "JOB": "4242424",
        }
        environment = os.environ | {f"RINGSIDE_{name}": value for name, value in settings.items()}

        def start(*command: object, rank: int = 0) -> "subprocess.Popen[str]":
            process = stack.enter_context(
                subprocess.Popen(
                    list(map(str, command)),
                    env=environment | {"RANK": str(rank)},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                )
            )
            stack.callback(process.kill)
            return process

        history = ["--history-dir", stack.enter_context(tempfile.TemporaryDirectory())] * arguments.history
        load = FULL_LOAD if arguments.history else LOAD
        agent = start(build / "ringside", "agent", "--listen", "0", *history)
        assert agent.stdout
        url = agent.stdout.readline().split()[1]
        for rank in range(arguments.processes):
            start(build / "test-bin/bench", build / ".libs/libnccl-profiler-ringside.so", *load, rank=rank)
        time.sleep(10)
        # Files are read, so they are no part of the agent's memory. BPF maps are mapped.
        maps_mib = 3.95 * len(os.listdir(pins))
        met = measure(agent.pid, url, arguments.seconds, maps_mib)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
