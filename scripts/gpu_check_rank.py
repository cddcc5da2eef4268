"""One rank of scripts/gpu-check:  gpu_check_rank.py events|speed FOLDER"""

import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % max(torch.cuda.device_count(), 1))
FLOAT_BYTES = 4
REPLAYS = 10

Called = list[tuple[str, int]]


class TraceOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("path", ctypes.c_char_p))


def floats(size: int) -> torch.Tensor:
    return torch.ones(size // FLOAT_BYTES, device=DEVICE)


def eager() -> Called:
    called: Called = []
    for size in (8, 64 << 10, 8 << 20):
        part, whole = floats(size), floats(size * RANKS)
        dist.all_reduce(part)
        dist.all_gather_into_tensor(whole, part)
        dist.reduce_scatter_tensor(part, whole)
        if not bool((part == RANKS * RANKS).all()):
            raise RuntimeError(f"wrong result for {size} bytes")
        called += [("AllReduce", size), ("AllGather", size), ("ReduceScatter", size)]
    return called


def capture_graph(size: int) -> Callable[[], Called]:
    buffer, graph = floats(size), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # PyTorch's watchdog thread makes CUDA calls, which the default mode forbids during a capture.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(buffer)

    def replay() -> Called:
        buffer.fill_(1)
        for _ in range(REPLAYS):
            graph.replay()
        if not bool((buffer == RANKS**REPLAYS).all()):
            raise RuntimeError("wrong result from the graph")
        return [("AllReduce", size)] * REPLAYS

    return replay


def traced(work: Callable[[], Called], path: Path) -> dict[str, Any]:
    plugin = ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"])

    def check(result: int) -> None:
        if result != 0:
            raise OSError(-result, os.strerror(-result))

    torch.cuda.synchronize()
    check(plugin.ringside_trace_start(ctypes.byref(TraceOptions(ctypes.sizeof(TraceOptions), bytes(path)))))
    began = time.monotonic()
    called = work()
    torch.cuda.synchronize()
    check(plugin.ringside_trace_stop(None))
    return {"trace": str(path), "called": called, "wall_us": (time.monotonic() - began) * 1e6}


def check_events(folder: Path) -> dict[str, Any]:
    eager()  # makes the connections
    phases = {"eager": traced(eager, folder / f"eager{RANK}.json")}
    phases["graph"] = traced(capture_graph(1 << 20), folder / f"graph{RANK}.json")
    version = ".".join(map(str, torch.cuda.nccl.version()))
    return {"phases": phases, "nccl": version, "gpu": torch.cuda.get_device_name(DEVICE)}


def measure_speed() -> dict[str, Any]:
    medians = {}
    for size in (8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20):
        buffer, times = floats(size).zero_(), []
        for _ in range(100 if size <= 1 << 20 else 8):
            torch.cuda.synchronize()
            began = time.perf_counter()
            dist.all_reduce(buffer)
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) * 1e6)
        medians[size] = statistics.median(times[2:])
    return {"all_reduce_us": medians}


def main() -> None:
    mode, folder = sys.argv[1], Path(sys.argv[2])
    torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl", init_method=(folder / "store").as_uri(), rank=RANK, world_size=RANKS)
    report = check_events(folder) if mode == "events" else measure_speed()
    (folder / f"rank{RANK}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
