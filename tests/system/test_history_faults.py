"""The history, when its file, its disk or the clock goes wrong."""

import contextlib
import random
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import pytest
from fleet import named_by, patch, proceed, remove_maps, why, with_clock
from map_writer import MILLISECOND, SECOND, MappedJob
from support import eventually, job, job_command, read_until, run

HOUR, PAGE, MIB = 3600 * SECOND, 4096, 1 << 20
HISTORY = ["--history-dir", "history"]
FILE = Path("history/history.sqlite")
LATE = [("late_rank", "gpu1", [1])]
ERRORS = "ringside_agent_history_errors_total"


def rows(query, path=FILE):
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        return database.execute(query).fetchall()


def write_jobs(count, steps=4000, first_age=0):
    for age in range(first_age + count, first_age, -1):
        start = time.time_ns() - age * 1000 * SECOND
        MappedJob(start, steps, 245 * MILLISECOND, f"job{age}", late_rank=1).write(Path("run"))


def make_history(agent, *arguments, **plan):
    write_jobs(**plan)
    agent(*(arguments or HISTORY)).stop()
    remove_maps()


def bytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


@pytest.mark.one_thread
@pytest.mark.slow
def test_whichever_page_is_damaged_the_rest_is_kept_and_the_file_is_set_aside(agent):
    make_history(agent, count=2)
    shutil.copy(FILE, "whole")
    query = "SELECT process, block, packed FROM summaries"
    before = set(rows(query))
    roots = dict(rows("SELECT name, rootpage FROM sqlite_schema"))
    pick = random.Random(0)
    pages = [1, roots["summaries"], roots["summaries_by_user"], *pick.sample(range(20, 80), 3)]
    for page in pages:
        shutil.copy("whole", FILE)
        patch(FILE, (page - 1) * PAGE, pick.choice([bytes(PAGE), pick.randbytes(PAGE)]))
        damaged = FILE.read_bytes()
        running = agent(*HISTORY)
        # The agent finds a page damaged when it needs it.
        write_jobs(1, steps=10, first_age=5)
        eventually(
            lambda running=running: (
                why("--job", "job1") and why("--job", "job2") and "could be read" in running.said()
            )
        )
        running.stop()
        remove_maps()
        assert rows("PRAGMA integrity_check") == [("ok",)]
        after = {row for row in rows(query) if row[0] <= 6}
        assert after <= before
        assert len(after) > 0.9 * len(before)
        # A block that has lost a row would pass for whole.
        assert after == {row for row in before if row[1] in {block for _, block, _ in after}}
        aside = Path(f"{FILE}.damaged").read_bytes()
        assert aside[(page - 1) * PAGE : page * PAGE] == damaged[(page - 1) * PAGE : page * PAGE]
        report = why(*HISTORY, "--job", "job1")
        assert named_by(report) == LATE
        assert "its file was damaged" in report["file_problems"][0]["cause"]


def test_a_running_job_keeps_its_past_though_its_own_row_is_damaged(agent, spawn):
    process = spawn("init work wait")
    read_until(process, "work")
    running = agent(*HISTORY)
    eventually(lambda: rows("SELECT count(*) FROM summaries WHERE count > 0") != [(0,)])
    running.stop()
    before = set(rows("SELECT process, packed FROM summaries"))
    patch(FILE, PAGE, bytes(PAGE))
    running = agent(*HISTORY)
    eventually(lambda: "could be read" in running.said())
    running.stop()
    assert before <= set(rows("SELECT process, packed FROM summaries"))
    remove_maps()
    assert why(*HISTORY)["jobs"][0]["operations"][0]["count"] == 100


@pytest.mark.parametrize("harm", ["rm history/history.sqlite", ": >history/history.sqlite", "rm -r history"])
def test_a_file_that_is_deleted_or_emptied_is_counted_and_begun_anew(agent, harm):
    write_jobs(1, steps=100)
    running = agent(*HISTORY)
    run("sh", "-c", harm)
    running.when(lambda metrics: metrics.total(ERRORS) > 0)
    write_jobs(1, steps=100, first_age=1)
    running.stop()
    remove_maps()
    assert [one["name"] for one in why(*HISTORY)["jobs"]] == ["job1", "job2"]
    assert "may lack records" in why(*HISTORY, "--job", "job1")["file_problems"][0]["cause"]


def test_a_log_that_is_deleted_loses_nothing(agent):
    write_jobs(1, steps=100)
    running = agent(*HISTORY)
    remove_maps()
    Path(f"{FILE}-wal").unlink()
    eventually(lambda: FILE.stat().st_size > PAGE and Path(f"{FILE}-wal").exists())
    running.kill()
    assert named_by(why(*HISTORY)) == LATE


@pytest.mark.one_thread
@pytest.mark.unsanitized
def test_on_a_small_disk_it_makes_room_and_leaves_some(agent, mount):
    disk = mount("history", "-t", "tmpfs", "-o", "size=2m", "tmpfs")
    write_jobs(12)
    running = agent(*HISTORY)
    assert running.metrics().total(ERRORS) == 0
    assert shutil.disk_usage(disk).free > 0.2 * 2 * MIB
    remove_maps()
    assert named_by(why("--job", "job1")) == LATE


