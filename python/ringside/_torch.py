"""Ringside beside torch.profiler."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ringside._library import PathLike
from ringside._trace import begin_current_step, step, trace


class torch_profile:
    """Runs torch.profiler.profile(**options) and Ringside over the same steps, with their files in `folder`.

    Use it in a `with`, or between start() and stop(), and call its step() after each training step.
    `ringside merge FOLDER` then shows both on one timeline.
    """

    def __init__(
        self, folder: PathLike = "ringside-traces", *, events: str | Iterable[str] = (), **options: Any
    ) -> None:
        import torch.profiler

        events = events if isinstance(events, str) else ",".join(events)
        if "cupti" in events.lower():
            raise ValueError("CUPTI takes one tool, and torch.profiler needs it: leave cupti out of events")
        self.paths: list[Path] = []
        """The files of both that are whole."""
        self._folder = Path(folder).expanduser().absolute()
        self._trace = trace(f"{self._folder}/", events=events)
        self._recording = False
        self._on_trace_ready = options.pop("on_trace_ready", None)
        self._actions = torch.profiler.ProfilerAction
        self.profiler = torch.profiler.profile(on_trace_ready=self._save, **options)

    def start(self) -> None:
        self.profiler.start()
        try:
            self._follow()
        except OSError:
            self.profiler.stop()
            raise

    def stop(self) -> None:
        try:
            self.profiler.stop()
        finally:
            self._stop()

    def __enter__(self) -> torch_profile:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def step(self) -> None:
        step()
        self.profiler.step()
        self._follow()

    def _follow(self) -> None:
        if self.profiler.current_action not in (self._actions.RECORD, self._actions.RECORD_AND_SAVE):
            self._stop()
        elif not self._recording:
            self._trace.start()
            self._recording = True
            begin_current_step()

    def _stop(self) -> None:
        if self._recording:
            self._recording = False
            self._trace.stop()
            self.paths.append(self._trace.path)

    def _save(self, profiler: Any) -> None:
        self._stop()
        path = self._folder / f"pytorch-{socket.gethostname()}-{os.getpid()}-{time.time_ns()}.json"
        self._folder.mkdir(parents=True, exist_ok=True)
        profiler.export_chrome_trace(str(path))
        self.paths.append(path)
        if self._on_trace_ready:
            self._on_trace_ready(profiler)
