"""How far two results of the same code are apart."""

from __future__ import annotations

import math
import statistics
import sys
from collections import deque
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import torch

from ..core.caches import is_cache
from .natives import ATOMS, is_inert

MAX_DEPTH = 8
MIN_CENTRED_VALUES = 16
MIN_SHARE = 0.1  # of the usual size among some tensors

Leaves = dict[str, Any]
Scale = Callable[[torch.Tensor], float]


class Difference(NamedTuple):
    share: float  # infinite where the two are not even of one kind
    name: str = ""

    def describe(self) -> str:
        if math.isinf(self.share):
            return f"{self.name} is not as it is without the fix"
        return f"{self.name} is off by {100 * self.share:.3g}%"


def leaves_of(value: Any, name: str, old: Container[Any] = (), depth: int = 0) -> Leaves:
    """The tensors, numbers and text in a value, by their paths. `old` objects are not entered."""
    numpy: Any = sys.modules.get("numpy")
    if value is None or is_cache(value):  # whose contents show in the next token
        return {}
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        is_numeric = value.dtype.kind in "biufc" and value.dtype.isnative
        return {name: torch.from_numpy(numpy.array(value)) if is_numeric else str(value.tolist())}
    if type(value) in ATOMS or isinstance(value, torch.Tensor):
        return {name: value}
    if isinstance(value, Mapping):
        parts = {f"{name}[{key!r:.40}]": item for key, item in value.items()}
    elif isinstance(value, (list, tuple, deque)):
        parts = {f"{name}[{place}]": item for place, item in enumerate(value)}
    elif is_inert(value) or callable(value) or value in old:
        parts = {}
    else:
        parts = {f"{name}.{key}": item for key, item in getattr(value, "__dict__", {}).items()}
    if not parts or depth == MAX_DEPTH:
        return {name: type(value).__name__}
    found: Leaves = {}
    for path, part in parts.items():
        found.update(leaves_of(part, path, old, depth + 1))
    return found


def _real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _norm(tensor: torch.Tensor) -> float:
    return torch.linalg.vector_norm(tensor, dtype=torch.float64).item()


def _tensors_apart(expected: torch.Tensor, found: torch.Tensor, scale: Scale) -> float:
    if expected.is_nested or found.is_nested:
        return math.inf
    if (expected.shape, expected.dtype, expected.device) != (
        found.shape,
        found.dtype,
        found.device,
    ):
        return math.inf
    if expected.layout == torch.strided and expected.is_contiguous() and not found.is_contiguous():
        return math.inf  # the script may `view` it
    if not (expected.is_floating_point() or expected.is_complex()):
        return (expected != found).sum().item() / max(1, expected.numel())
    expected, found = _real(expected), _real(found)
    is_finite = expected.isfinite()
    if not torch.equal(is_finite, found.isfinite()):
        return math.inf
    expected, found = expected.where(is_finite, 0), found.where(is_finite, 0)
    error = _norm(found - expected)
    return error and error / (scale(expected) or _norm(expected) or _norm(found))


def _apart(expected: Any, found: Any, scale: Scale) -> float:
    if isinstance(expected, torch.Tensor) and isinstance(found, torch.Tensor):
        return _tensors_apart(expected, found, scale)
    if type(expected) is not type(found):
        return math.inf
    if type(expected) in (int, float) and math.isfinite(expected) and math.isfinite(found):
        return abs(found - expected) / (max(abs(expected), abs(found)) or 1)
    return 0 if repr(expected) == repr(found) else math.inf


def spread(tensor: torch.Tensor) -> float:
    """A scale by which an output of 288 ± 1 must be right in its last digit."""
    return _norm(tensor - tensor.mean()) if tensor.numel() >= MIN_CENTRED_VALUES else 0


def scale_among(leaves: Leaves) -> Scale:
    """For tensors of which some are no more than rounding errors, as a mean of zero is."""
    tensors = [x for x in leaves.values() if torch.is_tensor(x) and x.is_floating_point()]
    sizes = [
        _norm(_real(x).nan_to_num(0, 0, 0)) / math.sqrt(x.numel()) for x in tensors if x.numel()
    ]
    least = MIN_SHARE * statistics.median_high(sizes or [0])
    return lambda tensor: max(_norm(tensor), least * math.sqrt(tensor.numel()))


def differences(expected: Leaves, found: Leaves, scale: Scale = _norm) -> list[Difference]:
    """For each leaf. A tensor's error is a share of what `scale` gives for it."""
    return [
        Difference(_apart(expected.get(name), found.get(name), scale), name)
        for name in {**expected, **found}
    ]


def pooled_difference(expected: Leaves, found: Leaves, name: str) -> Difference:
    """Over all tensors at once, since some gradients are no more than rounding errors."""
    if expected.keys() != found.keys():
        return Difference(math.inf, f"{name} of {min(expected.keys() ^ found.keys())}")
    if not expected:
        return Difference(0, name)
    norms: list[torch.Tensor] = []
    for key, tensor in expected.items():
        tensor = _real(tensor)
        pair = (_real(found[key]) - tensor).norm(), tensor.norm()
        norms.append(torch.stack(pair).double().to(norms[0].device if norms else tensor.device))
    error, size = torch.stack(norms).norm(dim=0).tolist()
    if not math.isfinite(size):
        return Difference(0, name)  # as under a scaler, when the step is skipped
    return Difference(error and (error / size if size and math.isfinite(error) else math.inf), name)
