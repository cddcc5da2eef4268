"""Late ranks, slow links and the tables, on simulated jobs."""

import statistics

import pytest
from simulation import Plan, generate
from support import RINGSIDE, Trace, analyze, job, rewrite, run, shift_clock, simulate, verdict

pytestmark = pytest.mark.one_thread
THREE_WAYS = {"tensor": 2, "data": 3, "stages": 2, "gpus_per_host": 2, "steps": 8}


def doubts(report):
    return " ".join(doubt["text"] for doubt in report["cannot_tell"])


@pytest.mark.parametrize(
    "plan",
    [
        {},
        {"data": 7, "tree": True},
        {"graphs": True},
        {"gpu_timing": False},
        THREE_WAYS,
    ],
    ids=["rings", "trees", "graphs", "no GPU timing", "a pipeline"],
)
def test_a_healthy_job_has_no_finding(plan):
    simulate(**plan, jitter=0.1, clock_skew=1e6, clock_drift=1e-4)
    report = analyze("job")
    assert (report["findings"], report["cannot_tell"]) == ([], [])


@pytest.mark.parametrize("stages", [2, 4])
@pytest.mark.parametrize("gpu_timing", [True, False])
def test_a_pipelines_bubble_is_no_finding(stages, gpu_timing):
    simulate(data=1, stages=stages, gpu_timing=gpu_timing)
    assert verdict("job") == []


@pytest.mark.parametrize("gpu_timing", [True, False])
@pytest.mark.parametrize("part", ["host", "gpu"])
def test_a_late_rank_is_named_with_its_part_its_lateness_and_its_cost(part, gpu_timing, tmp_path):
    healthy = generate(Plan(jitter=0.005), tmp_path / "healthy")
    faulty = generate(
        Plan(jitter=0.005, slow_ranks=[2], slow_part=part, gpu_timing=gpu_timing), tmp_path / "job"
    )
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["rank"], finding["host"], finding["part"]) == (
        "late_rank",
        2,
        "gpu-2",
        part,
    )
    assert finding["late_ns"] == pytest.approx(4e6, rel=0.02)  # four times a step, by 1 ms
    assert finding["cost_share"] == pytest.approx(1 - healthy / faulty, abs=0.01)


def test_the_findings_come_first_and_read_as_a_sentence():
    simulate(slow_ranks=[2], jitter=0)
    lines = run(RINGSIDE, "analyze", "job").stdout.splitlines()
    assert lines[0] == (
        "late_rank: rank 2 on host gpu-2 arrives 4.00 ms late in 100% of AllReduces, "
        "which costs 32% of the run."
    )
    assert any(line.startswith("  Check that GPU") for line in lines[1:6])
    assert [line.split()[0] for line in lines if line.isupper() or "GB/s" in line] == [
        "FUNCTION",
        "RANKS",
        "STEP",
    ]


def test_a_rank_that_waited_in_another_communicator_is_a_victim():
    simulate(tensor=4, data=4, gpus_per_host=4, steps=8, slow_ranks=[6])
    (finding,) = analyze("job")["findings"]
    assert (finding["rank"], finding["victims"]) == (6, [4, 5, 7])


def test_blame_is_followed_through_a_pipeline():
    simulate(**THREE_WAYS, slow_ranks=[9])
    (finding,) = analyze("job")["findings"]
    assert finding["rank"] == 9
    assert {2, 3, 8} <= set(finding["victims"])


def test_two_late_ranks_are_both_named():
    simulate(data=6, slow_ranks=[1, 4])
    assert sorted(verdict("job")) == [("late_rank", 1), ("late_rank", 4)]


def test_without_gpu_timing_a_host_is_named_and_no_one_of_its_ranks():
    simulate(tensor=4, data=4, gpus_per_host=4, steps=8, slow_ranks=[6], gpu_timing=False)
    (finding,) = analyze("job")["findings"]
    assert (finding["host"], sorted(finding["suspects"])) == ("gpu-1", [4, 5, 6, 7])
    assert finding["summary"].startswith("host gpu-1 (ranks 4-7) arrives")


def test_graph_replays_name_the_rank_but_not_the_part():
    simulate(graphs=True, slow_ranks=[3])
    assert [(finding["rank"], finding["part"]) for finding in analyze("job")["findings"]] == [(3, "unknown")]


@pytest.mark.unsanitized
def test_one_rank_of_1024_is_found():
    simulate(
        tensor=8,
        data=32,
        stages=4,
        gpus_per_host=8,
        steps=10,
        microbatches=1,
        messages=1,
        tree=True,
        slow_ranks=[677],
        slow_by=3000,
    )
    assert verdict("job") == [("late_rank", 677)]


@pytest.mark.parametrize("plan", [{}, {"gpu_timing": False}, {"data": 7, "tree": True}])
def test_a_slow_channel_is_named_and_no_rank(plan):
    simulate(**plan, slow_link=(1, 3 if "tree" in plan else 2), slow_channels=(0,), link_slowdown=12)
    (finding,) = analyze("job")["findings"]
    assert (finding["kind"], finding["rank"], finding["channels"]) == ("slow_link", 1, [0])
    assert finding["peer"] == (3 if "tree" in plan else 2)
    assert finding["gbs"] == pytest.approx((512 << 10) / (42e3 * 12), rel=0.05)


