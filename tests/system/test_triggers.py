"""`ringside trace`, `dump` and `set` on running processes."""

import errno
import json
import os
import signal
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from fleet import proceed
from support import (
    JOB_EXIT_CODE,
    RINGSIDE,
    Trace,
    eventually,
    job,
    job_command,
    json_lines,
    read_until,
    run,
    traces,
)


@pytest.fixture
def start(spawn):
    def start_one(actions="init work-forever wait", rank=0, name="a"):
        process = spawn(["env", f"RANK={rank}", f"RINGSIDE_JOB={name}", *job_command(actions)])
        read_until(process, "init")
        return process

    return start_one


def totals():
    return json_lines("status")[0]["totals"]


def test_processes_are_reached_by_pid_by_job_or_all(start):
    processes = [start(rank=0), start(rank=1), start(rank=2, name="b c")]
    results = json_lines("trace", "--duration", "200ms", "--events", "API", "-o", "else where")
    assert [(one["host"], one["rank"], one["pid"], one["job"]) for one in results] == [
        (os.uname().nodename, rank, processes[rank].pid, name) for rank, name in enumerate(["a", "a", "b c"])
    ]
    for result in results:
        trace = Trace(result["path"])
        assert (trace.metadata["pid"], trace.metadata["reason"]) == (result["pid"], "duration")
        assert Path(trace.path).parent.name == "else where"
        assert trace.slices("proxy_step")
        assert "api" in trace.metadata["events"]
    assert [one["rank"] for one in json_lines("set", "--job", "a")] == [0, 1]
    (dump,) = json_lines("dump", "--pid", processes[2].pid)
    assert [trace.path for trace in traces("dump-*")] == [Path(dump["path"])]
    assert "with pid 1 " in run(RINGSIDE, "dump", "--pid", "1", code=1).stderr
    assert "of that job" in run(RINGSIDE, "dump", "--job", "b", code=1).stderr


def test_a_frozen_process_is_named_and_the_others_go_on(start):
    frozen, _, killed = start(rank=0), start(rank=1), start("init fork-and-linger wait", rank=2)
    read_until(killed, "fork-and-linger")
    killed.kill()
    killed.wait()
    os.kill(frozen.pid, signal.SIGSTOP)
    done = run(RINGSIDE, "trace", "--duration", "100ms", "--timeout", "3s", "--json", code=1)
    assert [(one["rank"], one["ok"]) for one in map(json.loads, done.stdout.splitlines())] == [
        (0, False),
        (1, True),
    ]
    assert f"rank 0 pid {frozen.pid}: it did not answer within 3.00 s" in done.stderr
    os.kill(frozen.pid, signal.SIGCONT)
    json_lines("set")
    assert [trace.metadata["rank"] for trace in traces("*")] == [1]
    job("init finalize")
    assert len(list(Path("run").glob("control-*"))) == 2


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: f"{moment.timestamp():.3f}",
        lambda moment: moment.astimezone(timezone(timedelta(hours=-3))).isoformat(),
        lambda moment: moment.astimezone(timezone.utc).strftime(" %Y-%m-%d %H:%M:%S.%fz"),
        lambda moment: moment.astimezone(timezone(timedelta(hours=9))).strftime("%H:%M:%S.%f"),
    ],
)
def test_at_holds_a_request_back_until_then(start, monkeypatch, spell):
    monkeypatch.setenv("TZ", "JST-9")
    start("init wait")
    moment = datetime.now(timezone.utc) + timedelta(seconds=0.5)
    (result,) = json_lines("dump", "--at", spell(moment))
    assert -0.002 < Trace(result["path"]).metadata["start_unix_ns"] / 1e9 - moment.timestamp() < 5


