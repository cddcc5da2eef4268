"""One rank of scripts/gpu-check's trainings:  gpu_check_training.py ddp|fsdp FOLDER

GPU_CHECK_WIDTH sizes the model. The rank in GPU_CHECK_LATE_RANK gives its GPU extra work before each step.
"""

import json
import os
import statistics
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
WIDTH = int(os.environ["GPU_CHECK_WIDTH"])
IS_LATE = os.environ.get("GPU_CHECK_LATE_RANK") == str(RANK)
LAYERS, WARM_UP_STEPS, TIMED_STEPS, STEPS_BETWEEN_LOGS = 4, 5, 40, 5


def make_block() -> nn.Module:
    return (
        nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)).cuda().bfloat16()
    )


def make_model(parallel: str) -> nn.Module:
    model = nn.Sequential(*(make_block() for _ in range(LAYERS)))
    if parallel == "ddp":
        # As in most models, so that DDP broadcasts in each step.
        model.register_buffer("statistics", torch.zeros(WIDTH, device="cuda"))
        return nn.parallel.DistributedDataParallel(model, init_sync=False)
    from torch.distributed.fsdp import fully_shard

    for module in *model, model:
        fully_shard(module)
    return model


def mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def train(parallel: str) -> float:
    """Returns the median step's ms."""
    torch.manual_seed(0)
    model, extra = make_model(parallel), make_block()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.ones(8 * WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16)
    marks = [mark()]
    for step in range(WARM_UP_STEPS + TIMED_STEPS):
        with torch.no_grad():
            for _ in range(2 * LAYERS * IS_LATE):  # two thirds of a step's products
                extra(batch)
        loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % STEPS_BETWEEN_LOGS == 0:
            loss.item()
        marks.append(mark())
    torch.cuda.synchronize()
    timed = zip(marks[WARM_UP_STEPS:], marks[WARM_UP_STEPS + 1 :])
    return float(statistics.median(start.elapsed_time(end) for start, end in timed))


def main() -> None:
    parallel, folder = sys.argv[1], Path(sys.argv[2])
    torch.cuda.set_device(RANK)
    # PyTorch does not decode a file's URI, so a space in that would hang it.
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("nccl", store=store, rank=RANK, world_size=RANKS)
    (folder / f"rank{RANK}.json").write_text(json.dumps({"step_ms": train(parallel)}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
