"""Writes what a simulated rank keeps at the default weight, as `ringside samples --json` prints it."""

import collections
import json
import random
from pathlib import Path
from typing import Any

from trace_writer import BASE_NS, Group, Operation

WEIGHT = 100


class RankSamples:
    def __init__(self, folder: Path, job: int, rank: int, ranks: int, host: int, offset: float, drift: float):
        self.path, self.rate = folder / f"samples-job{job}-rank{rank}.jsonl", 1 + drift
        self.base = BASE_NS + job * 10**11 + round(offset * 1000)
        self.process = {"host": f"gpu-{host}", "pid": 1000 + rank, "job": f"job{job}"}
        self.process |= {"process_rank": rank, "world_size": ranks, "weight": WEIGHT}
        self.random, self.lines = random.Random(f"{job} {rank}"), list[str]()
        self.seats: dict[int, tuple[int, bool]] = {}
        self.counts: collections.Counter[tuple[int, str, int]] = collections.Counter()
        self.lanes: dict[tuple[int, int], float] = {}

    def join(self, group: Group, place: int, gpu_timing: bool) -> None:
        self.seats[group.hash] = place, gpu_timing

    def nanoseconds(self, microseconds: float) -> int:
        return round(microseconds * self.rate * 1000)

    def keep(self, start: float, end: float, fields: dict[str, Any]) -> None:
        times = {"start_unix_ns": self.base + self.nanoseconds(start)}
        times["duration_ns"] = self.nanoseconds(end - start)
        self.lines.append(json.dumps(self.process | times | fields) + "\n")

    def add(self, group: Group, op: Operation) -> None:
        place, gpu_timing = self.seats[group.hash]
        count = self.counts[group.hash, op.function, op.peer]
        self.counts[group.hash, op.function, op.peer] += 1
        began = min(max(op.call + 2, self.lanes.get((group.hash, op.peer), 0)), op.arrival)
        self.lanes[group.hash, op.peer] = op.end
        task = {"comm": hex(group.hash), "rank": place, "ranks": len(group.ranks), "function": op.function}
        task |= {"seq": 0, "replay": count + 1, "graph": True} if op.graph and op.peer < 0 else {"seq": count}

        for sender, receiver, channel, index, size, _, posted, landed, _ in op.messages:
            if self.random.random() * WEIGHT >= 1:
                continue
            sends, start = sender == place, posted if index else began
            step = {"kind": "proxy_step", "duration_source": "proxy", "bytes": size, "step": index}
            step |= {"peer": receiver if sends else sender, "direction": "send" if sends else "recv"}
            step |= {
                "channel": channel,
                "wait_wire_ns": self.nanoseconds(landed - (posted if sends else start)),
            }
            self.keep(start, landed + 1, task | step)

        # Every rank that takes part makes the same draw.
        ends = {"Send": (place, op.peer), "Recv": (op.peer, place)}.get(op.function, ())
        if random.Random(hash((group.hash, count, *ends))).random() * WEIGHT >= 1:
            return
        task |= {"kind": "coll" if op.peer < 0 else "p2p", "bytes": op.bytes, "peer": op.peer}
        if op.own_data_ready(place):
            task["data_ready_unix_ns"] = self.base + self.nanoseconds(op.arrival)
        if gpu_timing:
            self.keep(op.arrival, op.end, task | {"duration_source": "gpu"})
        elif op.messages:
            self.keep(began, max(one.landed for one in op.messages) + 1, task | {"duration_source": "proxy"})
        else:
            self.keep(op.call, op.call, task | {"duration_source": "enqueue_only"})

    def close(self) -> None:
        self.path.write_text("".join(self.lines))
