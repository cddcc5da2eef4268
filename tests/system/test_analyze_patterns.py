"""Slow jobs whose cause is not one rank or link that is always slow."""

import time

import pytest
from simulation import Plan, generate
from support import RINGSIDE, analyze, job, run, simulate

# Steps of 120 ms, as pauses under 10 ms do not count.
SLOW_STEPS = {"compute": 30_000, "jitter": 0.02}

pytestmark = pytest.mark.one_thread


def found(*paths):
    return [(finding["kind"], finding["suspects"]) for finding in analyze(*paths or ["job"])["findings"]]


@pytest.mark.parametrize(("data", "gpu_timing"), [(2, True), (4, True), (2, False)])
def test_a_heavy_stage_is_one_imbalance_that_names_no_host(data, gpu_timing):
    simulate(gpu_timing=gpu_timing, data=data, stages=3, microbatches=4, steps=8, last_stage_load=1.5)
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("imbalance", list(range(2 * data, 3 * data)))
    assert (finding["rank"], finding["host"], finding["stage"]) == (None, None, 2)


@pytest.mark.unsanitized
def test_a_heavy_stage_keeps_its_cost_where_receives_may_hide_the_others_work(tmp_path):
    plan = {"gpu_timing": False, "data": 2, "stages": 4, "microbatches": 4, "steps": 12}
    even = generate(Plan(**plan), tmp_path / "even")
    heavy = generate(Plan(**plan, last_stage_load=1.5), tmp_path / "job")
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("imbalance", [6, 7])
    assert finding["cost_share"] == pytest.approx(1 - even / heavy, abs=0.03)


def test_the_first_rank_of_every_tensor_parallel_group_is_one_role():
    simulate(tensor=4, data=3, gpus_per_host=4, steps=8, slow_ranks=[0, 4, 8])
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"], finding["stage"]) == ("imbalance", [0, 4, 8], None)


@pytest.mark.parametrize("gpu_timing", [True, False])
def test_one_bad_worker_in_the_last_stage_is_no_imbalance(gpu_timing):
    simulate(gpu_timing=gpu_timing, data=2, stages=3, microbatches=4, steps=8, slow_ranks=[5])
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


@pytest.mark.parametrize("layout", [{"data": 3}, {"data": 2, "stages": 2}])
def test_pauses_among_few_like_ranks_are_found_at_their_size(layout, tmp_path):
    plan = SLOW_STEPS | layout | {"steps": 30}
    even = generate(Plan(**plan), tmp_path / "even")
    paused = generate(Plan(**plan, moving=True, stops_once=True, slow_by=60_000), tmp_path / "job")
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["pattern"]) == ("moving_straggler", "pauses")
    assert finding["cost_share"] == pytest.approx(1 - even / paused, abs=0.03)


@pytest.mark.unsanitized
@pytest.mark.parametrize("data", [1, 2])
def test_uneven_work_in_a_pipeline_is_found_at_its_size(data, tmp_path):
    plan = {"data": data, "stages": 4, "microbatches": 8, "compute": 30_000, "messages": 1, "steps": 60}
    even = generate(Plan(**plan, jitter=0), tmp_path / "even")
    uneven = generate(Plan(**plan, jitter=0.4), tmp_path / "job")
    report = analyze("job")
    (finding,) = report["findings"]
    assert finding["kind"] == "moving_straggler"
    assert finding["cost_share"] == pytest.approx(1 - even / uneven, abs=0.03)
    step = report["jobs"][0]["step_breakdown"]
    assert step["compute_ns"] == pytest.approx(16 * 30e6, rel=0.03)
    assert step["bubble_ns"] == pytest.approx(6 * 30e6, rel=0.25)
    assert step["best_ns"] == pytest.approx(even / 60 * 1000, rel=0.05)


def test_a_bad_host_is_named_beside_uneven_work():
    simulate(compute=30_000, jitter=0.3, data=8, steps=60, slow_ranks=[3], slow_by=12_000)
    assert sorted(found()) == [("late_rank", [3]), ("moving_straggler", [])]


@pytest.mark.parametrize("gpu_timing", [True, False])
def test_bubbles_warm_up_and_evaluation_are_no_finding(gpu_timing):
    simulate(**SLOW_STEPS, data=2, stages=4, warm_up=1e6, evaluate_every=6, gpu_timing=gpu_timing)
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
    assert finding["recurs_with_steps"]
    assert finding["every_ns"] == pytest.approx(3.8e9, rel=0.05)


def test_stops_before_a_receive_are_a_stall_though_no_other_arrival_there_is_seen():
    layout = {"tensor": 2, "data": 4, "stages": 2, "gpus_per_host": 2, "gpu_timing": False}
    fault = {"slow_ranks": [9], "slow_by": 2e6, "stops_once": True, "fault_steps": [4, 12]}
    simulate(**SLOW_STEPS | layout | fault, steps=20, seed=9725)
    assert found() == [("stall", [8, 9])]


