"""Lets a graph hold two common kinds of code that would otherwise wait for the GPU.

`a[mask] = b[mask]` becomes a `where`. A tensor that is made on the CPU and uploaded is uploaded
beforehand instead: once if it is always the same, and before each replay if it is random.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map
from torch.utils.weak import WeakIdKeyDictionary

from ...core.tensors import tensors_in
from . import device
from .device import CannotCapture

_READS = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "__array__")


def _is_mask(index: Any) -> bool:
    return isinstance(index, torch.Tensor) and index.dtype == torch.bool and device.holds(index)


@dataclass
class _Selection:
    """`source[mask]`, whose size only the GPU knows. Any use but an assignment raises an error."""

    source: torch.Tensor
    mask: torch.Tensor
    versions: tuple[int, int]


def _versions(*tensors: torch.Tensor) -> Any:
    return tuple(0 if tensor.is_inference() else tensor._version for tensor in tensors)


def _assign(target: torch.Tensor, mask: torch.Tensor, value: Any) -> None:
    spread = mask.reshape(mask.shape + (1,) * (target.dim() - mask.dim()))
    if isinstance(value, (bool, int, float)):
        target.masked_fill_(spread, value)
    elif (
        isinstance(value, _Selection)
        and value.mask is mask
        and value.source.shape == target.shape
        and value.versions == _versions(value.source, mask)
    ):
        target.copy_(torch.where(spread, value.source, target))
    else:
        raise CannotCapture("the model assigns through a mask")


@dataclass(eq=False)
class _Recipe:
    """How a tensor on the CPU was made."""

    make: Callable[..., Any]
    arguments: Any  # with recipes in place of the tensors that have one
    varies: bool

    def follow(self, made: dict[_Recipe, Any]) -> torch.Tensor:
        if self not in made:
            args, kwargs = tree_map(
                lambda leaf: leaf.follow(made) if isinstance(leaf, _Recipe) else leaf,
                self.arguments,
            )
            made[self] = self.make(*args, **kwargs)
        return made[self]


class Uploads(TorchFunctionMode):
    """Notes the uploads of one real call, and keeps a copy of each on the GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[torch.Tensor] = []

    def __torch_function__(self, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = act(*args, **(kwargs or {}))
        if _is_upload(act, args, kwargs or {}):
            self.held.append(result.detach().clone())
        return result


def _is_upload(act: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    places = [*args[1:2], kwargs.get("device")]
    named = [getattr(place, "device", place) for place in places]
    name = getattr(act, "__name__", "")
    to_gpu = name == "cuda" or any(
        isinstance(place, (str, torch.device)) and str(place).startswith("cuda") for place in named
    )
    if name not in ("to", "cuda", "tensor", "as_tensor") or not to_gpu:
        return False
    return not any(tensor.is_cuda or tensor.requires_grad for tensor in tensors_in(args[0]))


class Rewrites(TorchFunctionMode):
    """For the capture of a call whose uploads have been noted."""

    def __init__(self, uploads: Uploads) -> None:
        super().__init__()
        self._held = uploads.held
        self._taken = 0
        self._recipes = WeakIdKeyDictionary()
        self._varying: list[tuple[torch.Tensor, _Recipe]] = []

    def refresh(self) -> None:
        """Call before each replay."""
        made: dict[_Recipe, Any] = {}
        for held, recipe in self._varying:
            held.copy_(recipe.follow(made).pin_memory(), non_blocking=True)

    def __torch_function__(self, act: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if act is torch.Tensor.__getitem__ and _is_mask(args[1]):
            return _Selection(args[0], args[1], _versions(*args))
        if act is torch.Tensor.__setitem__ and _is_mask(args[1]):
            return _assign(*args)
        if _is_upload(act, args, kwargs):
            return self._take_upload(args[0])
        given = tensors_in((args, kwargs))
        if any(map(device.holds, given)):
            if any(self._recipes[x].varies for x in given if x in self._recipes):
                raise CannotCapture("the model computes with a random number from the CPU")
            return act(*args, **kwargs)
        return self._run_on_host(act, args, kwargs, given)

    def _recipe_of(self, tensor: torch.Tensor) -> _Recipe:
        """One from outside the call may have changed by the next."""
        return self._recipes.get(tensor) or _Recipe(torch.clone, ((tensor,), {}), True)

    def _take_upload(self, source: Any) -> torch.Tensor:
        if self._taken == len(self._held):
            raise CannotCapture("the model's uploads differ from call to call")
        held = self._held[self._taken]
        self._taken += 1
        if isinstance(source, torch.Tensor) and self._recipe_of(source).varies:
            self._varying.append((held, self._recipe_of(source)))
        return held.clone()

    def _run_on_host(self, act: Any, args: Any, kwargs: Any, given: list[torch.Tensor]) -> Any:
        varies = any(self._recipe_of(tensor).varies for tensor in given)
        if varies and getattr(act, "__name__", "") in _READS:
            raise CannotCapture("the model decides by a number on the CPU that may change")
        arguments = tree_map(
            lambda leaf: self._recipe_of(leaf) if isinstance(leaf, torch.Tensor) else leaf,
            (args, kwargs),
        )
        state, versions = torch.get_rng_state(), _versions(*given)
        result = act(*args, **kwargs)
        varies |= not torch.equal(state, torch.get_rng_state())
        if isinstance(result, torch.Tensor) and not device.holds(result):
            self._recipes[result] = _Recipe(act, arguments, varies)
        elif varies and (_versions(*given) != versions or tensors_in(result)):
            raise CannotCapture("the model changes a tensor on the CPU")
        return result
