"""Has the plugin time garbage collections."""

from __future__ import annotations

import ctypes
import gc
import os


def record_collections(plugin: ctypes.CDLL) -> None:
    """The callback is the plugin's own function. One in Python would also run the handlers of the signals
    that came during a collection, and what those raise, such as KeyboardInterrupt, would be lost."""
    off = os.environ.get("RINGSIDE_PROBES_OFF", "").lower()
    if "gc" in off or "all" in off:
        return
    keeps_the_gil = ctypes.PYFUNCTYPE(None, ctypes.c_wchar_p, ctypes.py_object)
    gc.callbacks.append(keeps_the_gil(("ringside_python_gc", plugin)))
