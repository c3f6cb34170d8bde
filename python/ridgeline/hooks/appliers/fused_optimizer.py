"""Runs each update of Adam, AdamW or SGD in a fused kernel, if that update suits one.

Only the function that does the arithmetic is replaced. The optimiser's settings and state stay as
they would alone, so checkpoints, schedulers and scalers see no change.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ..audit.schedule import Schedule
from ..core import state
from ..core.patches import APPLIES, Function
from . import _ledger as ledger
from ._applier import ProcessApplier

AUDITED_WEIGHTS = 16
AUDITED_BYTES = 2**26  # in any one of them
ROUNDINGS = 4  # by which a weight or a moment may differ
UPDATE_SHARE = 1e-3  # and by this much of its change
COUNTS_PER_TABLE = 4096

# The update's positional arguments: weights, gradients, and a list for each kind of state.
Lists = tuple[list[Any], ...]
Fused = Callable[[Function, Lists, dict[str, Any]], None]

_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
_DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_OWN_WAYS = ("fused", "capturable", "differentiable", "has_sparse_grad")


@functools.cache
def _one() -> torch.Tensor:
    """On the host, a number would be wrapped in a tensor again for each weight."""
    return torch.ones((), device="cpu")


@functools.lru_cache(maxsize=64)
def _table_of_counts(device: torch.device, first: int) -> torch.Tensor:
    """Each lies 16 bytes from the next, so that all steps look alike to cuda-graphs."""
    counts = torch.arange(first, first + COUNTS_PER_TABLE, device="cpu").float()
    return counts.repeat_interleave(4).to(device)[::4]


def _count_on(device: torch.device, count: float) -> torch.Tensor:
    if state.is_simulated or count % 1:
        return torch.full((), count, dtype=torch.float32, device=device)
    place = int(count) % COUNTS_PER_TABLE
    return _table_of_counts(device, int(count) - place)[place]


def _counts_in(steps: list[torch.Tensor]) -> list[Any]:
    if state.is_simulated:
        return [1] * len(steps)
    if steps[0].is_cuda and all(step.device == steps[0].device for step in steps):
        return torch.stack(steps).tolist()  # as under a default device, and with one sync for all
    return list(map(torch.Tensor.tolist, steps))


def _fused_adam(kernel: str, _: Function, lists: Lists, settings: dict[str, Any]) -> None:
    """The counts of steps stay on the host, where the unfused optimiser keeps them."""
    *tensors, steps = lists
    groups: dict[Any, list[int]] = defaultdict(list)
    counts = _counts_in(steps)
    for place, (weight, count) in enumerate(zip(tensors[0], counts)):
        groups[weight.device, weight.dtype, count + 1].append(place)
    update = getattr(torch, "_fused_adamw_" if settings.get("decoupled_weight_decay") else kernel)
    numbers = {key: float(settings[key]) for key in ("lr", "beta1", "beta2", "weight_decay", "eps")}
    switches = {key: bool(settings[key]) for key in ("amsgrad", "maximize")}
    for (device, _, count), places in groups.items():
        chosen = [[part[place] for place in places] if part else [] for part in tensors]
        update(*chosen, [_count_on(device, count)] * len(places), **numbers, **switches)
    torch._foreach_add_(steps, [_one()] * len(steps))


def _fused_sgd(plain: Function, lists: Lists, settings: dict[str, Any]) -> None:
    plain(*lists, **{**settings, "fused": True, "foreach": False})


def _lie_alike(lists: Lists) -> bool:
    """The kernels walk memory, whatever the strides."""
    if all(map(torch.Tensor.is_contiguous, itertools.chain(*lists))):
        return True
    return all(
        len({tensor.stride() for tensor in tensors}) == 1
        and tensors[0].is_contiguous(memory_format=torch.channels_last)
        for tensors in zip(*lists)
        if not all(map(torch.Tensor.is_contiguous, tensors))
    )


def _suits(lists: Lists, settings: dict[str, Any]) -> bool:
    """SGD has no momentum yet for a weight's first gradient, which may come late."""
    if not lists or not lists[0] or any(map(settings.get, _OWN_WAYS)):
        return False
    if any(map(torch.is_tensor, settings.values())):  # as a rate may be
        return False
    lists = tuple(part for part in lists[:5] if part)
    if not (state.is_simulated or set(map(type, itertools.chain(*lists))) <= _PLAIN_TYPES):
        return False
    return (
        all(part[0] is not None for part in lists)
        and {weight.dtype for weight in lists[0]} <= _DTYPES
        and all(weight.is_cuda or weight.is_cpu for weight in lists[0])
        and len(set(map(id, lists[0]))) == len(lists[0])  # one that is listed twice moves twice
        and _lie_alike(lists)
    )