@pytest.mark.one_thread
@pytest.mark.unsanitized
def test_a_history_that_has_filled_its_disk_gets_going_again(agent, mount):
    make_history(agent, "--history-dir", "roomy", count=12, first_age=1)
    disk = mount("history", "-t", "tmpfs", "-o", f"size={bytes_in('roomy')}", "tmpfs")
    shutil.copy("roomy/history.sqlite", disk)
    assert shutil.disk_usage(disk).free == 0
    write_jobs(1)
    running = agent(*HISTORY)
    eventually(lambda: not why("--job", "job1")["file_problems"])
    running.stop()
    remove_maps()
    assert named_by(why(*HISTORY, "--job", "job1")) == named_by(why(*HISTORY, "--job", "job2")) == LATE


@pytest.mark.one_thread
@pytest.mark.unsanitized
def test_a_lower_size_shrinks_the_file(agent):
    make_history(agent, count=12)
    assert bytes_in("history") > 1.5 * MIB
    agent(*HISTORY, "--history-size", "1MiB").stop()
    assert MIB / 4 < bytes_in("history") <= MIB
    report = why(*HISTORY, "--job", "job1")
    assert (named_by(report), report["file_problems"]) == (LATE, [])


@pytest.mark.one_thread
@pytest.mark.parametrize("files", ["closed", "history.sqlite*", "history.sqlite history.sqlite-wal"])
def test_a_copy_on_a_read_only_disk_opens(agent, mount, files):
    write_jobs(1, steps=100)
    running = agent(*HISTORY)
    running.stop() if files == "closed" else running.kill()
    remove_maps()
    disk = mount("a disk?#%", "-t", "tmpfs", "tmpfs")
    run("sh", "-c", f'cd history && cp {files.replace("closed", "*")} "$0"', disk)
    run("mount", "-o", "remount,ro", disk)
    report = why("--history-dir", disk)
    assert (named_by(report), report["file_problems"]) == (LATE, [])


def stored_and_lost(running):
    metrics = running.metrics()
    ((stored,),) = rows("SELECT count(*) FROM processes")
    return stored, metrics.total("ringside_agent_history_lost_processes_total")


@pytest.mark.unsanitized
@pytest.mark.slow
def test_short_jobs_are_stored_and_those_that_are_missed_are_counted(agent):
    def run_jobs(count):
        run(
            "sh",
            "-c",
            f'seq {count} | xargs -P 4 -I N "$@" >/dev/null; true',
            "sh",
            *job_command("init finalize"),
        )

    Path("run").mkdir()
    running = agent(*HISTORY)
    run_jobs(300)
    eventually(lambda: sum(stored_and_lost(running)) == 300)
    stored, lost = stored_and_lost(running)
    running.process.send_signal(signal.SIGSTOP)
    run_jobs(100)
    running.process.send_signal(signal.SIGCONT)
    eventually(lambda: sum(stored_and_lost(running)) == 400)
    assert stored_and_lost(running)[1] - lost >= 60
    assert stored > 0


@pytest.mark.unsanitized
@pytest.mark.slow
def test_failed_writes_count_no_loss_twice_and_an_ended_job_comes_later(agent, mount, spawn, monkeypatch):
    disk = mount("history", "-t", "tmpfs", "-o", "size=4m", "tmpfs")
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(mount("run", "-t", "tmpfs", "-o", "size=64m", "tmpfs")))
    running = agent(*HISTORY)
    run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4096", code=1)
    # The small map wraps after three periods of 8 s.
    process = spawn("init work-forever wait")
    job("init-other work finalize")

    def written():
        (path,) = Path("run").glob(f"samples-{process.pid}-*")
        return int.from_bytes(path.read_bytes()[71152 + 2048 * 128 :][:8], "little")

    read_until(process, "work-forever")
    eventually(lambda: written() > 3200)
    proceed(process)
    failures = running.metrics().total(ERRORS)
    running.when(lambda metrics: metrics.total(ERRORS) > failures + 2)
    (disk / "filler").unlink()
    eventually(lambda: not why()["file_problems"] and rows("SELECT count(*) FROM processes") == [(2,)])
    lost = running.when(lambda metrics: metrics.total("ringside_agent_history_lost_summaries_total"))
    assert lost.total("ringside_agent_history_lost_summaries_total") == written() - 3072


@pytest.mark.unsanitized
def test_a_clock_that_is_set_back_hides_no_job(agent, spawn, monkeypatch):
    Path("clock").write_text("+0")
    clock = with_clock(file="clock")
    running = agent(*HISTORY, prefix=clock)
    monkeypatch.setenv("RINGSIDE_JOB", "ended")
    job("init-other work finalize")
    monkeypatch.setenv("RINGSIDE_JOB", "running")
    process = spawn("init work wait clock-back wait work hang-sending wait")
    read_until(process, "work")
    Path("later").write_text("-3600")
    Path("later").replace("clock")
    proceed(process, "clock-back")
    time.sleep(0.3)
    proceed(process, "hang-sending")

    def ask(*arguments):
        return why(*arguments, prefix=clock)

    assert [one["name"] for one in ask()["jobs"]] == ["running", "ended"]
    eventually(
        lambda: [one["kind"] for one in ask("--job", "running", "--from", "1m")["findings"]] == ["hang"]
    )
    running.stop()
    process.kill()
    remove_maps()
    assert ask(*HISTORY, "--job", "ended")["jobs"][0]["operations"][0]["count"] == 100
    assert ask(*HISTORY, "--job", "running")["findings"][0]["kind"] == "hang"
