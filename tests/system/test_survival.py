"""Whatever goes wrong around Ringside, the job runs to its end and keeps its exit code."""

import errno
import os
import signal
import subprocess
import time

import pytest
from fleet import proceed, why
from support import (
    JOB_EXIT_CODE,
    RINGSIDE,
    collectives_in,
    eventually,
    job,
    job_command,
    json_lines,
    read_until,
    run,
    traces,
)

TRACED = "init start work stop dump finalize"


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(80 << 20))


def test_a_trace_that_cannot_be_made_into_json_stays_packed_and_leaves_nothing_else(tmp_path):
    results, _ = job("init start work stop", ["prlimit", "--fsize=500000"])
    assert results["stop"] == -errno.EFBIG
    (partial,) = (tmp_path / "out").iterdir()
    assert collectives_in(partial) == 100


@pytest.mark.parametrize("kept_bytes", [0, 5000])
def test_a_trace_whose_packed_file_has_lost_a_part_is_not_called_whole(spawn, tmp_path, kept_bytes):
    process = spawn("init start work wait work stop")
    read_until(process, "work")
    (partial,) = (tmp_path / "out").iterdir()
    eventually(lambda: collectives_in(partial) == 100)
    os.truncate(partial, kept_bytes)
    assert proceed(process, "stop") == -errno.EIO
    assert list((tmp_path / "out").iterdir()) == [partial]


def test_a_disk_that_others_fill_leaves_a_trace_that_can_be_recovered(mount, monkeypatch, spawn):
    disk = mount("disk", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
    monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", str(disk))
    process = spawn("init start work wait work stop dump finalize")
    read_until(process, "work")
    eventually(lambda: collectives_in(next(disk.iterdir())))
    fill(disk)
    assert proceed(process, "stop") == read_until(process, "dump") == -errno.ENOSPC
    assert process.wait() == JOB_EXIT_CODE
    assert json_lines("status")[0]["totals"]["coll"]["count"] == 200
    (disk / "filler").unlink()
    assert [path.name[:5] for path in disk.iterdir()] == ["trace"]
    run(RINGSIDE, "recover", disk)
    assert traces()[0].slices("proxy_step")


def test_a_read_only_disk(mount, monkeypatch):
    monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", str(mount("disk", "-t", "tmpfs", "-o", "ro", "tmpfs")))
    results, warnings = job(TRACED)
    assert (results["start"], results["stop"], results["dump"]) == (
        -errno.EROFS,
        -errno.EALREADY,
        -errno.EROFS,
    )
    assert "Read-only file system" in warnings


def test_a_limit_on_file_size_raises_no_signal():
    results, warnings = job(TRACED, ["prlimit", "--fsize=65536"])
    assert results["stop"] == -errno.EFBIG
    assert "no samples will be kept" in warnings


@pytest.fixture
def disk(mount, monkeypatch, tmp_path):
    """The output folder, on an ext4 of its own."""
    image = tmp_path / "image"
    run("truncate", "--size=300M", image)
    if run("sh", "-c", 'PATH=$PATH:/usr/sbin mkfs.ext4 -q "$0"', image, code=None).returncode != 0:
        pytest.skip("mkfs.ext4 is not installed")
    folder = mount("disk", "-o", "loop", image)
    monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", str(folder))
    return folder


def test_a_long_trace_gives_its_page_cache_back(disk, spawn):
    read_until(spawn("init start work-hard work-hard stop wait"), "stop")
    (path,) = disk.glob("*.json")
    cached = ["fincore", "--bytes", "--noheadings", "--output", "RES", path]
    eventually(lambda: int(run(*cached).stdout) < path.stat().st_size / 10)
    assert path.read_bytes().endswith(b"}}\n")


def test_a_stalled_disk_stops_neither_the_job_nor_its_samples(disk, spawn):
    process = spawn("init start wait work-long stop finalize wait")
    assert read_until(process, "start") == 0
    run("fsfreeze", "--freeze", disk)
    try:
        print(file=process.stdin, flush=True)
        assert read_until(process, "stop") == -errno.ETIMEDOUT
        read_until(process, "finalize")
        (status,) = json_lines("status")
    finally:
        run("fsfreeze", "--unfreeze", disk)
    print(file=process.stdin, flush=True)
    assert process.wait() == JOB_EXIT_CODE
    assert (status["totals"]["proxy_step"]["count"], status["dropped_events"]) == (7000 * 16, 0)
    (trace,) = traces()
    assert trace.metadata["dropped_events"] == status["losses"]["trace_overflow"] > 0
    assert len(trace.slices("coll", "proxy_op", "proxy_step")) + trace.metadata["dropped_events"] == 7000 * 21


def test_a_small_shm_gets_a_small_map_that_outlasts_its_filling_up(mount, monkeypatch, spawn):
    shm = mount("shm", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shm / "ringside"))
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    process = spawn("init wait work finalize")
    read_until(process, "init")
    (path,) = (shm / "ringside").glob("samples-*")
    assert path.stat().st_size < 1 << 20
    fill(shm)
    print(file=process.stdin, flush=True)
    assert process.wait() == JOB_EXIT_CODE
    assert len(json_lines("samples")) == 2048


def test_a_full_shm_costs_only_the_samples(mount, monkeypatch):
    shm = mount("shm", "-t", "tmpfs", "-o", "size=1m", "tmpfs")
    fill(shm)
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shm))
    _, warnings = job(TRACED)
    assert warnings.count("no samples will be kept") == 1
    assert len(traces("trace-*")[0].slices("coll")) == 100
    assert [path.name for path in shm.iterdir()] == ["filler"]