@pytest.mark.unsanitized
def test_a_host_that_is_late_now_and_then_is_named_though_only_its_late_receives_are_seen():
    layout = {"tensor": 8, "data": 4, "stages": 2, "gpus_per_host": 8, "gpu_timing": False, "graphs": True}
    fault = {"slow_ranks": [17], "slow_part": "host", "slow_by": 5100, "fault_share": 0.377}
    simulate(**layout | fault, steps=30, jitter=0.01, clock_skew=1e6, clock_drift=5e-5, seed=10060)
    assert found() == [("late_rank", list(range(16, 24)))]


def test_a_late_host_is_named_in_a_stage_that_chance_makes_a_little_heavier():
    layout = {"tensor": 2, "data": 4, "stages": 2, "gpus_per_host": 2, "gpu_timing": True}
    simulate(**layout, steps=30, slow_ranks=[0], slow_part="host", slow_by=1500, seed=9702)
    assert found() == [("late_rank", [0])]


def test_long_stops_at_even_distances_are_not_taken_for_the_steps():
    fault = {"slow_ranks": [2], "slow_by": 5e6, "stops_once": True, "fault_steps": range(3, 40, 6)}
    simulate(**SLOW_STEPS | fault, data=2, stages=2, steps=40)
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"], finding["recurs_with_steps"]) == ("stall", [2], True)


@pytest.mark.unsanitized
def test_an_episode_is_found_whole_though_only_some_of_its_delays_are_as_long_as_a_stop(tmp_path):
    fault = {"slow_ranks": [2], "slow_by": 100_000, "stops_once": True, "fault_steps": range(100, 120)}
    even = generate(Plan(**SLOW_STEPS, steps=200), tmp_path / "even")
    late = generate(Plan(**SLOW_STEPS | fault, steps=200), tmp_path / "job")
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("late_rank", [2])
    assert finding["cost_share"] == pytest.approx(1 - even / late, abs=0.01)


def test_an_end_of_a_slow_link_is_late_too_if_that_costs_enough_beside_the_link():
    simulate(data=5, steps=30, slow_link=(1, 2), link_slowdown=40, slow_ranks=[2], slow_by=1000)
    assert found() == [("slow_link", [1, 2]), ("late_rank", [2])]


@pytest.mark.parametrize("data", [2, 3])
def test_one_of_two_or_three_ranks_that_is_late_now_and_then_is_found_at_its_size(data, tmp_path):
    plan = {"data": data, "steps": 16, "jitter": 0.01}
    even = generate(Plan(**plan), tmp_path / "even")
    late = generate(Plan(**plan, slow_ranks=[1], slow_by=1500, fault_steps=range(1, 16, 3)), tmp_path / "job")
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["suspects"]) == ("late_rank", [1])
    assert finding["cost_share"] == pytest.approx(1 - even / late, abs=0.03)


def test_a_few_stops_in_a_short_run_are_a_stall():
    simulate(**SLOW_STEPS, steps=20, slow_ranks=[1], slow_by=1e6, stops_once=True, fault_steps=[5, 11, 17])
    assert found() == [("stall", [1])]


@pytest.mark.parametrize("seed", range(3))
def test_two_hosts_that_pause_by_turns_are_a_moving_straggler(seed):
    simulate(**SLOW_STEPS, data=2, steps=41, moving=True, stops_once=True, slow_by=30_000, seed=seed)
    assert found() == [("moving_straggler", [])]


def test_the_rank_that_pauses_most_often_by_luck_is_not_named():
    layout = {"tensor": 2, "data": 4, "stages": 2, "gpus_per_host": 2, "tree": True, "gpu_timing": False}
    simulate(**SLOW_STEPS, **layout, steps=40, evaluate_every=10, moving=True, slow_by=18_000, seed=7057)
    assert found() == [("moving_straggler", [])]


def test_a_host_whose_ranks_are_all_late_is_one_finding():
    simulate(tensor=4, data=4, gpus_per_host=4, steps=8, slow_ranks=[4, 5, 6, 7])
    assert found() == [("late_rank", [4, 5, 6, 7])]


@pytest.mark.parametrize(("hosts", "slow"), [(5, (3,)), (12, (1, 3))])
def test_each_host_whose_links_are_all_slow_is_one_finding(hosts, slow):
    simulate(data=hosts, compute=100, slow_hosts=slow, link_slowdown=2.2)
    assert sorted(found()) == [("slow_link", [host]) for host in slow]


