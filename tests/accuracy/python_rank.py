"""One rank of a Python training job on the rig, with real NCCL and a fault of its own making."""

import argparse
import contextlib
import ctypes
import gc
import os
import random
import threading
import time
from pathlib import Path
from typing import Any

FLOAT32, SUM, COUNT = 7, 0, 4096
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("fault", choices=["range", "gc", "read", "gil"])
parser.add_argument("--rank", type=int, default=-1, help="by default another in each step")
parser.add_argument("--delay", type=float, default=0.04, help="seconds")
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--pipe", help="from which the read never returns")
arguments = parser.parse_args()

gpu = ctypes.CDLL("libcpugpu.so", ctypes.RTLD_GLOBAL)
nccl = ctypes.CDLL("libnccl.so.2")
span: Any = contextlib.nullcontext
# A stack must show also in a program that knows nothing of Ringside.
if arguments.fault in ("range", "gc"):
    import ringside

    span = ringside.range


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def join() -> ctypes.c_void_p:
    identity, shared = UniqueId(), Path(os.environ["RENDEZVOUS_DIR"], "id")
    if RANK == 0:
        assert nccl.ncclGetUniqueId(ctypes.byref(identity)) == 0
        shared.with_suffix(".new").write_bytes(bytes(identity))
        shared.with_suffix(".new").rename(shared)
    while not shared.exists():
        time.sleep(0.01)
    comm = ctypes.c_void_p()
    identity = UniqueId.from_buffer_copy(shared.read_bytes())
    assert nccl.ncclCommInitRank(ctypes.byref(comm), RANKS, identity, RANK) == 0
    return comm


def heap_that_takes(seconds: float) -> list[Any]:
    """To collect."""
    heap: list[Any] = [[] for _ in range(200_000)]
    gc.collect()
    began = time.process_time()
    gc.collect()
    heap += [[] for _ in range(round(len(heap) * (seconds / (time.process_time() - began) - 1)))]
    return heap


def spin_with_the_gil() -> None:
    ctypes.PyDLL("libc.so.6").sleep(1000)


def load_batch(is_faulty: bool, step: int) -> None:
    time.sleep(0.003 + arguments.delay * (is_faulty and arguments.fault == "range"))
    if is_faulty and arguments.fault == "gc":
        gc.collect()
    if is_faulty and arguments.fault == "read" and step == 5:
        os.read(os.open(arguments.pipe, os.O_RDWR), 1)
    if is_faulty and arguments.fault == "gil" and step == 5:
        threading.Thread(target=spin_with_the_gil).start()
        time.sleep(1000)


def all_reduce(comm: ctypes.c_void_p) -> None:
    values = (ctypes.c_float * COUNT)()
    assert nccl.ncclAllReduce(values, values, ctypes.c_size_t(COUNT), FLOAT32, SUM, comm, None) == 0
    gpu.cudaStreamSynchronize(None)


def train() -> None:
    gc.disable()
    heap = heap_that_takes(arguments.delay) if arguments.fault == "gc" else []
    comm, turns = join(), random.Random(RANKS)
    for step in range(arguments.steps):
        with span("step"):
            with span("dataloader"):
                load_batch((turns.randrange(RANKS) if arguments.rank < 0 else arguments.rank) == RANK, step)
            with span("forward"):
                time.sleep(0.02)
            with span("sync"):
                all_reduce(comm)
    assert nccl.ncclCommDestroy(comm) == 0
    heap.clear()


train()
