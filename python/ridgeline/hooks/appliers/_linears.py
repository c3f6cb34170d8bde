"""Lets another kernel stand in for a linear layer's own, in the calls it suits.

The layer keeps its weights, so whatever the script saves or copies is as it was.
"""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch

from ..core import state
from ..core.models import Call
from ..core.patches import APPLIES, Function, lasting, overriding
from . import _ledger as ledger
from ._applier import Declined, ModelApplier
from ._versions import Versions


class Kernel:
    """One layer's matmul, with the weights in a form of its own."""

    NEEDS = ""  # what a layer must be like, for the user

    def __init__(self, weight: torch.Tensor) -> None:
        with torch.inference_mode(False):
            self.packed = self.pack(weight.detach())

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


def _standing_in(plain: Function) -> Function:
    def forward(layer: Any, input: torch.Tensor) -> torch.Tensor:  # PyTorch's keywords
        kernels = getattr(layer, "_kernels", ())
        if not kernels or input.is_nested:
            return plain(layer, input)
        casts = torch.is_autocast_enabled(input.device.type)
        dtype = torch.get_autocast_dtype(input.device.type) if casts else input.dtype
        learns = torch.is_grad_enabled() and (input.requires_grad or layer.weight.requires_grad)
        for kernel in kernels:
            if kernel.suits(input.numel() // layer.weight.shape[1], dtype, learns):
                rows = input.reshape(-1, layer.weight.shape[1]).to(dtype).contiguous()
                product = kernel.multiply(rows, layer.weight).unflatten(0, input.shape[:-1] or (1,))
                product = product if input.dim() > 1 else product[0]
                product = product if layer.bias is None else product + layer.bias.to(dtype)
                return product.contiguous()
        return plain(layer, input)

    return forward


@functools.cache
def _patch_layers() -> None:
    """Outside a scope the patch does nothing."""
    lasting.add(torch.nn.Linear, "forward", _standing_in, APPLIES)


def _weight_of(layer: torch.nn.Module) -> Any:
    return layer._parameters.get("weight")


class LinearApplier(ModelApplier):
    """Puts one kind of kernel in every layer that can take it."""

    TAKES_MEMORY = True
    KERNEL: ClassVar[type[Kernel]]

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        self._layers = [layer for layer in model.modules() if type(layer) is torch.nn.Linear]
        if not any(map(self._takes, self._layers)):
            raise Declined(self.KERNEL.NEEDS)
        if state.is_distributed() and state.trains:
            raise Declined("the job trains on several GPUs")
        self._forget()
        _patch_layers()

    def undo(self) -> None:
        super().undo()
        self._forget()

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        if state.trains and self._versions is not None:
            self._forget()  # training needs the room, and outdates the copies
            ledger.fell_back(self.FIX, "the job has begun to train")
        return True

    def scope(self) -> AbstractContextManager[Any]:
        tables = [(vars(layer), kernel) for layer, kernel in self._kernels.items()]
        return overriding(
            [(fields, "_kernels", (*fields.get("_kernels", ()), k)) for fields, k in tables]
        )

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        self._follow_weights()
        result = super().run(call, *args, **kwargs)
        if self._versions is not None and self._versions.changed():
            self.fall_back("the model's call writes to its weights", self.model)
        return result

    def _takes(self, layer: torch.nn.Module) -> bool:
        is_plain = type(_weight_of(layer)) is torch.nn.Parameter  # and not sharded or quantised
        return is_plain and self.KERNEL.takes(_weight_of(layer))

    def _forget(self) -> None:
        self._kernels: dict[torch.nn.Module, Kernel] = {}
        self._weights: list[Any] = []
        self._versions: Versions | None = None

    def _follow_weights(self) -> None:
        weights = list(map(_weight_of, self._layers))
        if list(map(id, weights)) != list(map(id, self._weights)):
            self._forget()
            self._weights = weights
            self._make_kernels(self._layers)
            self._watched = [layer for layer, kernel in self._kernels.items() if kernel.packed]
            if self._watched:
                self._versions = Versions(list(map(_weight_of, self._watched)))
        elif self._versions is not None:
            self._make_kernels([self._watched[place] for place in self._versions.changed()])

    def _make_kernels(self, layers: list[Any]) -> None:
        for layer in layers:
            had_kernel = self._kernels.pop(layer, None)
            if self._takes(layer):
                self._kernels[layer] = self.KERNEL(layer.weight)
            elif had_kernel:
                ledger.fell_back(self.FIX, "a layer's new weights do not suit it")
