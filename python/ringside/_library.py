"""Finds the one copy of the plugin that Python and NCCL share, and calls it."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import os
import warnings
from pathlib import Path
from typing import Any, Union

from ringside._gc import record_collections

# The one spelling that every NCCL release takes. The loader also knows a loaded library by it.
PLUGIN = "libnccl-profiler-ringside.so"
HOOK = "libringside-fi.so"
INSTALL = Path(__file__).resolve().parent  # a wheel has bin/, lib/ and include/ here

PathLike = Union[str, "os.PathLike[str]"]

_ADVICE = {
    errno.EAGAIN: "Ringside could not get a thread; raise the limit on threads (ulimit -u)",
    errno.ENOMEM: "Ringside could not get memory; raise the job's limit",
    errno.EBUSY: "a trace is running, perhaps from RINGSIDE_TRACE=1 or `ringside trace`; stop it or wait",
    errno.EALREADY: "no trace is running; start one first",
    errno.ETIMEDOUT: "the disk has stalled, and writing goes on in the background; trace to a local disk",
}


class RingsideError(OSError):
    """A call failed. `errno` is the C API's, and the message says what to do."""


class _Loaded(ctypes.Structure):
    _fields_ = [("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


@functools.cache
def library() -> ctypes.CDLL:
    """A CDLL, whose calls release the GIL."""
    plugin = _load()
    record_collections(plugin)
    return plugin


def load_if_nccl_will() -> None:
    """So that an import is enough for garbage collections to be recorded. It starts nothing."""
    if "ringside" in os.environ.get("NCCL_PROFILER_PLUGIN", ""):
        with contextlib.suppress(RingsideError):
            library()


def _load() -> ctypes.CDLL:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(PLUGIN, mode=os.RTLD_NOLOAD)
    # NCCL would load a copy that is named by its path, whatever else is loaded.
    named = os.environ.get("NCCL_PROFILER_PLUGIN", "")
    paths = [Path(named)] if "/" in named and "ringside" in Path(named).name else []
    found = [str(path) for path in [*paths, INSTALL / "lib" / PLUGIN] if path.is_file()]
    try:
        return ctypes.CDLL(found[0] if found else PLUGIN)
    except OSError as error:
        advice = "install Ringside with pip, or run the program under `ringside run`"
        raise RingsideError(errno.ENOENT, f"cannot load the plugin ({error}): {advice}") from None


def call(function: str, *arguments: Any, advice: dict[int, str] | None = None) -> None:
    code = -getattr(library(), f"ringside_{function}")(*arguments)
    if code != 0:
        about_files = f"{os.strerror(code)}; give a path that can be written, or set RINGSIDE_OUTPUT_DIR"
        reason = {**_ADVICE, **(advice or {})}.get(code, about_files)
        raise RingsideError(code, f"ringside_{function}: {reason}")


@functools.cache
def _can_annotate() -> bool:
    try:
        library()
    except RingsideError as error:
        warnings.warn(f"Ringside's steps, marks and ranges do nothing: {error.strerror}", stacklevel=4)
        return False
    return True


def annotate(function: str, *arguments: Any, advice: dict[int, str] | None = None) -> None:
    """A call that a program leaves in for good, which must not fail on a host with no plugin."""
    if _can_annotate():
        call(function, *arguments, advice=advice)


def c_text(text: PathLike | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise ValueError(f"{text!r} has a NUL character: take it out")
    return encoded


def _folder_of_library() -> Path:
    loaded = _Loaded()
    library().dladdr(library().ringside_dump, ctypes.byref(loaded))
    return Path(os.fsdecode(loaded.path)).absolute().parent


def _append(variable: str, separator: str, value: str) -> None:
    parts = os.environ[variable].split(separator) if os.environ.get(variable) else []
    if value not in parts:
        os.environ[variable] = separator.join([*parts, value])


def enable(*, fabric: bool = False) -> None:
    """Makes NCCL load Ringside, here and in child processes. Call it before the first communicator.

    With `fabric`, libfabric's operations are recorded too, as on EFA and Slingshot.
    """
    folder = _folder_of_library()
    if fabric:
        hooks = [place for place in (folder / "libfabric", folder) if (place / HOOK).is_file()]
        if not hooks:
            raise RingsideError(errno.ENOENT, f"there is no {HOOK}: build Ringside with libfabric's headers")
        _append("FI_PROVIDER_PATH", ":", str(hooks[0]))
        _append("FI_HOOK", ";", "ringside")
    other = os.environ.get("NCCL_PROFILER_PLUGIN", "")
    if other and "ringside" not in other:
        warnings.warn(f"NCCL loads one profiler, so Ringside takes the place of {other}", stacklevel=2)
    os.environ["NCCL_PROFILER_PLUGIN"] = PLUGIN
    _append("LD_LIBRARY_PATH", ":", str(folder))
