"""Dumps of hung jobs, written by a test."""

import json
from pathlib import Path

WORLD, PAIR, THIRD = 0xA, 0xB, 0xC
SECOND = 1e6


class Dump:
    """Every communicator has finished AllReduce 0 to 2."""

    def __init__(self, rank, ranks=4, reason="hang", comms=None):
        self.rank, self.reason, self.events = rank, reason, []
        self.comms = {WORLD: (rank, ranks)} | (comms or {})
        for comm in self.comms:
            for seq in range(3):
                self.add(comm, "coll", "AllReduce", {"seq": seq, "duration_source": "gpu"})

    def add(self, comm, category, name, args, lasting=100):
        start = 1000 * len(self.events)
        args = {"comm": hex(comm), "rank": self.comms[comm][0], "bytes": 64, "task": start << 12, **args}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": comm, "ts": start, "dur": lasting}
        )
        self.events[-1]["args"] = args
        return self

    def open(self, comm=WORLD, function="AllReduce", seq=3, on_gpu=True, lasting=300 * SECOND, **args):
        which = {"seq": seq, "unfinished": True, **args}
        self.add(comm, "p2p" if "peer" in args else "coll", function, which, lasting)
        return self.add(comm, "kernel", "kernel", which | {"function": function}, lasting) if on_gpu else self

    def on_network(self, function, peer, waiting_for):
        """A first send or receive that is open, with GPU timing off."""
        which = {"seq": 0, "peer": peer, "unfinished": True, "task": 1000 * len(self.events) << 12}
        self.add(WORLD, "p2p", function, which | {"duration_source": "proxy"}, 300 * SECOND)
        name = f"send to {peer}" if function == "Send" else f"recv from {peer}"
        work = {"function": function, "channel": 0, "bytes": 0, "waiting_for": waiting_for}
        return self.add(WORLD, "proxy_op", name, which | work, 300 * SECOND)

    def in_call(self, function="Send", comm=WORLD):
        args = {"seq": 0, "unfinished": True, "api_only": True}
        return self.add(comm, "p2p" if function == "Send" else "coll", function, args, 300 * SECOND)

    def save(self, dropped=0):
        comms = [
            {"pid": c, "comm": hex(c), "rank": rank, "ranks": size} for c, (rank, size) in self.comms.items()
        ]
        metadata = {
            "format_version": 1,
            "type": "dump",
            "host": f"n{self.rank}",
            "pid": 1,
            "reason": self.reason,
        }
        metadata |= {"communicators": comms, "stop_unix_ns": 300 * 10**9, "dropped_events": dropped}
        Path(f"dump-{self.rank}.json").write_text(
            json.dumps({"traceEvents": self.events, "ringside": metadata})
        )
