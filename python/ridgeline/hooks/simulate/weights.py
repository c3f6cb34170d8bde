"""Keeps a model's weights from taking the host's memory, as they are made, loaded and saved."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, lasting
from .device import device
from .storages import Place, fake_of, place_named

MIN_FAKE_ELEMENTS = 1 << 16


def _fake_on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.device("meta", int(Place.HOST)))


def _register(_module: torch.nn.Module, _name: str, weight: Any) -> None:
    """A new weight has not been written yet, so no memory has been found for it."""
    is_plain = type(weight) is torch.nn.Parameter and device.is_on() and fake_of(weight) is None
    if is_plain and weight.numel() >= MIN_FAKE_ELEMENTS:
        weight.data = _fake_on_host(weight)


def _unless_fake(plain: Function) -> Function:
    """For one that draws again until its values suit it."""
    return lambda tensor, *args, **kwargs: (
        tensor if fake_of(tensor) else plain(tensor, *args, **kwargs)
    )


def _saving(plain: Function) -> Function:
    def save(*args: Any, **kwargs: Any) -> Any:
        with device.off():
            return plain(*args, **kwargs)

    return save


def _loading(plain: Function) -> Function:
    def load(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        with device.off():
            loaded = plain(file, "cpu", *args, **kwargs)
        is_named = isinstance(map_location, (str, torch.device))
        if not is_named or place_named(map_location) is Place.HOST:
            return loaded
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(map_location), loaded)

    return load


def _as_loaded(tensor: torch.Tensor, wanted: Any) -> torch.Tensor:
    if device.is_on() and tensor.is_floating_point() and tensor.numel() >= MIN_FAKE_ELEMENTS:
        tensor = _fake_on_host(tensor)
    return tensor.to(wanted)


class _LazyTensorFile:
    """A safetensors file, or a slice of one. It is mapped, and its large tensors are never read."""

    def __init__(self, opened: Any, wanted: Any) -> None:
        self._opened, self._wanted = opened, wanted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def __enter__(self) -> _LazyTensorFile:
        return self

    def __exit__(self, *details: object) -> None:
        self._opened.__exit__(*details)

    def __getitem__(self, part: Any) -> torch.Tensor:
        return _as_loaded(self._opened[part], self._wanted)

    def get_slice(self, name: str) -> _LazyTensorFile:
        return _LazyTensorFile(self._opened.get_slice(name), self._wanted)

    def get_tensor(self, name: str) -> torch.Tensor:
        return _as_loaded(self._opened.get_tensor(name), self._wanted)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._opened.offset_keys()}


def _opening(plain: Function) -> Function:
    def safe_open(filename: Any, framework: str, device: Any = "cpu", **kwargs: Any) -> Any:
        opened = plain(filename, framework, **kwargs)
        return (
            _LazyTensorFile(opened, device) if framework in ("pt", "torch", "pytorch") else opened
        )

    return safe_open


def _saving_real_ones(plain: Function) -> Function:
    """Safetensors would read a fake tensor's address."""

    def save(tensors: dict[str, torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        return plain({k: t for k, t in tensors.items() if fake_of(t) is None}, *args, **kwargs)

    return save


def _patch_safetensors_saving(module: Any) -> None:
    for name in ("save", "save_file"):
        lasting.add(module, name, _saving_real_ones, APPLIES)


def install() -> None:
    when_imported("safetensors", lambda module: lasting.add(module, "safe_open", _opening, APPLIES))
    when_imported("safetensors.torch", _patch_safetensors_saving)
    lasting.before(torch.nn.Module, "register_parameter", _register, APPLIES)
    lasting.add(torch.nn.init, "_no_grad_trunc_normal_", _unless_fake, APPLIES)
    lasting.add(torch, "save", _saving, APPLIES)
    lasting.add(torch, "load", _loading, APPLIES)
