"""Seeded jobs from the simulation: each is run healthy, and again with a fault."""

import dataclasses
import random
from pathlib import Path

from simulation import MESSAGE_MICROSECONDS, Plan, generate
from truth import Truth

FAULTS = ["host", "gpu", "link", "one channel of a link", "intermittent rank", "intermittent link"]
# Tensor, data and pipeline parallel sizes.
LAYOUTS = [(1, 8, 1), (1, 32, 1), (4, 4, 1), (8, 8, 1), (1, 4, 4), (2, 4, 2), (4, 4, 4), (8, 4, 2)]
LARGEST = (8, 32, 4)
SAMPLED_STEPS = 2000
SAMPLED_LAYOUTS = [(1, 8, 1), (4, 4, 1), (1, 4, 4), (2, 4, 2)]


def choose_job(seed: int, pick: random.Random) -> Plan:
    tensor, data, stages = LARGEST if seed % 25 == 0 else pick.choice(LAYOUTS)
    plan = Plan(tensor, data, stages, gpus_per_host=tensor, seed=seed, clock_skew=1e6, clock_drift=5e-5)
    plan.steps, plan.jitter = 12 if plan.ranks > 100 else 30, pick.choice([0.01, 0.02, 0.03])
    plan.tree, plan.graphs, plan.gpu_timing = pick.random() < 0.4, pick.random() < 0.25, pick.random() < 0.3
    plan.pxn = pick.random() < 0.5
    if tensor == 1 and stages == 1:
        plan.gpus_per_host = pick.choice([1, 4])
    return plan


def record(seed: int, _build: Path, folder: Path, sampled: bool = False) -> None:
    pick, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    plan = choose_job(seed, pick)
    if sampled:
        plan.sampled, plan.pxn, plan.steps = True, False, SAMPLED_STEPS
        plan.tensor, plan.data, plan.stages = pick.choice(SAMPLED_LAYOUTS)
        plan.gpus_per_host = plan.tensor
    healthy = generate(plan, folder / f"{seed}-healthy")
    Truth(None, label="healthy", setup=repr(plan)).save(folder / f"{seed}-healthy")

    share = pick.uniform(0.3, 0.5) if "intermittent" in fault else 1
    extra = healthy / plan.steps * pick.uniform(0.15, 0.6) / share  # in each faulty step
    if "link" in fault:
        # A ring and a tree's first channel both link a data-parallel group's first host to its second.
        sender = pick.randrange(plan.stages) * plan.tensor * plan.data + pick.randrange(plan.tensor)
        receiver = sender + plan.gpus_per_host
        if not plan.tree:
            sender = receiver - plan.tensor
        ends, channels = (sender, receiver), (0,) if "channel" in fault else (0, 1)
        slowdown = 1 + extra / (plan.messages * MESSAGE_MICROSECONDS)
        plan = dataclasses.replace(plan, slow_link=ends, slow_channels=channels, link_slowdown=slowdown)
        truth = Truth("slow_link", *ends)
    else:
        rank, part = pick.randrange(plan.ranks), fault if share == 1 else pick.choice(["host", "gpu"])
        plan = dataclasses.replace(
            plan, slow_ranks=[rank], slow_part=part, slow_by=extra / 2 / plan.microbatches
        )
        # Without GPU timing, the ranks of one tensor-parallel group cannot be told apart.
        hidden = plan.gpus_per_host > 1 and not plan.gpu_timing
        truth = Truth("late_rank", rank, part=None if plan.graphs or hidden or sampled else part, tie=hidden)
    plan.fault_share = share
    truth.cost = 1 - healthy / generate(plan, folder / f"{seed}-faulty")
    truth.gpus_per_host = plan.gpus_per_host if truth.tie else 0
    truth.label, truth.setup = fault, repr(plan)
    truth.save(folder / f"{seed}-faulty")
