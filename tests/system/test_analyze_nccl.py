"""Faults put into real NCCL. They are large, so that a busy machine cannot hide them."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
from support import RINGSIDE, Trace, analyze, eventually, json_lines, run, shift_clock, traces, verdict

pytestmark = pytest.mark.unsanitized
JOB = "--no-check --bytes 256K --compute-us 5000 --iters 20"


@pytest.fixture(autouse=True)
def _traced(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")


@pytest.mark.parametrize(
    ("fault", "part", "gpu_timing", "version"),
    [
        ("--comms 2", "host", "on", "2.32.3"),
        ("--slow-gpu --in-flight 3", "gpu", "off", "2.26.5"),
        ("--slow-gpu --op sendrecv --fault-share 0.5", "gpu", "off", "2.30.7"),
    ],
)
def test_a_late_rank(nccl, monkeypatch, fault, part, gpu_timing, version):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", gpu_timing)
    nccl(f"{JOB} --slow-rank 0 --slow-us 20000 {fault}", version, ranks=3)
    first = analyze("out")["findings"][0]
    assert (first["kind"], first["rank"], first["part"]) == ("late_rank", 0, part)


@pytest.mark.parametrize("where", ["", "--behind-buffer"])
def test_a_slow_link_whatever_the_clocks(nccl, where):
    nccl(f"{JOB} --slow-sender 1 --slow-receiver 2 --link-mbs 5 {where}", ranks=3)
    before = verdict("out")
    assert before[0] == ("slow_link", 1, 2)
    for trace, nanoseconds in zip(traces(), (0, 10**9, -(10**9))):
        shift_clock(trace.path, nanoseconds)
    assert verdict("out") == before


@pytest.mark.parametrize("what", ["size", "type", "function"])
def test_a_mismatch(nccl, what):
    nccl(f"--iters 2 --mismatch-rank 1 --mismatch {what}", ranks=3)
    first = analyze("out")["findings"][0]
    assert (first["kind"], first["rank"], first["differs_in"]) == ("mismatch", 1, what)


def dumps(count):
    return lambda: len(list(Path("out").glob("dump-*.json"))) == count


@pytest.mark.parametrize("where", ["", "--behind-buffer"])
def test_a_link_that_stops(nccl, monkeypatch, where):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "1500ms")
    nccl(f"--slow-sender 1 --slow-receiver 2 --link-mbs 0 --fault-from 2 {where}", ranks=3, until=dumps(3))
    for paths in (Path("out").glob("dump-*"), ["run"], ["out", "run"]):
        assert verdict(*paths)[0] == ("hang", 1, 2)


def test_a_rank_that_freezes(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "0")

    def freeze_rank_1():
        running = [status for status in json_lines("status") if status["totals"]["coll"]["count"] > 3]
        for pid in [status["pid"] for status in running if status["rank"] == 1]:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(4)
            return eventually(lambda: analyze("run")["findings"])
        return None

    (hang,) = nccl("--iters 100000 --gap-us 1000", ranks=3, until=freeze_rank_1)
    assert (hang["kind"], hang["rank"], hang["cause"]) == ("hang", 1, "died")


def test_a_healthy_job_merges_onto_one_clock_with_its_arrows(nccl, perfetto):
    nccl("--no-check --op mixed --bytes 64K --compute-us 20000 --iters 4", ranks=3)
    assert verdict("out") == []
    offsets = [0, 10**9, -7 * 10**8]
    for rank, trace in enumerate(traces()):
        shift_clock(trace.path, offsets[rank], host=f"node{rank}")
    (summary,) = json_lines("merge", "out", "-o", "merged.json")
    for clock, offset in zip(summary["clocks"], offsets):
        assert abs(clock["offset_ns"] - offset) <= clock["error_ns"] + 1000 < 2e6
    merged = Trace("merged.json")
    assert perfetto(merged)["proxy_step"] == sum(len(trace.slices("proxy_step")) for trace in traces())
    sends = [
        op for op in merged.args("proxy_op") if op["name"].startswith("send") and op["function"] != "Send"
    ]
    sends += [op for op in merged.args("p2p") if op["name"] == "Send" and op["peer"] != op["rank"]]
    assert (summary["arrows"], summary["arrows_left_out"]) == (len(sends), 0)
    said = run(RINGSIDE, "merge", "out", "-o", "merged.json").stdout
    assert re.search(r"node2 was (699|70\d)\.\d+ ms behind, give or take", said)
