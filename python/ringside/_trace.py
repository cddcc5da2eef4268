"""Full traces, and the training steps that they can follow."""

from __future__ import annotations

import ctypes
import dataclasses
import errno
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from ringside._library import PathLike, RingsideError, annotate, c_text, call
from ringside._recorder import PATH_BYTES, counters, destination

Self = TypeVar("Self", bound="trace")


class _StartOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("duration_ms", ctypes.c_uint64),
        ("events", ctypes.c_char_p),
        ("max_bytes", ctypes.c_uint64),
    ]


class _StopOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("timeout_ms", ctypes.c_uint64),
        ("path_out", ctypes.c_void_p),
        ("path_out_size", ctypes.c_size_t),
    ]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Lets `wait` steps pass and traces `active` of them, `repeat` times; 0 repeats for good."""

    wait: int
    active: int
    repeat: int = 1

    def __post_init__(self) -> None:
        if self.wait < 0 or self.active < 1 or self.repeat < 0:
            raise ValueError(f"{self}: active must be at least 1, and wait and repeat at least 0")

    def trace_of(self, steps_done: int) -> int | None:
        """Which of its traces holds the next step, if any."""
        cycle, place = divmod(steps_done, self.wait + self.active)
        return cycle if place >= self.wait and (self.repeat == 0 or cycle < self.repeat) else None


@dataclasses.dataclass
class _Progress:
    step: int = 0
    scheduled: trace | None = None


_progress = _Progress()
# A forked child starts a Ringside of its own.
os.register_at_fork(after_in_child=lambda: _Progress.__init__(_progress))


class trace:
    """Traces the operations that are called inside a `with`, or between start() and stop().

    `path` is a file, or with no suffix a folder; by default RINGSIDE_OUTPUT_DIR. `events` adds kinds, such
    as "api" or "cupti". `duration` ends a trace early, and `timeout` is how long a stop follows open
    operations; both are in seconds. With a `schedule`, only some of ringside.step()'s steps are traced.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        schedule: Schedule | None = None,
        events: str | Iterable[str] = (),
        duration: float | None = None,
        max_bytes: int | None = None,
        timeout: float = 5,
    ) -> None:
        for name, value in {"duration": duration, "max_bytes": max_bytes, "timeout": timeout}.items():
            if value is not None and not 0 < value < 2**53:
                raise ValueError(f"{name} must be a positive number, not {value}")
        self.paths: list[Path] = []
        """The files that are whole, oldest first."""
        self._options = _StartOptions(
            ctypes.sizeof(_StartOptions),
            c_text(destination(path)),
            math.ceil((duration or 0) * 1000),
            c_text(events if isinstance(events, str) else ",".join(events)),
            max_bytes or 0,
        )
        self._timeout_ms = math.ceil(timeout * 1000)
        self._schedule = schedule
        self._steps_done = 0
        self._recording: int | None = None  # which of the schedule's traces
        self._process: int | None = None

    @property
    def path(self) -> Path:
        """The latest whole file."""
        if not self.paths:
            raise RingsideError(errno.ENOENT, "no trace has ended yet: ask after the `with` block")
        return self.paths[-1]

    def start(self) -> None:
        if self._process == os.getpid() or _progress.scheduled:
            raise RingsideError(errno.EBUSY, "a trace has been started: stop it first")
        self._steps_done, self._recording = 0, None
        self._record(self._schedule.trace_of(0) if self._schedule else 0)
        self._process = os.getpid()
        _progress.scheduled = self if self._schedule else None

    def stop(self) -> None:
        """Returns once the file is whole. In a forked child, it does nothing."""
        if self._process != os.getpid():
            return
        self._process = _progress.scheduled = None
        self._record(None)
        if self._schedule and not self.paths:
            warnings.warn(
                f"{self._schedule} traced nothing: call ringside.step() after each step", stacklevel=2
            )

    def __enter__(self: Self) -> Self:
        self.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            self.stop()
        except RingsideError as error:
            if failure is None:
                raise
            warnings.warn(str(error), stacklevel=2)  # the program's own exception matters more

    def _advance(self) -> None:
        self._steps_done += 1
        if self._schedule:
            self._record(self._schedule.trace_of(self._steps_done))

    def _record(self, wanted: int | None) -> None:
        if wanted == self._recording:
            return
        if self._recording is not None:
            self._recording = None
            self._finish_file()
        if wanted is None:
            return
        advice = "see the warning above; `ringside settings` lists the kinds of event"
        call("trace_start", ctypes.byref(self._options), advice={errno.EINVAL: advice})
        self._recording = wanted
        # A trace holds the steps that begin in it.
        if self._schedule or _progress.step > 0:
            begin_current_step()

    def _finish_file(self) -> None:
        written = ctypes.create_string_buffer(PATH_BYTES)
        options = _StopOptions(
            ctypes.sizeof(_StopOptions), self._timeout_ms, ctypes.addressof(written), PATH_BYTES
        )
        call("trace_stop", ctypes.byref(options))
        self.paths.append(Path(os.fsdecode(written.value)))
        seen = counters()
        if seen.collectives + seen.p2p + seen.fabric_operations == 0:
            warnings.warn(
                "Ringside has seen no NCCL work: call ringside.enable() before the first communicator",
                stacklevel=2,
            )


def step(number: int | None = None) -> None:
    """Ends a training step and begins the next, or step `number`. It may start or stop a scheduled trace."""
    number = _progress.step + 1 if number is None else number
    if not 0 <= number < 2**32:
        raise ValueError(f"a step must be from 0 to {2**32 - 1}, not {number}")
    annotate("step_set", ctypes.c_uint32(number))
    _progress.step = number
    if _progress.scheduled:
        _progress.scheduled._advance()


def begin_current_step() -> None:
    call("step_set", ctypes.c_uint32(_progress.step))
