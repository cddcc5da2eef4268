"""Seeded jobs from the simulation, whose faults are not one rank or link that is always slow."""

import dataclasses
import random
from pathlib import Path

from simulation import MESSAGE_MICROSECONDS, Plan, generate
from truth import Truth

FAULTS = ["imbalance", "moving straggler", "stall", "late host", "slow host", "episode", "link episode"]
# Tensor, data and pipeline parallel sizes.
FLAT = [(1, 8, 1), (1, 5, 1), (4, 4, 1), (2, 6, 1)]
PIPELINES = [(1, 4, 4), (1, 2, 4), (2, 4, 2), (4, 2, 3)]


def choose_job(seed: int, fault: str, pick: random.Random) -> Plan:
    layouts = PIPELINES if fault == "imbalance" else FLAT + PIPELINES
    tensor, data, stages = pick.choice([(4, 4, 1), (2, 6, 1), (2, 4, 2)] if fault == "late host" else layouts)
    if fault in ("slow host", "link episode"):  # the slow links must be under half of their like
        tensor, data, stages = pick.choice([(1, 8, 1), (1, 5, 1), (2, 6, 1)])
    plan = Plan(
        tensor, data, stages, gpus_per_host=tensor, seed=seed, clock_skew=1e6, clock_drift=5e-5, jitter=0.02
    )
    plan.steps, plan.compute = (
        200 if "episode" in fault else 40,
        2000 if fault in ("slow host", "link episode") else 30_000,
    )
    plan.tree, plan.gpu_timing = pick.random() < 0.4, pick.random() < 0.5
    plan.microbatches = 4 if fault == "imbalance" else 2
    plan.warm_up, plan.evaluate_every = pick.choice([0, 10 * plan.compute]), pick.choice([0, 0, 10])
    return plan


def choose_fault(fault: str, plan: Plan, step: float, pick: random.Random) -> tuple[Plan, Truth]:
    """`step` is the microseconds of a healthy one."""
    rank, computes = pick.randrange(plan.ranks), 2 * plan.microbatches
    host = rank // plan.tensor
    on_host = list(range(host * plan.tensor, (host + 1) * plan.tensor))
    told_apart = [rank] if plan.gpu_timing else on_host
    plan = dataclasses.replace(plan, slow_ranks=[rank], slow_by=step * pick.uniform(0.25, 0.6) / computes)
    if fault == "imbalance":
        plan.slow_ranks, plan.last_stage_load = [], pick.uniform(1.3, 1.8)
        return plan, Truth(
            "imbalance", suspects=list(range(plan.ranks - plan.tensor * plan.data, plan.ranks))
        )
    if fault == "moving straggler":
        plan.moving = True
        return plan, Truth("moving_straggler", suspects=[])
    if fault == "stall":
        plan.fault_steps = pick.sample(range(3, plan.steps), pick.randint(2, 4))
        plan.slow_by = step * pick.uniform(5, 20)
        plan.stops_once = True
        return plan, Truth("stall", suspects=told_apart)
    if fault == "late host":
        plan.slow_ranks = on_host
        return plan, Truth("late_rank", suspects=on_host)
    plan.link_slowdown = 1 + plan.slow_by * computes / (2 * plan.messages * MESSAGE_MICROSECONDS)
    if fault == "slow host":
        plan.slow_ranks, plan.slow_hosts = [], (host,)
        return plan, Truth("slow_link", suspects=on_host)
    first = pick.randrange(10, plan.steps - 30)
    plan.fault_steps, plan.slow_by = range(first, first + 20), 1.5 * plan.slow_by
    if fault == "link episode":  # a ring and a tree both link the first host to the second
        plan.slow_ranks, plan.slow_link = [], (0, plan.tensor)
        plan.link_slowdown *= 2
        return plan, Truth("slow_link", *plan.slow_link)
    return plan, Truth("late_rank", suspects=told_apart)


def record(seed: int, _build: Path, folder: Path) -> None:
    pick, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    plan = choose_job(seed, fault, pick)
    healthy = generate(plan, folder / f"{seed}-healthy")
    Truth(None, label="healthy", setup=repr(plan)).save(folder / f"{seed}-healthy")
    plan, truth = choose_fault(fault, plan, healthy / plan.steps, pick)
    added = generate(plan, folder / f"{seed}-faulty") - healthy
    # An episode counts by what it costs while it lasts.
    part = len(plan.fault_steps or []) / plan.steps if "episode" in fault else 1
    truth.cost, truth.label, truth.setup = added / (added + healthy * part), fault, repr(plan)
    truth.save(folder / f"{seed}-faulty")
