"""What was done to a run, kept beside its traces."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Optional

FILE_NAME = "truth.txt"


@dataclass
class Truth:
    kind: Optional[str]  # None for a healthy run
    rank: Optional[int] = None
    peer: Optional[int] = None
    part: Optional[str] = None  # of a late rank: host or gpu
    tie: bool = False  # naming the rank among the suspects is enough
    cost: float = 1  # as a share of the run
    gpus_per_host: int = 0  # if it is set, naming the right host is enough
    suspects: Optional[list[int]] = None  # if it is set, exactly these must be named
    stage: Optional[list[int]] = None  # the ranks of the culprit's pipeline stage
    step_ms: list[float] = field(default_factory=list)  # as the program timed them
    label: str = ""
    setup: str = ""
    beside: Optional["Truth"] = None  # a second fault in the same run

    def save(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> "Truth":
        truth: Truth = json.loads(
            (folder / FILE_NAME).read_text(), object_hook=lambda fields: Truth(**fields)
        )
        return truth

    def faults(self) -> list["Truth"]:
        return [one for one in (self, self.beside) if one and one.kind]

    def agrees_with(self, findings: list[dict[str, Any]]) -> bool:
        if not findings:
            return self.kind is None
        first = findings[0]
        if self.suspects is not None:
            return first["kind"] == self.kind and sorted(first["suspects"]) == self.suspects
        if self.gpus_per_host:
            is_named = self.rank in first["suspects"] and not self.wrongs(findings[:1])
            return first["kind"] == self.kind and is_named
        named = first["suspects"] if self.tie else [first["rank"]]
        return first["kind"] == self.kind and self.rank in named and self.peer in (None, first.get("peer"))

    def wrongs(self, findings: list[dict[str, Any]]) -> bool:
        """Whether a finding puts forward a rank of another host than the rank's, or the link's two."""
        gpus = self.gpus_per_host or 1
        hosts = {rank // gpus for finding in findings for rank in finding["suspects"]}
        at_fault = {rank // gpus for rank in (self.rank, self.peer) if rank is not None}
        return self.rank is not None and not hosts <= at_fault
