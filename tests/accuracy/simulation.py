"""Simulates a training job of any size, with or without a fault, and writes its traces or samples.

Ranks are laid out as Megatron does: tensor-parallel groups within a host, then data-parallel groups, then
pipeline stages. Times are microseconds, and each host's clock is off by its own amount.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional, Union

from sample_writer import RankSamples
from trace_writer import Group, Message, Operation, RankTrace

MESSAGE_BYTES = 512 << 10
MESSAGE_MICROSECONDS = 40.0
NVLINK_MICROSECONDS = 150.0
FLUSH_MICROSECONDS = 2.0
CHANNELS = 2
WARM_UP_STEPS, EVALUATION_BATCHES = 3, 3


class Link(NamedTuple):
    sender: int
    receiver: int
    channel: int


class Node(NamedTuple):
    """A group's ranks on one host."""

    places: list[int]
    arrival: float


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
    warm_up: float = 0  # each rank is late for the first step by up to this, and less for the next two
    evaluate_every: int = 0
    tree: bool = False
    pxn: bool = False  # only in traces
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
    slow_hosts: tuple[int, ...] = ()  # all of their links are slow
    stops_once: bool = False  # in a step, and not before each operation
    moving: bool = False  # the slow rank is another in each step
    fault_steps: Optional[Sequence[int]] = None  # all, if none are given
    fault_share: float = 1
    sampled: bool = False
    seed: int = 0

    @property
    def ranks(self) -> int:
        return self.tensor * self.data * self.stages


