"""Which failure was first, from made-up maps of hosts whose clocks differ by minutes."""

import dataclasses
import random
import signal
import time
from pathlib import Path

import pytest
from fleet import named_by, start_cluster, why, with_token
from map_writer import MILLISECOND, SECOND, End, MappedJob
from remote_write import free_address
from support import RINGSIDE, analyze, run

pytestmark = pytest.mark.one_thread


def after(milliseconds, **fields):
    return End(milliseconds * MILLISECOND, **fields)


def killed(milliseconds, number=signal.SIGKILL, **fields):
    return after(milliseconds, wait_status=number, **fields)


# They all wait in an all-reduce until then.
VICTIM = killed(8000, signal.SIGABRT)
ENDED_BY_LAUNCHER = killed(8300, signal.SIGTERM)


def ended_job(ends, others, seed=0, **options):
    """Ranks 0 and 1 are on the first of three hosts."""
    job = MappedJob(
        time.time_ns() - 3600 * SECOND, steps=20, gpus=2, ends=lambda rank: ends.get(rank, others), **options
    )
    pick = random.Random(seed)
    for host in range(job.hosts):
        offset = pick.randint(-600, 600) * SECOND
        dataclasses.replace(job, start=job.start + offset, clock_offset=offset).write(Path("run"), host)
    report = analyze("run")
    crashes = [(one["how"], one["suspects"]) for one in report["findings"] if one["kind"] == "crash"]
    return report["jobs"][0]["ending"], crashes


