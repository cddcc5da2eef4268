"""Faults that a training step can suffer, and the controls of the stand-in GPU."""

import argparse
import ctypes
import os
import random
import shlex
import signal
import statistics
import sys
import time

import torch
import torch.distributed as dist

# Each kind's default amount, and what it does to --fault-rank.
KINDS = {
    "none": (0, "nothing"),
    "slow-gpu": (1.3, "its kernels take AMOUNT times as long"),
    "slow-loader": (60, "each batch takes AMOUNT ms to load"),
    "uneven": (0.3, "every rank's batches vary in size at random, by up to AMOUNT"),
    "slow-link": (50, "it sends to --fault-peer at AMOUNT MB/s, and 0 cuts the link"),
    "skip": (0, "it leaves out one all-reduce of the loss"),
    "extra": (0, "it calls one barrier that no other rank does"),
    "stuck-loader": (0, "its loader never returns"),
    "raise": (0, "it raises an exception"),
    "raise-then-destroy": (0, "it raises one, and its handler destroys the process group"),
    "kill": (0, "it gets SIGKILL"),
    "segfault": (0, "it reads address 0"),
    "exit": (3, "it calls sys.exit(AMOUNT)"),
    "broken-link": (0, "its connection to --fault-peer breaks, with an error at both ends"),
    "never-starts": (0, "it never gets as far as init_process_group"),
    "frozen-gpu": (0, "its next kernel never ends"),
}

rig = ctypes.CDLL(None)  # the stand-in is preloaded


def set_gpu_rate(flops_per_second: float) -> None:
    rig.rigSetGpuRate(ctypes.c_double(flops_per_second))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "; ".join(f"{kind}: {effect}" for kind, (_, effect) in KINDS.items())
    parser.add_argument("--fault", choices=KINDS, default="none", metavar="KIND", help=kinds)
    parser.add_argument("--fault-rank", type=int, default=1)
    parser.add_argument("--fault-peer", type=int, default=2)
    parser.add_argument("--fault-from", type=int, default=0, metavar="STEP")
    parser.add_argument("--fault-seed", type=int, default=0, help="for uneven batches")
    parser.add_argument("--amount", type=float)
    parser.add_argument("--second-fault", default="", metavar="OPTIONS", help="these options again, quoted")


def uneven_draws(seed: int, rank: int, steps: int) -> list[float]:
    """One for each step. All ranks' add up to 0, so that the job does as much work as with even batches."""
    pick = random.Random(seed)
    draws = [[pick.uniform(-1, 1) for _ in range(steps)] for _ in range(int(os.environ["WORLD_SIZE"]))]
    mean = statistics.fmean(map(statistics.fmean, draws))
    return [draw - mean for draw in draws[rank]]


class Fault:
    def __init__(self, options: argparse.Namespace, rank: int, steps: int) -> None:
        is_restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
        self._kind: str = "none" if is_restart else options.fault
        self._amount: float = KINDS[self._kind][0] if options.amount is None else options.amount
        self._first_step: int = options.fault_from
        self._is_here: bool = rank == options.fault_rank or self._kind == "uneven"
        self._step = 0
        if self._kind == "uneven":
            self._draws = uneven_draws(options.fault_seed, rank, max(steps - self._first_step, 1))
        elif self._kind == "slow-link":
            rig.rigPrepareSlowLink(options.fault_rank, options.fault_peer, ctypes.c_double(self._amount))
        elif self._kind == "broken-link":
            rig.rigPrepareSlowLink(options.fault_rank, options.fault_peer, ctypes.c_double(-1))
        elif self._kind == "never-starts" and self._is_here:
            print("the fault begins before any step: never-starts", flush=True)
            time.sleep(1e6)

    def _lasts(self, kind: str) -> bool:
        return self._kind == kind and self._is_here and self._first_step <= self._step

    def _strikes(self, kind: str) -> bool:
        return self._lasts(kind) and self._step == self._first_step

    def begin_step(self, step: int) -> None:
        self._step = step
        if self._kind != "none" and self._strikes(self._kind):
            print(f"the fault begins at step {step}: {self._kind}", flush=True)
        if self._lasts("slow-loader"):
            time.sleep(self._amount / 1000)
        elif self._strikes("slow-gpu"):
            rig.rigSetGpuSlowdown(ctypes.c_double(self._amount))
        elif self._strikes("frozen-gpu"):
            rig.rigSetGpuSlowdown(ctypes.c_double(1e8))
        elif self._strikes("slow-link") or self._strikes("broken-link"):
            rig.rigSetLinkSlow(True)
        elif self._strikes("extra"):
            dist.barrier(device_ids=[torch.cuda.current_device()])
        elif self._strikes("stuck-loader"):
            time.sleep(1e6)
        elif self._strikes("raise"):
            raise RuntimeError("a bad batch")
        elif self._strikes("raise-then-destroy"):
            try:
                raise torch.OutOfMemoryError("no room for 20 GiB")
            finally:
                dist.destroy_process_group()
        elif self._strikes("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._strikes("segfault"):
            ctypes.string_at(0)
        elif self._strikes("exit"):
            sys.exit(int(self._amount))

    def batch_size(self, usual: int) -> int:
        if not self._lasts("uneven"):
            return usual
        return max(round(usual * (1 + self._amount * self._draws[self._step - self._first_step])), 1)

    def skips_collective(self) -> bool:
        return self._strikes("skip")


class Faults:
    """Make one on every rank, before any communicator."""

    def __init__(self, options: argparse.Namespace, rank: int) -> None:
        parser = argparse.ArgumentParser(prog="--second-fault")
        add_arguments(parser)
        second = parser.parse_args(shlex.split(options.second_fault))
        self._faults = [Fault(one, rank, options.steps) for one in (options, second)]

    def begin_step(self, step: int) -> None:
        for fault in self._faults:
            fault.begin_step(step)

    def batch_size(self, usual: int) -> int:
        first, second = self._faults
        return second.batch_size(first.batch_size(usual))

    def skips_collective(self) -> bool:
        return any(fault.skips_collective() for fault in self._faults)
