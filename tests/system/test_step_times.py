"""A step's waits, against a read of the clock in each callback."""

import statistics
from pathlib import Path

import pytest
from support import BUILD, PLUGIN, run, traces

pytestmark = pytest.mark.unsanitized
STOPWATCH = BUILD / "test-bin/.libs/stopwatch.so"
WAITS = {True: ["own GPU", "peer's credit", "wire"], False: ["wire", "flush", "own GPU"]}


@pytest.fixture(autouse=True)
def _through_the_stopwatch(monkeypatch):
    monkeypatch.setenv("STOPWATCH_PLUGIN", str(PLUGIN))
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")


def traced_waits(trace):
    steps, last_on_track = {}, {}
    for one in trace.slices("proxy_step", "wait"):
        if one["cat"] == "proxy_step":
            sends = one["name"].startswith("send")
            key = (one["args"]["seq"], one["args"]["channel"], sends, one["args"]["step"])
            last_on_track[one["tid"]] = steps[key] = dict.fromkeys(WAITS[sends], 0)
        else:
            last_on_track[one["tid"]][one["name"]] = one["dur"] * 1000
    return steps


def assert_agrees_with_the_stopwatch(trace):
    """To 2 us and the clocks' rates, but for the few in which the thread lost its core between two reads."""
    traced = traced_waits(trace)
    errors = {}
    for line in Path(f"stopwatch-{trace.metadata['pid']}.txt").read_text().splitlines():
        seq, channel, sends, index, *waits = map(int, line.split())
        for (name, ours), theirs in zip(traced[seq, channel, sends, index].items(), waits):
            errors.setdefault((sends, name), []).append(abs(ours - theirs) - theirs / 1000)
    assert sum(map(len, errors.values())) == 3 * len(traced) > 6000
    for wait, found in errors.items():
        assert statistics.quantiles(found, n=20)[-1] < 2000, wait


def test_callbacks_that_come_back_to_back():
    run(BUILD / "test-bin/bench", STOPWATCH, "--collectives", 200)
    assert_agrees_with_the_stopwatch(traces()[0])


def test_real_nccl(nccl):
    nccl("--no-check --bytes 1M --iters 300", plugin=STOPWATCH)
    assert len(traces()) == 2
    for trace in traces():
        assert_agrees_with_the_stopwatch(trace)
