"""Trains a tiny transformer on the stand-in GPU, with or without a fault, and prints its step time."""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import faults
import torch
import torch.distributed as dist
from parallel import PARALLEL, Parallel
from torch import Tensor

WARM_UP_STEPS = 3
# DDP times its first ten steps with events, which a capture does not allow.
STEPS_BEFORE_CAPTURE = 11


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parallel", choices=PARALLEL, default="ddp")
    add("--buffers", action="store_true", help="give ddp's model buffers, which it broadcasts in each step")
    add("--shards", type=int, default=2, help="ranks over which hsdp shards one replica")
    add("--tp", type=int, default=2, help="ranks in a tensor parallel group")
    add("--experts", type=int, help="ranks in a group of ep; by default, all")
    add(
        "--dropless", action="store_true", help="experts get uneven shares, and the host waits for the counts"
    )
    add("--cp", type=int, help="ranks in a ring of cp; by default, all")
    add("--stages", type=int, help="of the pipeline; by default, one for each rank")
    add("--microbatches", type=int, default=8)
    add("--accumulate", type=int, default=1, help="batches in a step; only the last reduces gradients")
    add(
        "--graph",
        action="store_true",
        help=f"replay a CUDA graph of the step from step {STEPS_BEFORE_CAPTURE}",
    )
    add("--steps", type=int, default=40)
    add("--layers", type=int, default=4)
    add("--width", type=int, default=128)
    add("--batch", type=int, default=16)
    add("--sequence", type=int, default=32, help="tokens of a sample on one rank")
    add("--gflops", type=float, default=12, help="the GPU's rate in matrix products")
    add("--log-every", type=int, default=1, help="steps between reading the loss, which waits for the GPU")
    add("--eval-every", type=int, default=0, metavar="STEPS")
    add("--eval-batches", type=int, default=4)
    add("--checkpoint-every", type=int, default=0, metavar="STEPS")
    add("--checkpoint-ms", type=float, default=100, help="the time that storage takes")
    add("--lazy", action="store_true", help="make each communicator at its first use")
    add("--nccl-timeout", type=float, default=600, help="PyTorch's, in seconds")
    add("--step-times", type=Path, metavar="FILE", help="rank 0 writes each step's ms there, as JSON")
    faults.add_arguments(parser)
    options = parser.parse_args()
    if options.graph and options.parallel != "ddp":
        parser.error("--graph needs --parallel ddp")
    takes_any_batch = options.parallel in ("ddp", "fsdp", "hsdp") or options.dropless
    if options.fault == "uneven" and (options.graph or not takes_any_batch):
        parser.error("these ranks must agree on a batch's size, so it cannot be uneven")
    if options.accumulate > 1 and options.parallel == "pp":
        parser.error("a pipeline accumulates over its --microbatches")
    return options


def mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def report(label: str, times: list[float]) -> None:
    if times:
        mean, median = statistics.mean(times), statistics.median(times)
        print(f"{label}: mean {mean:.1f} ms, median {median:.1f} ms, over {len(times)} steps", flush=True)


def make_step(parallel: Parallel, options: argparse.Namespace) -> Callable[[Tensor], Tensor]:
    optimizer = torch.optim.AdamW(parallel.model.parameters(), fused=True, capturable=options.graph)

    def step(batch: Tensor) -> Tensor:
        for _ in range(options.accumulate - 1):
            with parallel.accumulating():
                parallel.train(batch)
        loss = parallel.train(batch)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def captured(step: Callable[[Tensor], Tensor], example: Tensor) -> Callable[[Tensor], Tensor]:
    graph, inputs = torch.cuda.CUDAGraph(), example.clone()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        loss = step(inputs)

    def replay(batch: Tensor) -> Tensor:
        inputs.copy_(batch)
        graph.replay()
        return loss

    return replay


def log(loss: Tensor) -> None:
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    loss.item()


def evaluate(parallel: Parallel, batch: Tensor, batches: int) -> None:
    with torch.no_grad():
        log(torch.stack([parallel.evaluate(batch) for _ in range(batches)]).mean())


def save_checkpoint(parallel: Parallel, milliseconds: float) -> None:
    if weights := [weight.cpu() for weight in parallel.own_weights()]:
        torch.save(weights, Path(os.environ["RENDEZVOUS_DIR"], f"checkpoint{dist.get_rank()}.pt"))
        time.sleep(milliseconds / 1000)
    dist.barrier(device_ids=[torch.cuda.current_device()])


def is_due(step: int, period: int) -> bool:
    return period > 0 and (step + 1) % period == 0


def train(options: argparse.Namespace, fault: faults.Faults) -> tuple[list[float], float]:
    """Returns each step's ms on the GPU's clock, with its evaluation and checkpoint, and a step's CPU ms."""
    parallel = PARALLEL[options.parallel](options)
    take_step = make_step(parallel, options)
    samples = torch.zeros(2 * options.batch, options.sequence, options.width)
    marks, cpu_before = [mark()], 0.0
    for step in range(options.steps):
        if step == WARM_UP_STEPS:
            cpu_before = time.process_time()
        fault.begin_step(step)
        batch = samples[: fault.batch_size(options.batch)].to("cuda", non_blocking=True)
        if options.graph and step == STEPS_BEFORE_CAPTURE:
            take_step = captured(take_step, batch)
        loss = take_step(batch)
        if step % options.log_every == 0 and not fault.skips_collective():
            log(loss)
        if is_due(step, options.eval_every):
            evaluate(parallel, batch, options.eval_batches)
        if is_due(step, options.checkpoint_every):
            save_checkpoint(parallel, options.checkpoint_ms)
        marks.append(mark())
    torch.cuda.synchronize()
    cpu = (time.process_time() - cpu_before) * 1000 / max(options.steps - WARM_UP_STEPS, 1)
    return [start.elapsed_time(end) for start, end in itertools.pairwise(marks)], cpu


def main() -> None:
    options = parse_arguments()
    rank, device = int(os.environ["RANK"]), torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    fault = faults.Faults(options, rank)
    faults.set_gpu_rate(options.gflops * 1e9)
    torch.cuda.set_device(device)
    timeout = timedelta(seconds=options.nccl_timeout)
    dist.distributed_c10d.default_pg_nccl_timeout = timeout  # for the groups of a mesh
    dist.init_process_group("nccl", timeout=timeout, device_id=None if options.lazy else device)
    if options.graph:  # the default stream cannot be captured
        torch.cuda.set_stream(torch.cuda.Stream())

    times, cpu = train(options, fault)
    if rank == 0:
        report("step time before the fault", times[WARM_UP_STEPS : options.fault_from])
        report("step time", times[max(WARM_UP_STEPS, options.fault_from) :])
        print(f"CPU time of rank 0: {cpu:.1f} ms a step", flush=True)
        if options.step_times:
            options.step_times.write_text(json.dumps([round(one, 2) for one in times]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
