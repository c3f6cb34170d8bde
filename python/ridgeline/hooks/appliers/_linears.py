"""Lets another kernel stand in for a linear layer's own, in the calls it suits.

The layer keeps its weights, so whatever the script saves or copies is as it was.
"""

from __future__ import annotations

from typing import Any

import torch

from ..core import state
from ..core.caches import is_decoding
from ..core.models import Call
from ..core.patches import APPLIES, Function, lasting
from . import _ledger as ledger
from . import _versions

LAYER = 78  # inside bf16, whose weights these are made from, and outside the graphs


class Kernel:
    """One layer's product, with the weights in a form of its own."""

    FIX = ""
    NEEDS = ""  # what a layer must be like, for the user

    def __init__(self, weight: torch.Tensor) -> None:
        self.packed = self.pack(weight.detach())
        self._shape, self._device = weight.shape, weight.device

    def stands_for(self, weight: torch.Tensor) -> bool:
        """A script may resize a layer, as for new tokens, or move it."""
        return weight.shape == self._shape and weight.device == self._device

    @staticmethod
    def takes(weight: torch.Tensor) -> bool:
        raise NotImplementedError

    @staticmethod
    def pack(weight: torch.Tensor) -> list[torch.Tensor]:
        raise NotImplementedError

    def suits(self, rows: int, dtype: torch.dtype, needs_gradient: bool) -> bool:
        raise NotImplementedError

    def multiply(self, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def refresh(self, weight: torch.Tensor) -> None:
        """In place, since a graph may hold the addresses."""
        for old, new in zip(self.packed, self.pack(weight.detach())):
            old.copy_(new)


class _Kernels:
    """Kept on a layer. In a copy or a pickle it is None."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        self.layer = layer
        self.kernels: list[Kernel] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _standing_in(plain: Function) -> Function:
    def forward(layer: Any, input: torch.Tensor) -> torch.Tensor:  # PyTorch's keywords
        note = getattr(layer, "_kernels", None)
        if note is None or note.layer is not layer or input.is_nested:
            return plain(layer, input)
        casts = torch.is_autocast_enabled(input.device.type)
        dtype = torch.get_autocast_dtype(input.device.type) if casts else input.dtype
        learns = torch.is_grad_enabled() and (input.requires_grad or layer.weight.requires_grad)
        for kernel in note.kernels:
            if kernel.stands_for(layer.weight) and kernel.suits(
                input.numel() // layer.in_features, dtype, learns
            ):
                rows = input.reshape(-1, layer.in_features).to(dtype).contiguous()
                product = kernel.multiply(rows, layer.weight).unflatten(0, input.shape[:-1] or (1,))
                product = product if input.dim() > 1 else product[0]
                product = product if layer.bias is None else product + layer.bias.to(dtype)
                return product.contiguous()
        return plain(layer, input)

    return forward


_is_installed = False


def install(_amount: int) -> None:
    global _is_installed
    if not _is_installed:
        lasting.add(torch.nn.Linear, "forward", _standing_in, APPLIES)
    _is_installed = True


class StandIns:
    """A model's call, with one kind of kernel in every layer that can take it."""

    def __init__(self, model: torch.nn.Module, call: Call, kind: type[Kernel], lines: str) -> None:
        self._model, self._call, self._kind, self._lines = model, call, kind, lines
        self._made: list[tuple[torch.nn.Linear, Kernel]] | None = None
        self._versions: list[Any] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._made is None:
            self._made = []
            try:
                self._make()
            except Exception as error:
                ledger.failed(self._kind.FIX, error, self._model)
        if self._made and state.trains:
            for _, kernel in self._made:
                kernel.packed = []  # training needs the room
            self._made, self._versions = [], []
            ledger.stood_down(self._kind.FIX, "the job has begun to train")
        if not is_decoding(kwargs):  # looking would be a third of the host's work for a token
            self._follow_originals(self._made)
        return self._call(*args, **kwargs)

    def _follow_originals(self, made: list[tuple[torch.nn.Linear, Kernel]]) -> None:
        versions = [_versions.version(layer.weight) for layer, _ in made]
        with torch.inference_mode(False):
            for (layer, kernel), old, new in zip(made, self._versions, versions):
                if new == old:
                    continue
                if kernel.stands_for(layer.weight):
                    kernel.refresh(layer.weight)
                else:
                    ledger.stood_down(kernel.FIX, "a layer has been resized or moved")
        self._versions = versions

    def _make(self) -> None:
        layers = [
            layer
            for layer in self._model.modules()
            if type(layer) is torch.nn.Linear
            and type(layer.weight) is torch.nn.Parameter  # and not sharded or quantised
            and self._kind.takes(layer.weight)
        ]
        if not layers or (state.is_distributed() and state.trains):
            reason = "the job trains on several GPUs" if layers else self._kind.NEEDS
            ledger.declined(self._kind.FIX, reason)
            return
        with torch.inference_mode(False):
            made = [(layer, self._kind(layer.weight)) for layer in layers]
        self._made = [(layer, kernel) for layer, kernel in made if kernel.packed]
        if self._made:
            _versions.watch()
        for layer, kernel in made:
            note = vars(layer)["_kernels"] = vars(layer).get("_kernels") or _Kernels(layer)
            note.kernels.insert(0, kernel)  # so the first fix to be named has the first say
        ledger.applied(self._kind.FIX, self._lines, self._model)
