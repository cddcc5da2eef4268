"""Simulates a training job of any size, with or without a fault, and writes its traces or samples.

Ranks are laid out as Megatron does: tensor-parallel groups within a host, then data-parallel groups, then
pipeline stages. Times are microseconds, and each host's clock is off by its own amount.
"""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, Union

from sample_writer import RankSamples
from trace_writer import Group, Message, Operation, RankTrace

MESSAGE_BYTES = 512 << 10
MESSAGE_MICROSECONDS = 40.0
NVLINK_MICROSECONDS = 150.0
CHANNELS = 2


@dataclass
class Plan:
    tensor: int = 1
    data: int = 4
    stages: int = 1
    gpus_per_host: int = 1
    steps: int = 20
    messages: int = 4  # on each link of a collective
    microbatches: int = 2
    compute: float = 2000
    jitter: float = 0.03
    last_stage_load: float = 1
    tree: bool = False
    graphs: bool = False
    gpu_timing: bool = True
    clock_skew: float = 0
    clock_drift: float = 0
    slow_ranks: list[int] = field(default_factory=list)
    slow_part: str = "gpu"
    slow_by: float = 1000
    slow_link: Optional[tuple[int, int]] = None
    slow_channels: tuple[int, ...] = (0, 1)
    link_slowdown: float = 8
    fault_share: float = 1
    sampled: bool = False
    seed: int = 0

    @property
    def ranks(self) -> int:
        return self.tensor * self.data * self.stages