@pytest.mark.unsanitized
def test_a_host_that_is_told_late_ends_with_the_others(start):
    start()
    at = int(time.time()) - 100
    asked = time.time()
    done = run(RINGSIDE, "trace", "--at", at, "--duration", "103s")
    assert "so it starts late" in done.stderr
    began, ended = (traces()[0].metadata[f"{key}_unix_ns"] / 1e9 for key in ("start", "stop"))
    # It is late by no more than the request took to reach the job, however loaded the host is.
    assert -0.01 < ended - (at + 103) < began - asked + 0.01
    assert "should have ended" in run(RINGSIDE, "trace", "--at", at, code=1).stderr
    for wrong in (["--at", "5"], ["--at", "2099-01-01 00:00"], ["--duration", "0"], ["--all", "--pid", "1"]):
        assert wrong[0] in run(RINGSIDE, "trace", *wrong, code=2).stderr


def test_a_remote_trace_and_the_programs_own_leave_each_other_alone(start, spawn):
    process = start("init start wait stop wait stop start work wait")
    read_until(process, "start")
    assert "a trace is running" in run(RINGSIDE, "trace", code=1).stderr
    assert proceed(process, "stop") == 0
    remote = spawn([RINGSIDE, "trace", "--duration", "1h", "--json"])
    eventually(lambda: list(Path("out").glob("*.partial")))
    assert proceed(process, "stop") == -errno.EALREADY
    assert read_until(process, "start") == -errno.EBUSY
    assert proceed(process) == JOB_EXIT_CODE
    assert remote.wait() == 0
    trace = Trace(json.loads(remote.stdout.read())["path"])
    assert (trace.metadata["reason"], len(trace.slices("coll"))) == ("exit", 100)
    assert not list(Path("run").glob("control-*"))


def test_a_folder_that_cannot_be_written_is_the_result(start):
    start()
    assert "Not a directory" in run(RINGSIDE, "trace", "-o", "/dev/null/x", code=1).stderr
    assert json_lines("trace", "--duration", "1ms")[0]["ok"]


def test_a_new_weight_applies_to_what_follows(start, monkeypatch):
    monkeypatch.setenv("RINGSIDE_SAMPLE_WEIGHT", "0")
    process = start("init work wait work finalize")
    eventually(lambda: totals()["coll"]["count"] == 100)
    assert json_lines("set", "--sample-weight", "1")[0]["sample_weight"] == 1
    assert json_lines("status")[0]["sample_weight"] == 1
    proceed(process)
    assert [(one["seq"], one["weight"]) for one in json_lines("samples", "--kind", "coll")] == [
        (seq, 1) for seq in range(100, 200)
    ]


def test_a_pause_stops_network_events_and_totals_but_not_a_trace(start):
    process = start("init mask wait mask work start work stop wait mask work finalize")
    mask = read_until(process, "mask")
    assert json_lines("set", "--pause")[0]["paused"]
    proxy_events = 8 | 16
    assert proceed(process, "mask") == mask & ~proxy_events != mask
    read_until(process, "stop")
    assert len(traces()[0].slices("proxy_step")) == 1600
    assert totals()["proxy_step"]["count"] == totals()["coll"]["count"] == 0
    assert not json_lines("set", "--resume")[0]["paused"]
    assert proceed(process, "mask") == mask
    process.wait()
    assert (totals()["coll"]["count"], totals()["proxy_step"]["count"]) == (100, 1600)


@pytest.mark.parametrize("version", ["2.32.3", pytest.param("2.26.5", marks=pytest.mark.unsanitized)])
def test_real_nccl_is_paused_resumed_and_traced_with_its_gpu_stamps_intact(
    nccl, monkeypatch, perfetto, version
):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "on")

    def trigger():
        statuses = json_lines("status")
        if len(statuses) < 2 or not all(status["totals"]["coll"]["count"] for status in statuses):
            return None
        for change in ("--pause", "--resume") * 3:
            json_lines("set", change)
            time.sleep(0.05)
        return json_lines("trace", "--duration", "500ms")

    results = nccl("--bytes 64K --gap-us 2000 --iters 1000000", version, until=trigger)
    assert [result["rank"] for result in results] == [0, 1]
    for trace in traces():
        assert {coll["duration_source"][:3] for coll in trace.args("coll")} == {"gpu"}
        assert trace.slices("proxy_step")
    perfetto(traces()[0])
    assert [
        status["dropped_events"] + status["losses"]["bad_gpu_stamps"] for status in json_lines("status")
    ] == [0, 0]
