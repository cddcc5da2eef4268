"""One rank of a Python job on the rig, which calls real NCCL itself:  nccl_rank.py OUTPUT_FOLDER
Rank 1 is late in step 3."""

import ctypes
import os
import sys
import time
from pathlib import Path

import ringside

ringside.enable()
gpu = ctypes.CDLL("libcpugpu.so", ctypes.RTLD_GLOBAL)
nccl = ctypes.CDLL("libnccl.so.2")
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FLOAT32, SUM, COUNT = 7, 0, 4096


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def join():
    identity, shared = UniqueId(), Path(os.environ["RENDEZVOUS_DIR"], "id")
    if rank == 0:
        assert nccl.ncclGetUniqueId(ctypes.byref(identity)) == 0
        shared.with_suffix(".new").write_bytes(identity)
        shared.with_suffix(".new").rename(shared)
    while not shared.exists():
        time.sleep(0.01)
    comm = ctypes.c_void_p()
    assert (
        nccl.ncclCommInitRank(ctypes.byref(comm), ranks, UniqueId.from_buffer_copy(shared.read_bytes()), rank)
        == 0
    )
    return comm


@ringside.range
def all_reduce():
    values = (ctypes.c_float * COUNT)(*[1] * COUNT)
    assert nccl.ncclAllReduce(values, values, ctypes.c_size_t(COUNT), FLOAT32, SUM, comm, None) == 0
    gpu.cudaStreamSynchronize(None)
    assert set(values) == {ranks}


comm = join()
with ringside.trace(sys.argv[1], schedule=ringside.Schedule(wait=2, active=3)):
    for step in range(7):
        all_reduce()
        time.sleep(0.5 * (rank == 1 and step == 3))
        all_reduce()
        with ringside.leave_out():
            all_reduce()
        ringside.step()
assert nccl.ncclCommDestroy(comm) == 0
assert ringside.counters().collectives == 21
copies = {
    line.split(maxsplit=5)[5]
    for line in Path("/proc/self/maps").read_text().splitlines()
    if "libnccl-profiler" in line
}
print(f"loaded {copies.pop()}\n", end="")
assert not copies
