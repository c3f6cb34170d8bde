"""Copies to the GPU that the host does not wait for.

After a blocking copy the script may overwrite its tensor, and use the result on any stream. So the
copy is made from a pinned duplicate, and every stream of the job's waits for it.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.weak import WeakIdKeyDictionary

from ..core import state
from ..core.cores import serially
from ..core.patches import APPLIES, Function, Patches
from ..core.tensors import tensors_in

LARGEST_BYTES = 2**30
STAGED_BYTES = 2**16  # the driver takes so much from pageable memory at once, with no wait
BYTES_IN_FLIGHT = 2**28
UPLOADS_IN_FLIGHT = 6

_plain_to = torch.Tensor.to
_plain_set_stream = torch.cuda.set_stream


def target_gpu(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    """If the method `name`, which is `to` or `cuda`, is asked for a move and nothing else."""
    if name == "cuda" and not args and "device" not in kwargs:
        args = ("cuda",)
    if len(args) + len(kwargs) - ("non_blocking" in kwargs) != 1:
        return None
    device = args[0] if args else kwargs.get("device")
    if not isinstance(device, (str, int, torch.device)):
        return None
    return torch.device(device) if torch.device(device).type == "cuda" else None


class Uploader:
    """One serves all the fixes that use it, until the last of them leaves."""

    def __init__(self) -> None:
        self._patches, self._moves = Patches(), Patches()
        self._users: dict[str, Callable[[], None]] = {}
        self._side_streams: dict[Any, Any] = {}
        self._jobs_streams: set[Any] = set()
        self._from_loaders = WeakIdKeyDictionary()
        self._in_flight: deque[tuple[Any, int]] = deque()
        self._engine_bytes = 0

    def join(self, fix: str, on_upload: Callable[[], None] = lambda: None) -> None:
        if not self._users:
            self._moves.add(_BaseDataLoaderIter, "__next__", self._noting_batches, APPLIES)
            self._patches.before(torch.cuda, "set_stream", self._note_stream, APPLIES)
            for name in ("to", "cuda"):
                self._moves.add(torch.Tensor, name, functools.partial(self._moving, name), APPLIES)
        self._users[fix] = on_upload

    def leave(self, fix: str) -> None:
        self._users.pop(fix, None)
        if not self._users:
            self._patches.undo()
            self._moves.undo()

    def pause_moves(self, is_paused: bool) -> None:
        """The script's own calls of `to` and `cuda` are then left as they are."""
        self._moves.suspend() if is_paused else self._moves.resume()

    def leave_to_engine(self, max_bytes: int) -> None:
        """That of cuda-graphs makes small blocking copies with no wait, and in far less time."""
        self._engine_bytes = max_bytes

    def upload(self, tensor: torch.Tensor, gpu: torch.device, *, copies: bool = True) -> Any:
        if tensor.nbytes <= self._engine_bytes and "prefetch" not in self._users:
            return self._noted(_plain_to(tensor, gpu))
        is_small = tensor.nbytes <= STAGED_BYTES and "prefetch" not in self._users
        if is_small and not self._jobs_streams and not tensor.is_pinned():
            return self._noted(_plain_to(tensor, gpu, non_blocking=True))
        if copies:
            with serially(tensor.nbytes):
                tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        main = torch.cuda.current_stream(gpu)
        if "prefetch" in self._users and gpu.index in (None, torch.cuda.current_device()):
            if main.device not in self._side_streams:
                self._side_streams[main.device] = torch.cuda.Stream(main.device)
            _plain_set_stream(side := self._side_streams[main.device])
            try:
                uploaded = _plain_to(tensor, gpu, non_blocking=True)
            finally:
                _plain_set_stream(main)
            main.wait_stream(side)
            uploaded.record_stream(main)
        else:
            uploaded = _plain_to(tensor, gpu, non_blocking=True)
        self._note_queued(main, tensor.nbytes)
        return self._noted(uploaded)

    def _noted(self, uploaded: torch.Tensor) -> torch.Tensor:
        for on_upload in self._users.values():
            on_upload()
        return uploaded

    def hold_other_streams(self, gpu: torch.device) -> None:
        """Until the work that has been queued after an upload is done too."""
        if self._jobs_streams:
            self._note_queued(torch.cuda.current_stream(gpu), 0)

    def _note_queued(self, stream: Any, size_bytes: int) -> None:
        """Of work that the job takes to be done. A host that ran far ahead would pin a batch for
        every step in between, and so it is held back."""
        flight = self._in_flight
        flight.append((done := stream.record_event(), size_bytes))
        for other in self._jobs_streams:
            if other != stream:
                other.wait_event(done)
        while len(flight) > UPLOADS_IN_FLIGHT and (
            flight[0][0].query() or sum(size for _, size in flight) > BYTES_IN_FLIGHT
        ):
            flight.popleft()[0].synchronize()

    def _note_stream(self, stream: Any) -> None:
        if state.is_being_traced() or stream is None or stream in self._jobs_streams:
            return
        self._jobs_streams.update((stream, torch.cuda.default_stream(stream.device)))
        if not state.is_capturing():
            torch.cuda.synchronize()

    def _noting_batches(self, plain: Function) -> Function:
        def next_batch(iterator: Any) -> Any:
            batch = plain(iterator)
            self._from_loaders.update((tensor, True) for tensor in tensors_in(batch))
            return batch

        return next_batch

    def _moving(self, name: str, plain: Function) -> Function:
        def move(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if state.is_being_traced() or type(tensor) is not torch.Tensor or not _is_batch(tensor):
                return plain(tensor, *args, **kwargs)
            gpu = target_gpu(name, args, kwargs)
            if gpu is None or torch.cuda.is_current_stream_capturing():
                return plain(tensor, *args, **kwargs)
            if not tensor.is_pinned():
                return self.upload(tensor, gpu)
            if tensor in self._from_loaders:  # a collate function may reuse its buffer
                return self.upload(tensor, gpu, copies=not kwargs.get("non_blocking"))
            return plain(tensor, *args, **kwargs)  # the GPU may still be writing to it

        return move


def _is_batch(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
    return is_plain and 0 < tensor.nbytes <= LARGEST_BYTES and torch.cuda.is_initialized()


uploader = Uploader()
