"""The measure of `why` on kept trainings in PyTorch. Only the recording of one needs PyTorch."""

import shutil
import sys
from pathlib import Path

import judge_torch
import kept_runs
import pytest
from judge_torch import FOUND, NO_INNOCENT_HOST, NO_INNOCENT_RANK
from support import BUILD, RINGSIDE, SOURCE, run
from torch_runs import FAULTS, GFLOPS, TorchJob
from truth import Truth

pytestmark = pytest.mark.one_thread
ACCURACY = SOURCE / "tests/accuracy"
KEPT = sorted((ACCURACY / "kept/tuning").glob("*.tar.gz"))


def judge(*paths, code=0):
    return run(sys.executable, ACCURACY / "judge_torch.py", "--build", BUILD, *paths, code=code)


def finding(kind, *suspects, part=None):
    costs = {"cost_share_least": 0.1, "cost_share": 0.2, "cost_share_most": 0.3, "cost_basis": "estimated"}
    return {"kind": kind, "rank": suspects[0], "suspects": list(suspects), "part": part} | costs


def test_why_is_right_on_each_kept_training():
    said = judge(ACCURACY / "kept/tuning").stdout.splitlines()
    assert said[0] == f"{len(KEPT)} runs of the tuning set", "\n".join(said)


@pytest.mark.parametrize(
    ("name", "suspects"),
    [
        pytest.param("2408-faulty", None, id="with GPU timing"),
        pytest.param("graph-frozen-gpu", None, id="in a graph, where not even the call shows"),
        pytest.param("untimed-frozen-gpu", [2, 3], id="on hosts of two GPUs with no GPU timing"),
    ],
)
def test_a_gpu_that_waits_unseen_in_a_broadcast_is_not_named_for_the_frozen_one(name, suspects):
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / f"kept/mended/{name}.tar.gz")
    found = [(one["cause"], one["suspects"]) for one in report["findings"]]
    assert found == [("gpu_stuck", suspects or [truth.rank])]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("2513-faulty", id="it is the root of a Broadcast"),
        pytest.param("2828-faulty", id="its peers wait in a graph, with later calls queued behind it"),
    ],
)
def test_a_rank_that_never_calls_is_named(name):
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / f"kept/mended/{name}.tar.gz")
    assert [(one["cause"], one["suspects"]) for one in report["findings"]] == [("never_joined", [truth.rank])]


def test_work_that_peers_did_while_they_waited_is_not_a_slow_gpus_cost():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/2529-faulty.tar.gz")
    assert [one["cost_share"] for one in report["findings"]] == [pytest.approx(truth.cost, abs=0.03)]


def test_a_slow_link_does_not_hide_a_slow_gpu_whose_peers_are_queued():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/123-faulty.tar.gz")
    assert [(one["kind"], one["rank"]) for one in report["findings"]] == [
        (fault.kind, fault.rank) for fault in truth.faults()
    ]
    # Step times measure the sum. The link's share of it is stated 7 points too high.
    both = sum(one["episode_cost_share"] for one in report["findings"])
    assert both == pytest.approx(sum(fault.cost for fault in truth.faults()), abs=0.05)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("547-faulty", id="steps whose stamps were lost do not dilute a cost"),
        pytest.param("2523-faulty", id="a slow GPU also lengthens the work that a slow link hides"),
        pytest.param("2542-faulty", id="a graph hides no more work than its eager steps did"),
        pytest.param("2623-faulty", id="a link is busy while it waits for its slow receiver"),
        pytest.param("2635-faulty", id="no work begins before the host has waited for its GPU"),
        pytest.param("2645-faulty", id="a stage whose GPU slows down costs under 8%"),
        pytest.param("2708-faulty", id="a replica computes while its prefetch waits for a slow GPU"),
        pytest.param("2726-faulty", id="two noisy last steps are no time without the fault"),
        pytest.param("2808-faulty", id="peers compute before and after they wait for a slow GPU"),
        pytest.param("2812-faulty", id="a slow sender's late ends do not make its peers' waits work"),
        pytest.param("2824-faulty", id="uneven steps count as much as calm ones in finding the overlap"),
        pytest.param("2927-faulty", id="the quick ranks count in the usual work though they are queued"),
        pytest.param("3135-faulty", id="a loader behind a slow link shows only after a wait for the GPU"),
        pytest.param("3175-faulty", id="a slow link does not account for its receiver's slow loader"),
        pytest.param("loader-ahead", id="a loader that turns slow in a host that runs ahead is no stall"),
        pytest.param("fsdp-slow-gpu", id="a GPU computes past a reduction and a queued prefetch"),
        pytest.param("fsdp-slow-link", id="layers hide most of a slow link"),
        pytest.param("rest-of-layer", id="what follows a queued prefetch is no measure of a layer"),
    ],
)
def test_each_fault_is_found_at_about_its_cost(name):
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / f"kept/mended/{name}.tar.gz")
    assert len(report["findings"]) == len(truth.faults())
    for fault in truth.faults():
        claims = judge_torch.claims_about_cost(fault, judge_torch.finding_of(fault, report["findings"]))
        assert [row for row, holds in claims if not holds] == []


