"""Real NCCL on NVLink hosts with GPU timing off, and on hosts that run ahead."""

import itertools
import os
import signal
import time
from pathlib import Path

import pytest
from support import analyze, eventually, job_command, json_lines, read_until, traces


@pytest.fixture(autouse=True)
def _as_in_a_fleet(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "2s")


def have_dumped(*ranks):
    return lambda: all(any(Path("out").glob(f"dump-*-rank{rank}-*.json")) for rank in ranks)


def hangs(*paths):
    findings = analyze(*paths)["findings"]
    return [(finding["cause"], finding["suspects"]) for finding in findings if finding["kind"] == "hang"]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ("--hang-rank 6 --hang-at 3", 6),
        ("--tp 4 --hang-rank 1 --hang-at 3", 1),
        ("--tp 4 --norm --skip-rank 6 --hang-at 3", 6),
    ],
)
def test_the_folder_alone_names_the_rank_that_hangs_an_nvlink_host(nccl, fault, culprit):
    nccl(f"--bytes 64K --iters 8 {fault}", "2.30.7", ranks=8, gpus_per_node=4, until=have_dumped(*range(8)))
    for paths in (["out"], ["out", "run"]):
        assert hangs(*paths) == [("never_joined", [culprit])]


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("algorithm", "gpus", "slow_rank"), [("Tree", 2, None), ("Tree", 2, 5), ("Ring", 4, 6)]
)
def test_only_the_late_rank_of_an_nvlink_host_is_named(nccl, monkeypatch, algorithm, gpus, slow_rank):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    monkeypatch.setenv("NCCL_ALGO", f"Ring;allreduce:{algorithm}")
    fault = f"--slow-rank {slow_rank} --slow-us 90000" if slow_rank else ""
    nccl(
        f"--no-check --bytes 256K --compute-us 30000 --iters 15 {fault}",
        "2.30.7",
        ranks=8,
        gpus_per_node=gpus,
    )
    late = [finding["suspects"] for finding in analyze("out")["findings"] if finding["kind"] == "late_rank"]
    assert late == ([[slow_rank]] if slow_rank else [])


@pytest.mark.unsanitized
@pytest.mark.parametrize(("in_flight", "channels"), [(100, 2), (1000, 16)])
def test_dumps_and_maps_agree_on_a_hang_under_a_long_queue(nccl, monkeypatch, in_flight, channels):
    monkeypatch.setenv("NCCL_MIN_NCHANNELS", str(channels))
    workload = f"--no-check --bytes 1M --iters 3 --in-flight {in_flight} --hang-rank 1 --hang-at 1"
    nccl(workload, "2.30.7", until=have_dumped(0, 1))
    evidence = [*Path("out").glob("dump-*-rank0-*.json"), "out", "run"]
    for count in (1, 2):
        for paths in itertools.combinations(evidence, count):
            assert [suspects for _, suspects in hangs(*paths)] == [[1]], paths


@pytest.mark.slow
def test_time_in_which_the_process_stood_still_is_no_hang(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "3s")
    process = spawn(job_command("init hang wait"))
    read_until(process, "hang")
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(3.5)
    resumed_at = time.time_ns()
    os.kill(process.pid, signal.SIGCONT)
    (dump,) = eventually(lambda: traces("dump-*.json"))
    assert dump.metadata["stop_unix_ns"] - resumed_at > 1e9


@pytest.mark.unsanitized
def test_a_wait_that_ended_is_no_hang(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "500ms")
    nccl("--iters 3 --slow-rank 1 --slow-us 2000000 --fault-from 2")
    assert [cause for cause, _ in hangs(*Path("out").glob("dump-*"))] == ["never_joined"]
    assert hangs("out") == hangs("out", "run") == []


def test_an_idle_job_writes_nothing_when_another_hangs(spawn, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "300ms")
    idle, peer = spawn(job_command("init-other wait")), spawn(job_command("init wait"))
    read_until(idle, "init-other")
    read_until(peer, "init")
    stuck = spawn(job_command("init hang wait"))
    eventually(lambda: len(traces()) >= 2)
    time.sleep(0.5)
    reasons = {dump.metadata["pid"]: dump.metadata["reason"] for dump in traces()}
    assert reasons == {stuck.pid: "hang", peer.pid: "peer_hang"}


def test_a_map_shows_a_hang_in_the_last_of_300_communicators(spawn):
    process = spawn(job_command("init-many hang-sending wait"))
    read_until(process, "hang-sending")
    eventually(lambda: json_lines("status")[0]["open"])
    time.sleep(1.5)
    process.kill()
    process.wait()
    assert [finding["kind"] for finding in analyze("run")["findings"]] == ["hang"]


@pytest.mark.slow
@pytest.mark.one_thread
def test_a_dump_that_is_cut_short_still_shows_the_hang(spawn):
    read_until(spawn(job_command("init work-long hang-sending wait")), "hang-sending")
    (dump,) = eventually(traces)
    whole = dump.path.read_bytes()
    Path("cut.json.partial").write_bytes(whole[: len(whole) // 10])
    assert hangs("cut.json.partial") == hangs(dump.path) == [("missing", [1])]
