"""One rank of scripts/gpu-check:  gpu_check_rank.py events|cupti|speed FOLDER"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ringside
import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % max(torch.cuda.device_count(), 1))
FLOAT_BYTES = 4
REPLAYS = 10

Called = list[tuple[str, int]]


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


def traced(work: Callable[[], Called], path: Path, events: str = "") -> dict[str, Any]:
    torch.cuda.synchronize()
    with ringside.trace(path, events=events) as trace:
        began = time.monotonic()
        called = work()
        torch.cuda.synchronize()
    return {"trace": str(trace.path), "called": called, "wall_us": (time.monotonic() - began) * 1e6}


def check_cupti(folder: Path) -> dict[str, Any]:
    eager()  # makes the connections
    alone = traced(eager, folder / f"alone{RANK}.json", "cupti_all")
    with torch.profiler.profile() as profiler:
        beside = traced(eager, folder / f"beside{RANK}.json", "cupti_all")
    kernels = sum("nccl" in event.name and "CUDA" in str(event.device_type) for event in profiler.events())
    return {"alone": alone, "beside": beside, "pytorch_kernels": kernels}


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
    # PyTorch does not decode a file's URI, so a space in that would hang it.
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("nccl", store=store, rank=RANK, world_size=RANKS)
    report = (
        measure_speed() if mode == "speed" else {"events": check_events, "cupti": check_cupti}[mode](folder)
    )
    (folder / f"rank{RANK}.json").write_text(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
