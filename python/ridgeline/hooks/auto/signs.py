"""What the job shows of itself as it runs, from which a fix can be expected to pay."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter as WorkersIter

from ..core import state
from ..core.caches import cache_name
from ..core.models import Call
from ..core.patches import Function, Patches
from .gpu_load import GpuLoad

WATCHED_CALLS = 64  # of each model
EARLY_CALLS = 4  # so early, a new shape is no epoch's last short batch
MANY_SHAPES = 6
LIMITING_INPUT_SHARE = 0.2  # of a phase's time, from which input counts as its limit


def _shapes_of(args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    values = [*args, *kwargs.values()]
    for value in args:
        if isinstance(value, (Mapping, list, tuple)):
            values.extend(value.values() if isinstance(value, Mapping) else value)
    return tuple(value.shape for value in values if isinstance(value, torch.Tensor))


def _has_attention(model: torch.nn.Module) -> bool:
    names = {type(part).__name__.lower() for part in model.modules()}
    return any("attention" in name or "attn" in name for name in names)


class ModelSigns:
    """cuDNN plans anew for each shape, so these tell whether the shapes keep changing."""

    def __init__(self) -> None:
        self.attend_to_new_shapes = False
        self.keep_meeting_new_shapes = False

    def watch(self, model: torch.nn.Module, call: Call) -> Call:
        attends, calls, shapes = _has_attention(model), 0, set()

        def watched(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            if calls < WATCHED_CALLS and not state.is_dry_run():
                calls += 1
                # A key-value cache grows with each call.
                shapes.add(calls if cache_name(kwargs) else _shapes_of(args, kwargs))
                self.keep_meeting_new_shapes |= len(shapes) >= MANY_SHAPES
                varies = len(shapes) >= (2 if calls <= EARLY_CALLS else MANY_SHAPES)
                self.attend_to_new_shapes |= attends and varies
            return call(*args, **kwargs)

        return watched


class InputClock:
    """Sums the time that the job spends in its loaders, audits aside."""

    def __init__(self, patches: Patches) -> None:
        self.total_s = 0.0
        self.workers = 0  # of its own, that the latest loader has
        self._is_running = False  # as when one loader's dataset draws from another
        patches.add(DataLoader, "__iter__", self._timing)
        patches.add(_BaseDataLoaderIter, "__next__", self._timing)

    def _timing(self, plain: Function) -> Function:
        def timed(source: Any) -> Any:
            if self._is_running:
                return plain(source)
            self.workers = source._num_workers if isinstance(source, WorkersIter) else 0
            start_s, self._is_running = time.perf_counter() - state.audit_s, True
            try:
                return plain(source)
            finally:
                self.total_s += time.perf_counter() - state.audit_s - start_s
                self._is_running = False

        return timed


class Signs(NamedTuple):
    """In one phase. Its times are 0 until some steps have been seen."""

    models: ModelSigns
    gpu: GpuLoad
    input: InputClock
    age_s: float = 0
    step_s: float = 0
    input_share: float = 0
