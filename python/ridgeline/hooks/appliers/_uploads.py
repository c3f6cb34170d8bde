"""pinned and prefetch: copies to the GPU that the host does not wait for.

The script may overwrite its tensor as soon as `to` returns. So the copy is made from a pinned
tensor that the script cannot be reusing: one that a loader has just made, or else a duplicate.
"""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

import torch
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter
from torch.utils.weak import WeakIdKeyDictionary

from ..core.patches import APPLIES, Function, lasting
from ..core.tensors import tensors_in
from . import _ledger as ledger

LARGEST_BYTES = 2**30
BYTES_IN_FLIGHT = 2**28
UPLOADS_IN_FLIGHT = 6

_PINNED_LINES = """\
DataLoader(..., pin_memory=True)  # or batch = batch.pin_memory()
batch.to("cuda", non_blocking=True)"""
_PREFETCH_LINES = """\
with torch.cuda.stream(side): batch = pinned_batch.to("cuda", non_blocking=True)
torch.cuda.current_stream().wait_stream(side); batch.record_stream(torch.cuda.current_stream())"""

_plain_to = torch.Tensor.to


def _target(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    """The GPU, if `to` is asked for a move and nothing else."""
    if len(args) + len(kwargs) - ("non_blocking" in kwargs) != 1:
        return None
    device = args[0] if args else kwargs.get("device")
    if not isinstance(device, (str, int, torch.device)):
        return None
    return torch.device(device) if torch.device(device).type == "cuda" else None


class _Uploader:
    def __init__(self) -> None:
        self.uses_side_stream = False
        self._side_streams: dict[Any, Any] = {}
        self._from_loaders = WeakIdKeyDictionary()
        self._in_flight: deque[tuple[Any, int]] = deque()
        self._watch_loaders()
        self._watch_moves()

    def _watch_loaders(self) -> None:
        def noting(plain: Function) -> Function:
            def next_batch(iterator: Any) -> Any:
                batch = plain(iterator)
                self._from_loaders.update((tensor, True) for tensor in tensors_in(batch))
                return batch

            return next_batch

        def pin_in_background(loader: Any) -> None:
            loader.pin_memory |= loader.num_workers > 0 and torch.cuda.is_available()

        lasting.add(_BaseDataLoaderIter, "__next__", noting, APPLIES)
        lasting.before(DataLoader, "__iter__", pin_in_background, APPLIES)

    def _watch_moves(self) -> None:
        def watched(default: tuple[Any, ...], plain: Function) -> Function:
            def move(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if type(tensor) is torch.Tensor and tensor.is_cpu and self._is_batch(tensor):
                    device = _target(args or (() if "device" in kwargs else default), kwargs)
                    if device is not None and not torch.cuda.is_current_stream_capturing():
                        return self._upload(tensor, device)
                return plain(tensor, *args, **kwargs)

            return move

        lasting.add(torch.Tensor, "to", functools.partial(watched, ()), APPLIES)
        lasting.add(torch.Tensor, "cuda", functools.partial(watched, ("cuda",)), APPLIES)

    @staticmethod
    def _is_batch(tensor: torch.Tensor) -> bool:
        is_plain = tensor.layout == torch.strided and not tensor.requires_grad
        return is_plain and 0 < tensor.nbytes <= LARGEST_BYTES and torch.cuda.is_initialized()

    def _upload(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        if not (tensor in self._from_loaders and tensor.is_pinned()):
            tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        main = torch.cuda.current_stream(device)
        if self.uses_side_stream:
            if main.device not in self._side_streams:
                self._side_streams[main.device] = torch.cuda.Stream(main.device)
            side = self._side_streams[main.device]
            with torch.cuda.stream(side):
                uploaded = _plain_to(tensor, device, non_blocking=True)
            main.wait_stream(side)
            uploaded.record_stream(main)
            ledger.applied("prefetch", _PREFETCH_LINES)
        else:
            uploaded = _plain_to(tensor, device, non_blocking=True)
        ledger.applied("pinned", _PINNED_LINES)
        self._hold_back(main.record_event(), tensor.nbytes)
        return uploaded

    def _hold_back(self, done: Any, size_bytes: int) -> None:
        """A host that ran far ahead would pin a batch for every step in between."""
        flight = self._in_flight
        flight.append((done, size_bytes))
        while len(flight) > UPLOADS_IN_FLIGHT and (
            flight[0][0].query() or sum(size for _, size in flight) > BYTES_IN_FLIGHT
        ):
            flight.popleft()[0].synchronize()


@functools.cache
def uploader() -> _Uploader:
    return _Uploader()
