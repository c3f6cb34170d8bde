"""Gathers a batch of PyTorch Geometric's graphs straight from the arrays that its dataset keeps."""

from __future__ import annotations

import sys
from operator import is_
from typing import Any

import numpy as np
import torch

from .values import Unbatchable

_READERS = ("__getitem__", "get", "indices", "len")
_NODE_KEYS = ("x", "pos")  # whose lengths count a graph's nodes


def is_collater(collate_fn: Any) -> bool:
    module = sys.modules.get("torch_geometric.loader.dataloader")
    return type(collate_fn) is getattr(module, "Collater", None)


def parts_of(batch: Any) -> Any:
    """What an audit compares, if this is a batch of graphs."""
    if not hasattr(batch, "_slice_dict"):
        return batch
    return batch.to_dict(), batch._slice_dict, batch._inc_dict, batch.num_graphs


def _bounds(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], sizes.cumsum()])


def _arrays_of(dataset: Any, collater: Any) -> dict[str, torch.Tensor]:
    module = sys.modules["torch_geometric.data"]
    stock = module.InMemoryDataset
    if not all(getattr(type(dataset), name, None) is getattr(stock, name) for name in _READERS):
        raise Unbatchable("the graphs are not kept in one InMemoryDataset")
    if dataset.transform or collater.follow_batch or collater.exclude_keys:
        raise Unbatchable("the graphs are transformed, or the loader has options")
    arrays = {key: dataset._data[key] for key in dataset.slices}
    is_plain = all(type(x) is torch.Tensor and x.layout == torch.strided for x in arrays.values())
    if (
        type(dataset._data) is not module.Data
        or not is_plain
        or any("batch" in key or key == "ptr" for key in arrays)
    ):
        raise Unbatchable("a graph holds more than plain tensors")
    return arrays


class GraphBatches:
    def __init__(self) -> None:
        self._arrays: list[torch.Tensor] = []
        self._checked: dict[int, Any] = {}  # the dataset's cached graphs, by their places

    def make(self, dataset: Any, collater: Any, indices: list[int]) -> Any:
        arrays, chosen = _arrays_of(dataset, collater), dataset.indices()
        places = np.array([chosen[index] for index in indices], np.int64)
        self._check_cache(dataset, arrays, places.tolist())
        starts = {key: dataset.slices[key].numpy()[places] for key in arrays}
        sizes = {key: dataset.slices[key].numpy()[places + 1] - starts[key] for key in arrays}
        batch = sys.modules["torch_geometric.data"].Batch(_base_cls=type(dataset._data))
        counts = getattr(dataset._data._store, "_num_nodes", None)
        if counts is None:
            nodes = next(sizes[key] for key in arrays if key in _NODE_KEYS)
        else:
            nodes = np.array([counts[place] for place in places], np.int64)
        first_nodes, slices, increments = _bounds(nodes), {}, {}
        for key, array in arrays.items():
            bounds, is_index = _bounds(sizes[key]), "index" in key or key == "face"
            taken = np.arange(bounds[-1]) + (starts[key] - bounds[:-1]).repeat(sizes[key])
            values = array.numpy().take(taken, -1 if is_index else 0)
            if is_index:
                values += first_nodes[:-1].repeat(sizes[key])
            batch[key], slices[key] = torch.from_numpy(values), torch.from_numpy(bounds)
            increments[key] = torch.from_numpy(first_nodes[:-1] * is_index)
        if counts is not None:
            batch._num_nodes, batch.num_nodes = nodes.tolist(), int(nodes.sum())
        batch.batch = torch.from_numpy(np.arange(len(places)).repeat(nodes))
        batch.ptr = torch.from_numpy(first_nodes)
        batch._num_graphs, batch._slice_dict, batch._inc_dict = len(places), slices, increments
        return batch

    def _check_cache(
        self, dataset: Any, arrays: dict[str, torch.Tensor], places: list[int]
    ) -> None:
        """The dataset keeps each graph that it has given, as views of the arrays it then had."""
        if len(arrays) != len(self._arrays) or not all(map(is_, arrays.values(), self._arrays)):
            self._arrays, self._checked = list(arrays.values()), {}
        for place in places:
            cached = dataset._data_list and dataset._data_list[place]
            if cached is None:
                dataset.get(place)
            elif cached is not self._checked.get(place) and not _views(cached, arrays):
                raise Unbatchable("the dataset's cached graphs are older than its arrays")
            self._checked[place] = dataset._data_list[place]


def _views(graph: Any, arrays: dict[str, torch.Tensor]) -> bool:
    def memory(tensor: torch.Tensor) -> int:
        return tensor.untyped_storage().data_ptr()

    has_same_keys = set(graph.keys()) - {"num_nodes"} == arrays.keys()
    return has_same_keys and all(memory(graph[key]) == memory(x) for key, x in arrays.items())
