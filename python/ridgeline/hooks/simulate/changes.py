"""The remedies that a probe tries, and that no applier makes as the user's own edit would."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
import torch.distributed as dist

from ..core.models import Call, Wrap, repeated_blocks
from ..core.patches import APPLIES, Function, lasting
from ..core.tensors import parameters_of
from . import distributed
from .log import log
from .storages import mapped
from .target import Probe


def _keeping_gradients(plain: Function) -> Function:
    """Under accumulation they are there while the next microbatch runs."""
    return lambda owner, *_, **__: plain(owner, set_to_none=False)


def _narrowed(tensor: Any) -> Any:
    return tensor.bfloat16() if tensor.dtype == torch.float32 else tensor


def _narrow_weight(_module: torch.nn.Module, _name: str, weight: Any) -> None:
    if type(weight) is torch.nn.Parameter:
        weight.data = _narrowed(weight.data)


def _narrow_inputs(_model: torch.nn.Module, call: Call) -> Call:
    return lambda *args, **kwargs: call(*mapped(args, _narrowed), **mapped(kwargs, _narrowed))


def _hold_only(parallel: torch.nn.Module, module: torch.nn.Module, *_: Any, **__: Any) -> None:
    torch.nn.Module.__init__(parallel)
    parallel.module = module


def _sharding(gpus: int) -> Wrap:
    """FSDP takes the place of DDP, if the script has that."""
    replicating = torch.nn.parallel.DistributedDataParallel
    replicating.__init__ = _hold_only
    replicating.forward = lambda parallel, *args, **kwargs: parallel.module(*args, **kwargs)
    replicating.no_sync = lambda _: contextlib.nullcontext()
    optimizers: list[torch.optim.Optimizer] = []
    lasting.before(
        torch.optim.Optimizer, "__init__", lambda made, *_, **__: optimizers.append(made)
    )

    def shard(model: torch.nn.Module, call: Call) -> Call:
        from torch.distributed._composable.fsdp import fully_shard

        if any(map(distributed.is_sharded, model.modules())):
            return call
        if not dist.is_initialized():
            dist.init_process_group("nccl", world_size=gpus)
        names = {id(weight): name for name, weight in model.named_parameters()}
        for part in (*repeated_blocks(model), model):
            if next(parameters_of(part), None) is not None:
                fully_shard(part)
        # A script that shards does so before the model goes to the GPU.
        log.allocator.empty_cache()
        log.allocator.take_peak()
        log.allocator.stranded_bytes = 0
        shards = dict(model.named_parameters())
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["params"] = [shards.get(names.get(id(w), ""), w) for w in group["params"]]
        return call

    return shard


def install(probe: Probe) -> list[Wrap]:
    """Returns what each model's call is to be wrapped in."""
    wraps: list[Wrap] = []
    if probe.accumulates:
        for owner in (torch.optim.Optimizer, torch.nn.Module):
            lasting.add(owner, "zero_grad", _keeping_gradients, APPLIES)
    if probe.has_no_grad:
        wraps.append(lambda _, call: torch.no_grad()(call))
    if probe.uses_bf16:
        lasting.before(torch.nn.Module, "register_parameter", _narrow_weight)
        wraps.append(_narrow_inputs)
    if probe.gpus:
        wraps.append(_sharding(probe.gpus))
    return wraps
