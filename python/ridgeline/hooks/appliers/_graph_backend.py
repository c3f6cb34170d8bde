"""A backend for Dynamo that launches what it has traced as one CUDA graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

MAX_GRAPHS = 8  # of one trace

Traced = Callable[..., Sequence[Any]]
_address_of = torch._C.TensorBase.data_ptr


def graph_backend(trace: torch.fx.GraphModule, inputs: list[Any], fuses: bool) -> Traced:
    if any(node.meta.get("unbacked_bindings") for node in trace.graph.nodes):
        raise RuntimeError("the model waits for the GPU in the middle of a token")
    run: Any = trace.forward
    if fuses:
        from torch._inductor import compile as compile_kernels

        run = compile_kernels(trace, inputs, {"fallback_random": True})
    on_gpu = all(value.is_cuda for value in inputs if isinstance(value, torch.Tensor))
    return _Graphs(run) if on_gpu else run


class _Graphs:
    """Dynamo's guards have checked all but the addresses, so there is a graph for each set."""

    def __init__(self, run: Traced) -> None:
        self._run = run
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, Sequence[Any]]] = {}

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        key = tuple([x if type(x) is int else _address_of(x) for x in inputs])
        if key not in self._graphs:
            outputs = self._run(*inputs)
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            graph = torch.cuda.CUDAGraph()
            with contextlib.suppress(torch.cuda.OutOfMemoryError), _capturing(graph):
                self._graphs[key] = graph, self._run(*inputs)
            return outputs
        graph, outputs = self._graphs[key]
        graph.replay()
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in outputs]


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # one, since cuBLAS keeps a workspace for each


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    stream, caches_casts = (
        _side_stream(torch.cuda.current_device()),
        torch.is_autocast_cache_enabled(),
    )
    torch.cuda.synchronize()
    torch.set_autocast_cache_enabled(False)  # the graph would outlive a cached cast
    with torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            yield
        finally:
            torch.set_autocast_cache_enabled(caches_casts)
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
