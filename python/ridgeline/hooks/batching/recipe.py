"""A batch of tensors, and the steps that are still to be applied to it, on whichever device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.cores import serially
from ..loading.uploads import uploader

Draws = Any  # an array, with a row of numbers for each item


class Step(NamedTuple):
    act: Callable[..., torch.Tensor]  # given the batch, its draws if it has any, and the settings
    settings: tuple[Any, ...]  # which are immutable
    draws: int  # for each item


def apply_steps(batch: torch.Tensor, draws: Any, steps: tuple[Step, ...]) -> torch.Tensor:
    first = 0
    for step in steps:
        own = [draws[:, first : first + step.draws]] if step.draws else []
        batch, first = step.act(batch, *own, *step.settings), first + step.draws
    return batch


@functools.lru_cache(1024, typed=True)
def _form_after(step: Step, shape: torch.Size, dtype: torch.dtype, _key: Any) -> Any:
    """By trying it on one blank item."""
    blank = apply_steps(
        torch.zeros(1, *shape, dtype=dtype, device="cpu"),
        torch.zeros(1, step.draws, device="cpu"),
        (step,),
    )
    return blank.shape[1:], blank.dtype


class Recipe(NamedTuple):
    source: torch.Tensor  # which is not the dataset's own memory
    shape: torch.Size  # of one item, in the end
    dtype: torch.dtype
    steps: tuple[Step, ...] = ()
    draws: tuple[Draws, ...] = ()

    @classmethod
    def of(cls, batch: torch.Tensor) -> Recipe:
        return cls(batch, batch.shape[1:], batch.dtype)

    def then(self, act: Callable[..., Any], *settings: Any, draws: Draws | None = None) -> Recipe:
        step = Step(act, settings, 0 if draws is None else draws.shape[1])
        key = torch.get_default_dtype(), *map(type, settings)  # 1 equals 1.0, but promotes no dtype
        shape, dtype = _form_after(step, self.shape, self.dtype, key)
        drawn = self.draws if draws is None else (*self.draws, draws)
        return Recipe(self.source, shape, dtype, (*self.steps, step), drawn)

    def compute(self, device: torch.device | None = None) -> torch.Tensor:
        """By default, where the source is."""
        if not self.steps:
            return self.source
        batch, draws = self.source, None
        if self.draws:
            draws = torch.from_numpy(np.concatenate(self.draws, 1, dtype=np.float32))
        moves = device is not None and device != batch.device
        if device is not None and moves:
            batch = uploader.upload(batch, device)
            draws = None if draws is None else uploader.upload(draws, device)
        elif draws is not None:
            draws = draws.to(batch.device)
        size_bytes = len(batch) * self.shape.numel() * self.dtype.itemsize
        # The script may move a batch inside its own autocast.
        with torch._C._DisableAutocast(), serially(size_bytes):
            batch = apply_steps(batch, draws, self.steps).contiguous()
        if moves:
            uploader.hold_other_streams(batch.device)
        is_view = batch is self.source or batch._base is self.source
        return batch.clone() if is_view else batch  # which the script may write to
