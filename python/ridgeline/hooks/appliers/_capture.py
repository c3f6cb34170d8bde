"""One call of a model, as a forward graph and, if it trains, a backward graph.

A graph reads and writes fixed addresses. Inputs are copied in and outputs out, so the script may
keep what it is given. Capturing runs no kernel, and so moves no running mean.
"""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..core.models import Call


class CannotCapture(Exception):
    pass


def is_constant(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, (bool, int, float, str, torch.dtype, torch.device))


def _tensors(leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _rebuild(leaves: Sequence[Any], tensors: Sequence[torch.Tensor], structure: Any) -> Any:
    fresh = iter(tensors)
    return tree_unflatten([next(fresh) if torch.is_tensor(x) else x for x in leaves], structure)


@contextlib.contextmanager
def _capturing(graph: Any, pool: Any = None) -> Iterator[None]:
    """A sync is refused before it reaches CUDA, where it would spoil the stream for good."""
    mode = torch.cuda.get_sync_debug_mode()
    # Another graph must not inherit a workspace that lies in this one's memory.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that the mode is a prototype
                torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        torch.clear_autocast_cache()


@contextlib.contextmanager
def standing_in(model: torch.nn.Module, parameters: list[Any]) -> Iterator[list[Any]]:
    """Swaps in aliases. The parameters' own gradient nodes are tied to the default stream."""
    aliases = {id(parameter): torch.nn.Parameter(parameter.detach()) for parameter in parameters}
    places = [
        (part._parameters, name, parameter)
        for part in model.modules()
        for name, parameter in part._parameters.items()
        if id(parameter) in aliases
    ]
    for table, name, parameter in places:
        table[name] = aliases[id(parameter)]
    try:
        yield list(aliases.values())
    finally:
        for table, name, parameter in places:
            table[name] = parameter


class _Lease:
    """Held from a forward replay to its backward one, since both use the same activations."""


class Capture:
    def __init__(
        self,
        model: torch.nn.Module,
        call: Call,
        leaves: list[Any],
        structure: Any,
        given_gradients: set[int],
    ) -> None:
        self._structure = structure
        self._inputs = [
            x.detach().clone().requires_grad_(x.requires_grad) for x in _tensors(leaves)
        ]
        self._slots = [
            (table, name)
            for part in model.modules()
            for table in (part._parameters, part._buffers)
            for name, tensor in table.items()
            if tensor is not None
        ]
        self._state = self._read_state()
        trained = [p for p in model.parameters() if p.requires_grad]
        self._parameters = trained if torch.is_grad_enabled() else []
        self._lease: Any = lambda: None
        self._backward = None
        self._result: list[Any] = []
        self._outputs: list[torch.Tensor] = []
        self._output_gradients: dict[int, torch.Tensor] = {}
        self._gradients: Sequence[torch.Tensor | None] = []
        torch.clear_autocast_cache()
        with standing_in(model, self._parameters) as aliases:
            self._capture_forward(call, leaves)
            if given_gradients:
                self._capture_backward(given_gradients, aliases)
        self.is_differentiable = [output.requires_grad for output in self._outputs]
        self._result = [x.detach() if torch.is_tensor(x) else x for x in self._result]
        self._outputs = _tensors(self._result)

    def _read_state(self) -> list[Any]:
        tensors = [table[name] for table, name in self._slots]
        return [(tensor.data_ptr(), tensor.requires_grad) for tensor in tensors]

    def _capture_forward(self, call: Call, leaves: list[Any]) -> None:
        def versions() -> list[int]:
            return [0 if x.is_inference() else x._version for x in self._inputs]

        args, kwargs = _rebuild(leaves, self._inputs, self._structure)
        untouched, held = versions(), [table[name] for table, name in self._slots]
        self._forward = torch.cuda.CUDAGraph()
        try:
            with _capturing(self._forward):
                self._result, self._result_structure = tree_flatten(call(*args, **kwargs))
            has_replaced_state = self.is_stale()
        finally:  # what it may have put in their place has never been computed
            for (table, name), tensor in zip(self._slots, held):
                table[name] = tensor
        self._outputs = _tensors(self._result)
        if has_replaced_state or versions() != untouched:
            raise CannotCapture("the model replaces its buffers, or changes its inputs")
        for leaf in self._result:
            if not (leaf.is_cuda if torch.is_tensor(leaf) else is_constant(leaf)):
                raise CannotCapture(f"the model returns a {type(leaf).__name__} from the host")

    def _capture_backward(self, given: set[int], aliases: list[Any]) -> None:
        self._output_gradients = {i: torch.zeros_like(self._outputs[i]) for i in sorted(given)}
        sources = [*self._inputs, *aliases]
        self._backward = torch.cuda.CUDAGraph()
        with (
            torch.autocast("cuda", enabled=False),
            _capturing(self._backward, self._forward.pool()),
        ):
            gradients = torch.autograd.grad(
                [self._outputs[i] for i in self._output_gradients],
                [source for source in sources if source.requires_grad],
                list(self._output_gradients.values()),
                allow_unused=True,
            )
        found = iter(gradients)
        self._gradients = [next(found) if source.requires_grad else None for source in sources]

    def is_stale(self) -> bool:
        """Whether a parameter or a buffer has moved, or been frozen."""
        return self._read_state() != self._state

    def can_replay(self, structure: Any) -> bool:
        return self._lease() is None and structure == self._structure

    def replay(self, leaves: list[Any]) -> Any:
        if any(self.is_differentiable):
            outputs = _Replay.apply(self, *_tensors(leaves), *self._parameters)
        else:
            with torch.no_grad():
                outputs = self.run_forward(_tensors(leaves))
        return _rebuild(self._result, outputs, self._result_structure)

    def run_forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._rescue_gradients()
        for held, given in zip(self._inputs, inputs):
            held.copy_(given)
        self._forward.replay()
        return tuple(output.clone() for output in self._outputs)

    def _rescue_gradients(self) -> None:
        """Autograd keeps our buffers as `grad`. Those not cleared must outlive the next replay."""
        kept = [
            parameter
            for parameter, ours in zip(self._parameters, self._gradients[len(self._inputs) :])
            if parameter.grad is not None
            and ours is not None
            and parameter.grad.data_ptr() == ours.data_ptr()
        ]
        if kept:
            for parameter, copy in zip(kept, torch._foreach_mul([p.grad for p in kept], 1)):
                parameter.grad = copy

    def lend(self) -> _Lease:
        lease = _Lease()
        if self._backward is not None:
            self._lease = weakref.ref(lease)
        return lease

    def run_backward(self, gradients: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        given = {i for i, gradient in enumerate(gradients) if gradient is not None}
        if self._backward is None or not given <= self._output_gradients.keys():
            raise RuntimeError("cuda-graphs: this backward pass is not the one that was captured")
        for i, held in self._output_gradients.items():
            held.copy_(gradients[i]) if i in given else held.zero_()
        self._backward.replay()
        count = len(self._inputs)
        return [
            ours if ours is None else ours.clone() if i < count else ours.detach()
            for i, ours in enumerate(self._gradients)
        ]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, capture: Capture, *tensors: torch.Tensor) -> Any:
        context.capture, context.lease = capture, capture.lend()
        context.set_materialize_grads(False)
        outputs = capture.run_forward(tensors)
        fixed = [x for x, moves in zip(outputs, capture.is_differentiable) if not moves]
        context.mark_non_differentiable(*fixed)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        if context.lease is None or torch.is_grad_enabled():
            raise RuntimeError("cuda-graphs: a captured backward pass can run only once")
        context.lease = None
        return (None, *context.capture.run_backward(gradients))