@pytest.mark.parametrize("lacking", ["size=1m", "size=64m,nr_inodes=2"], ids=["bytes", "inodes"])
def test_a_run_folder_that_was_full_is_tried_again(mount, monkeypatch, spawn, lacking):
    shm = mount("shm", "-t", "tmpfs", "-o", lacking, "tmpfs")
    fill(shm)
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(shm / "ringside"))
    process = spawn("init work wait work wait")
    read_until(process, "work")
    eventually(lambda: "ringside-ctl" in run("sh", "-c", f"cat /proc/{process.pid}/task/*/comm").stdout)
    assert not list(shm.glob("*/samples-*"))
    run("mount", "-o", "remount,size=128m,nr_inodes=100", shm)
    eventually(lambda: list(shm.glob("*/samples-*")) and json_lines("status")[0]["totals"]["coll"]["count"])
    room_from = time.time_ns()
    proceed(process, "work")
    assert [result["pid"] for result in json_lines("set")] == [process.pid]
    eventually(lambda: json_lines("status")[0]["totals"]["coll"]["count"] == 200)
    # What went unrecorded does not count as seen.
    (job_seen,) = eventually(lambda: [one for one in why()["jobs"] if one["operations"]])
    assert job_seen["summarized_ns"] < time.time_ns() - room_from + 10**9


@pytest.mark.unsanitized  # a sanitizer needs descriptors and threads of its own
@pytest.mark.parametrize(
    ("actions", "error", "warning"),
    [
        ("no-descriptors init", errno.EMFILE, "Too many open files"),
        ("no-threads init", errno.EAGAIN, "cannot start, so nothing is recorded"),
        ("init no-threads", errno.EAGAIN, ""),
    ],
)
def test_no_descriptors_or_no_threads(actions, error, warning):
    results, warnings = job(actions + " start work dump finalize")
    assert (results["init"], results["start"], results["dump"]) == (0, -error, -error)
    assert warning in warnings


def test_refusals_reach_the_caller_and_leave_the_trace_running():
    results, _ = job("init start work " + "start " * 300 + "stop finalize")
    assert (results["start"], results["stop"]) == (-errno.EBUSY, 0)
    assert [len(trace.slices("coll")) for trace in traces()] == [100]


@pytest.mark.unsanitized
def test_a_forked_child_leaves_its_parents_trace_and_map_alone():
    results, _ = job("init start work fork work stop finalize")
    assert results["fork"] == JOB_EXIT_CODE
    (trace,) = traces()
    assert len(trace.slices("coll")) == 200
    assert [status["totals"]["coll"]["count"] for status in json_lines("status")] == [200]


@pytest.mark.unsanitized
def test_a_forked_child_that_uses_nccl_gets_its_own(monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    job("init work fork-own-job")
    assert sorted(len(trace.slices("coll")) for trace in traces()) == [3, 100]
    assert sorted(status["totals"]["coll"]["count"] for status in json_lines("status")) == [3, 100]


def test_exec_inherits_no_descriptor_of_ours():
    listing = run(*job_command("init start work exec"), code=JOB_EXIT_CODE, stdin=subprocess.DEVNULL).stdout
    targets = [line.split(" -> ")[1] for line in listing.splitlines() if " -> " in line]
    assert len(targets) == 3


def test_exit_in_mid_trace_with_threads_still_calling_leaves_a_whole_file(perfetto):
    """[trap-6]"""
    job("init start hang work-forever")
    (trace,) = traces("*")
    assert trace.metadata["reason"] == "exit"
    assert any(coll.get("unfinished") for coll in trace.args("coll"))
    assert any(not coll.get("unfinished") for coll in trace.args("coll"))
    perfetto(trace)


def test_a_step_of_the_wall_clock_moves_no_duration_and_trips_no_watchdog(monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "1")
    job("init start work clock-back work dump work stop finalize")
    (trace,) = traces("trace-*")
    colls = sorted(trace.slices("coll"), key=lambda coll: coll["ts"])
    assert [coll["args"]["seq"] for coll in colls] == list(range(300))
    assert colls[-1]["ts"] + colls[-1]["dur"] < 300e6
    assert len(traces("dump-*")) == 1
    samples = {sample["seq"]: sample for sample in json_lines("samples", "--kind", "coll")}
    assert samples[299]["start_unix_ns"] / 1e9 == pytest.approx(time.time() - 3600, abs=300, rel=0)
    assert max(sample["duration_ns"] for sample in samples.values()) < 300e9


def test_a_killed_jobs_trace_is_recovered_with_all_but_its_last_moments(spawn, perfetto, tmp_path):
    process = spawn("init start work wait")
    read_until(process, "work")
    (partial,) = (tmp_path / "out").iterdir()
    # Nothing more comes, so only the flush on a timer can bring the last of them to the file.
    eventually(lambda: collectives_in(partial) == 100)
    process.kill()
    process.wait()
    with partial.open("ab") as file:
        file.write(b"\3\0\0\0\x80\0\0\0half an event")
    assert json_lines("recover", partial)[0]["path"] == str(partial.with_suffix(""))
    (trace,) = traces()
    assert (trace.metadata["reason"], trace.metadata["pid"]) == ("cut_short", process.pid)
    assert trace.metadata["communicators"][0]["ranks"] == 2
    assert perfetto(trace)["proxy_step"] == 1600


def test_a_frozen_process_shows_what_it_was_waiting_for(spawn):
    process = spawn("init work hang wait")
    read_until(process, "hang")
    eventually(lambda: json_lines("status")[0]["open_count"] == 4)
    os.kill(process.pid, signal.SIGSTOP)
    eventually(lambda: json_lines("status")[0]["state"] == "frozen")
    text = run(RINGSIDE, "status").stdout
    assert "last enqueued AllReduce #101" in text
    assert "last finished AllReduce #99" in text
    assert "AllReduce #100 from 1 ch 3 step 0" in text
