"""GPU timing at default settings under real NCCL: each way that it goes off, and what is seen then."""

import json
import os
import shlex
from pathlib import Path

import pytest
from fleet import why
from support import BUILD, RINGSIDE, hangs, json_lines, run, traces

BOTH = pytest.mark.parametrize("version", ["2.30.7", "2.32.3"])
LATE_GPU = "--bytes 64K --iters 25 --compute-us 5000 --slow-rank 1 --slow-us 20000 --slow-gpu"


def states():
    return [{comm["gpu_timing"] for comm in process["communicators"]} for process in json_lines("status")]


def named():
    return [(finding["kind"], finding["suspects"]) for finding in why()["findings"]]


def kernels():
    return {process["rank"]: process["totals"]["kernel"]["count"] for process in json_lines("status")}


def with_shm_of(size):
    if run("unshare", "--mount", "true", code=None).returncode != 0:
        pytest.skip("a /dev/shm of its own needs the right to mount")
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} shm /dev/shm && exec "$@"',
        "sh",
    ]


@pytest.mark.unsanitized
@pytest.mark.parametrize(("op", "version"), [("alltoall", "2.30.7"), ("mixed", "2.32.3")])
def test_a_late_gpu_on_one_host_is_named_though_nccl_shifts_its_stamps(nccl, version, op):
    nccl(f"{LATE_GPU} --op {op}", version, ranks=3, gpus_per_node=3, allgatherv=True, timeout=60)
    assert named() == [("late_rank", [1])]
    assert why()["findings"][0]["part"] == "gpu"


@pytest.mark.parametrize(
    ("version", "setting", "reason"), [("2.27.3", "", "old_nccl"), ("2.32.3", "off", "setting")]
)
def test_status_and_the_verdict_say_why_it_is_off(nccl, monkeypatch, version, setting, reason):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", setting)
    nccl(LATE_GPU, version, gpus_per_node=2)
    assert states() == [{reason}] * 2
    report = why()
    (off,) = report["jobs"][0]["gpu_timing_off"]
    assert (off["reason"], off["ranks"]) == (reason, [0, 1])
    assert "all_clear" not in report
    assert off["text"] in run(RINGSIDE, "why").stdout.split("\n\n")[0]
    assert "GPU timing is off, because " in run(RINGSIDE, "status").stdout


@BOTH
@pytest.mark.parametrize(("op", "gpus_per_node"), [("allreduce", 2), ("sendrecv", 1)])
def test_a_graph_has_no_stamps_and_is_replayed_and_destroyed(nccl, version, op, gpus_per_node):
    nccl(
        f"--graph --op {op} --in-flight 4 --iters 200 --bytes 4K",
        version,
        gpus_per_node=gpus_per_node,
        timeout=100,
    )
    assert states() == [{"cuda_graphs"}] * 2
    assert max(kernels().values()) < 200
    assert [kind for kind, _ in named() if kind in ("hang", "mismatch")] == []


@pytest.mark.unsanitized
@BOTH
@pytest.mark.parametrize("op", ["allreduce", "alltoall"])
def test_too_many_launches_turn_it_off_for_good(nccl, version, op):
    launches = 30_000
    nccl(f"--op {op} --bytes 64 --in-flight 100 --iters {launches // 100}", version, gpus_per_node=2)
    assert states() == [{"call_rate"}] * 2
    assert all(0 < count < launches for count in kernels().values())
    assert [kind for kind, _ in named() if kind in ("hang", "mismatch")] == []


@pytest.mark.parametrize("setting", ["auto", "on"])
def test_a_broadcast_after_an_all_to_all_does_not_hang_the_destroy(nccl, monkeypatch, setting):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", setting)
    nccl("--op mixed --iters 10", "2.30.7", ranks=3, gpus_per_node=3, allgatherv=True, timeout=60)
    assert states() == [{"lost_count"}] * 3


@pytest.mark.parametrize(("version", "state"), [("2.30.7", "small_shm"), ("2.32.3", "on")])
def test_only_nccl_that_needs_shm_for_stamps_goes_without(nccl, version, state):
    nccl("--iters 5", version, ranks=4, gpus_per_node=4, prefix=with_shm_of("400m"))
    assert states() == [{state}] * 4