CASES = {
    "an exception": ({3: after(900, exception="KeyError", wait_status=1 << 8)}, VICTIM, ("exception", [3])),
    "a victim's exception comes to its end first": (
        {
            3: after(3000, exception="KeyError", raised=10),
            0: after(1500, exception="DistBackendError", raised=1400),
        },
        VICTIM,
        ("exception", [3]),
    ),
    "a later failure of another kind": (
        {3: killed(0, signal.SIGSEGV), 0: after(2000, exception="BrokenPipeError", raised=2000)},
        VICTIM,
        ("signal", [3]),
    ),
    "SIGKILL, and then SIGTERM for all": ({2: killed(0)}, killed(10, signal.SIGTERM), ("signal", [2])),
    "SIGKILL on a host, and SIGTERM for the others": (
        dict.fromkeys([2, 3], killed(0)),
        killed(10, signal.SIGTERM, error=5),
        ("signal", [2, 3]),
    ),
    "an exit, where all handle SIGTERM": (
        {2: after(0, wait_status=3 << 8, handled_sigterm=True)},
        after(200, wait_status=143 << 8, handled_sigterm=True),
        ("exit", [2]),
    ),
    "SIGKILL, and then for all": ({2: killed(0), 3: killed(30, alive=25)}, killed(30), ("signal", [2])),
    "SIGKILL on a whole host": ({2: killed(0), 3: killed(0)}, VICTIM, ("signal", [2, 3])),
    "one pod is evicted": (dict.fromkeys([4, 5], killed(0, signal.SIGTERM)), VICTIM, ("signal", [4, 5])),
    "no signal is on record": ({2: after(0), 3: after(100)}, after(8000), ("unknown", [2, 3])),
    "both ends of a link": (
        {1: killed(8000, signal.SIGABRT, error=0), 2: killed(7000, signal.SIGABRT, error=900)},
        killed(9000, signal.SIGABRT, error=8500),
        ("signal", [1, 2]),
    ),
    "errors that follow the abort at one end of a link": (
        dict.fromkeys([1, 2], killed(4000, signal.SIGABRT, error=0, aborted=1800)),
        killed(9000, signal.SIGABRT, error=1700),
        ("signal", [1, 2]),
    ),
    "errors that follow a death": ({5: killed(0)}, killed(900, signal.SIGABRT, error=30), ("signal", [5])),
    "scancel": ({0: killed(0, signal.SIGTERM)}, killed(700, signal.SIGTERM), "cancelled"),
    "scancel reaches one host first": (
        dict.fromkeys([0, 1], killed(0, signal.SIGTERM)),
        killed(700, signal.SIGTERM, error=100),
        "cancelled",
    ),
    "SIGKILL reaches one host first": (dict.fromkeys([0, 1], killed(0)), killed(1500), "cancelled"),
    "a time limit, which some ranks ignore": ({0: killed(0, signal.SIGTERM)}, killed(30_000), "cancelled"),
    "a launcher kills one by one": (
        {rank: killed(300 * rank, alive=300 * rank - 10, handled_sigterm=True) for rank in range(6)},
        None,
        "cancelled",
    ),
    "handlers exit with 1": (
        {1: after(20_000, wait_status=1 << 8, handled_sigterm=True)},
        after(0, wait_status=1 << 8, handled_sigterm=True),
        "cancelled",
    ),
    "a timeout that first aborts": (
        dict.fromkeys([0, 1], killed(300, signal.SIGABRT, aborted=200)),
        VICTIM,
        "failed",
    ),
    "timeouts": ({0: VICTIM, 2: VICTIM, 4: VICTIM}, ENDED_BY_LAUNCHER, "failed"),
    "timeouts, with no signal on record": (dict.fromkeys([0, 1], after(8000)), after(13_000), "unknown"),
    "all end at once, with no signal on record": ({}, after(0), "unknown"),
    "a clean end": ({0: after(60_000, wait_status=0)}, after(0, wait_status=0), "finished"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_failure_is_found_by_cause(case):
    ends, others, expected = CASES[case]
    is_crash = isinstance(expected, tuple)
    assert ended_job(ends, others, seed=len(case)) == (("failed", [expected]) if is_crash else (expected, []))


def test_an_end_that_is_not_on_record_is_no_all_clear():
    ended_job({}, after(0))
    assert "why the job ended" in run(RINGSIDE, "analyze", "run", "--fail-on", "crash", code=4).stdout


def test_a_link_is_named_with_both_ends_and_their_errors():
    ended_job(*CASES["both ends of a link"][:2])
    crash = analyze("run")["findings"][0]
    assert (crash["host"], crash["peer_host"]) == ("gpu0", "gpu1")
    assert [reason["nccl_error"] for reason in crash["because"]] == [End.ERROR] * 2


@pytest.mark.parametrize("missing", range(6))
def test_a_missing_map_moves_no_blame(missing):
    ended_job({5: killed(0)}, killed(900, signal.SIGABRT, error=30))
    next(Path("run").glob(f"samples-{1000 + missing}-*")).unlink()
    crashes = [one["suspects"] for one in analyze("run")["findings"] if one["kind"] == "crash"]
    assert crashes == ([] if missing == 5 else [[5]])


def test_a_host_that_is_down_after_the_others_timed_out_was_lost(agent):
    job = MappedJob(time.time_ns() - 600 * SECOND, steps=20, ends=lambda _: VICTIM)
    hosts = [*start_cluster(agent, job, hosts=(0, 1)), free_address()]
    report = why("--hosts", ",".join(hosts), *with_token())
    assert named_by(report) == [("crash", "127.0.0.1", [2])]
    assert report["findings"][0]["how"] == "host_lost"


@pytest.mark.parametrize("seed", range(3))
def test_an_ending_that_holds_anything_crashes_nothing(seed):
    ended_job({}, VICTIM)
    pick = random.Random(seed)
    for path in Path("run").iterdir():
        path.write_bytes(
            path.read_bytes()[: -End.BYTES] + pick.choice([pick.randbytes(End.BYTES), b"\x7f" * End.BYTES])
        )
    assert analyze("run", "--html", "page.html")["jobs"]
    run(RINGSIDE, "status", "run")


def test_ranks_that_wait_for_an_interrupted_one_are_no_hang():
    assert ended_job({3: after(50, exception="KeyboardInterrupt", wait_status=signal.SIGINT)}, VICTIM) == (
        "cancelled",
        [],
    )
    assert [one["suspects"] for one in analyze("run")["findings"] if one["rank"] is not None] == []


def test_a_job_is_not_called_cancelled_if_a_rank_is_unseen():
    ended_job({}, killed(0, signal.SIGTERM))
    next(Path("run").glob("samples-1005-*")).unlink()
    assert analyze("run")["jobs"][0]["ending"] == "unknown"


def test_an_exception_of_all_the_ranks_of_a_job_on_one_host_names_no_host():
    raised = after(900, exception="KeyError", wait_status=1 << 8)
    MappedJob(time.time_ns() - 600 * SECOND, steps=20, hosts=1, gpus=2, ends=lambda _: raised).write(
        Path("run")
    )
    assert named_by(analyze("run"))[0] == ("crash", None, [0, 1])
