"""Writes a simulated rank's trace, as docs/formats.md describes it. Times are microseconds."""

import collections
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Optional

BASE_NS = 1_798_000_000 * 10**9
LINES_HELD = 2000


class Group(NamedTuple):
    hash: int
    name: str
    ranks: list[int]


class Message(NamedTuple):
    sender: int
    receiver: int
    channel: int
    step: int
    bytes: int
    ready: float  # on the sender's GPU
    posted: float
    landed: float
    taken: float = 0  # by the receiver's GPU, if that is later


@dataclass
class Operation:
    function: str
    bytes: int
    end: float
    messages: list[Message]
    algorithm: str = ""
    peer: int = -1
    call: float = 0
    arrival: float = 0
    graph: bool = False

    def own_data_ready(self, place: int) -> bool:
        """Whether the plugin would say when: in a tree, not for a send that follows a receive."""
        first_landing: dict[int, float] = {}
        for message in self.messages:
            if message.receiver == place and self.algorithm == "TREE":
                first_landing[message.channel] = min(
                    first_landing.get(message.channel, self.end), message.landed
                )
        return any(
            message.sender == place and message.ready < first_landing.get(message.channel, self.end)
            for message in self.messages
        )


class RankTrace:
    def __init__(self, folder: Path, job: int, rank: int, ranks: int, host: int, offset: float, drift: float):
        self.path, self.rate = folder / f"trace-job{job}-rank{rank}.json", 1 + drift
        base = BASE_NS + job * 10**11 + round(offset * 1000)
        self.metadata: dict[str, Any] = {"format_version": 1, "type": "trace", "host": f"gpu-{host}"}
        self.metadata |= {"pid": 1000 + rank, "job": f"job{job}", "rank": rank, "world_size": ranks}
        self.metadata |= {"process_start_unix_ns": base, "start_unix_ns": base}
        opening = json.dumps({"ph": "M", "name": "ringside", "pid": 1, "tid": 0, "args": self.metadata})
        self.path.write_text(f'{{"baseTimeNanoseconds":{base},"traceEvents":[\n{opening}\n')
        self.base, self.lines, self.tasks, self.latest = base, list[str](), 0, 0.0
        self.comms: dict[int, dict[str, Any]] = {}
        self.counts: collections.Counter[tuple[int, str, int]] = collections.Counter()
        self.lanes: dict[tuple[int, int], float] = {}
        self.tracks: dict[tuple[int, ...], int] = {}

    def join(self, group: Group, place: int, gpu_timing: bool) -> None:
        pid = len(self.comms) + 3
        comm = {
            "pid": pid,
            "comm": hex(group.hash),
            "name": group.name,
            "rank": place,
            "ranks": len(group.ranks),
        }
        self.comms[group.hash] = comm | {"abi": 7, "gpu_timing": gpu_timing}
        for name, args in (
            ("ringside", {"communicators": [self.comms[group.hash]]}),
            (
                "process_name",
                {"name": f"rank {place} of {len(group.ranks)} in {group.name} ({comm['comm']})"},
            ),
        ):
            self.lines.append("," + json.dumps({"ph": "M", "name": name, "pid": pid, "tid": 0, "args": args}))

    def slice(
        self, kind: str, name: str, pid: int, tid: int, start: float, end: float, args: str = ""
    ) -> None:
        times = f'"ts":{start * self.rate:.3f},"dur":{(end - start) * self.rate:.3f}'
        args = args and f',"args":{{{args}}}'
        self.lines.append(
            f',{{"ph":"X","cat":"{kind}","name":"{name}","pid":{pid},"tid":{tid},{times}{args}}}'
        )

    def add_steps(
        self, group: Group, place: int, head: str, lineage: str, began: float, op: Operation
    ) -> None:
        pid, own_place = self.comms[group.hash]["pid"], self.comms[group.hash]["rank"]
        by_connection = collections.defaultdict(list)
        for message in op.messages:
            by_connection[message.sender, message.receiver, message.channel].append(message)
        for (sender, receiver, channel), messages in by_connection.items():
            track = self.tracks.setdefault(
                (sender - place, receiver - place, channel, place - own_place), len(self.tracks)
            )
            sends, tid = sender == place, 20000 + 1000 * track
            where = f'"peer":{receiver if sends else sender},"channel":{channel}'
            start = began
            for _, _, _, step, size, ready, posted, landed, taken in messages:
                end = (landed if sends else max(landed, taken)) + 1
                args = f'"bytes":{size},"step":{step},{where},{lineage}'
                self.slice(
                    "proxy_step",
                    "send step" if sends else "recv step",
                    pid,
                    tid + 1 + step,
                    start,
                    end,
                    args,
                )
                if sends:
                    waits = [
                        ("own GPU", start, ready),
                        ("peer's credit", ready, posted),
                        ("wire", posted, landed + 0.9),
                    ]
                else:
                    waits = [
                        ("wire", start, landed),
                        ("flush", landed, landed + 0.5),
                        ("own GPU", landed + 0.5, end - 0.1),
                    ]
                for name, since, until in waits:
                    if until > since + 0.01:
                        self.slice("wait", name, pid, tid + 1 + step, since, until - 0.003)
                start = landed
            name = f"send to {receiver}" if sends else f"recv from {sender}"
            args = f'{head},{where},"function":"{op.function}","bytes":{sum(one.bytes for one in messages)}'
            self.slice("proxy_op", name, pid, tid, began, end, f'{args},"steps":{len(messages)}')

    def add(self, group: Group, op: Operation, carrier: Optional["RankTrace"] = None) -> None:
        """Under PXN its sends are in the carrier's trace."""
        comm = self.comms[group.hash]
        pid, place = comm["pid"], comm["rank"]
        count = self.counts[group.hash, op.function, op.peer]
        self.counts[group.hash, op.function, op.peer] += 1
        self.tasks += 1
        replayed = (
            op.graph and op.peer < 0
        )  # a graph's collectives keep the number that they were captured with
        seq, task = f'"seq":{0 if replayed else count}', self.tasks << 12
        lineage = f'{seq},"task":{task}'
        head = f'"comm":"{comm["comm"]}","rank":{place},{lineage}' + f',"replay":{count + 1}' * replayed
        # The proxy begins as soon as it has the call, and the connection is free.
        began = min(max(op.call + 2, self.lanes.get((pid, op.peer), 0) + 0.01), op.arrival)
        self.lanes[pid, op.peer] = op.end
        if carrier:
            foreign = f'{seq},"for_pid":{self.metadata["pid"]},"for_task":{task},"foreign":true'
            sends = replace(op, messages=[message for message in op.messages if message.sender == place])
            carrier.add_steps(group, place, head.replace(lineage, foreign), foreign, began, sends)
            op = replace(op, messages=[message for message in op.messages if message.sender != place])
        self.add_steps(group, place, head, lineage, began, op)

        if comm["gpu_timing"]:
            source, start, end = "gpu", op.arrival, op.end
            for channel in range(2):
                args = f'{head},"channel":{channel},"function":"{op.function}","duration_source":"gpu"'
                self.slice("kernel", "kernel", pid, 10000 + channel, start, end - 0.01, args)
        elif op.messages:
            source, start, end = "proxy", began, max(max(one.landed, one.taken) for one in op.messages) + 1
        else:
            source, start, end = "enqueue_only", op.call, op.call
        args = f'{head},"bytes":{op.bytes},"duration_source":"{source}"'
        args += ',"datatype":"ncclFloat32","training_step":0'
        args += f',"peer":{op.peer}' if op.peer >= 0 else f',"algorithm":"{op.algorithm}","protocol":"SIMPLE"'
        args += (
            f',"queued_us":{(start - op.call) * self.rate:.3f}' * (source != "enqueue_only")
            + ',"graph":true' * op.graph
        )
        if op.own_data_ready(place):
            ready = min(message.ready for message in op.messages if message.sender == place)
            args += f',"data_ready_us":{ready - start:.3f}'
        self.slice(
            "p2p" if op.peer >= 0 else "coll",
            op.function,
            pid,
            5000 + op.peer + 1,
            start,
            max(end - 0.01, start),
            args,
        )
        self.latest = op.end
        if len(self.lines) > LINES_HELD:
            self.flush()

    def flush(self) -> None:
        with self.path.open("a") as file:
            file.write("\n".join(self.lines) + "\n")
        self.lines = []

    def close(self) -> None:
        ending = {
            "reason": "stop",
            "stop_unix_ns": self.base + round(self.latest * 1000),
            "dropped_events": 0,
        }
        ending |= {"communicators": list(self.comms.values())}
        self.lines.append(f'],"ringside":{json.dumps(self.metadata | ending)}}}')
        self.flush()