def test_a_late_rank_and_a_slow_link_are_told_apart_and_wrong_clocks_change_nothing():
    files = simulate(data=6, slow_ranks=[4], slow_link=(0, 1), link_slowdown=6)
    right = analyze("job")
    assert verdict("job") == [("late_rank", 4), ("slow_link", 0, 1)]
    for rank, path in enumerate(files):
        shift_clock(path, (-1) ** rank * 10**9)
    wrong = analyze("job")
    for finding in wrong["findings"] + right["findings"]:
        finding["to_unix_ns"] -= finding.pop("from_unix_ns")
    assert (wrong["findings"], wrong["jobs"][0]["links"]) == (right["findings"], right["jobs"][0]["links"])


@pytest.mark.parametrize(
    ("plan", "kept", "because"),
    [
        ({"steps": 2}, 4, "too few of their arrivals"),
        ({"gpu_timing": False, "gpus_per_host": 4}, 4, "also need GPU timing"),
        (
            {"slow_by": 150, "jitter": 0.005},
            4,
            "rank 2 on host gpu-2 is slow, because its lateness costs only 6%",
        ),
        ({"data": 1, "stages": 4, "steps": 5, "slow_by": 0}, 4, "too few whole steps"),
        ({}, 1, "ranks 1-3, because no file"),
        ({"fault_steps": [7], "slow_by": 50_000}, 4, "did not recur"),
    ],
)
def test_thin_data_gives_a_reason_and_no_finding(plan, kept, because):
    report = analyze(*simulate(**plan, slow_ranks=[2])[:kept])
    assert report["findings"] == []
    assert because in doubts(report)


def test_the_tables_agree_with_the_traces():
    traces = [Trace(path) for path in simulate(slow_ranks=[1])]
    (job,) = analyze("job")["jobs"]
    durations = sorted(
        s["dur"] * 1000 for trace in traces for s in trace.slices("coll") if s["args"]["bytes"] > 4
    )
    large, small = job["operations"]
    assert [(row["bytes"], row["count"], row["ranks"]) for row in (large, small)] == [
        (64 << 20, 20, 4),
        (4, 20, 4),
    ]
    assert (large["p50_ns"], large["p99_ns"]) == pytest.approx((durations[39], durations[79]))
    assert large["busbw_gbs"] == pytest.approx(1.5 * (64 << 20) / statistics.median(durations), rel=0.01)

    assert sorted((row["sender"], row["receiver"], row["channel"], row["bytes"]) for row in job["links"]) == [
        (rank, (rank + 1) % 4, channel, 160 * 512 << 10) for rank in range(4) for channel in range(2)
    ]
    waits = [wait for trace in traces for wait in waits_of_sends(trace)]
    credit = sum(wait["dur"] for wait in waits if wait["name"] == "peer's credit") / sum(
        w["dur"] for w in waits
    )
    assert {"direction": "send", "wait": "credit", "share": pytest.approx(credit)} in job["waits"]


def waits_of_sends(trace):
    tracks = {step["tid"] for step in trace.slices("proxy_step") if step["name"] == "send step"}
    return [wait for wait in trace.slices("wait") if wait["tid"] in tracks]


def test_the_baseline_shows_what_changed_and_nothing_else():
    simulate("good", seed=1)
    simulate("same", seed=2)
    simulate("bad", seed=3, slow_link=(2, 3), slow_channels=(0,))
    assert [
        c["name"] for c in analyze("same", "--baseline", "good")["changes"] if c["table"] == "links"
    ] == []
    changes = {change["name"]: change for change in analyze("bad", "--baseline", "good")["changes"]}
    assert [name for name in changes if "link" in name] == ["slow_link of rank 2", "link 2 to 3, channel 0"]
    link = changes["link 2 to 3, channel 0"]
    assert link["before"] / link["after"] == pytest.approx(8, rel=0.05)
    assert (
        "AllReduce of 64 MiB on 4 ranks, p50: "
        in run(RINGSIDE, "analyze", "--baseline", "good", "bad").stdout
    )


def test_ranks_are_those_of_the_widest_communicator_and_not_the_launchers():
    for path in simulate(tensor=2, data=3, slow_ranks=[3], steps=8):
        rewrite(path, lambda whole: whole["ringside"].update(rank=5 - whole["ringside"]["rank"]))
    assert verdict("job") == [("late_rank", 3)]


def test_text_from_a_trace_stays_text_on_a_terminal():
    for path in simulate(slow_ranks=[2]):
        rewrite(path, lambda whole: whole["ringside"].update(host="a\x1b[2J\nb", job="\x07"))
    output = run(RINGSIDE, "analyze", "job").stdout
    assert "on host a\\x1b[2J\\x0ab arrives" in output
    assert "\x07" not in output


def test_traces_with_no_communicator_clear_nobody():
    for name in ("a", "b"):
        job("start stop", ["env", f"RINGSIDE_JOB={name}"])
    simulate("good")
    for arguments in (["out"], ["out", "--baseline", "out"], ["out", "--baseline", "good"]):
        text = run(RINGSIDE, "analyze", *arguments).stdout
        assert text.startswith("No finding, but:\nJob 1: Can't tell anything of ranks")
    assert (
        "the baseline has no NCCL operation" in run(RINGSIDE, "analyze", "good", "--baseline", "out").stderr
    )
    assert len(analyze("out", "good")["jobs"]) == 1
