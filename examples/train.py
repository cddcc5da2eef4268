"""torchrun --standalone --nproc-per-node 2 train.py && ringside merge ringside-traces -o job.json"""

import os

import ringside
import torch
import torch.distributed as dist

ringside.enable()
has_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
dist.init_process_group("nccl" if has_gpu else "gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).to(device))

with ringside.torch_profile(
    schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1)
) as profile:
    for _ in range(6):
        with ringside.range("forward"):
            loss = model(torch.randn(8, 256, device=device)).sum()
        with ringside.range("backward"):
            loss.backward()
        profile.step()
dist.destroy_process_group()
