"""Brief faults of a long or busy job, from its digests and from the summaries that are kept around them."""

import random
import re
from pathlib import Path

import pytest
from fleet import named_by, patch, remove_maps, why
from long_runs import ALL, Fault, LongJob, episode, stall
from map_writer import DIGEST, MOST_DIGESTS, SECOND, End
from support import BUILD, RINGSIDE, analyze, run

pytestmark = pytest.mark.one_thread
HISTORY = ["--history-dir", "history"]


def played(*arguments, **options):
    job = LongJob(*arguments, **options)
    job.play(BUILD / "test-bin/long-job", Path())
    return job


def assert_shows_all(job, report):
    assert [fault for fault in job.faults if fault.rank != ALL and not job.shows(report, fault)] == []
    assert job.innocent_in(report) == []


@pytest.mark.unsanitized
@pytest.mark.parametrize("rate", [5, 500, 10_000])
def test_each_episode_of_a_rank_is_found_at_any_rate_with_no_agent(rate):
    job = played(400, rate, [stall(1, 60), episode(2, 120), episode(2, 240)], has_stamps=rate < 1000)
    report = why()
    assert_shows_all(job, report)
    assert [one["kind"] for one in report["jobs"][0]["episodes"]] == ["stall", "late_rank", "late_rank"]
    assert {finding["cost_basis"] for finding in report["findings"]} == {"measured"}


def test_the_episodes_are_listed_and_step_time_is_drawn_over_the_whole_life():
    job = played(
        3000, 50, [episode(3, 100), stall(0, 1500), Fault(ALL, 600, 3000, stop=20, every=600)], block_in=64
    )
    report = why("--html", "page.html")
    assert_shows_all(job, report)
    assert named_by(analyze("run")) == named_by(report)
    points = report["jobs"][0]["step_time"]["timeline"]
    ends = [(points[0]["from_unix_ns"] - job.start) / SECOND, (points[-1]["to_unix_ns"] - job.start) / SECOND]
    assert ends == pytest.approx([0, 3000], abs=10)
    slowest = max(points, key=lambda point: point["mean_ns"])
    assert 98 < (slowest["from_unix_ns"] - job.start) / SECOND < 130
    assert slowest["mean_ns"] == pytest.approx(SECOND / 0.9, rel=0.03)
    table = run(RINGSIDE, "why").stdout.partition("Episodes, in order")[2]
    assert re.findall(r"(\w+) +rank (\d) on host", table) == [("late_rank", "3"), ("stall", "0")]
    first = job.start // SECOND
    assert named_by(why("--from", first + 1400, "--to", first + 1600)) == [("stall", "gpu0", [0])]


@pytest.mark.unsanitized
@pytest.mark.parametrize("jitter", [0.01, 0.15])
def test_a_healthy_job_has_no_episode_in_hours(jitter):
    played(20_000, 50, [Fault(ALL, 900, 20_000, stop=10, every=900)], jitter=jitter, block_in=64, seed=7)
    report = why()
    assert [one for one in report["jobs"][0]["episodes"] if one["kind"] != "moving_straggler"] == []
    assert report["cannot_tell"] == []


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed", range(3))
def test_episodes_are_found_where_step_time_wanders_by_as_much_as_they_cost(seed):
    job = played(600, 500, [episode(1, 100), episode(3, 300)], step=0.05, wander=0.15, block_in=64, seed=seed)
    report = why()
    assert_shows_all(job, report)
    assert [finding["cost_basis"] for finding in report["findings"]] == ["estimated"] * 2


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed", range(4))
def test_uneven_batches_give_no_rank_an_episode(seed):
    played(300, 20, ranks=8, step=1, jitter=0.25, seed=seed)
    assert [one["suspects"] for one in why()["findings"] if one["kind"] == "late_rank"] == []


@pytest.mark.unsanitized
def test_a_hiccup_in_the_summaries_names_nobody():
    played(100, 100, [episode(2, 90, length=1.6, cost=0.4)], step=0.04)
    assert why()["findings"] == []


