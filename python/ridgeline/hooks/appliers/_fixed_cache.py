"""A key-value cache of fixed length, which stands in for the job's own during one call."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from transformers.cache_utils import Cache, StaticLayer


def states_of(cache: Any) -> list[torch.Tensor]:
    """Each is laid out by sequence, head, token and channel."""
    return [states for layer in cache.layers for states in (layer.keys, layer.values)]


class _Layer(StaticLayer):
    """It takes one token, at a position that all layers share, and that only the caller moves."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, position: torch.Tensor) -> None:
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.position = keys, values, position
        self.is_initialized = True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        place = self.position[None]
        return self.keys.index_copy_(2, place, keys), self.values.index_copy_(2, place, values)

    def get_seq_length(self) -> Any:
        return self.position


class FixedCache:
    """The job's cache is given views of it, so the job can go on without it after any token."""

    def __init__(self, like: list[torch.Tensor], length: int) -> None:
        self.length = length
        self._buffers = [x.new_zeros(*x.shape[:2], length, x.shape[3]) for x in like]
        self._position = like[0].new_zeros((), dtype=torch.long)
        pairs = zip(self._buffers[::2], self._buffers[1::2])
        self.cache = Cache(layers=[_Layer(*pair, self._position) for pair in pairs])
        self._views: list[weakref.ref[torch.Tensor]] = []
        self._own_users = self._users()

    def has_lent(self, states: list[torch.Tensor]) -> bool:
        """Whether these are its latest views."""
        return list(map(id, states)) == [id(view()) for view in self._views]

    def take(self, states: list[torch.Tensor]) -> bool:
        """Becomes a copy of them. False if they do not fit, or someone else's views are in it."""
        tokens = states[0].shape[2]
        if tokens >= self.length:
            return False
        if not self.has_lent(states):
            if list(map(_form, states)) != list(map(_form, self._buffers)):
                return False
            if self._users() > self._own_users:
                return False
            torch._foreach_zero_(self._buffers)  # a masked NaN would still spread
            for buffer, given in zip(self._buffers, states):
                buffer[:, :, :tokens] = given
        self._position.fill_(tokens)
        return True

    def lend(self, cache: Any, tokens: int) -> None:
        views = [buffer.narrow(2, 0, tokens) for buffer in self._buffers]
        for layer, keys, values in zip(cache.layers, views[::2], views[1::2]):
            layer.keys, layer.values = keys, values
        self._views = list(map(weakref.ref, views))

    def _users(self) -> int:
        storages = [buffer.untyped_storage() for buffer in self._buffers]
        return sum(torch._C._storage_Use_Count(storage._cdata) for storage in storages)


def _form(states: torch.Tensor) -> Any:
    return states.shape[:2], states.shape[3], states.dtype, states.device, states.is_inference()
