"""A backend for Dynamo that launches what it has traced as one CUDA graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

MAX_GRAPHS = 8  # of one trace

Traced = Callable[..., Sequence[Any]]
_address_of = torch._C.TensorBase.data_ptr


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    outputs: Sequence[Any]


class GraphBackend:
    """Dynamo's guards check all but the addresses, so each trace has a graph for each set."""

    def __init__(self, fuses: bool) -> None:
        self.fuses = fuses
        self._last: tuple[_Capture, Sequence[Any], tuple[int, ...], int] | None = None
        self._launched: _Capture | None = None

    def __call__(self, trace: torch.fx.GraphModule, inputs: list[Any]) -> Traced:
        if any(node.meta.get("unbacked_bindings") for node in trace.graph.nodes):
            raise RuntimeError("the model waits for the GPU in the middle of a token")
        writes, run = _written_inputs(trace), trace.forward
        if self.fuses:
            from torch._inductor import compile as compile_kernels

            run = compile_kernels(trace, inputs, {"fallback_random": True})
        if not all(value.is_cuda for value in inputs if isinstance(value, torch.Tensor)):
            return run
        return functools.partial(self._launch, run, writes, {})

    def launch_ahead(self, writes: int) -> None:
        """Launches the last graph again, to run while the guards are checked. If they fail, it was
        for nothing. So it may write only that many inputs, which the caller knows to be its own."""
        self._launched = None
        if self._last is not None:
            capture, inputs, addresses, last_writes = self._last
            if last_writes == writes and _addresses(inputs) == addresses:
                capture.graph.replay()
                self._launched = capture

    def forget(self) -> None:
        self._last = self._launched = None

    def _launch(
        self, run: Traced, writes: int, captures: dict[Any, _Capture], *inputs: Any
    ) -> Sequence[Any]:
        launched, addresses = self._launched, _addresses(inputs)
        self.forget()
        if (capture := captures.get(addresses)) is None:
            outputs = run(*inputs)
            if len(captures) == MAX_GRAPHS:
                del captures[next(iter(captures))]
            graph = torch.cuda.CUDAGraph()
            with contextlib.suppress(torch.cuda.OutOfMemoryError), _capturing(graph):
                captures[addresses] = _Capture(graph, run(*inputs))
            return outputs
        if capture is not launched:
            capture.graph.replay()
        self._last = capture, inputs, addresses, writes
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in capture.outputs]


def _addresses(inputs: Sequence[Any]) -> tuple[int, ...]:
    """A size that varies is an input too."""
    return tuple([x if type(x) is int else _address_of(x) for x in inputs])


def _written_inputs(trace: torch.fx.GraphModule) -> int:
    """Tracing has run it on stand-ins, which count their writes."""
    stand_ins = (node.meta["example_value"] for node in trace.graph.find_nodes(op="placeholder"))
    return sum(x.is_inference() or x._version > 0 for x in stand_ins if torch.is_tensor(x))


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