@pytest.mark.unsanitized
def test_short_stops_that_recur_are_counted():
    job = played(60, 500, [Fault(2, 10, 38.8, stop=0.09, every=0.8)], step=0.02)
    report = why()
    assert_shows_all(job, report)
    assert [finding["stop_count"] for finding in report["findings"]] == [36]


@pytest.mark.unsanitized
def test_a_stall_is_not_lost_among_its_ranks_checkpoints():
    played(9000, 50, [Fault(0, 300, 9000, stop=5, every=300), stall(0, 1000)], jitter=0, block_in=64)
    assert [(one["suspects"], one["stop_count"], one["recurs_with_steps"]) for one in why()["findings"]] == [
        ([0], 29, True),
        ([0], 1, False),
    ]


@pytest.mark.unsanitized
def test_an_episode_inside_a_slowdown_of_all_is_found():
    job = played(3000, 50, [Fault(ALL, 1000, 3000, work_added=0.3), episode(1, 2000, cost=0.2)], block_in=64)
    report = why()
    assert named_by(report) == [("late_rank", "gpu1", [1])]
    assert (report["jobs"][0]["slowdown"]["from_unix_ns"] - job.start) / SECOND == pytest.approx(1000, abs=4)


@pytest.mark.unsanitized
def test_a_full_history_keeps_the_summaries_that_digests_cannot_replace():
    faults = [Fault(3, 200, 230, wire_added=0.3), episode(1, 400)]
    job = played(2400, 200, faults, history_bytes=24 << 20, block_in=2)
    remove_maps()
    report = why(*HISTORY)
    assert report["jobs"][0]["summarized_ns"] < 400 * SECOND
    assert_shows_all(job, report)
    assert [finding.get("part") for finding in report["findings"]] == [None, "host"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("blind_spot", ["no map of the culprit", "no stamps on NVLink hosts"])
def test_a_delay_whose_culprit_is_not_seen_names_nobody_and_is_no_all_clear(blind_spot):
    is_missing = blind_spot == "no map of the culprit"
    played(400, 500, [stall(3, 60), episode(3, 120)], gpus_per_host=2, has_stamps=is_missing)
    if is_missing:
        max(Path("run").glob("samples-*"), key=lambda path: int(path.name.split("-")[1])).unlink()
    report = why("--fail-on", "any", code=4)
    assert report["findings"] == []
    assert [(one["kind"], round(one["cost_ns"] / SECOND)) for one in report["jobs"][0]["episodes"]] == [
        (None, 1),
        (None, 3),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_digests_that_hold_anything_crash_nothing(seed):
    played(300, 5, [stall(1, 60), episode(2, 120)], seed=seed)
    pick = random.Random(seed)
    for path in Path("run").glob("samples-*"):
        first = path.stat().st_size - End.BYTES - MOST_DIGESTS * DIGEST.size
        for _ in range(300):
            wild = pick.choice(
                [b"\xff" * 8, b"\xff" * 7 + b"\x7f", bytes(8), pick.randbytes(8), pick.randbytes(4)]
            )
            patch(path, first + pick.randrange(0, 120 * DIGEST.size, 8), wild)
    assert why("--html", "page.html")["jobs"]


@pytest.mark.unsanitized
def test_a_stall_in_a_gap_is_named_under_real_nccl_when_the_summaries_have_gone(nccl, mount, monkeypatch):
    small = mount("shm", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
    monkeypatch.setenv("RINGSIDE_RUN_DIR", str(small / "ringside"))
    stop = "--slow-rank 1 --slow-us 1000000 --once --fault-from 40 --fault-until 41"
    nccl(f"--no-check --bytes 4K --comms 2 --in-flight 10 --iters 900 {stop}", gpus_per_node=1)
    (finding,) = (one for one in why()["findings"] if one["kind"] == "stall")
    assert (finding["suspects"], finding["cost_ns"]) == ([1], pytest.approx(SECOND, rel=0.2))
