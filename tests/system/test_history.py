"""What the agent keeps on its disk."""

import contextlib
import os
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from fleet import named_by, proceed, remove_maps, why
from map_writer import MILLISECOND, SECOND, MappedJob
from support import RINGSIDE, eventually, read_until, run
from users import ALICE, BOB

HOUR = 3600 * SECOND
HISTORY = ["--history-dir", "history"]
LATE = [("late_rank", "gpu1", [1])]


def rows(query, folder="history"):
    with contextlib.closing(sqlite3.connect(f"{folder}/history.sqlite", timeout=60)) as database, database:
        return database.execute(query).fetchall()


def count_of_operations(*arguments):
    return sum(row["count"] for row in why(*arguments)["jobs"][0]["operations"])


@pytest.mark.one_thread
def test_last_nights_fault_is_told_with_its_times_and_other_hours_are_clear(agent):
    start = time.time_ns() - 9 * HOUR
    job = MappedJob(start, steps=3600, step_time=SECOND, late_rank=1, late_steps=range(600, 900))
    job.write(Path("run"))
    agent(*HISTORY).kill()
    remove_maps()
    agent(*HISTORY)
    (finding,) = why()["findings"]
    assert (finding["kind"], finding["host"]) == ("late_rank", "gpu1")
    assert [
        round((finding[key] - start) / SECOND) for key in ("from_unix_ns", "to_unix_ns")
    ] == pytest.approx([600, 900], abs=2)
    second = start // SECOND
    assert named_by(why("--from", second + 700, "--to", second + 760)) == LATE
    assert "all_clear" in why("--from", second + 1000)


def test_a_restart_after_a_kill_neither_loses_nor_repeats(agent, spawn):
    process = spawn("init work wait work finalize")
    read_until(process, "work")
    first = agent(*HISTORY)
    eventually(lambda: rows("SELECT count(*) FROM summaries WHERE count > 0") != [(0,)])
    first.kill()
    proceed(process)
    agent(*HISTORY).stop()
    assert rows("SELECT sum(count) FROM summaries") == rows("SELECT next_summary FROM processes")
    remove_maps()
    assert count_of_operations(*HISTORY) == 200


@pytest.mark.one_thread
def test_what_is_over_a_week_old_goes(agent):
    for days, name in ((6, "recent"), (8, "old")):
        MappedJob(time.time_ns() - days * 24 * HOUR, name=name).write(Path("run"))
    agent(*HISTORY).stop()
    remove_maps()
    assert [job["name"] for job in why(*HISTORY)["jobs"]] == ["recent"]


@pytest.mark.unsanitized
@pytest.mark.skipif(os.getuid() != 0, reason="needs root, for other users' files")
@pytest.mark.one_thread
def test_a_full_budget_thins_the_past_of_the_user_who_has_most(agent):
    now = time.time_ns()
    jobs = [(BOB, MappedJob(now - 20 * HOUR, name="small", late_rank=1))]
    for age in range(15, 0, -1):
        jobs.append(
            (ALICE, MappedJob(now - age * 1000 * SECOND, 4000, 245 * MILLISECOND, f"big{age}", late_rank=1))
        )
    for user, job in jobs:
        for path in job.write(Path("run")):
            os.chown(path, user, user)
    agent(*HISTORY, "--history-size", "2MiB").stop()
    remove_maps()
    assert 1 << 20 < sum(path.stat().st_size for path in Path("history").iterdir()) <= 2 << 20
    assert count_of_operations(*HISTORY, "--job", "small") == 100
    reports = [why(*HISTORY, "--job", name) for name in ("big15", "big5", "big1")]
    assert [named_by(report) for report in reports] == [LATE] * 3
    old, middle, new = (report["jobs"][0]["summarized_ns"] for report in reports)
    assert old < middle < new


@pytest.mark.one_thread
def test_a_full_disk_is_shown_and_the_history_catches_up(agent, mount, spawn):
    disk = mount("disk", "-t", "tmpfs", "-o", "size=2m", "tmpfs")
    running = agent("--history-dir", disk / "history")
    run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4096", code=1)
    read_until(spawn("init work wait"), "work")
    running.when(lambda metrics: metrics.total("ringside_agent_history_errors_total") > 0)
    assert any("not being written" in problem["cause"] for problem in why()["file_problems"])
    (disk / "filler").unlink()
    eventually(lambda: not why()["file_problems"])
    running.stop()
    remove_maps()
    assert count_of_operations("--history-dir", disk / "history") == 100


def test_a_newer_history_or_another_agents_is_left_alone(agent):
    running = agent(*HISTORY)
    assert "another agent" in run(RINGSIDE, "agent", "--listen", "0", *HISTORY, code=1).stderr
    running.stop()
    rows("PRAGMA user_version = 3")
    shutil.copy("history/history.sqlite", "before")
    assert "newer Ringside" in run(RINGSIDE, "agent", "--listen", "0", *HISTORY, code=1).stderr
    assert Path("before").read_bytes() == Path("history/history.sqlite").read_bytes()
