"""What `why` says of stock PyTorch, at default settings and with nobody tracing."""

import json
import os
from pathlib import Path

import pytest
from fleet import why
from support import RINGSIDE, SOURCE, run

BOTH = pytest.mark.parametrize("version", ["2.30.7", "2.32.3"])
PIPELINE = "--parallel pp --gflops 6 --microbatches 4"


def late_ranks():
    return [(one["kind"], one["suspects"], one.get("part")) for one in why()["findings"]]


def hangs():
    return [(one["cause"], one["suspects"]) for one in why()["findings"] if one["kind"] == "hang"]


@BOTH
@pytest.mark.parametrize(
    ("training", "gpus_per_node", "rank", "part"),
    [
        ("--fault slow-gpu", 4, 1, "gpu"),
        ("--parallel fsdp --fault slow-gpu", 2, 1, "gpu"),
        ("--parallel ddp --fault slow-loader", 2, 1, "host"),
        ("--buffers --fault slow-loader --fault-rank 0", 4, 0, "host"),
        ("--buffers --fault slow-loader", 4, 1, "host"),
        ("--buffers --fault slow-loader --fault-rank 2", 4, 2, "host"),
        (f"{PIPELINE} --fault slow-gpu --fault-rank 2 --amount 1.6", 1, 2, "gpu"),
    ],
)
def test_a_late_rank_is_named_with_its_late_part(torch_job, version, training, gpus_per_node, rank, part):
    torch_job(training, version, gpus_per_node=gpus_per_node)
    assert late_ranks() == [("late_rank", [rank], part)]


@BOTH
@pytest.mark.parametrize(("fault", "cause"), [("stuck-loader", "never_joined"), ("frozen-gpu", "gpu_stuck")])
def test_a_hang_on_one_host_is_put_down_to_its_rank(torch_job, version, fault, cause):
    assert torch_job(f"--fault {fault} --fault-from 5", version, gpus_per_node=4, until=hangs) == [
        (cause, [1])
    ]


@BOTH
def test_a_healthy_pipeline_is_all_clear(torch_job, version):
    torch_job(PIPELINE, version)
    assert "all_clear" in why()


def test_the_stack_of_a_hang_in_the_backward_pass_has_autograds_thread(torch_job, monkeypatch):
    py_spy = run(SOURCE / "scripts/conda-package", "py-spy-0.4", "py-spy=0.4", "libgcc>=14").stdout.strip()
    monkeypatch.setenv("PATH", f"{py_spy}/bin:{os.environ['PATH']}")
    program = Path("hooked.py").resolve()
    program.write_text(
        """
import time, torch, torch.distributed as dist
torch.cuda.set_device(int(__import__("os").environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
def reduce_gradient(gradient):
    if step == 5 and dist.get_rank() == 1:
        time.sleep(1000)
    dist.all_reduce(gradient.contiguous())
weight = torch.zeros(8, device="cuda", requires_grad=True)
weight.register_hook(reduce_gradient)
for step in range(6):
    (weight * 2).sum().backward()
    torch.cuda.synchronize()
"""
    )

    def autograd_frames():
        report = json.loads(run(RINGSIDE, "why", "--json", code=None).stdout or '{"findings": []}')
        reasons = [
            reason for one in report["findings"] if one["suspects"] == [1] for reason in one["because"]
        ]
        return [reason["autograd_frames"] for reason in reasons if reason.get("autograd_frames")]

    (frames,) = torch_job("", ranks=2, gpus_per_node=2, program=program, until=autograd_frames)
    assert frames[0].startswith("reduce_gradient (hooked.py")


@pytest.mark.parametrize(
    ("training", "second", "expected"),
    [
        ("--parallel ddp", "frozen-gpu", [("never_joined", [1]), ("gpu_stuck", [2])]),
        ("--parallel tp+fsdp", "stuck-loader", [("never_joined", [1, 2])]),
        ("--parallel ep --experts 2", "stuck-loader", [("never_joined", [1, 2])]),
        ("--parallel pp --stages 2 --microbatches 2", "stuck-loader", [("never_joined", [1, 2])]),
    ],
)
def test_several_culprits_of_one_hang_are_all_named(torch_job, training, second, expected):
    def once_all_are_stuck():
        stuck = [one for one in why()["findings"] if one["kind"] == "hang" and one["cost_ns"] > 4e9]
        return stuck and hangs()

    faults = ["--fault", "stuck-loader", "--fault-from", "5"]
    faults += [f"--second-fault=--fault {second} --fault-rank 2 --fault-from 5"]
    arguments = [*training.split(), "--layers", "2", "--gflops", "50", *faults]
    assert torch_job(arguments, gpus_per_node=2, until=once_all_are_stuck) == expected


def test_torchrun_restarts_a_killed_rank_and_each_attempt_has_its_verdict(torch_job):
    training = "--max-restarts=1 --layers 2 --gflops 50 --steps 8 --fault kill --fault-from 4"
    launcher = SOURCE / "tests/rig/torch/torchrun.py"
    torch_job(training, ranks=2, gpus_per_node=2, program=launcher, prefix=[RINGSIDE, "run", "--"])
    report = why()
    assert [(job["attempt"], job["ending"]) for job in report["jobs"]] == [(1, "failed"), (2, "finished")]
    assert [(one["job"], one["suspects"]) for one in report["findings"] if one["kind"] == "crash"] == [
        (0, [1])
    ]
