"""Makes a whole batch of an array dataset at once, from its rows as they are now."""

from __future__ import annotations

import array
import copy
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils.data import default_collate

from ..audit.reach import Reach
from ..audit.snapshot import Snapshot
from ..core import state
from ..core.datasets import ArrayDataset, labels_of
from .deferred import Deferred
from .transforms import BatchTransform
from .uploads import uploader

_CHANNELS = (1, 3)


def _rows(container: Any, indices: list[int]) -> Any:
    if isinstance(container, (list, tuple)):
        return default_collate([container[index] for index in indices])
    tensor = torch.as_tensor(container)
    places = torch.frombuffer(array.array("q", indices), dtype=torch.long)
    return tensor.index_select(
        0, places if tensor.is_cpu else places.to(tensor.device)
    ).contiguous()


def _as_nchw(images: torch.Tensor) -> torch.Tensor:
    if images.dim() == 3:
        return images[:, None]
    return images.permute(0, 3, 1, 2) if images.shape[3] in _CHANNELS else images


class ArrayBatches:
    def __init__(self, working: Callable[[], AbstractContextManager[None]]) -> None:
        """`working` is entered for the work that is left until the script uses a batch."""
        self._working = working
        self._transform: BatchTransform | None = None
        self._made_for: Any = None
        self._settings: Snapshot | None = None
        self.form: Hashable = None  # an audit holds for as long as this stays the same

    def make(
        self, found: ArrayDataset, indices: list[int], generator: Any, *, one_by_one: bool = False
    ) -> list[Any]:
        """`one_by_one` draws the random numbers in the order in which the dataset itself does."""
        for subset in found.subsets:
            indices = [int(subset[index]) for index in indices]
        dataset = found.dataset
        if not found.transforms:
            self.form = tuple(tensor.dtype for tensor in dataset.tensors)
            return [_rows(tensor, indices) for tensor in dataset.tensors]
        images = _rows(_as_nchw(torch.as_tensor(dataset.data)), indices)
        labels = _rows(labels_of(dataset), indices)
        transform = self._transform_for(found, images)
        self.form = transform, type(dataset).__getitem__, getattr(labels, "dtype", None)
        if one_by_one:
            draws = torch.cat([transform.draw(1, generator) for _ in indices], 1)
        else:
            draws = transform.draw(len(indices), generator)

        def compute(device: torch.device) -> torch.Tensor:
            if device.type == "cpu":
                return transform(images, draws)
            drawn = uploader.upload(draws, device) if transform.is_random else draws
            batch = transform(uploader.upload(images, device), drawn)
            uploader.hold_other_streams(device)
            return batch

        def compute_later(device: torch.device) -> torch.Tensor:
            with self._working():
                return compute(device)

        if state.is_simulated or not torch.cuda.is_available():
            return [compute(torch.device("cpu")), labels]
        return [
            Deferred.of((len(indices), *transform.shape), transform.dtype, compute_later),
            labels,
        ]

    def _transform_for(self, found: ArrayDataset, images: torch.Tensor) -> BatchTransform:
        """It has copies of the steps, since a batch may be computed after they have changed."""
        made_for = *map(id, found.transforms), images.shape[1:], torch.get_default_dtype()
        is_stale = made_for != self._made_for or not self._settings or self._settings.first_change()
        if self._transform is None or is_stale:
            self._made_for = made_for
            self._settings = Snapshot(
                Reach({"the transform": [*map(vars, found.transforms)]}).cells
            )
            self._transform = BatchTransform(copy.deepcopy(found.transforms), images[:1])
        return self._transform
