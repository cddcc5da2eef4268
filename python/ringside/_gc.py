"""Tells the plugin of garbage collections that are long enough to delay a rank."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
from collections.abc import Callable
from time import perf_counter

from ringside._library import PLUGIN

_LEAST_SECONDS = 0.001
_began = 0.0
_report: Callable[[ctypes.c_uint64], int] | None = None


def _tell(seconds: float) -> None:
    global _report  # noqa: PLW0603
    if not _report:
        # It never loads the plugin, and keeps the GIL, which another thread could hold for long.
        with contextlib.suppress(OSError, AttributeError):
            _report = ctypes.PyDLL(PLUGIN, mode=os.RTLD_NOLOAD).ringside_gc_pause
    if _report:
        _report(ctypes.c_uint64(int(seconds * 1e9)))


def _on_collection(phase: str, _: dict[str, int]) -> None:
    global _began  # noqa: PLW0603
    if phase == "start":
        _began = perf_counter()
    elif _began and (seconds := perf_counter() - _began) >= _LEAST_SECONDS:
        _tell(seconds)


def record_collections() -> None:
    off = os.environ.get("RINGSIDE_PROBES_OFF", "").lower()
    if "gc" not in off and "all" not in off:
        gc.callbacks.append(_on_collection)
