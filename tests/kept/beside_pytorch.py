"""Traces three training steps with both profilers:  beside_pytorch.py PLUGIN.so"""

import ctypes
import sys

import torch

ringside = ctypes.CDLL(sys.argv[1])
model = torch.nn.Linear(256, 256)
ringside.ringside_trace_start(None)
with torch.profiler.profile() as profile:
    for _ in range(3):
        with torch.profiler.record_function("torch step"):
            torch.ones(1024, 1024).sum()
            ringside.ringside_range_push(b"ringside step")
            model(torch.ones(256, 256)).sum().backward()
            ringside.ringside_range_pop()
            torch.ones(1024, 1024).sum()
ringside.ringside_trace_stop(None)
profile.export_chrome_trace("pytorch.json")