class Simulation:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.random = plan, random.Random(plan.seed)
        self.faulty = False
        hosts = range(-(-plan.ranks // plan.gpus_per_host))
        clock_random = random.Random(plan.seed + 1)
        self.offsets = [clock_random.uniform(-1, 1) * plan.clock_skew for _ in hosts]
        drifts = [clock_random.uniform(-1, 1) * plan.clock_drift for _ in hosts]
        folder.mkdir(parents=True, exist_ok=True)
        writer: type[Union[RankSamples, RankTrace]] = RankSamples if plan.sampled else RankTrace
        self.traces = [
            writer(folder, plan.seed, rank, plan.ranks, host, self.offsets[host], drifts[host])
            for rank in range(plan.ranks)
            for host in [rank // plan.gpus_per_host]
        ]
        self.gpu = [0.0] * plan.ranks  # when each is next free
        self.host = [0.0] * plan.ranks
        stage = plan.tensor * plan.data
        [self.world] = self.make_groups("", 1, plan.ranks)
        self.tensor_groups = self.make_groups("tp", 1, plan.tensor)
        self.data_groups = self.make_groups("dp", plan.tensor, plan.data)
        self.pipelines = self.make_groups("pp", stage, plan.stages)

    def make_groups(self, name: str, stride: int, size: int) -> list[Group]:
        firsts = [rank for rank in range(self.plan.ranks) if rank // stride % size == 0 and size > 1]
        groups = [
            Group(self.random.getrandbits(63), name, [first + stride * place for place in range(size)])
            for first in firsts
        ]
        for group in groups:
            for place, rank in enumerate(group.ranks):
                self.traces[rank].join(group, place, self.plan.gpu_timing)
        return groups

    def compute(self, rank: int) -> None:
        plan = self.plan
        last_stage = rank >= plan.ranks - plan.tensor * plan.data
        work = plan.compute * self.random.gauss(1, plan.jitter) * (plan.last_stage_load if last_stage else 1)
        delay = plan.slow_by if self.faulty and rank in plan.slow_ranks else 0
        self.host[rank] += 20
        if delay and plan.slow_part == "host":  # it stalls until its GPU has run dry, and then some
            self.host[rank] = self.gpu[rank] + delay
        self.gpu[rank] = max(self.gpu[rank], self.host[rank]) + work + delay * (plan.slow_part == "gpu")

    def transfer(self, group: Group, sender: int, receiver: int, start: float, crowd: int) -> list[Message]:
        """`crowd` links share the receiver's NIC."""
        ends = group.ranks[sender], group.ranks[receiver]
        if ends[0] // self.plan.gpus_per_host == ends[1] // self.plan.gpus_per_host:
            return []
        messages = []
        for channel in range(CHANNELS):
            slow = self.faulty and self.plan.slow_link == ends and channel in self.plan.slow_channels
            ready, time = self.gpu[ends[0]], start
            for index in range(self.plan.messages):
                wire = MESSAGE_MICROSECONDS * crowd * self.random.uniform(0.9, 1.2)
                wire *= self.plan.link_slowdown if slow else 1
                posted, time = time, time + wire
                first_ready = ready if index == 0 else posted
                messages.append(
                    Message(sender, receiver, channel, index, MESSAGE_BYTES, first_ready, posted, time)
                )
        return messages

    def record(self, group: Group, place: int, operation: Operation) -> None:
        rank = group.ranks[place]
        self.host[rank] += 5
        operation.call, operation.arrival = min(self.host[rank], self.gpu[rank]), self.gpu[rank]
        operation.graph = self.plan.graphs
        self.traces[rank].add(group, operation)
        self.gpu[rank] = operation.end

    def all_reduce(self, group: Group, size: int) -> None:
        count = len(group.ranks)
        start = max(self.gpu[rank] for rank in group.ranks)
        if self.plan.tree:
            up = [
                (child, (child - 1) // 2, 1 + (child % 2 == 0 or child + 1 < count))
                for child in range(1, count)
            ]
            links = up + [(parent, child, 1) for child, parent, _ in up]
        else:
            links = [(place, (place + 1) % count, 1) for place in range(count)]
        by_place: list[list[Message]] = [[] for _ in group.ranks]
        end = start + NVLINK_MICROSECONDS
        for sender, receiver, crowd in links:
            for message in self.transfer(group, sender, receiver, start, crowd):
                by_place[sender].append(message)
                by_place[receiver].append(message)
                end = max(end, message.landed)
        algorithm = "TREE" if self.plan.tree else "RING"
        for place, messages in enumerate(by_place):
            own_end = end + self.random.uniform(2, 12)
            self.record(group, place, Operation("AllReduce", size, own_end, messages, algorithm=algorithm))

    def pass_on(self, pipeline: Group, sender: int, receiver: int) -> None:
        start = max(self.gpu[pipeline.ranks[sender]], self.gpu[pipeline.ranks[receiver]])
        messages = self.transfer(pipeline, sender, receiver, start, 1)
        end = max([start + NVLINK_MICROSECONDS, *(message.landed for message in messages)]) + 2
        size = self.plan.messages * CHANNELS * MESSAGE_BYTES
        self.record(pipeline, sender, Operation("Send", size, end, messages, peer=receiver))
        self.record(pipeline, receiver, Operation("Recv", size, end + 2, messages, peer=sender))

    def run_stage(self, stage: int, towards: int) -> None:
        size = self.plan.tensor * self.plan.data
        for rank in range(stage * size, (stage + 1) * size):
            self.compute(rank)
        for group in self.tensor_groups[stage * self.plan.data : (stage + 1) * self.plan.data]:
            self.all_reduce(group, 1 << 20)
        for pipeline in self.pipelines if 0 <= stage + towards < self.plan.stages else []:
            self.pass_on(pipeline, stage, stage + towards)

    def run(self) -> float:
        """Returns how long the job took."""
        plan, chooser = self.plan, random.Random(self.plan.seed + 2)
        for _ in range(plan.steps):
            self.faulty = chooser.random() < plan.fault_share
            for towards in (1, -1):  # forward, then backward
                for _ in range(plan.microbatches):
                    for stage in range(plan.stages)[::towards]:
                        self.run_stage(stage, towards)
            for group in self.data_groups:
                self.all_reduce(group, 64 << 20)
            self.all_reduce(self.world, 4)
            self.host = [time + 10 for time in self.gpu]  # the program reads the loss
            self.gpu = list(self.host)
        for trace in self.traces:
            trace.close()
        return max(self.gpu)


def generate(plan: Plan, folder: Path) -> float:
    return Simulation(plan, folder).run()
