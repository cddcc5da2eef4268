"""Real NCCL in pipelines, with stragglers that move, and with ranks that go astray."""

import os
import signal

import pytest
from support import RINGSIDE, analyze, eventually, hangs, have_dumped, json_lines, read_until, run, traces

PIPELINE = "--pp 3 --norm --bytes 64K --compute-us 15000 --jitter 0.02 --iters 11"


@pytest.fixture(autouse=True)
def _as_in_a_fleet(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")


@pytest.fixture
def _short_timeout(monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "2s")


def found(*paths):
    return [(one.get("cause", one["kind"]), one["suspects"]) for one in analyze(*paths)["findings"]]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "timing", "expected"),
    [
        ("--warm-up-us 300000 --evaluate-every 4", "on", []),
        ("--last-stage-load 2", "off", [("imbalance", [4, 5])]),
        ("--slow-rank 2 --slow-gpu --slow-us 40000", "off", [("late_rank", [2])]),
    ],
)
def test_a_pipeline_s_heavy_stage_is_told_from_a_bad_worker(nccl, monkeypatch, fault, timing, expected):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", timing)
    nccl(f"{PIPELINE} {fault}", "2.30.7", ranks=6, gpus_per_node=1)
    assert found("out") == expected


@pytest.mark.unsanitized
def test_a_rank_that_waits_for_its_node_in_a_collective_is_no_cause(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    workload = (
        "--pp 2 --norm --bytes 64K --compute-us 15000 --iters 8 --slow-rank 5 --slow-gpu --slow-us 40000"
    )
    nccl(workload, "2.30.7", ranks=8, gpus_per_node=2)
    assert found("out") == [("late_rank", [4, 5])]


@pytest.mark.unsanitized
def test_with_uneven_batches_the_unluckiest_stage_and_rank_are_not_named(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    uneven = "--jitter 0.48 --by-step --seed 306"  # which gives the first stage, and rank 2, the most
    nccl(f"--pp 2 --norm --bytes 64K --compute-us 8000 --iters 20 {uneven}", ranks=4, gpus_per_node=1)
    assert found("out") == found("run") == [("moving_straggler", [])]


@pytest.mark.unsanitized
def test_a_straggler_that_moves_shows_in_all_to_alls(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    nccl("--op alltoall --bytes 64K --compute-us 20000 --iters 25 --moving --slow-us 40000", ranks=4)
    assert found("out") == [("moving_straggler", [])]


@pytest.mark.unsanitized
@pytest.mark.usefixtures("_short_timeout")
@pytest.mark.parametrize(
    ("version", "workload", "expected"),
    [
        ("2.30.7", "--pp 3 --norm --microbatches 2 --astray skip-exchange", "deadlock"),
        ("2.26.5", "--tp 2 --astray extra-call", "extra_call"),
        ("2.32.3", "--astray first-send", "in_call"),
    ],
)
def test_the_rank_that_goes_astray_is_named(nccl, version, workload, expected):
    workload += " --bytes 64K --iters 8 --astray-rank 4 --hang-at 4"
    nccl(workload, version, ranks=6, gpus_per_node=1, until=have_dumped(*range(6)))
    assert hangs("out") == hangs("out", "run") == [(expected, [4])]


@pytest.mark.unsanitized
@pytest.mark.usefixtures("_short_timeout")
def test_an_extra_call_that_sends_nothing_is_not_taken_for_a_stuck_gpu(nccl):
    workload = "--tp 2 --astray extra-call --bytes 64K --iters 8 --astray-rank 2 --hang-at 4"
    nccl(workload, "2.26.5", ranks=6, gpus_per_node=2, until=have_dumped(*range(6)))
    assert hangs("out") == hangs("out", "run") == [("extra_call", [2])]


@pytest.mark.usefixtures("_short_timeout")
def test_a_frozen_process_is_the_culprit(nccl):
    def states_once_reported():
        if not (have_dumped(0)() or have_dumped(2)()):
            return None
        states = {one["rank"]: one["state"] for one in json_lines("status")}
        return "frozen" in states.values() and (states, hangs("out", "run"))

    workload = "--bytes 64K --iters 8 --compute-us 100000 --astray freeze --astray-rank 1 --hang-at 4"
    states, findings = nccl(workload, ranks=3, until=states_once_reported)
    assert states == {0: "running", 1: "frozen", 2: "running"}
    assert findings == [("died", [1])]


def test_status_and_top_show_a_frozen_process_until_it_thaws(spawn):
    process = spawn("init work wait")
    read_until(process, "work")
    os.kill(process.pid, signal.SIGSTOP)
    eventually(lambda: "frozen, last heard" in run(RINGSIDE, "status").stdout)
    assert [row["stuck"] for row in json_lines("top")] == ["the process is frozen"]
    os.kill(process.pid, signal.SIGCONT)
    eventually(lambda: json_lines("status")[0]["state"] == "running")


def test_a_call_that_does_not_return_is_reported_and_so_is_its_end(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "300ms")
    process = spawn("init enter-call wait leave-call wait")
    (dump,) = eventually(lambda: traces("dump-*.json"))
    assert [(one["api_only"], one["unfinished"]) for one in dump.args("p2p")] == [(True, True)]
    assert found("out") == [("missing", [1])]
    print(file=process.stdin, flush=True)
    eventually(lambda: traces("resumed-*.json"))
    assert found("out") == []
