"""Replays a model's call, and its backward pass, once its arguments keep their shapes.

The rest of the loop stays as it is, so a sync or a loader there does not stand in the way.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..core.models import Call, device_of
from ..core.state import is_distributed
from . import _ledger as ledger
from ._capture import CannotCapture, Capture, is_constant

LAYER = 70
WARM_UP_CALLS = 3
MOST_CAPTURES = 8
MOST_SIGNATURES = 256

_TRAINING_LINES = "model = torch.cuda.make_graphed_callables(model, (batch,))"
_INFERENCE_LINES = """\
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): out = model(held)  # once, after warm-up
held.copy_(batch); graph.replay()  # each step"""


def _describe(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.device, leaf.requires_grad
    if is_constant(leaf):
        return type(leaf), leaf
    kind = "tensor on the CPU" if isinstance(leaf, torch.Tensor) else type(leaf).__name__
    raise CannotCapture(f"the model is given a {kind}, which a graph cannot hold")


class GraphedCall:
    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        self._model = model
        self._call = call
        self._calls: Counter[Any] = Counter()
        self._given_gradients: dict[Any, set[int]] = defaultdict(set)
        self._captures: dict[Any, Capture] = {}
        self._lock = threading.Lock()
        self._is_off = device_of(model).type != "cuda"
        reason = "the model's arguments keep changing" if not self._is_off else "it needs a GPU"
        ledger.declined("cuda-graphs", reason)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_off or torch.cuda.is_current_stream_capturing():
            return self._call(*args, **kwargs)
        leaves, structure = tree_flatten((args, kwargs))
        with self._lock:
            try:
                signature = self._signature(leaves, kwargs)
                capture = self._capture_for(signature, leaves, structure)
            except Exception as error:
                ledger.failed("cuda-graphs", error, self._model)
                self._is_off = True
                return self._call(*args, **kwargs)
            if capture is not None and capture.can_replay(structure):
                return capture.replay(leaves)
        result = self._call(*args, **kwargs)
        return result if capture is not None else self._watch_gradients(signature, result)

    def _signature(self, leaves: list[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), self._model.training
        return (*modes, torch.is_autocast_enabled(), *kwargs, *map(_describe, leaves))

    def _capture_for(self, signature: Any, leaves: list[Any], structure: Any) -> Capture | None:
        capture = self._captures.get(signature)
        if capture is not None and not capture.is_stale():
            return capture
        self._captures.pop(signature, None)
        if len(self._calls) > MOST_SIGNATURES:
            self._calls.clear()
            self._given_gradients.clear()
        self._calls[signature] += 1
        if self._calls[signature] <= WARM_UP_CALLS or len(self._captures) >= MOST_CAPTURES:
            return None
        del self._calls[signature]
        given_gradients = self._given_gradients[signature]
        if given_gradients and is_distributed():
            raise CannotCapture("a distributed backward pass cannot be captured from outside")
        lines = _TRAINING_LINES if given_gradients else _INFERENCE_LINES
        ledger.applied("cuda-graphs", lines, self._model)
        capture = Capture(self._model, self._call, leaves, structure, given_gradients)
        self._captures[signature] = capture
        return capture

    def _watch_gradients(self, signature: Any, result: Any) -> Any:
        """Learns which outputs the script differentiates: the loss, say, but not the logits."""
        if not torch.is_grad_enabled():
            return result
        given = self._given_gradients[signature]
        leaves, structure = tree_flatten(result)
        tensors = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        for number, place in enumerate(tensors):
            if leaves[place].requires_grad:
                leaves[place] = leaves[place].clone()
                leaves[place].register_hook(lambda _, number=number: given.add(number))
        return tree_unflatten(leaves, structure)


wrap = GraphedCall
