"""Runs the benchmark's cases in pairs, and prints each median ratio beside its target.

Exits with 1 if a target is missed or a run drops events. docs/performance.md explains the method.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

Result = dict[str, float]
PACED = ["--gap-us", "150"]
JOB_EXIT_CODE = 7
PLAIN: list[str] = []
TRACING = ["--trace", "1"]
GZIP = {"RINGSIDE_TRACE_COMPRESSION": "gzip"}
CALLS_OF_A_COLLECTIVE, STEPS_OF_A_COLLECTIVE = 354, 64
# Each makes about 2 million callbacks a second. So many of its collectives last as long as a usual one.
SHAPES = {
    "32 channels": ("--channels 32 --gap-us 1200", 1 / 8),
    "an all-to-all of 1,024 peers": ("--peers 1024 --steps 1 --gap-us 12000", 1 / 80),
    "a host 1,000 collectives ahead": ("--ahead 1000 --gap-us 150", 1),
    "PXN": ("--pxn 1 --gap-us 150", 1),
    "100,000 small collectives a second": ("--channels 1 --steps 1 --gap-us 4", 16),
}


@dataclass
class Case:
    plugin: Path
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    program: Optional[Path] = None


class Report:
    def __init__(self, build: Path, repeats: int, collectives: int) -> None:
        self.program = build / "test-bin/bench"
        self.repeats, self.collectives = repeats, collectives
        self.missed = False

    @staticmethod
    def last_line(command: list[str], settings: dict[str, str], exit_code: int = 0) -> str:
        with tempfile.TemporaryDirectory(prefix="ringside-bench-") as scratch:
            maps = tempfile.mkdtemp(dir="/dev/shm")
            places = {"RINGSIDE_OUTPUT_DIR": scratch, "RINGSIDE_BPF_DIR": scratch, "RINGSIDE_RUN_DIR": maps}
            places["RINGSIDE_AGENT_SOCKET"] = "off"
            environment = {**os.environ, **places, **settings}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            shutil.rmtree(maps)
        if done.returncode != exit_code:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return done.stdout.splitlines()[-1]

    def run(self, case: Case, collectives: Optional[int] = None) -> Result:
        count = ["--collectives", str(collectives or self.collectives)]
        command = [str(case.program or self.program), str(case.plugin), *count, *case.arguments]
        result: Result = json.loads(self.last_line(command, case.environment))
        result["process_ns_per_call"] = (
            result.get("process_ns_per_collective", 0)
            * (collectives or self.collectives)
            / result.get("calls", 1)
        )
        return result

    def pairs(self, case: Case, baseline: Case) -> list[tuple[Result, Result]]:
        return [(self.run(case), self.run(baseline)) for _ in range(self.repeats)]

    def least(self, name: str, value: float, unit: str, target: float) -> None:
        self.missed |= value < target
        verdict = f"at least {target:g}: " + ("met" if value >= target else "MISSED")
        print(f"{name:<66}{value:>9.3g} {unit:<32}{verdict}", flush=True)

    def row(self, name: str, value: float, unit: str, target: Optional[float], *results: Result) -> None:
        dropped = sum(max(result["dropped"], result.get("null_handles", 0)) for result in results)
        verdict = "" if target is None else f"at most {target:g}: " + ("met" if value <= target else "MISSED")
        if dropped:
            verdict += f" VOID, {dropped:.0f} events dropped"
        self.missed |= target is not None and (dropped > 0 or value > target)
        print(f"{name:<66}{value:>9.3g} {unit:<32}{verdict}", flush=True)

    def ratio(self, name: str, pairs: list[tuple[Result, Result]], key: str, target: Optional[float]) -> None:
        value = statistics.median(ours[key] / theirs[key] for ours, theirs in pairs)
        ours, theirs = (statistics.median(pair[side][key] for pair in pairs) for side in (0, 1))
        self.row(name, value, f"x ({ours:.1f} / {theirs:.1f} ns)", target, *(pair[0] for pair in pairs))


def compare_costs(report: Report, plugin: Path, floor: Path) -> None:
    for name, extra, callbacks, process in (
        ("default settings", PLAIN, 0.9, 1.4),
        ("tracing", TRACING, 1.5, 6),
        ("application and proxy threads", ["--split", "1"], 1.4, 2.2),
    ):
        pairs = report.pairs(
            Case(plugin, PACED + extra), Case(floor, PACED + (extra if "--split" in extra else []))
        )
        report.ratio(f"{name}, time in callbacks", pairs, "ns_per_call", callbacks)
        report.ratio(f"{name}, whole process CPU", pairs, "process_ns_per_collective", process)
        if extra == TRACING:
            report.ratio("  and only while the trace runs", pairs, "running_ns_per_collective", 2.5)
    pairs = report.pairs(Case(plugin, [*PACED, "--threads", "2"]), Case(plugin, PACED))
    report.ratio("2 threads against 1, per callback", pairs, "ns_per_call", 1.1)
    lean = Case(plugin, PACED, {"RINGSIDE_EVENTS": "coll,p2p", "RINGSIDE_GPU_TIMING": "on"})
    report.ratio(
        "coll,p2p with GPU timing, per callback", report.pairs(lean, Case(floor, PACED)), "ns_per_call", 1.6
    )
    as_few = Case(floor.with_name("empty.so"), [*PACED, "--channels", "2", "--steps", "0"])
    report.ratio(
        "  and empty.so with as few callbacks", report.pairs(as_few, Case(floor, PACED)), "ns_per_call", None
    )


def compare_shapes(report: Report, plugin: Path) -> None:
    usual = report.collectives // 4
    for name, (arguments, scale) in SHAPES.items():
        shaped = Case(plugin, arguments.split())
        pairs = [
            (report.run(shaped, int(usual * scale)), report.run(Case(plugin, PACED), usual))
            for _ in range(report.repeats)
        ]
        report.ratio(f"{name}, against the usual, in callbacks", pairs, "ns_per_call", 2)
        report.ratio("  and the whole process, for each callback", pairs, "process_ns_per_call", None)
        traced = report.run(Case(plugin, shaped.arguments + TRACING), int(report.collectives * scale))
        report.row("  and events dropped while tracing", traced["dropped"], "", 0)


def compare_on_training(report: Report, build: Path, plugins: list[Path]) -> None:
    """What a plugin that does nothing takes of the time in callbacks is the clock's, and is left out."""
    rig = [Path(__file__).parents[1] / "rig/run", "--build", build / "rig", "--torch", "--plugin", "recorder"]
    job = "--ranks 4 --gpus-per-node 1 -- --parallel fsdp --steps 30"
    with tempfile.TemporaryDirectory(prefix="ringside-bench-") as folder:
        settings = os.environ | {"RECORDER_PREFIX": f"{folder}/fsdp", "RECORDER_CTRL_LIMIT": "0"}
        if subprocess.run(
            [*map(str, rig), *job.split()], env=settings, stdout=subprocess.DEVNULL, check=False
        ).returncode:
            print("a real FSDP job: PyTorch cannot be run here")
            return

        def play(plugin: Path) -> Result:
            command = [str(build / "test-bin/training-bench"), str(plugin), f"{folder}/fsdp.rank0.jsonl"]
            result: Result = json.loads(report.last_line(command, {}))
            return result

        rounds = [
            [play(plugin) for plugin in [build / "test-bin/.libs/empty.so", *plugins]] for _ in range(3)
        ]
    for place, plugin in enumerate(plugins, start=1):
        pairs = [(results[place], results[0]) for results in rounds]
        in_callbacks = statistics.median(
            own["share_in_callbacks"]
            - empty["share_in_callbacks"] * own["calls_per_second"] / empty["calls_per_second"]
            for own, empty in pairs
        )
        in_background = statistics.median(own["share_in_background"] for own, _ in pairs)
        name = f"a real FSDP job, {plugin.name}"
        report.row(name, 100 * (in_callbacks + in_background), "% of a core for each GPU", None)
        report.row(
            f"  of it in {pairs[0][0]['calls_per_second']:.0f} callbacks a second",
            100 * in_callbacks,
            "%",
            None,
        )