def test_hosts_that_launch_at_an_uneven_pace_are_no_moving_straggler():
    _, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/2948-healthy.tar.gz")
    assert report["findings"] == []


def test_a_slow_gpu_leaves_no_moving_straggler_where_the_graph_lacks_an_overlap():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/354-faulty.tar.gz")
    assert [(one["kind"], one["suspects"]) for one in report["findings"]] == [("late_rank", [truth.rank])]


def test_a_loader_sets_the_pace_once_the_link_is_mended():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/2515-faulty.tar.gz")
    loader, link = (judge_torch.finding_of(fault, report["findings"]) for fault in truth.faults())
    assert loader["cost_share"] == pytest.approx(truth.cost, abs=0.03)
    assert link["cost_share_least"] <= truth.beside.cost <= link["cost_share_most"]


def test_a_replica_that_waits_for_a_slow_gpu_does_not_make_the_other_stage_seem_heavy():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/2708-faulty.tar.gz")
    assert [(one["kind"], one["suspects"]) for one in report["findings"]] == [("late_rank", [truth.rank])]


def test_the_sends_that_hand_out_the_weights_make_no_pipeline():
    truth, report = kept_runs.ask_why(RINGSIDE, ACCURACY / "kept/mended/2544-faulty.tar.gz")
    assert [(one["kind"], one["suspects"]) for one in report["findings"]] == [("late_rank", [truth.rank])]
    assert report["jobs"][0]["step_breakdown"]["bubble_ns"] == 0


def test_a_miss_is_listed_and_fails_the_score():
    healthy = next(archive for archive in KEPT if "healthy" in archive.name)
    shutil.unpack_archive(healthy, "run")
    Truth("late_rank", 1, suspects=[1], cost=0.3, setup="a fault that never was").save(Path("run"))
    kept_runs.pack(Path("run"), kept_runs.path_of(Path("kept"), 2001, "faulty"))
    said = judge("kept/reported", code=1).stdout
    assert said.startswith("2001-faulty.tar.gz: a fault that never was, cost 30%\n")
    assert "1 runs of the reported set" in said
    assert "judged apart" in judge("kept", healthy, code=2).stderr


@pytest.mark.parametrize(
    ("findings", "is_found", "spares_the_innocent"),
    [
        ([finding("late_rank", 2, part="gpu")], True, True),
        ([finding("imbalance", 2, 3)], True, True),
        ([finding("late_rank", 2, 3, part="gpu")], False, False),
        ([finding("imbalance", 0, 1)], False, False),
        ([finding("stall", 2)], False, True),
        ([finding("late_rank", 2, part="gpu"), finding("stall", 0)], True, False),
        ([], False, True),
    ],
)
def test_only_the_rank_or_its_stage_is_right(findings, is_found, spares_the_innocent):
    truth = Truth("late_rank", 2, part="gpu", suspects=[2], stage=[2, 3], cost=0.2)
    claims = dict(judge_torch.claims_about(truth, {"findings": findings}))
    assert (claims[FOUND], claims[NO_INNOCENT_RANK]) == (is_found, spares_the_innocent)


@pytest.mark.parametrize(("suspects", "is_its_host"), [([2, 3], True), ([1, 2], False)])
def test_naming_the_ranks_of_the_right_host_is_a_miss_that_wrongs_no_host(suspects, is_its_host):
    truth = Truth("late_rank", 2, part="gpu", suspects=[2], cost=0.2, setup="--ranks 4 --gpus-per-node 2")
    claims = dict(judge_torch.claims_about(truth, {"findings": [finding("late_rank", *suspects)]}))
    assert (claims[FOUND], claims[NO_INNOCENT_RANK], claims[NO_INNOCENT_HOST]) == (False, False, is_its_host)


def test_seeds_repeat_and_put_each_fault_of_a_rank_under_each_parallelism():
    jobs = [TorchJob(seed) for seed in range(2 * len(FAULTS) * len(GFLOPS))]
    assert [job.training for job in jobs] == [TorchJob(seed).training for seed in range(len(jobs))]
    for fault in "slow-gpu", "slow-loader", "stuck-loader", "frozen-gpu":
        assert {job.parallel for job in jobs if job.faults == (fault,)} == set(GFLOPS)


@pytest.mark.usefixtures("torch_job")
def test_a_seed_is_recorded_with_its_truth():
    run(sys.executable, ACCURACY / "record_torch.py", "kept", 1, "--build", BUILD, timeout=3600)
    (healthy, _), (faulty, report) = (
        kept_runs.ask_why(RINGSIDE, kept_runs.path_of(Path("kept"), 1, name))
        for name in ("healthy", "faulty")
    )
    assert (healthy.kind, faulty.kind, faulty.part) == (None, "late_rank", "host")
    assert faulty.cost == pytest.approx(1 - sum(healthy.step_ms[3:]) / sum(faulty.step_ms[3:]))
    assert [(job["ranks"], job["from_summaries"]) for job in report["jobs"]] == [(4, True)]
