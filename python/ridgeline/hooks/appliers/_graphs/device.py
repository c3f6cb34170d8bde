"""All that capturing asks of CUDA itself."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from ...core.messages import quietly


class CannotCapture(Exception):
    pass


def holds(tensor: torch.Tensor) -> bool:
    """A graph sees only the current GPU's kernels."""
    return tensor.is_cuda and tensor.get_device() == torch.cuda.current_device()


def free_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def new_graph() -> Any:
    return torch.cuda.CUDAGraph()


@functools.cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)


@contextlib.contextmanager
def capturing(graph: Any, beside: Any) -> Iterator[None]:
    """Shares the memory of the graph `beside`, if there is one."""
    mode = torch.cuda.get_sync_debug_mode()
    pool = None if beside is None else beside.pool()
    torch.cuda.synchronize()
    # Another graph must not inherit a workspace that lies in this one's memory.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with quietly(), torch.cuda.stream(_side_stream(torch.cuda.current_device())):
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            # A sync is refused before it reaches CUDA, where it would spoil the stream for good.
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                graph.capture_end()
    finally:
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