@pytest.mark.unsanitized
@pytest.mark.parametrize("op", ["allreduce", "sendrecv"])
def test_a_rank_with_dockers_shm_goes_without_from_the_start_and_its_peer_later(nccl, op):
    # The rig connects at init, for which NCCL itself takes 34 MiB for each rank. So each has its own.
    Path("container").write_text(
        f'#!/bin/sh\n[ "$RANK" = 0 ] || exec {BUILD}/rig/workload "$@"\n'
        f'exec {shlex.join(with_shm_of("64m"))} {BUILD}/rig/workload "$@"\n'
    )
    Path("container").chmod(0o755)
    nccl(f"--op {op} --bytes 64 --in-flight 100 --iters 200", "2.30.7", program=Path("container").resolve())
    assert sorted(states(), key=sorted) == [{"call_rate"}, {"small_shm"}]
    assert kernels()[0] == 0 < kernels()[1]


def test_it_goes_off_when_more_communicators_would_fill_shm(nccl):
    nccl("--iters 5 --comms 3", "2.30.7", gpus_per_node=2, prefix=with_shm_of("1200m"))
    assert states() == [{"small_shm"}] * 2


def test_doctor_says_what_a_job_would_get(nccl_prefix, monkeypatch):
    def found(version, *prefix):
        library = nccl_prefix(version) / "lib/libnccl.so.2"
        printed = run(*prefix, RINGSIDE, "doctor", "--json", "--nccl", library, code=None).stdout
        (check,) = (one for one in map(json.loads, printed.splitlines()) if one["check"] == "gpu_timing")
        return check["status"], check["found"]

    small = with_shm_of("64m")
    assert found("2.32.3", *small)[0] == "ok"
    assert found("2.30.7", *small)[1].startswith("off, because /dev/shm")
    assert "older than 2.28" in found("2.27.3")[1]
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    assert found("2.32.3")[0] == "warn"


@pytest.mark.one_thread
@pytest.mark.parametrize(
    ("version", "timing", "op"),
    [
        ("2.32.3", "auto", "allreduce"),
        ("2.32.3", "off", "allreduce"),
        ("2.30.7", "auto", "alltoall"),
        ("2.30.7", "off", "alltoall"),
    ],
)
def test_why_names_the_rank_that_stopped_calling_on_one_host(nccl, monkeypatch, version, timing, op):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", timing)

    def causes():
        if not any(
            process["totals"]["coll"]["count"] + process["totals"]["p2p"]["count"] > 4 for process in maps()
        ):
            return None
        return [(one["cause"], one["suspects"]) for one in why()["findings"] if one["kind"] == "hang"]

    workload = f"--op {op} --iters 20 --hang-rank 2 --hang-at 10"
    assert nccl(workload, version, ranks=3, gpus_per_node=3, until=causes) == [("never_joined", [2])]


def maps():
    return [json.loads(line) for line in run(RINGSIDE, "status", "--json", code=None).stdout.splitlines()]


@pytest.mark.parametrize("timing", ["auto", "off"])
def test_the_watchdog_sees_a_hang_on_one_host(nccl, monkeypatch, timing):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", timing)
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "2s")

    def have_all_dumped():
        dumps = [dump for dump in traces("dump-*.json") if len(dump.args("coll")) >= 10]
        return len({dump.metadata["rank"] for dump in dumps}) == 3

    nccl("--iters 20 --hang-rank 2 --hang-at 10", ranks=3, gpus_per_node=3, until=have_all_dumped)
    assert hangs(os.environ["RINGSIDE_OUTPUT_DIR"]) == [("never_joined", [2])]


def test_a_rank_that_calls_again_is_no_longer_a_hang(nccl, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "1s")
    done = nccl("--iters 12 --slow-rank 1 --slow-us 5000000 --fault-from 8 --fault-until 9", gpus_per_node=2)
    assert "hang: rank 1 of communicator" in done.stdout + done.stderr
    assert [dump.metadata["rank"] for dump in traces("resumed-*.json")] == [1]
    assert hangs(os.environ["RINGSIDE_OUTPUT_DIR"]) == []
