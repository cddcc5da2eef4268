"""What Ringside always keeps, trace or no trace."""

from __future__ import annotations

import ctypes
import dataclasses
import os
from pathlib import Path

from ringside._library import PathLike, c_text, call

PATH_BYTES = 4096


@dataclasses.dataclass(frozen=True)
class Counters:
    """Totals since the plugin was loaded. An operation counts up to a second after its end."""

    collectives: int
    p2p: int
    proxy_ops: int
    proxy_steps: int
    kernels: int
    samples: int
    dropped_events: int
    trace_dropped_events: int
    bad_gpu_stamps: int
    fabric_operations: int


class _DumpOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("path", ctypes.c_char_p),
        ("path_out", ctypes.c_void_p),
        ("path_out_size", ctypes.c_size_t),
    ]


def counters() -> Counters:
    # In C they follow their size, in the same order.
    values = (ctypes.c_uint64 * (1 + len(dataclasses.fields(Counters))))()
    values[0] = ctypes.sizeof(values)
    call("counters_read", values)
    return Counters(*values[1:])


def dump(path: PathLike | None = None) -> Path:
    """Writes the recent past and every open operation as a trace, and returns the file."""
    written = ctypes.create_string_buffer(PATH_BYTES)
    options = _DumpOptions(
        ctypes.sizeof(_DumpOptions), c_text(destination(path)), ctypes.addressof(written), PATH_BYTES
    )
    call("dump", ctypes.byref(options))
    return Path(os.fsdecode(written.value))


def destination(path: PathLike | None) -> str | None:
    """A Path drops its last slash, so one with no suffix is taken for a folder."""
    text = None if path is None else os.fspath(path)
    return text if not text or text.endswith("/") or Path(text).suffix else text + "/"