def measure_files(report: Report, plugin: Path, floor: Path) -> None:
    pairs = report.pairs(Case(plugin, PACED + TRACING, GZIP), Case(floor, PACED))
    report.ratio("tracing with gzip, whole process CPU", pairs, "process_ns_per_collective", None)
    with tempfile.TemporaryDirectory(prefix="ringside-bench-") as name:
        folder, kept = Path(name), {"RINGSIDE_OUTPUT_DIR": name}
        result = report.run(Case(plugin, PACED + TRACING, GZIP | kept), 4000)
        size = next(folder.glob("trace-*")).stat().st_size / (4000 * STEPS_OF_A_COLLECTIVE)
        report.row("a trace with gzip", size, "bytes a step", 60, result)

        result = report.run(Case(plugin, ["--gap-us", "680", "--dump", "1"], kept), 10000)
        with next(folder.glob("dump-*")).open() as lines:
            steps = sum('"cat":"proxy_step"' in line for line in lines)
        seconds = steps / STEPS_OF_A_COLLECTIVE * CALLS_OF_A_COLLECTIVE / 500e3
        report.least("steps in a dump, at 500,000 callbacks a second", seconds, "s", 5)
        report.row("  and the memory, with that dump", result["peak_rss_mib"], "MiB", None, result)


