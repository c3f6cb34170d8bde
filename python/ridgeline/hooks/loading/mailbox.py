"""Carries one batch from a worker to the main process, through a file in memory.

A tensor's values are copied once each way, and arrive in an ordinary tensor. No room in /dev/shm is
needed, and a batch that the script keeps holds no descriptor.
"""

from __future__ import annotations

import ctypes
import io
import os
import pickle
from typing import Any

import torch

from .dataset_state import CannotRunAhead

_CLOSE_ON_EXEC = 1


def _memory_of(tensor: torch.Tensor) -> memoryview:
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")


def memory_file(name: str) -> io.FileIO:
    libc = ctypes.CDLL(None, use_errno=True)  # conda's Python has no os.memfd_create
    if (descriptor := libc.memfd_create(name.encode(), _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return io.FileIO(descriptor, "r+")


class Mailbox:
    def __init__(self) -> None:
        self._file = memory_file("ridgeline-batch")

    def close(self) -> None:
        self._file.close()

    def put(self, value: Any) -> tuple[int, int]:
        """Returns the label that `get` needs."""
        self._file.seek(0)
        pickler: Any = pickle.Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        tensors: dict[int, Any] = {}  # one that occurs twice stays one

        def place(part: Any) -> Any:
            if type(part) is not torch.Tensor or part.layout != torch.strided or part.is_nested:
                return None
            if part.requires_grad or not part.is_cpu:
                raise CannotRunAhead("a batch holds a tensor that needs a gradient, or a GPU")
            if id(part) not in tensors:
                dense = torch.empty_like(part)
                dense = part if dense.stride() == part.stride() else dense.copy_(part)
                dense = dense.resolve_conj().resolve_neg()
                form = tuple(dense.shape), dense.stride(), dense.dtype
                tensors[id(part)] = part, (len(tensors), self._write(_memory_of(dense)), *form)
            return tensors[id(part)][1]

        pickler.persistent_id = place
        pickler.dump(value)
        return self._write(stream.getbuffer()), stream.tell()

    def get(self, label: tuple[int, int]) -> Any:
        offset, size = label
        self._read(memoryview(pickled := bytearray(size)), offset)
        unpickler: Any = pickle.Unpickler(io.BytesIO(pickled))
        tensors: dict[int, torch.Tensor] = {}

        def load(place: Any) -> torch.Tensor:
            number, offset, shape, strides, dtype = place
            if number not in tensors:
                tensors[number] = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
                self._read(_memory_of(tensors[number]), offset)
            return tensors[number]

        unpickler.persistent_load = load
        return unpickler.load()

    def _write(self, memory: memoryview) -> int:
        offset = self._file.tell()
        while memory:
            memory = memory[self._file.write(memory) :]
        return offset

    def _read(self, memory: memoryview, offset: int) -> None:
        self._file.seek(offset)
        while memory:
            memory = memory[self._file.readinto(memory) :]
