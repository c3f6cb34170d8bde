"""One call of a model, as a forward graph and, if it trains, a backward graph.

A graph reads and writes fixed addresses. Inputs are copied in and outputs out, so the script may
keep what it is given. Capturing runs no kernel, and so moves no running mean.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ...core.models import Call
from . import device
from .device import CannotCapture
from .frozen import Assumptions
from .rewrites import Rewrites, Uploads


def is_constant(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, (bool, int, float, str, torch.dtype, torch.device))


def _tensors(leaves: Sequence[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _rebuild(leaves: Sequence[Any], tensors: Sequence[torch.Tensor], structure: Any) -> Any:
    fresh = iter(tensors)
    return tree_unflatten([next(fresh) if torch.is_tensor(x) else x for x in leaves], structure)


@contextlib.contextmanager
def _standing_in(model: torch.nn.Module, parameters: list[Any]) -> Iterator[list[Any]]:
    """Swaps in aliases. The parameters' own gradient nodes are tied to the default stream."""
    aliases = {id(parameter): torch.nn.Parameter(parameter.detach()) for parameter in parameters}
    places = [
        (part._parameters, name, parameter)
        for part in model.modules()
        for name, parameter in part._parameters.items()
        if id(parameter) in aliases
    ]
    recurrent = [part for part in model.modules() if isinstance(part, torch.nn.RNNBase)]

    def put(choose: Any) -> None:
        for table, name, parameter in places:
            table[name] = choose(parameter)
        for part in recurrent:  # or it would notice, and move its weights to new memory
            part._flat_weights = [getattr(part, name) for name in part._flat_weights_names]
            part._flat_weight_refs = [weakref.ref(weight) for weight in part._flat_weights]

    put(lambda parameter: aliases[id(parameter)])
    try:
        yield list(aliases.values())
    finally:
        put(lambda parameter: parameter)


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """A distribution's check of its arguments waits for the GPU. The warm-up has made it."""
    distribution = torch.distributions.Distribution
    validates, state = distribution._validate_args, torch.get_rng_state()
    distribution._validate_args = False
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        distribution._validate_args = validates
        torch.set_rng_state(state)


def _hold_dropout_state(model: torch.nn.Module) -> torch.Tensor | None:
    """cuDNN's recurrent layers share one state for dropout, which their first call after any
    seeding replaces, with a sync. This call makes it now, and its result keeps it from being freed.
    """
    for part in model.modules():
        if isinstance(part, torch.nn.RNNBase) and part.training and part.dropout:
            place = part._flat_weights[0].device
            with torch.inference_mode(False), torch.enable_grad():
                least = torch.nn.GRU(8, 8, num_layers=2, dropout=0.5, device=place)
                return least.forward(torch.zeros(1, 1, 8, device=place))[0]
    return None


class _Lease:
    """Held from a forward replay to its backward one, since both use the same activations."""


class Pool:
    """Memory that graphs share. So only one of them can be between its two passes."""

    def __init__(self) -> None:
        self.first_graph: Any = None
        self.lease: Any = lambda: None
        self.gradients: list[tuple[Any, torch.Tensor]] = []  # that the last backward pass left here

    def is_free(self) -> bool:
        return self.lease() is None

    def rescue_gradients(self) -> None:
        """Autograd keeps our buffers as `grad`. Those not cleared must outlive the next replay."""
        kept = [
            parameter
            for parameter, ours in self.gradients
            if parameter.grad is not None and parameter.grad.data_ptr() == ours.data_ptr()
        ]
        self.gradients = []
        if kept:
            with torch.inference_mode(False), torch.no_grad():
                for parameter, copy in zip(kept, torch._foreach_mul([p.grad for p in kept], 1)):
                    parameter.grad = copy


