"""Stock PyTorch trains on the rig in each kind of parallelism, and Ringside records it."""

import collections
import json
import re
from pathlib import Path

import pytest
from fleet import why
from support import BUILD, SOURCE, json_lines, traces

STEPS = 4
SHORT = f"--steps {STEPS} --layers 2 --gflops 100"
FSDP = {"AllGather", "ReduceScatter", "AllReduce"}
P2P = {"Send", "Recv"}
IN_CI = pytest.mark.torch_in_ci


def calls_by_rank():
    return [collections.Counter(call["name"] for call in trace.args("coll", "p2p")) for trace in traces()]


@pytest.mark.parametrize("version", ["2.30.7", "2.32.3"])
@pytest.mark.parametrize(
    ("parallel", "functions", "group_sizes"),
    [
        ("ddp", {"AllReduce"}, {4}),
        ("fsdp", FSDP, {4}),
        ("hsdp", FSDP, {2, 4}),
        ("tp+fsdp", FSDP | P2P, {2, 4}),  # its first weights are scattered
        ("ep --experts 2", FSDP | P2P, {2, 4}),
        ("ep --dropless", FSDP | P2P, {4}),
        ("cp", FSDP | P2P, {4}),
        ("pp --microbatches 4", {"AllReduce"} | P2P, {4}),
        ("pp --microbatches 4 --stages 2", FSDP | P2P, {2, 4}),
    ],
    ids=lambda value: value.replace(" --", "-").replace(" ", "") if isinstance(value, str) else "",
)
def test_it_trains_and_is_recorded_with_nobody_tracing(torch_job, version, parallel, functions, group_sizes):
    loop = "--eval-every 2 --eval-batches 1 --checkpoint-every 3 --step-times steps.json"
    torch_job(f"{SHORT} {loop} --parallel {parallel}", version, gpus_per_node=2)
    assert [time > 0 for time in json.loads(Path("steps.json").read_text())] == [True] * STEPS
    (job,) = why()["jobs"]
    assert (job["ranks"], job["hosts"], job["missing_ranks"]) == (4, 2, [])
    # NCCL may tell of these two by their calls alone.
    assert {row["function"] for row in job["operations"]} - {"Broadcast", "AlltoAll"} == functions
    assert {row["ranks"] for row in job["operations"]} == group_sizes


@pytest.mark.parametrize(("version", "abi"), [pytest.param("2.30.7", 6, marks=IN_CI), ("2.32.3", 7)])
def test_ddp_broadcasts_its_buffers_in_each_step_where_nccl_hides_them(torch_job, monkeypatch, version, abi):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    torch_job(f"{SHORT} --buffers", version, ranks=2)
    assert [trace.metadata["communicators"][0]["abi"] for trace in traces()] == [abi] * 2
    for trace in traces():
        buffers = [
            call for call in trace.args("coll") if (call["name"], call["bytes"]) == ("Broadcast", 1024)
        ]
        assert [call.get("api_only") for call in buffers] == [True] * STEPS


@IN_CI
def test_accumulation_gathers_for_each_batch_and_reduces_once(torch_job, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    torch_job(f"{SHORT} --parallel fsdp --accumulate 3", ranks=2, gpus_per_node=2)
    # Each of the two layers is gathered for forward and again for backward.
    each_step = {"AllGather": 3 * 2 * 2, "ReduceScatter": 2, "AllReduce": 1}
    assert calls_by_rank() == [{name: STEPS * count for name, count in each_step.items()}] * 2


def test_evaluations_and_checkpoints_make_their_own_calls(torch_job, monkeypatch):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    torch_job(f"{SHORT} --parallel fsdp --eval-every 2 --eval-batches 3 --checkpoint-every 4", ranks=2)
    evaluations, checkpoints = 2, 1
    first, second = calls_by_rank()
    assert first == second
    assert (first["AllReduce"], first["ReduceScatter"]) == (STEPS + evaluations + checkpoints, STEPS * 2)
    assert first["AllGather"] >= STEPS * 4 + evaluations * 3 * 2  # FSDP may prefetch in vain after one


@pytest.mark.parametrize("version", ["2.30.7", pytest.param("2.32.3", marks=IN_CI)])
def test_a_cuda_graph_of_the_whole_step_is_replayed(torch_job, monkeypatch, version):
    monkeypatch.setenv("RINGSIDE_TRACE", "1")
    torch_job("--graph --steps 15 --layers 1 --gflops 100", version, ranks=2)
    assert len(traces()) == 2
    for trace in traces():
        replayed = [call["name"] for call in trace.args("coll") if call.get("replay")]
        assert replayed == ["AllReduce"] * 2 * 4  # two buckets of gradients, in the last four steps


@IN_CI
def test_a_stuck_loader_is_named_while_the_job_hangs(torch_job):
    def hangs():
        return [finding["suspects"] for finding in why()["findings"] if finding["kind"] == "hang"]

    assert torch_job(f"{SHORT} --fault stuck-loader --fault-from 3", ranks=2, until=hangs) == [[1]]


def test_after_a_rank_is_killed_the_other_node_fails_by_itself(torch_job, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "100")  # or the watchdog lingers for a minute
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", str(tmp_path / "flight"))
    done = torch_job(f"{SHORT} --fault kill --fault-from 2 --nccl-timeout 60", gpus_per_node=2, code=None)
    assert done.returncode not in (0, 124)
    assert sorted(int(rank) // 2 for rank in re.findall(r"run: rank (\d) ended", done.stderr)) == [0, 1]
    assert len(json_lines("status")) == 4


def test_the_gpu_check_times_trainings_and_finds_the_late_rank(torch_job):
    done = torch_job(
        f"--build {BUILD} --only-training --width 96 --repeats 1",
        ranks=2,
        gpus_per_node=2,
        plugin=None,
        program=SOURCE / "scripts/gpu-check",
        own_launcher=True,
        timeout=280,
    )
    assert "6 passed, 0 failed" in done.stdout
    assert re.search(r"no plugin +stamps off +default\n +ddp .* ms .* x .* x\n +fsdp .* ms", done.stdout)