def compare_fabric(report: Report, build: Path, floor: Path) -> None:
    hook = Case(build / ".libs/libringside-fi.so", program=build / "test-bin/fabric-bench")
    if not hook.plugin.exists():
        print("libfabric hook: not built")
        return
    pairs = report.pairs(hook, Case(floor, PACED))
    report.ratio("libfabric hook, a post and its completion together", pairs, "ns_per_call", 4)


def measure_footprint(report: Report, plugin: Path) -> None:
    idle = report.run(Case(plugin, [*PACED, "--idle-seconds", "10"]), 100)
    report.row("idle job", idle["idle_core_percent"], "% of a core", 0.1, idle)
    # A second of this load is 240 MB of JSON.
    for name, extra, short, most in (
        ("memory", PLAIN, report.collectives, 20),
        ("memory, tracing", TRACING, 4000, 64),
    ):
        case = Case(plugin, PACED + extra)
        for length, count in (("", short), (", ten times as long", 10 * short)):
            result = report.run(case, count)
            report.row(name + length, result["peak_rss_mib"], "MiB", most, result)
    queue_up = [str(report.program.with_name("job")), str(plugin), "init", "queue-up"]
    kibibytes = int(report.last_line(queue_up, {}, JOB_EXIT_CODE).split()[1])
    report.row("memory, 5,000 queued collectives of 32 channels", kibibytes / 1024, "MiB", 64)


def describe_limits(report: Report, plugin: Path, floor: Path, locked: Path) -> None:
    timed = [*PACED, "--latency", "1"]
    report.ratio(
        "99.9th percentile of a callback",
        report.pairs(Case(plugin, timed), Case(floor, timed)),
        "p999_ns",
        None,
    )
    for threads in (1, 2, 8):
        arguments = ["--gap-us", str(150 * max(threads // 2, 1)), "--threads", str(threads)]
        pairs = [
            (report.run(Case(plugin, arguments), 2000), report.run(Case(locked, arguments), 2000))
            for _ in range(report.repeats)
        ]
        report.ratio(f"against a locked queue, {threads} threads, per callback", pairs, "ns_per_call", None)
    for name, extra in (
        ("highest rate with no loss", PLAIN),
        ("highest rate with no loss, tracing", TRACING),
    ):
        best = 0.0
        for gap in (150, 100, 75, 50, 35, 25, 15, 10, 5, 0):
            result = report.run(Case(plugin, ["--gap-us", str(gap), *extra]), 40000)
            if result["dropped"] > 0:
                break
            best = result["calls_per_second"]
        report.least(name, best / 1e6, "million callbacks a second", 20)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--collectives", type=int, default=20000)
    parser.add_argument("--costs-only", action="store_true", help="only the costs of the usual shape")
    parser.add_argument("--peers-only", action="store_true")
    parser.add_argument("peers", nargs="*", type=Path, help="other plugins to put beside the floor")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    plugin = build / ".libs/libnccl-profiler-ringside.so"
    floor, locked = build / "test-bin/.libs/floor.so", build / "test-bin/.libs/locked-queue.so"

    report = Report(build, arguments.repeats, arguments.collectives)
    for peer in [build / "test-bin/.libs/empty.so", *arguments.peers]:
        pairs = report.pairs(Case(peer.resolve(), PACED), Case(floor, PACED))
        report.ratio(f"{peer.name}, time in callbacks", pairs, "ns_per_call", None)
        report.ratio(f"{peer.name}, whole process CPU", pairs, "process_ns_per_collective", None)
    if arguments.peers_only:
        return 0
    compare_costs(report, plugin, floor)
    compare_fabric(report, build, floor)
    if not arguments.costs_only:
        compare_shapes(report, plugin)
        compare_on_training(report, build, [plugin, *(peer.resolve() for peer in arguments.peers)])
        measure_files(report, plugin, floor)
        measure_footprint(report, plugin)
        describe_limits(report, plugin, floor, locked)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
