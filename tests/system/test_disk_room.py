"""Dumps and traces leave the job its disk."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from fleet import proceed
from support import JOB_EXIT_CODE, Trace, eventually, hangs, job, job_command, read_until, run, traces

pytestmark = pytest.mark.one_thread
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _quick_watchdog(_private_settings, monkeypatch):
    monkeypatch.setenv("RINGSIDE_HANG_TIMEOUT", "300ms")


@pytest.fixture
def disk(mount, monkeypatch):
    def make(size):
        folder = mount("out", "-t", "tmpfs", "-o", f"size={size}", "tmpfs")
        monkeypatch.setenv("RINGSIDE_OUTPUT_DIR", str(folder))
        return folder

    return make


def newest(pattern):
    """When the latest such file was written. A name can come again, once its file has made way."""
    try:
        return max((path.stat().st_mtime_ns for path in Path("out").glob(pattern)), default=0)
    except FileNotFoundError:
        return 0


def sizes():
    return [path.stat().st_size for path in Path("out").iterdir()]


def open_calls(dump):
    return [call["seq"] for call in dump.args("coll") if call.get("unfinished")]


def has_dumped_wait_in(seq, count=1):
    def check():
        try:
            return sum(seq in open_calls(dump) for dump in traces("dump-*.json")) >= count
        except FileNotFoundError:  # it has made way for a later one
            return False

    return check


@pytest.mark.every_build
def test_a_busy_ranks_dump_is_small_and_has_its_latest_work(spawn, perfetto, monkeypatch):
    monkeypatch.setenv("RINGSIDE_GPU_TIMING", "off")
    process = spawn("init work-hard work-hard work-hard work-hard await-peer wait")
    read_until(process, "await-peer")
    (dump,) = eventually(lambda: traces("dump-*.json"))
    assert 8 * MIB < dump.path.stat().st_size <= 16 * MIB
    assert open_calls(dump) == [16000]
    for category in ("coll", "proxy_op", "proxy_step"):
        kept = {one["seq"] for one in dump.args(category)}
        assert kept == set(range(min(kept), 16001))
    assert dump.metadata["dropped_events"] == 0
    assert "left out" in dump.metadata["notes"][-1]
    perfetto(dump)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "waits", "most"), [("2g", 6, 50 * MIB), ("64m", 12, 2 * MIB)])
def test_a_rank_that_waits_again_and_again_keeps_its_latest_dumps(disk, spawn, size, waits, most):
    disk(size)
    process = spawn("init " + "work-hard await-peer wait hear-from-peer wait " * waits + "await-peer wait")
    resumed_at = 0
    for _ in range(waits):
        eventually(lambda since=resumed_at: newest("dump-*.json") > since)
        proceed(process, "hear-from-peer")
        eventually(lambda since=resumed_at: newest("resumed-*.json") > since)
        resumed_at = newest("resumed-*.json")
        assert sum(sizes()) <= most
        assert hangs("out") == []
        print(file=process.stdin, flush=True)
    eventually(has_dumped_wait_in(waits * 4001))
    assert len(sizes()) <= 16
    assert sum(sizes()) <= most
    assert hangs("out")


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_hosts_dumps_stay_within_a_quarter_of_the_free_space_job_after_job(disk, spawn):
    disk("48m")
    for number, ranks in enumerate((12, 8, 8), start=1):
        actions = "init " + "work-hard " * number + "await-peer wait"
        for _ in range(ranks):
            spawn(actions)
        eventually(has_dumped_wait_in(4000 * number, ranks))
        spawn.kill_all()
        assert shutil.disk_usage("out").used <= 12 * MIB


def test_what_is_open_goes_before_all_history(disk, spawn):
    disk("1m")
    spawn("init work-hard await-peer queue-up wait")
    dump = eventually(lambda: traces("dump-*.json"))[0]
    assert open_calls(dump)[0] == 4000
    assert [step["waiting_for"] for step in dump.args("proxy_step") if step.get("unfinished")] == ["wire"]
    assert dump.path.stat().st_size < MIB / 16


def test_under_a_quota_what_is_open_is_still_written(spawn):
    spawn(["prlimit", "--fsize=4500000", *job_command("init work-hard await-peer wait")])
    (dump,) = eventually(lambda: traces("dump-*.json"))
    assert open_calls(dump) == [4000]
    assert len(sizes()) == 1


def test_a_job_that_resumes_on_a_full_disk_is_not_called_hung(disk, spawn):
    folder = disk("32m")
    process = spawn("init work-hard await-peer wait hear-from-peer")
    eventually(lambda: traces("dump-*.json"))
    assert hangs("out")
    run("dd", "if=/dev/zero", f"of={folder}/.checkpoint", "bs=4096", code=1)
    assert proceed(process) == JOB_EXIT_CODE
    assert [trace.metadata["reason"] for trace in traces("[dr]*")] == ["resumed"]
    assert hangs(*folder.glob("*.json")) == []


def test_a_long_queue_that_resumes_is_no_hang_though_the_file_that_says_so_is_small(disk, spawn):
    disk("16m")
    process = spawn("init await-peer wait hear-from-peer work-hard")
    eventually(lambda: traces("dump-*.json"))
    assert proceed(process) == JOB_EXIT_CODE
    (resumed,) = traces("resumed-*.json")
    whole = resumed.path.read_text().splitlines(keepends=True)
    resumed.path.write_text("".join(line for line in whole if '"cat":"' not in line))
    assert hangs("out") == []


@pytest.mark.every_build
def test_traces_and_dumps_that_were_asked_for_leave_half(disk, spawn):
    disk("64m")
    processes = [spawn("init start work-hard work-hard stop") for _ in range(4)]
    assert [read_until(process, "stop") for process in processes] == [0] * 4
    written = [Trace(path) for path in Path("out").iterdir()]
    assert len(written) == 4
    for trace in written:
        assert trace.metadata["reason"] in {"low_disk", "stop"}
        # One that ends early enough has room for all that it took, so it may drop nothing.
        if not trace.metadata["dropped_events"]:
            calls = sorted(call["seq"] for call in trace.args("coll"))
            assert calls == list(range(8000 if trace.metadata["reason"] == "stop" else len(calls)))
            steps = Counter(step["seq"] for step in trace.args("proxy_step"))
            assert all(steps[seq] == 16 for seq in calls[:-1])
    assert 8 * MIB < shutil.disk_usage("out").used <= 32 * MIB
    free = shutil.disk_usage("out").free
    results, _ = job("init work-hard dump")
    assert results["dump"] == 0
    assert shutil.disk_usage("out").free > free * 7 / 8
