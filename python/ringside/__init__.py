"""Ringside, an NCCL profiler that stays loaded in every job.

import ringside

ringside.enable()  # before the first communicator
...
with ringside.trace("traces/"):
    train_one_step()
"""

from ringside._annotations import leave_out, mark, range
from ringside._library import RingsideError, enable
from ringside._library import load_if_nccl_will as _load_if_nccl_will
from ringside._recorder import Counters, counters, dump
from ringside._torch import torch_profile
from ringside._trace import Schedule, step, trace

__all__ = [
    "Counters",
    "RingsideError",
    "Schedule",
    "counters",
    "dump",
    "enable",
    "leave_out",
    "mark",
    "range",
    "step",
    "torch_profile",
    "trace",
]

_load_if_nccl_will()
