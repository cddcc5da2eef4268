"""Writes the maps of a made-up job, with summaries, for any time of the last days."""

import random
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Optional

SECOND, MILLISECOND = 10**9, 10**6
# As include/ringside/sample_map.h has them.
MAGIC, STATE_AT, OPEN_AT, SAMPLES_AT, MOST_SUMMARIES = 0x45444953474E4952, 5600, 38384, 71152, 12288
SAMPLE = struct.Struct("QqQQQQQQQQqIIiiiIhHBBBB8x")
SUMMARY_TAIL = struct.Struct("QqIIiB3x")
READING, READING_KIND = struct.Struct("QqQQ72sIIB3xB43x"), 34
DIGEST, MOST_DIGESTS = struct.Struct("qQ7Q" + "QqII" * 3 + "Q" + "QqII" + "QQ" + "QIBBBx"), 1024
COLL, PROXY_STEP, BY_PROXY, BY_GPU, WIRE, SEND, UNFINISHED = 0, 3, 1, 2, 2, 1, 2
ALL_REDUCE, GAP = 7, 33
ENVIRONMENT = b"NCCL version=2.32.3\nkernel=6.8.0\nNCCL_IB_HCA=mlx5\n"
WIRE_TIME, BYTES = 200_000, 1 << 20


@dataclass(frozen=True)
class End:
    """How a rank ends. It waits in the all-reduce after its last step until then."""

    BYTES: ClassVar = 4096
    ERROR: ClassVar = "NET/IB : Got completion with status=12"

    after: int  # nanoseconds from that call; the other times are in milliseconds
    wait_status: Optional[int] = None
    exception: str = ""
    raised: int = 0
    error: Optional[int] = None  # of NCCL
    aborted: Optional[int] = None
    alive: int = 0
    handled_sigterm: bool = False

    def pack(self, call: int) -> bytes:
        def time_of(milliseconds: Optional[int]) -> int:
            return 0 if milliseconds is None else call + milliseconds * MILLISECOND

        is_observed = self.wait_status is not None
        return struct.pack(
            "2048s1464s512sIi5qi4B2q",
            *(self.exception.encode(), b"", self.ERROR.encode() * (self.error is not None), 1, 0),
            *(
                time_of(self.raised if self.exception else None),
                0,
                time_of(self.error),
                time_of(self.aborted),
                0,
            ),
            *(self.wait_status or 0, is_observed, 0, self.handled_sigterm, 0, time_of(self.alive or None)),
            (call + self.after + 20 * MILLISECOND) * is_observed,
        )


