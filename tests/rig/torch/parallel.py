"""The ways of spreading the model over ranks. Each imports only what it needs, as imports take seconds."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from model import Experts, RingAttention, blocks
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.nn import functional


def make_mesh(**sizes: int) -> DeviceMesh:
    """The last dimension has neighbouring ranks. One size may be -1, for what is left."""
    shape = torch.empty(dist.get_world_size()).view(*sizes.values()).shape
    return init_device_mesh("cuda", tuple(shape), mesh_dim_names=tuple(sizes))


def shard(modules: list[nn.Module], mesh: DeviceMesh) -> None:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in modules:
        fully_shard(module, mesh=mesh, mp_policy=policy)


class Parallel:
    model: nn.Module

    def train(self, batch: Tensor) -> Tensor:
        """Takes a batch through forward and backward, and returns its loss."""
        loss = self.evaluate(batch)
        loss.backward()
        return loss.detach()

    def evaluate(self, batch: Tensor) -> Tensor:
        return functional.mse_loss(self.model(batch).float(), batch)

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """Gradients stay on their rank."""
        self.model.set_requires_gradient_sync(False)
        yield
        self.model.set_requires_gradient_sync(True)

    def own_weights(self) -> list[Tensor]:
        """What this rank writes to a checkpoint."""
        return [getattr(weight, "to_local", weight.detach)() for weight in self.model.parameters()]


class Ddp(Parallel):
    def __init__(self, options: argparse.Namespace) -> None:
        model = blocks(options.layers, options.width)
        if options.buffers:
            for block in model:
                block.register_buffer("running_mean", torch.zeros(options.width, device="cuda"))
        # init_sync would compare values that a kernel has copied.
        self.model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.7, init_sync=False)

    def accumulating(self) -> Any:
        return self.model.no_sync()

    def own_weights(self) -> list[Tensor]:
        return super().own_weights() if dist.get_rank() == 0 else []


class Fsdp(Parallel):
    def __init__(self, options: argparse.Namespace) -> None:
        self.model = blocks(options.layers, options.width)
        shard([*self.model, self.model], init_device_mesh("cuda", (dist.get_world_size(),)))


class Hsdp(Parallel):
    def __init__(self, options: argparse.Namespace) -> None:
        self.model = blocks(options.layers, options.width)
        shard([*self.model, self.model], make_mesh(replicate=-1, shard=options.shards))


class TensorAndFsdp(Parallel):
    def __init__(self, options: argparse.Namespace) -> None:
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        mesh = make_mesh(dp=-1, tp=options.tp)
        self.model = blocks(options.layers, options.width)
        plan = {
            "qkv": ColwiseParallel(),
            "out": RowwiseParallel(),
            "mlp.up": ColwiseParallel(),
            "mlp.down": RowwiseParallel(),
        }
        for block in self.model:
            parallelize_module(block, mesh["tp"], plan)
        shard([*self.model, self.model], mesh["dp"])


class ExpertsAndFsdp(Parallel):
    """An expert is sharded over the ranks that have it, and the rest over all ranks."""

    def __init__(self, options: argparse.Namespace) -> None:
        mesh = make_mesh(dp=-1, ep=options.experts or dist.get_world_size())
        self.model = blocks(options.layers, options.width)
        for block in self.model:
            shard([block.mlp], mesh["dp"])
            block.mlp = Experts(block.mlp, mesh["ep"].get_group(), options.dropless)
        shard([*self.model, self.model], init_device_mesh("cuda", (dist.get_world_size(),)))


class ContextAndFsdp(Parallel):
    def __init__(self, options: argparse.Namespace) -> None:
        ring = make_mesh(dp=-1, cp=options.cp or dist.get_world_size())["cp"].get_group()
        self.model = blocks(options.layers, options.width)
        for block in self.model:
            block.attention = RingAttention(ring)
        shard([*self.model, self.model], init_device_mesh("cuda", (dist.get_world_size(),)))


class Pipeline(Parallel):
    """1F1B. With more ranks than stages, FSDP shards each stage over its replicas."""

    def __init__(self, options: argparse.Namespace) -> None:
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B

        stages = options.stages or dist.get_world_size()
        mesh = make_mesh(pp=stages, dp=-1)
        self.model = blocks(max(options.layers // stages, 1), options.width)
        shape = (options.batch // options.microbatches, options.sequence, options.width)
        example = torch.empty(shape, device="meta")
        if mesh["dp"].size() > 1:
            shard([*self.model, self.model], mesh["dp"])
            example = example.bfloat16()
        # Given the shapes, the stages need not send them to each other as pickles, which a kernel would copy.
        index, group = mesh["pp"].get_local_rank(), mesh["pp"].get_group()
        device = torch.device("cuda", torch.cuda.current_device())
        self._stage = PipelineStage(
            self.model, index, stages, device, input_args=example, output_args=example, group=group
        )
        self._schedule = Schedule1F1B(self._stage, options.microbatches, loss_fn=functional.mse_loss)
        self._type = example.dtype

    def _run(self, method: Any, batch: Tensor) -> Tensor:
        batch = batch.to(self._type)
        losses: list[Tensor] = []
        inputs = [batch] if self._stage.is_first else []
        method(*inputs, target=batch if self._stage.is_last else None, losses=losses)
        return torch.stack(losses).detach().float().mean() if losses else torch.zeros((), device="cuda")

    def train(self, batch: Tensor) -> Tensor:
        return self._run(self._schedule.step, batch)

    def evaluate(self, batch: Tensor) -> Tensor:
        return self._run(self._schedule.eval, batch)


PARALLEL = {
    "ddp": Ddp,
    "fsdp": Fsdp,
    "hsdp": Hsdp,
    "tp+fsdp": TensorAndFsdp,
    "ep": ExpertsAndFsdp,
    "cp": ContextAndFsdp,
    "pp": Pipeline,
}
