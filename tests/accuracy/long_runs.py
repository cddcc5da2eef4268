"""Made-up jobs of hours or days, which tests/driver/long_job.cc plays, and the judging of their faults."""

import math
import os
import random
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SECOND = 10**9
ALL = -1


@dataclass
class Fault:
    """Times are seconds from the job's start, and what is added is a share of a usual step."""

    rank: int
    start: float
    end: float
    work_added: float = 0
    wire_added: float = 0
    stop: float = 0
    every: float = 0

    @property
    def kind(self) -> str:
        return "stall" if self.stop else "slow_link" if self.wire_added else "late_rank"

    @property
    def cost(self) -> float:
        if self.stop:
            return self.stop * math.ceil(round((self.end - self.start) / self.every, 6))
        return (self.end - self.start) * (1 - 1 / (1 + self.work_added + self.wire_added))


def stall(rank: int, start: float, length: float = 1) -> Fault:
    return Fault(rank, start, start + 30, stop=length, every=30)


def episode(rank: int, start: float, length: float = 30, cost: float = 0.1) -> Fault:
    return Fault(rank, start, start + length, work_added=cost / (1 - cost))


@dataclass
class LongJob:
    seconds: float
    rate: int = 500  # calls a second, on each rank
    faults: list[Fault] = field(default_factory=list)
    ranks: int = 4
    gpus_per_host: int = 1
    has_stamps: bool = True
    step: float = 0  # by default, a second or 250 calls
    jitter: float = 0.01
    wander: float = 0
    seed: int = 0
    history_bytes: int = 0
    block_in: int = 1
    start: int = 0  # Unix nanoseconds; by default, it has just ended

    def play(self, program: Path, folder: Path) -> None:
        """Leaves its maps in `run`, and any history in `history`."""
        self.start = self.start or time.time_ns() - round((self.seconds + 20) * SECOND)
        self.step = self.step or max(min(1, 250 / self.rate), 0.1)
        words: list[float] = [self.ranks, self.gpus_per_host, int(self.has_stamps), self.start]
        words += [round(self.seconds * SECOND), round(self.step * SECOND), round(self.step * self.rate)]
        words += [self.jitter, self.wander, self.seed, self.history_bytes, self.block_in]
        for fault in self.faults:
            words += [fault.rank, round(fault.start * SECOND), round(fault.end * SECOND), fault.work_added]
            words += [fault.wire_added, round(fault.stop * SECOND), round(fault.every * SECOND)]
        text = " ".join(map(str, words))
        subprocess.run([program], input=text, text=True, cwd=folder, env=settings_for(folder), check=True)

    def shows(self, report: dict[str, Any], fault: Fault) -> bool:
        """With its rank and kind, its times to 4 s and a step, and its cost to a quarter."""
        is_single = fault.cost == fault.stop
        times = (fault.start, fault.start + fault.stop if is_single else fault.end)
        return any(
            (listed["kind"], fault.rank in listed["suspects"]) == (fault.kind, True)
            and len(listed["suspects"]) == (2 if fault.wire_added else 1)
            and abs(listed["cost_ns"] / SECOND / fault.cost - 1) <= 0.25
            and all(
                abs((listed[key] - self.start) / SECOND - wanted) <= 4 + self.step
                for key, wanted in zip(("from_unix_ns", "to_unix_ns"), times)
            )
            for listed in report["jobs"][0]["episodes"]
        )

    def innocent_in(self, report: dict[str, Any]) -> list[dict[str, Any]]:
        guilty = {(fault.kind, fault.rank) for fault in self.faults}
        return [
            finding
            for finding in report["findings"]
            if not any((finding["kind"], rank) in guilty for rank in finding["suspects"])
        ]


def settings_for(folder: Path) -> dict[str, str]:
    maps = str(folder.resolve() / "run")
    return os.environ | {"RINGSIDE_RUN_DIR": maps, "RINGSIDE_BPF_DIR": maps, "RINGSIDE_AGENT_SOCKET": "off"}


def brief_faults(seed: int, ranks: int, seconds: float, count: int) -> list[Fault]:
    """Stalls of 1 s, and episodes of 30 s that cost 10%, in turn and a minute or more apart."""
    pick, room = random.Random(seed), (seconds - 60) / count
    starts = [60 + room * place + pick.uniform(0, room - 90) for place in range(count)]
    return [
        episode(pick.randrange(ranks), start) if place % 2 else stall(pick.randrange(ranks), start)
        for place, start in enumerate(starts)
    ]