class Simulation:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.random = plan, random.Random(plan.seed)
        self.faulty, self.slow_ranks = False, plan.slow_ranks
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
        self.host, self.last_exchange = [0.0] * plan.ranks, [0.0] * plan.ranks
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
        delay = plan.slow_by if self.faulty and rank in self.slow_ranks else 0
        if delay and plan.stops_once:
            self.faulty = False
        self.host[rank] += 20
        if delay and plan.slow_part == "host":  # it stalls until its GPU has run dry, and then some
            self.host[rank] = self.gpu[rank] + delay
        self.gpu[rank] = max(self.gpu[rank], self.host[rank]) + work + delay * (plan.slow_part == "gpu")

    def host_of(self, group: Group, place: int) -> int:
        return group.ranks[place] // self.plan.gpus_per_host

    def transfer(
        self, group: Group, link: Link, ready: list[float], credit: Sequence[float] = (0,), crowd: int = 1
    ) -> list[Message]:
        """The last of `ready` and `credit` hold for later messages too. `crowd` links share the NIC."""
        ends = group.ranks[link.sender], group.ranks[link.receiver]
        slow = self.faulty and self.plan.slow_link == ends and link.channel in self.plan.slow_channels
        slow |= self.faulty and any(rank // self.plan.gpus_per_host in self.plan.slow_hosts for rank in ends)
        messages, free = [], 0.0
        for index in range(self.plan.messages):
            wire = MESSAGE_MICROSECONDS * crowd * self.random.uniform(0.9, 1.2)
            wire *= self.plan.link_slowdown if slow else 1
            from_gpu = max(ready[min(index, len(ready) - 1)], free)
            posted = max(from_gpu, credit[min(index, len(credit) - 1)])
            free = posted + wire
            messages.append(Message(*link, index, MESSAGE_BYTES, from_gpu, posted, free))
        return messages

    def record(self, group: Group, place: int, operation: Operation) -> None:
        rank = group.ranks[place]
        self.host[rank] += 5
        operation.call, operation.arrival = min(self.host[rank], self.gpu[rank]), self.gpu[rank]
        operation.graph = self.plan.graphs
        trace, first_on_host = self.traces[rank], rank - rank % self.plan.gpus_per_host
        # A ring leaves a host by the NIC through which it came in.
        if (
            self.plan.pxn
            and operation.algorithm == "RING"
            and rank != first_on_host
            and first_on_host in group.ranks
        ):
            carrier = self.traces[first_on_host]
            assert isinstance(trace, RankTrace)
            assert isinstance(carrier, RankTrace)
            trace.add(group, operation, carrier)
        else:
            trace.add(group, operation)
        self.gpu[rank] = operation.end
        if operation.peer >= 0:
            self.last_exchange[rank] = operation.end

    def ring(self, group: Group, nodes: list[Node], channel: int) -> list[Message]:
        start = max(node.arrival for node in nodes)
        latest = next(index for index, node in enumerate(nodes) if node.arrival == start)
        nodes = nodes[latest:] + nodes[:latest]
        messages: list[Message] = []
        passed_on = start
        for node, following in zip(nodes, nodes[1:] + nodes[:1]):
            link = Link(node.places[-1], following.places[0], channel)
            own = self.gpu[group.ranks[link.sender]]
            if len(node.places) == 1:
                messages += self.transfer(group, link, [own], [start])
            else:  # its own data, then that of its node, then what the late node held up
                sent = self.transfer(group, link, [own, node.arrival, passed_on + FLUSH_MICROSECONDS])
                passed_on = sent[min(2, len(sent) - 1)].landed
                messages += sent
        return messages

    def tree(self, group: Group, nodes: list[Node], channel: int) -> list[Message]:
        """A node sends only once its children's data has come. Channel 1 has the mirror image."""
        nodes = nodes[::-1] if channel else nodes
        ready = [node.arrival for node in nodes]
        messages: list[Message] = []
        for child in range(len(nodes) - 1, 0, -1):
            parent = (child - 1) // 2
            link = Link(nodes[child].places[0], nodes[parent].places[0], channel)
            sent = self.transfer(
                group, link, [ready[child]], crowd=1 + (child % 2 == 0 or child + 1 < len(nodes))
            )
            ready[parent] = max(ready[parent], sent[-1].landed + FLUSH_MICROSECONDS)
            messages += [message._replace(taken=nodes[parent].arrival) for message in sent]
        for child in range(1, len(nodes)):
            parent = (child - 1) // 2
            sent = self.transfer(
                group, Link(nodes[parent].places[0], nodes[child].places[0], channel), [ready[parent]]
            )
            ready[child] = sent[0].landed + FLUSH_MICROSECONDS
            messages += sent
        return messages

    def all_reduce(self, group: Group, size: int) -> None:
        nodes = []
        for _, on_host in itertools.groupby(
            range(len(group.ranks)), lambda place: self.host_of(group, place)
        ):
            places = list(on_host)
            nodes.append(Node(places, max(self.gpu[group.ranks[place]] for place in places)))
        by_place: list[list[Message]] = [[] for _ in group.ranks]
        end = max(node.arrival for node in nodes) + NVLINK_MICROSECONDS
        for channel in range(CHANNELS if len(nodes) > 1 else 0):
            for message in (self.tree if self.plan.tree else self.ring)(group, nodes, channel):
                by_place[message.sender].append(message)
                by_place[message.receiver].append(message)
                end = max(end, message.landed)
        algorithm = "TREE" if self.plan.tree else "RING"
        for place, messages in enumerate(by_place):
            own_end = end + self.random.uniform(2, 12)
            self.record(group, place, Operation("AllReduce", size, own_end, messages, algorithm=algorithm))

    def pass_on(self, pipeline: Group, sender: int, receiver: int) -> None:
        start = max(self.gpu[pipeline.ranks[sender]], self.gpu[pipeline.ranks[receiver]])
        messages: list[Message] = []
        if self.host_of(pipeline, sender) != self.host_of(pipeline, receiver):
            # The proxy takes a first message into its buffer while the GPU still computes.
            rank = pipeline.ranks[receiver]
            has_buffer = min(max(self.last_exchange[rank], self.host[rank]) + 10, start)
            for channel in range(CHANNELS):
                link = Link(sender, receiver, channel)
                sent = self.transfer(pipeline, link, [self.gpu[pipeline.ranks[sender]]], [has_buffer, start])
                messages += [message._replace(taken=self.gpu[rank]) for message in sent]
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

    def evaluate(self) -> None:
        self.faulty = False
        for _ in range(EVALUATION_BATCHES):
            for stage in range(self.plan.stages):
                self.run_stage(stage, 1)
            self.all_reduce(self.world, 8)

    def run(self) -> float:
        """Returns how long the job took."""
        plan, chooser = self.plan, random.Random(self.plan.seed + 2)
        for step in range(plan.steps):
            self.faulty = chooser.random() < plan.fault_share and step in (plan.fault_steps or [step])
            if plan.moving:
                self.slow_ranks = [chooser.randrange(plan.ranks)]
            if plan.warm_up and step < WARM_UP_STEPS:
                self.gpu = [time + self.random.uniform(0, plan.warm_up) / 2**step for time in self.gpu]
            for towards in (1, -1):  # forward, then backward
                for _ in range(plan.microbatches):
                    for stage in range(plan.stages)[::towards]:
                        self.run_stage(stage, towards)
            for group in self.data_groups:
                self.all_reduce(group, 64 << 20)
            self.all_reduce(self.world, 4)
            if plan.evaluate_every and (step + 1) % plan.evaluate_every == 0:
                self.evaluate()
            self.host = [time + 10 for time in self.gpu]  # the program reads the loss
            self.gpu = list(self.host)
        for trace in self.traces:
            trace.close()
        return max(self.gpu)


def generate(plan: Plan, folder: Path) -> float:
    return Simulation(plan, folder).run()