def test_a_rank_whose_proxy_ends_early_is_not_late_where_slow_links_blur_the_clocks():
    clocks = {"clock_skew": 1e6, "clock_drift": 5e-5}
    simulate(**clocks, data=5, steps=40, jitter=0.02, gpu_timing=False, slow_hosts=(3,), link_slowdown=8.7)
    assert found() == [("slow_link", [3])]


def test_an_episode_is_found_with_its_times_and_both_costs():
    simulate(steps=600, messages=1, slow_ranks=[2], fault_steps=range(300, 340), clock_skew=1e6)
    report = analyze("job")
    (finding,) = report["findings"]
    assert (finding["kind"], finding["rank"]) == ("late_rank", 2)
    assert finding["episode_cost_share"] == pytest.approx(0.32, abs=0.03)
    assert finding["cost_share"] == pytest.approx(0.03, abs=0.005)
    assert finding["to_unix_ns"] - finding["from_unix_ns"] == pytest.approx(40 * 12.5e6, rel=0.1)


def test_a_link_s_episode_is_found_with_its_times_and_both_costs():
    simulate(
        steps=300, messages=2, slow_link=(1, 2), link_slowdown=25, fault_steps=range(100, 120), clock_skew=1e6
    )
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["rank"], finding["peer"]) == ("slow_link", 1, 2)
    assert finding["episode_cost_share"] == pytest.approx(0.32, abs=0.04)
    assert finding["cost_share"] == pytest.approx(0.03, abs=0.005)
    assert finding["to_unix_ns"] - finding["from_unix_ns"] == pytest.approx(20 * 12.5e6, rel=0.1)


def test_a_brief_episode_of_a_plainly_slow_link_is_found_though_it_costs_a_tenth():
    simulate(steps=300, messages=2, slow_link=(1, 2), link_slowdown=7, fault_steps=range(100, 130))
    assert found() == [("slow_link", [1, 2])]


@pytest.mark.parametrize("fault", [{"slow_ranks": range(4)}, {"slow_hosts": range(4), "link_slowdown": 25}])
def test_all_slowing_together_is_told_with_its_moment_and_names_nobody(fault):
    simulate(steps=100, messages=2, fault_steps=range(60, 100), **fault)
    report = analyze("job")
    assert report["findings"] == []
    assert "all ranks slowed down together from" in report["cannot_tell"][0]["text"]
    slowdown = report["jobs"][0]["slowdown"]
    assert slowdown["from_unix_ns"] - report["jobs"][0]["start_unix_ns"] == pytest.approx(
        60 * 8.5e6, rel=0.03
    )
    assert slowdown["step_ns"] - slowdown["step_before_ns"] == pytest.approx(4e6, rel=0.1)


@pytest.mark.parametrize("plan", [{}, {"tensor": 4, "data": 1, "gpus_per_host": 4, "evaluate_every": 10}])
def test_the_baseline_compares_step_time_though_no_step_is_counted(plan):
    simulate("good", steps=9, **plan)
    simulate(steps=9, compute=3000, **plan)
    (change,) = [one for one in analyze("job", "--baseline", "good")["changes"] if one["table"] == "steps"]
    assert (change["before"], change["after"]) == pytest.approx((8.8e6, 12.9e6), rel=0.05)


def test_from_and_to_choose_a_part_of_the_run():
    simulate(steps=60, compute=20_000, slow_ranks=[2], slow_by=10_000, fault_steps=range(30, 60))
    began = analyze("job")["jobs"][0]["start_unix_ns"] / 1e9
    turn = began + 30 * 0.0826
    assert found("job", "--to", turn - 0.1) == []
    (finding,) = analyze("job", "--from", time.strftime("%Y-%m-%dt%H:%M:%Sz", time.gmtime(turn + 1)))[
        "findings"
    ]
    assert (finding["rank"], finding["cost_share"]) == (2, pytest.approx(0.32, abs=0.03))
    assert "the files go from 20" in run(RINGSIDE, "analyze", "job", "--to", began - 5, code=1).stderr
    assert "before --to" in run(RINGSIDE, "analyze", "job", "--from", "5m", "--to", "10m", code=2).stderr
    assert "'15' is not a time" in run(RINGSIDE, "analyze", "job", "--from", "15", code=2).stderr


def test_a_time_of_day_is_the_latest_such_and_a_duration_is_that_long_ago():
    job("init start work stop finalize")
    nearly_a_day_ago = time.strftime("%H:%M", time.localtime(time.time() + 600))
    for moment in (" 15M ", nearly_a_day_ago):
        assert analyze("out", "--from", moment)["jobs"][0]["operations"][0]["count"] == 100
        assert (
            "no job has records of that time"
            in run(RINGSIDE, "analyze", "out", "--to", moment, code=1).stderr
        )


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
