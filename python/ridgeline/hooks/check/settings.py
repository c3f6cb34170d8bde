"""What a job has chosen, as opposed to what it computes: its precision, and its rates."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any

import torch

from ..core.messages import quietly
from ..core.tensors import parameters_of
from .weights import instances_of

PRECISIONS = "fp32", "tf32", "fp16", "bf16"  # from the finest
IMPLEMENTATION = {"params", "foreach", "fused", "capturable", "differentiable", "initial_lr"}
SCHEDULE_STEPS = 4096
_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16"}
_CUDNN_LAYERS = torch.nn.modules.conv._ConvNd, torch.nn.RNNBase


def autocast_precision() -> str:
    devices = [device for device in ("cuda", "cpu") if torch.is_autocast_enabled(device)]
    return _NAMES.get(torch.get_autocast_dtype(devices[0]), "fp32") if devices else "fp32"


def precision_of(model: torch.nn.Module) -> str:
    weights = list(parameters_of(model))
    found = [autocast_precision(), *(_NAMES.get(weight.dtype, "fp32") for weight in weights)]
    if any(weight.is_cuda for weight in weights):
        backends = [torch.backends.cuda.matmul]
        if any(isinstance(part, _CUDNN_LAYERS) for part in model.modules()):
            backends.append(torch.backends.cudnn)
        try:
            found += ["tf32" for backend in backends if backend.allow_tf32]
        except RuntimeError:  # the job has set it by the newer names
            found.append("tf32")
    return max(found, key=PRECISIONS.index)


def settings_of(optimizer: torch.optim.Optimizer) -> dict[str, list[float]]:
    """Each as its mean over the weights, so that it does not matter how they are grouped."""
    sizes = [sum(weight.numel() for weight in group["params"]) for group in optimizer.param_groups]
    means: dict[str, float] = defaultdict(float)
    for group, size in zip(optimizer.param_groups, sizes):
        for name, setting in group.items():
            parts = setting if isinstance(setting, (tuple, list)) else [setting]
            for place, part in enumerate([] if name in IMPLEMENTATION else parts):
                if isinstance(part, (int, float)) or (torch.is_tensor(part) and part.numel() == 1):
                    label = f"{name}[{place}]" if parts is setting else name
                    means[label] += float(part) * size / max(1, sum(sizes))
    return {name: [mean] for name, mean in means.items()}


def planned_rates() -> list[float]:
    """The rates that the schedulers have yet to give. It uses them up, so it must come last."""
    schedulers: list[Any] = instances_of(torch.optim.lr_scheduler.LRScheduler)
    inner = {id(part) for outer in schedulers for part in getattr(outer, "_schedulers", ())}
    outermost = [scheduler for scheduler in schedulers if id(scheduler) not in inner]
    rates: list[float] = []
    # One may need a metric, or have come to its end.
    with contextlib.suppress(Exception), quietly():
        while outermost and len(rates) < SCHEDULE_STEPS:
            for scheduler in outermost:
                scheduler.step()
            optimizers = {scheduler.optimizer for scheduler in outermost}
            rates.append(sum(max(float(g["lr"]) for g in o.param_groups) for o in optimizers))
    return rates
