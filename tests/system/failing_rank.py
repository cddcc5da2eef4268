"""One rank of a Python job that calls real NCCL, and never imports ringside:  failing_rank.py FILE

FILE is Python code. It runs before the communicator is made, with `step` at -1, and before each all-reduce.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
gpu = ctypes.CDLL("libcpugpu.so", ctypes.RTLD_GLOBAL)
nccl = ctypes.CDLL("libnccl.so.2")
fault = compile("import os, signal, sys, time\n" + Path(sys.argv[1]).read_text(), "fault.py", "exec")
FLOAT32, SUM, COUNT = 7, 0, 256


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def join(name, size=ranks):
    identity, shared = UniqueId(), Path(os.environ["RENDEZVOUS_DIR"], name)
    if rank == 0:
        assert nccl.ncclGetUniqueId(ctypes.byref(identity)) == 0
        shared.with_suffix(".new").write_bytes(identity)
        shared.with_suffix(".new").rename(shared)
    while not shared.exists():
        time.sleep(0.01)
    comm, identity = ctypes.c_void_p(), UniqueId.from_buffer_copy(shared.read_bytes())
    assert nccl.ncclCommInitRank(ctypes.byref(comm), size, identity, rank) == 0
    return comm


def all_reduce(comm):
    values = (ctypes.c_float * COUNT)()
    assert nccl.ncclAllReduce(values, values, ctypes.c_size_t(COUNT), FLOAT32, SUM, comm, None) == 0
    gpu.cudaStreamSynchronize(None)


step = -1
exec(fault)
comm = join("world")
for step in range(30):  # noqa: B007 - the fault reads it
    exec(fault)
    time.sleep(0.02)
    all_reduce(comm)
assert nccl.ncclCommDestroy(comm) == 0
