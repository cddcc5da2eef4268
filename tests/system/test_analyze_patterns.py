"""Slow jobs whose cause is not one rank or link that is always slow."""

import pytest
from support import RINGSIDE, analyze, run, simulate

# Steps of 120 ms, as pauses under 10 ms do not count.
SLOW_STEPS = {"compute": 30_000, "jitter": 0.02}


def found(*paths):
    return [(finding["kind"], finding["suspects"]) for finding in analyze(*paths or ["job"])["findings"]]


@pytest.mark.parametrize("data", [2, 4])
def test_a_heavy_stage_is_one_imbalance_that_names_no_host(data):
    simulate(data=data, stages=3, microbatches=4, steps=8, last_stage_load=1.5)
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("imbalance", list(range(2 * data, 3 * data)))
    assert (finding["rank"], finding["host"], finding["stage"]) == (None, None, 2)


def test_one_bad_worker_in_the_last_stage_is_no_imbalance():
    simulate(data=2, stages=3, microbatches=4, steps=8, slow_ranks=[5])
    assert found() == [("late_rank", [5])]


@pytest.mark.parametrize(
    ("plan", "pattern"),
    [({"moving": True, "slow_by": 10_000}, "pauses"), ({"jitter": 0.35, "data": 24}, "spread")],
)
def test_a_straggler_that_moves_names_nobody(plan, pattern):
    simulate(**SLOW_STEPS | {"data": 8} | plan)
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["rank"], finding["suspects"]) == ("moving_straggler", None, [])
    assert finding["pattern"] == pattern


def test_a_pipeline_s_bubble_is_no_moving_straggler():
    simulate(**SLOW_STEPS, data=4, stages=4)
    assert found() == []


def test_a_stall_names_its_rank_and_not_those_that_waited_for_it():
    steps = [5, 15, 25]
    simulate(
        **SLOW_STEPS,
        data=3,
        stages=2,
        steps=30,
        slow_ranks=[4],
        slow_by=2e6,
        stops_once=True,
        fault_steps=steps,
    )
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"], finding["grows"]) == ("stall", [4], False)
    lengths = [stop["to_unix_ns"] - stop["from_unix_ns"] for stop in finding["stops"]]
    assert lengths == pytest.approx([2e9] * 3, rel=0.05)
    assert finding["every_ns"] == pytest.approx(3.8e9, rel=0.05)


def test_a_host_whose_ranks_are_all_late_is_one_finding():
    simulate(tensor=4, data=4, gpus_per_host=4, steps=8, slow_ranks=[4, 5, 6, 7])
    assert found() == [("late_rank", [4, 5, 6, 7])]


@pytest.mark.parametrize(("hosts", "slow"), [(5, (3,)), (12, (1, 3))])
def test_each_host_whose_links_are_all_slow_is_one_finding(hosts, slow):
    simulate(data=hosts, compute=100, slow_hosts=slow, link_slowdown=2.2)
    assert sorted(found()) == [("slow_link", [host]) for host in slow]


def test_an_episode_is_found_with_its_times_and_both_costs():
    simulate(steps=600, messages=1, slow_ranks=[2], fault_steps=range(300, 340), clock_skew=1e6)
    report = analyze("job")
    (finding,) = report["findings"]
    assert (finding["kind"], finding["rank"]) == ("late_rank", 2)
    assert finding["episode_cost_share"] == pytest.approx(0.32, abs=0.03)
    assert finding["cost_share"] == pytest.approx(0.03, abs=0.005)
    assert finding["to_unix_ns"] - finding["from_unix_ns"] == pytest.approx(40 * 12.5e6, rel=0.1)


def test_the_newest_job_comes_first_and_one_can_be_chosen():
    simulate(seed=1, slow_ranks=[1], slow_by=3000)
    simulate(seed=2, slow_ranks=[2])
    assert found() == [("late_rank", [2]), ("late_rank", [1])]
    assert found("job", "--job", "job1") == [("late_rank", [1])]
    assert "there is 'job1', 'job2'" in run(RINGSIDE, "analyze", "job", "--job", "job3", code=1).stderr


@pytest.mark.parametrize(("kinds", "code"), [("any", 3), ("hang,Late_Rank", 3), ("hang", 0), ("late", 2)])
def test_fail_on_sets_the_exit_code(kinds, code):
    simulate(slow_ranks=[2])
    assert bool(run(RINGSIDE, "analyze", "--fail-on", kinds, "job", code=code).stdout) == (code != 2)