class Capture:
    def __init__(
        self,
        model: torch.nn.Module,
        call: Call,
        arguments: tuple[list[Any], Any],
        given_gradients: set[int],
        pool: Pool,
        uploads: Uploads | None,
    ) -> None:
        """`arguments` are flattened. `uploads` come from a call of a model that needs rewrites."""
        self._pool = pool
        self._rewrites = None if uploads is None else Rewrites(uploads)
        self._inputs = [
            x.detach().clone().requires_grad_(x.requires_grad) for x in _tensors(arguments[0])
        ]
        trained = [p for p in model.parameters() if p.requires_grad]
        self._parameters = trained if torch.is_grad_enabled() else []
        self._forward = device.new_graph()
        self._backward = None
        self._result: list[Any] = []
        self._output_gradients: dict[int, torch.Tensor] = {}
        self._gradients: Sequence[torch.Tensor | None] = []

        torch.cuda.empty_cache()  # a graph's memory is its own, and cannot come from the cache
        with _leaving_no_trace(), _standing_in(model, self._parameters) as aliases:
            self._dropout_state = _hold_dropout_state(model)
            self._capture_forward(call, *arguments)
            if given_gradients:
                self._capture_backward(given_gradients, aliases)
        self.is_differentiable = [output.requires_grad for output in _tensors(self._result)]
        self._result = [x.detach() if torch.is_tensor(x) else x for x in self._result]
        self._outputs = _tensors(self._result)
        self._kept_gradients = [
            (parameter, gradient)
            for parameter, gradient in zip(self._parameters, self._gradients[len(self._inputs) :])
            if gradient is not None
        ]
        self.assumptions = Assumptions(model)
        pool.first_graph = pool.first_graph or self._forward

    def _capture_forward(self, call: Call, leaves: list[Any], structure: Any) -> None:
        def versions() -> list[int]:
            return [0 if x.is_inference() else x._version for x in self._inputs]

        args, kwargs = _rebuild(leaves, self._inputs, structure)
        untouched, state = versions(), torch.get_rng_state()
        rewrites = self._rewrites or contextlib.nullcontext()
        with device.capturing(self._forward, self._pool.first_graph), rewrites:
            result = call(*args, **kwargs)
        self._result, self._result_structure = tree_flatten(result)
        if versions() != untouched:
            raise CannotCapture("the model changes its inputs")
        if self._rewrites is None and not torch.equal(state, torch.get_rng_state()):
            raise CannotCapture("the model draws random numbers on the CPU")
        for leaf in self._result:
            if not (device.holds(leaf) if torch.is_tensor(leaf) else is_constant(leaf)):
                raise CannotCapture(f"the model returns a {type(leaf).__name__} from the host")

    def _capture_backward(self, given: set[int], aliases: list[Any]) -> None:
        outputs = _tensors(self._result)
        self._output_gradients = {i: torch.zeros_like(outputs[i]) for i in sorted(given)}
        sources = [*self._inputs, *aliases]
        self._backward = device.new_graph()
        eager = torch.autocast(outputs[0].device.type, enabled=False)
        with eager, device.capturing(self._backward, self._forward):
            gradients = torch.autograd.grad(
                [outputs[i] for i in self._output_gradients],
                [source for source in sources if source.requires_grad],
                list(self._output_gradients.values()),
                allow_unused=True,
            )
        found = iter(gradients)
        self._gradients = [next(found) if source.requires_grad else None for source in sources]

    def replay(self, leaves: list[Any]) -> Any:
        if any(self.is_differentiable):
            outputs = _Replay.apply(self, *_tensors(leaves), *self._parameters)
        else:
            with torch.no_grad():
                outputs = self.run_forward(_tensors(leaves))
        return _rebuild(self._result, outputs, self._result_structure)

    def run_forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._pool.rescue_gradients()
        for held, given in zip(self._inputs, inputs):
            held.copy_(given)
        if self._rewrites is not None:
            self._rewrites.refresh()
        self._forward.replay()
        return tuple(output.clone() for output in self._outputs)

    def lend(self) -> _Lease:
        lease = _Lease()
        if self._backward is not None:
            self._pool.lease = weakref.ref(lease)
        return lease

    def run_backward(self, gradients: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        given = {i for i, gradient in enumerate(gradients) if gradient is not None}
        if self._backward is None or not given <= self._output_gradients.keys():
            raise RuntimeError("cuda-graphs: this backward pass is not the one that was captured")
        for i, held in self._output_gradients.items():
            held.copy_(gradients[i]) if i in given else held.zero_()
        self._backward.replay()
        self._pool.gradients = self._kept_gradients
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