def _objection(plain: Function, fused: Fused, lists: Lists, settings: dict[str, Any]) -> str:
    """Makes the update both ways, on copies of some of the weights."""
    small = [place for place, weight in enumerate(lists[0]) if weight.nbytes <= AUDITED_BYTES]
    places = small[:: 1 + len(small) // AUDITED_WEIGHTS]
    if not places:
        return ""
    before = [[part[place].detach() for place in places] if part else [] for part in lists]
    expected, found = (tuple([x.clone() for x in part] for part in before) for _ in range(2))
    with state.dry_run():
        plain(*expected, **settings)
        fused(plain, found, settings)
    for kind, parts in enumerate(zip(before, expected, found)):
        for old, right, ours in zip(*parts) if kind != 1 else ():  # gradients are only read
            error, size, change = (x.float().norm() for x in (ours - right, right, right - old))
            rounding = ROUNDINGS * torch.finfo(old.dtype).eps
            if error > rounding * (size + change) + UPDATE_SHARE * change:
                return f"an update is off by {100 * (error / change).item():.3g}%"
    return ""


class FusedOptimizer(ProcessApplier):
    FIX = "fused-optimizer"

    def install(self, amount: int) -> None:
        ledger.declined(self.FIX, "the job has no unfused Adam, AdamW or SGD")
        self._schedules: dict[Any, Schedule] = defaultdict(Schedule)
        ways: dict[str, Fused] = {
            "Adam": functools.partial(_fused_adam, "_fused_adam_"),
            "AdamW": functools.partial(_fused_adam, "_fused_adamw_"),
            "SGD": _fused_sgd,
        }
        for name, fused in ways.items():
            module = sys.modules[getattr(torch.optim, name).__module__]
            layer = functools.partial(self._fusing, name, fused)
            self.patches.add(module, name.lower(), layer, APPLIES)

    def _fusing(self, name: str, fused: Fused, plain: Function) -> Function:
        def update(*lists: Any, **settings: Any) -> None:
            if state.is_being_traced() or state.is_dry_run() or not _suits(lists, settings):
                return plain(*lists, **settings)
            if not state.is_capturing() and (
                evidence := self._audit(plain, fused, lists, settings)
            ):
                self.fall_back(evidence)
                return plain(*lists, **settings)
            fused(plain, lists, settings)
            for weight in lists[0]:  # which the kernels leave as they were
                torch.autograd.graph.increment_version(weight)
            kind = "AdamW" if settings.get("decoupled_weight_decay") else name
            return ledger.applied(self.FIX, f"torch.optim.{kind}(..., fused=True)")

        return update

    def _audit(self, plain: Function, fused: Fused, lists: Lists, settings: dict[str, Any]) -> str:
        switches = tuple(bool(value) for key, value in settings.items() if key != "lr")
        schedule = self._schedules[fused, lists[0][0].dtype, lists[0][0].is_cuda, switches]
        if state.is_simulated or not schedule.is_due():
            return ""
        try:
            with schedule.auditing():
                return _objection(plain, fused, lists, settings)
        except Exception as error:
            return ledger.first_line(error)


APPLIER = FusedOptimizer
