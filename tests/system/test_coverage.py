"""An all-clear covers only what was seen."""

import contextlib
import sqlite3
import time
from pathlib import Path

import pytest
from fleet import proceed, remove_maps, start_cluster, why, with_token
from map_writer import SECOND, MappedJob
from remote_write import free_address
from support import RINGSIDE, analyze, eventually, read_until, run

HISTORY = ["--history-dir", "history"]
BLOCK = 16

pytestmark = pytest.mark.one_thread


@pytest.fixture
def start():
    """Unix seconds, an hour ago, at which a block of the history begins."""
    return int(time.time() - 3600) // BLOCK * BLOCK


def keep_only_in_history(agent):
    agent(*HISTORY).stop()
    remove_maps()


def exit_code(kind, *arguments):
    return run(RINGSIDE, "why", "--fail-on", kind, *arguments, code=None).returncode


def doubts_of(report):
    return " ".join(doubt["text"] for doubt in report["cannot_tell"])


def test_an_all_clear_names_its_ranks_and_its_time(start):
    job = MappedJob(start * SECOND, steps=300)
    job.write(Path("run"))
    whole, part = why(), why("--from", start + 10, "--to", start + 20)
    assert "That covers ranks 0-2 from " in whole["all_clear"]
    assert whole["jobs"][0]["coverage"] == analyze("run")["jobs"][0]["coverage"]
    for report, period in ((whole, (0, 30)), (part, (10, 20))):
        coverage = report["jobs"][0]["coverage"]
        assert (coverage["ranks"], coverage["unrecorded"]) == ([0, 1, 2], [])
        times = [coverage[key] / SECOND - start for key in ("from_unix_ns", "to_unix_ns")]
        assert times == pytest.approx(period, abs=0.2)
    assert exit_code("any") == 0


def test_time_that_the_history_lacks_is_no_all_clear(agent, start):
    MappedJob(start * SECOND, steps=640).write(Path("run"))
    keep_only_in_history(agent)
    with contextlib.closing(sqlite3.connect("history/history.sqlite")) as database, database:
        database.execute(
            "DELETE FROM summaries WHERE block = ? AND process = (SELECT id FROM processes WHERE pid = 1001)",
            [start // BLOCK + 1],
        )
    report = why(*HISTORY)
    assert "all_clear" not in report
    assert "16.00 s of the run, because this verdict has no records of rank 1 " in doubts_of(report)
    gap = {"from_unix_ns": (start + BLOCK) * SECOND, "to_unix_ns": (start + 2 * BLOCK) * SECOND}
    assert report["jobs"][0]["coverage"]["unrecorded"] == [gap]
    assert [exit_code(kind, *HISTORY) for kind in ("any", "late_rank", "hang")] == [4, 4, 0]
    assert exit_code("any", *HISTORY, "--from", start + 2 * BLOCK + 1) == 0


def test_time_in_which_a_job_did_nothing_is_not_lost(agent, start):
    MappedJob(start * SECOND, steps=700, first_kept_step=600).write(Path("run"))
    keep_only_in_history(agent)
    assert why(*HISTORY)["jobs"][0]["coverage"]["unrecorded"] == []


def test_a_history_that_ends_while_its_job_runs_is_no_all_clear(agent, spawn):
    process = spawn("init work wait work finalize")
    read_until(process, "work")
    running = agent(*HISTORY)
    eventually(lambda: why()["jobs"][0]["operations"])
    running.stop()
    proceed(process)
    assert "history ends" not in doubts_of(why(*HISTORY))
    remove_maps()
    assert "the history ends there while the job was running" in doubts_of(why(*HISTORY))


def test_a_silent_host_could_have_had_any_finding(agent, start):
    addresses = start_cluster(agent, MappedJob(start * SECOND, late_rank=1))
    asking = ["--job", "train", *with_token(), "--hosts"]
    assert exit_code("hang", *asking, ",".join(addresses)) == 0
    without_one = ",".join([*addresses[:2], free_address()])
    assert [exit_code(kind, *asking, without_one) for kind in ("hang", "late_rank")] == [4, 3]


@pytest.mark.unsanitized
def test_the_time_between_two_traces_is_not_said_to_be_covered(nccl):
    calls = " ".join(
        f"--call ringside_trace_{what}@{at}"
        for what, at in (("start", 2), ("stop", 22), ("start", 42), ("stop", 62))
    )
    nccl(f"--no-check --bytes 4K --compute-us 20000 --iters 64 {calls}")
    (gap,) = analyze("out")["jobs"][0]["coverage"]["unrecorded"]
    assert gap["to_unix_ns"] - gap["from_unix_ns"] > 0.3 * SECOND
