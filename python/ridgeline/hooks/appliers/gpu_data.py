"""Keeps a dataset on the GPU, and makes many batches there at once.

The loader's own sampler still chooses the items. The first batches are handed over on the CPU, to
see what the script does with them: only a part that it moves to the GPU, and nothing else, stays
there afterwards.
"""

from __future__ import annotations

import copy
import itertools
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core import state
from ..core.datasets import ArrayDataset, array_dataset_of, labels_of
from ..core.patches import APPLIES, Function, lasting
from ..core.tensors import tensors_in
from . import _ledger as ledger
from ._transforms import BatchTransform

FIX = "gpu-data"
BYTES_AT_ONCE = 2**26
MOST_BATCHES_AT_ONCE = 64
WATCHED_BATCHES = 3
COMPARED_ITEMS = 16

_LINES = """\
data = torch.as_tensor(dataset.data).cuda()  # once
batch = transform(data[indices])  # each step, on the whole batch"""


@dataclass
class _Use:
    is_moved: bool = False
    is_used_on_host: bool = False


class _Watched(torch.Tensor):
    use: _Use
    _local_tensor: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor, use: _Use) -> _Watched:
        watched = tensor.as_subclass(cls)
        watched.use, watched._local_tensor = use, tensor
        return watched

    @classmethod
    def __torch_function__(cls, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        watched = [x for x in tensors_in((args, kwargs)) if isinstance(x, cls)]
        with torch._C.DisableTorchFunctionSubclass():
            result = act(*args, **(kwargs or {}))
            name, is_tensor = getattr(act, "__name__", ""), isinstance(result, torch.Tensor)
            for given in watched:
                if is_tensor and result.is_cuda and name in ("to", "cuda"):
                    given.use.is_moved = True
                elif is_tensor and (result is given or result._is_view()):
                    return result if result is given else cls.of(result, given.use)
                elif tensors_in(result) or name in ("numpy", "__array__", "tolist", "item"):
                    given.use.is_used_on_host = True
        return result


def _pictures_of(dataset: Any) -> torch.Tensor:
    """As N x C x H x W, in whichever layout gives the pictures that the dataset itself gives."""
    from torchvision.transforms.functional import pil_to_tensor

    plain = copy.copy(dataset)
    plain.transform = None
    data, labels = torch.as_tensor(dataset.data), labels_of(dataset)
    places = range(0, len(data), max(1, len(data) // COMPARED_ITEMS))
    items = [plain[place] for place in places]
    for pictures in [data[:, None]] if data.dim() == 3 else [data, data.permute(0, 3, 1, 2)]:
        if len(plain) == len(data) and all(
            torch.equal(pil_to_tensor(item[0]), pictures[place]) and item[1:] == (labels[place],)
            for item, place in zip(items, places)
        ):
            return pictures
    raise ValueError("the dataset's items are not those of its array")


class _Resident:
    """One loader's data, from epoch to epoch."""

    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._pictures: tuple[Any, torch.Tensor] | None = None  # the array, and its copy
        self._uses: list[_Use] = []
        self._batches = 0

    def refresh(self, found: ArrayDataset) -> None:
        """Labels, subsets and transforms are small, and may have changed since the last epoch."""
        dataset = found.dataset
        self._transform = None
        self._subsets = [torch.as_tensor(indices) for indices in found.subsets]
        if found.transforms:
            if self._pictures is None or self._pictures[0] is not dataset.data:
                self._pictures = dataset.data, _pictures_of(dataset).to(self._gpu).contiguous()
            labels = torch.as_tensor(labels_of(dataset), dtype=torch.long)
            self._parts = [self._pictures[1], labels.to(self._gpu)]
            self._transform = BatchTransform(found.transforms, self._parts[0][:1])
        else:
            self._parts = [tensor.to(self._gpu) for tensor in dataset.tensors]
        self._uses = self._uses or [_Use() for _ in self._parts]
        own = [None, None] if found.transforms else dataset.tensors
        self._origins = [getattr(tensor, "device", "cpu") for tensor in own]

    def batches_at_once(self, batch_size: int) -> int:
        if self._batches < WATCHED_BATCHES or state.batch_seeding is not None:
            return 1
        item_bytes = sum(part[0].nbytes for part in self._parts)
        item_bytes += self._transform.item_bytes if self._transform else 0
        return max(1, min(MOST_BATCHES_AT_ONCE, BYTES_AT_ONCE // (item_bytes * batch_size)))

    def make(self, batches: list[list[int]]) -> list[list[torch.Tensor]]:
        indices = torch.tensor(list(itertools.chain.from_iterable(batches)))
        for subset in self._subsets:
            indices = subset[indices]
        parts = [part[indices.to(self._gpu)] for part in self._parts]
        if self._transform is not None:
            parts[0] = self._transform(parts[0], self._draw(self._transform, batches).to(self._gpu))
        is_watched = self._batches < WATCHED_BATCHES
        self._batches += len(batches)
        columns = []
        for part, use, origin in zip(parts, self._uses, self._origins):
            stays = use.is_moved and not use.is_used_on_host and not is_watched
            pieces = (part if stays else part.to(origin)).unsafe_split_with_sizes(
                [len(batch) for batch in batches]
            )
            columns.append([_Watched.of(x, use) if is_watched and x.is_cpu else x for x in pieces])
        return [list(batch) for batch in zip(*columns)]

    @staticmethod
    def _draw(transform: BatchTransform, batches: list[list[int]]) -> torch.Tensor:
        if state.batch_seeding is None:
            return transform.draw(sum(map(len, batches)))
        # In the order of the untouched job, so that the check can compare the very same batches.
        with state.batch_seeding(batches[0]):
            return torch.cat([transform.draw(1) for _ in batches[0]], 1)


class _ResidentIter(_BaseDataLoaderIter):
    def __init__(self, loader: Any, resident: _Resident) -> None:
        super().__init__(loader)
        self._resident = resident
        self._batch_size = loader.batch_size or 1
        self._ready: deque[list[torch.Tensor]] = deque()

    def _next_data(self) -> list[torch.Tensor]:
        if not self._ready:
            count = self._resident.batches_at_once(self._batch_size)
            batches = [self._next_index(), *itertools.islice(self._sampler_iter, count - 1)]
            self._ready.extend(self._resident.make([list(map(int, batch)) for batch in batches]))
        return self._ready.popleft()


def install(_amount: int) -> None:
    residents: weakref.WeakKeyDictionary[Any, _Resident | None] = weakref.WeakKeyDictionary()

    def resident_iteration(plain: Function) -> Function:
        def iterate(loader: Any) -> Any:
            found = array_dataset_of(loader)
            gpu = next(iter(state.gpus()), torch.device("cpu"))
            resident = residents.setdefault(loader, _Resident(gpu))
            if found is None or resident is None:
                return plain(loader)
            try:
                resident.refresh(found)
            except Exception as error:
                residents[loader] = None
                ledger.failed(FIX, error, loader)
                return plain(loader)
            ledger.applied(FIX, _LINES, loader)
            return _ResidentIter(loader, resident)

        return iterate

    lasting.add(DataLoader, "__iter__", resident_iteration, APPLIES)
    ledger.declined(FIX, "no dataset is an array in memory, with transforms that are known")