@dataclass
class MappedJob:
    """All-reduces in one communicator. Each GPU sends to the same one of the next host."""

    start: int  # Unix nanoseconds, like the other times
    steps: int = 100
    step_time: int = 100 * MILLISECOND
    name: str = "train"
    hosts: int = 3
    gpus: int = 1
    late_rank: Optional[int] = None
    late_steps: range = range(10**9)
    first_kept_step: int = 0
    has_gap: bool = False  # before that step; without one, it did nothing until then
    hangs_for: int = 0  # after its last step
    # Of a rank: each with its measure, name, start, end, amount, count and user.
    readings: Optional[Callable[[int], list[tuple[int, str, int, int, int, int, int]]]] = None
    digests: Optional[Callable[[int], list[bytes]]] = None  # of a rank; with none, its map is of version 2
    ends: Optional[Callable[[int], End]] = None  # of a rank; then its map is of version 4
    wire_time: Optional[Callable[[int, int], int]] = None  # of a sender and a receiver
    environment: bytes = ENVIRONMENT
    clock_offset: int = 0  # that is in `start`

    @property
    def ranks(self) -> int:
        return self.hosts * self.gpus

    @property
    def end(self) -> int:
        return self.start + (self.steps + 1) * self.step_time

    def event(self, rank: int, seq: int, kind: int, start: int, end: int, **fields: int) -> bytes:
        get = fields.get
        return SAMPLE.pack(
            *(get("number", 0), start, end - start, BYTES, self.start - self.clock_offset, seq),
            *(get("gpu", 0), 0, get("wire", 0), 0, 0, 1, 0, rank, self.ranks, get("peer", -1), 0),
            *(
                -1 if kind == COLL else 0,
                get("flags", 0),
                kind,
                BY_GPU if kind == COLL else BY_PROXY,
                WIRE,
                ALL_REDUCE,
            ),
        )

    def summaries(self, rank: int) -> list[bytes]:
        jitter = random.Random(rank)
        records: list[bytes] = []

        def add(seq: int, kind: int, start: int, end: int, **fields: int) -> None:
            event = self.event(rank, seq, kind, start, end, number=len(records) + 1, **fields)
            records.append(event + SUMMARY_TAIL.pack((seq + 1) << 12, start, 0, 0, 0, 0))

        if self.has_gap:
            add(0, GAP, self.start, self.start + self.first_kept_step * self.step_time)
        for seq in range(self.first_kept_step, self.steps):
            end = self.start + (seq + 1) * self.step_time
            is_late = rank == self.late_rank and seq in self.late_steps
            arrival = end - self.step_time // (20 if is_late else 2) - jitter.randrange(self.step_time // 100)
            after, before = (rank + self.gpus) % self.ranks, (rank - self.gpus) % self.ranks
            wire = self.wire_time(rank, after) if self.wire_time else WIRE_TIME
            add(seq, PROXY_STEP, arrival, end, gpu=end - wire - arrival, wire=wire, peer=after, flags=SEND)
            add(seq, PROXY_STEP, arrival, end, wire=end - arrival, peer=before)
            add(seq, COLL, arrival, end)
        for measure, name, start, end, amount, count, user in self.readings(rank) if self.readings else []:
            fields = (start, end - start, amount, name.encode(), user, count, measure, READING_KIND)
            records.append(READING.pack(len(records) + 1, *fields))
        return records

    def state(self, rank: int) -> tuple[bytes, bytes]:
        """Its communicator, and what is open."""
        last = self.end - self.step_time
        position = struct.Struct("qQiBB2x")
        finished = position.pack(last, self.steps - 1, -1, ALL_REDUCE, COLL)
        called = position.pack(self.end, self.steps, -1, ALL_REDUCE, COLL) if self.hangs_for else finished
        comm = (
            struct.pack("QiiiI", self.start - self.clock_offset, rank, self.ranks, self.hosts, 0)
            + called
            + finished
            + bytes(56)
        )
        stuck = self.event(rank, self.steps, COLL, self.end, self.end + self.hangs_for, flags=UNFINISHED)
        return struct.pack("QII", 2, 1, bool(self.hangs_for)) + comm, stuck if self.hangs_for else b""

    def write_rank(self, rank: int, folder: Path) -> Path:
        end = self.ends(rank) if self.ends else None
        self.hangs_for = self.hangs_for if end is None else max(end.after, 1)
        records = self.summaries(rank)
        assert len(records) <= MOST_SUMMARIES
        image = bytearray(SAMPLES_AT + SAMPLE.size)
        version, digests = (3, self.digests(rank)) if self.digests else (4 if end else 2, [])
        struct.pack_into(
            "QIIQqII", image, 0, MAGIC, version, 1, 0, self.end + self.hangs_for, 100, not self.hangs_for
        )
        host = f"gpu{rank // self.gpus}".encode()
        struct.pack_into(
            "qQQiIii72s72s",
            image,
            40,
            self.start,
            0,
            0,
            1000 + rank,
            0,
            rank,
            self.ranks,
            host,
            self.name.encode(),
        )
        for place, data in zip((STATE_AT, OPEN_AT), self.state(rank)):
            image[place : place + len(data)] = data
        folder.mkdir(parents=True, exist_ok=True)
        # Whole or not at all, as an agent may be looking.
        draft = folder / "draft"
        environment = self.environment.ljust(4096, b"\0")
        image += struct.pack("QQ", len(records), len(records)) + b"".join(records) + environment
        if version >= 3:
            image += struct.pack("QQ", 0, len(digests)) + b"".join(digests).ljust(
                MOST_DIGESTS * DIGEST.size, b"\0"
            )
        draft.write_bytes(image + (end.pack(self.end) if end else b""))
        return draft.rename(folder / f"samples-{1000 + rank}-{self.start}")

    def write(self, folder: Path, host: Optional[int] = None) -> list[Path]:
        return [
            self.write_rank(rank, folder) for rank in range(self.ranks) if host in (None, rank // self.gpus)
        ]
