"""Replays what follows a captured backward pass: clipping, and the optimiser's update.

Both work in place, on gradients that a graph leaves at the same addresses in every step. So each is
replayed for as long as its tensors lie where they did, and its settings are what they were.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import optim

from ...core import state
from ...core.patches import APPLIES, Function, Patches
from .. import _ledger as ledger
from . import device
from .graphed_call import FIX

CALLS_TO_CAPTURE = 3
FIRST_CAPTURES = 8
REPLAYS_TO_REPAY = 200  # each capture past those
MOST_KEPT = 16
MOST_BYTES = 2**28  # of gradients. Past that the kernels take longer than their launches

# Their arithmetic reads no count of steps from the host, and a fused optimiser's does not either.
_UNCOUNTED = (optim.SGD, optim.Adadelta, optim.RMSprop)
_OPTIMIZERS = (*_UNCOUNTED, optim.Adam, optim.AdamW)
_SCALER_INPUTS = ("grad_scale", "found_inf")


@dataclass
class _Graph:
    graph: Any
    result: Any
    replays: int = 0


class _InPlaceGraphs:
    """The graphs of one piece of work, by the addresses and settings that each has frozen."""

    def __init__(self) -> None:
        self._graphs: dict[Any, _Graph] = {}
        self._calls: Counter[Any] = Counter()
        self._credit = FIRST_CAPTURES * REPLAYS_TO_REPAY
        self._is_off = False

    def replay(self, weights: list[Any], frozen: Any, work: Callable[[], Any]) -> _Graph | None:
        """None if the work is still to be done."""
        if self._is_off or not weights:
            return None
        try:
            key = frozen, *[(weight.data_ptr(), weight.grad.data_ptr()) for weight in weights]
            found = self._graphs.get(key) or self._capture(key, weights, work)
        except (RuntimeError, TypeError):  # a sparse gradient, a sync, or a list among the settings
            self._is_off = True
            return None
        if found is not None:
            found.graph.replay()
            found.replays += 1
            self._credit += 1
        return found

    def _capture(self, key: Any, weights: list[Any], work: Callable[[], Any]) -> _Graph | None:
        if len(self._calls) > MOST_KEPT:
            self._calls.clear()
        self._calls[key] += 1
        if self._calls[key] < CALLS_TO_CAPTURE or self._credit < REPLAYS_TO_REPAY:
            return None
        is_plain = all(type(x) is torch.nn.Parameter and device.holds(x) for x in weights)
        if not is_plain or sum(weight.nbytes for weight in weights) > MOST_BYTES:
            self._is_off = True
            return None
        graph, last = device.new_graph(), next(reversed(self._graphs.values()), None)
        with device.capturing(graph, last and last.graph):
            result = work()
        self._credit -= REPLAYS_TO_REPAY
        if len(self._graphs) == MOST_KEPT:
            del self._graphs[next(iter(self._graphs))]
        self._graphs[key] = _Graph(graph, result)
        return self._graphs[key]


def _may_replay() -> bool:
    return not (
        state.is_being_traced()
        or not ledger.is_applied(FIX)
        or state.is_capturing()
        or state.is_distributed()
    )


def _frozen(value: Any) -> Any:
    """A graph reads a tensor on the GPU anew in each replay, and anything else only once."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.data_ptr() if device.holds(value) else value.item()


def _replaying_clip(plain: Function) -> Function:
    graphs = _InPlaceGraphs()

    def clip(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(parameters, torch.Tensor) or not _may_replay():
            return plain(parameters, *args, **kwargs)
        weights = [weight for weight in parameters if weight.grad is not None]
        settings = *kwargs, *map(_frozen, (*args, *kwargs.values()))
        found = graphs.replay(weights, settings, lambda: plain(weights, *args, **kwargs))
        return plain(weights, *args, **kwargs) if found is None else found.result.clone()

    return clip


class _Update:
    """One optimiser's. A fused one reads its rates from the GPU, so a schedule needs no capture."""

    def __init__(self) -> None:
        self._graphs = _InPlaceGraphs()
        self._rates: dict[int, tuple[float, torch.Tensor]] = {}  # by the group's place

    def replay(self, optimizer: Any, step: Function) -> bool:
        groups = optimizer.param_groups
        weights = [x for group in groups for x in group["params"] if x.grad is not None]
        self._upload_rates(groups)
        kept = [entry for own in optimizer.state.values() for entry in own.items()]
        counts = [value for name, value in kept if name == "step" and not device.holds(value)]
        frozen = (
            *[value.data_ptr() for _, value in kept if value is not None],
            *[_frozen(getattr(optimizer, name, None)) for name in _SCALER_INPUTS],
            *[self._settings_of(place, group) for place, group in enumerate(groups)],
        )

        def update() -> None:
            with self._capturable(optimizer):
                step(optimizer)

        found = self._graphs.replay(weights, frozen, update)
        if found is not None and found.replays > 1 and counts:  # the capture counted the first
            torch._foreach_add_(counts, torch.tensor(1.0), alpha=1.0)
        return found is not None

    def _upload_rates(self, groups: list[Any]) -> None:
        for place, group in enumerate(groups):
            rate = group["lr"]
            if not (group.get("fused") and group["params"] and isinstance(rate, float)):
                self._rates.pop(place, None)
            elif place not in self._rates:
                self._rates[place] = rate, group["params"][0].new_full((), rate, dtype=torch.float)
            elif self._rates[place][0] != rate:
                self._rates[place] = rate, self._rates[place][1].fill_(rate)

    def _settings_of(self, place: int, group: dict[str, Any]) -> Any:
        given = {**group, "params": len(group["params"])}
        if place in self._rates:
            given["lr"] = self._rates[place][1]
        return *map(_frozen, given.values()), *given.get("betas", ())

    @contextlib.contextmanager
    def _capturable(self, optimizer: Any) -> Iterator[None]:
        """`capturable=True` would stay in checkpoints, which then would not load on a CPU."""
        groups = optimizer.param_groups
        checks = [name for name in dir(optimizer) if name.endswith("graph_capture_health_check")]
        vars(optimizer).update(dict.fromkeys(checks, lambda: None))
        for place, (_, uploaded) in self._rates.items():
            groups[place]["lr"] = uploaded
        try:
            yield
        finally:
            for place, (rate, _) in self._rates.items():
                groups[place]["lr"] = rate
            for name in checks:
                delattr(optimizer, name)


_updates: weakref.WeakKeyDictionary[Any, _Update] = weakref.WeakKeyDictionary()


def _is_capturable(optimizer: Any) -> bool:
    return type(optimizer) in _OPTIMIZERS and all(
        (group.get("fused") or type(optimizer) in _UNCOUNTED) and not group.get("differentiable")
        for group in optimizer.param_groups
    )


def _replaying_update(plain: Any) -> Function:
    if getattr(plain, "hooked", False):  # an optimiser exists already, and its hooks must still run
        return optim.Optimizer.profile_hook_step(_replaying_update(plain.__wrapped__))

    def step(optimizer: Any, closure: Any = None) -> Any:
        if not (_may_replay() and _is_capturable(optimizer)):
            return plain(optimizer, closure)
        with torch.enable_grad():
            loss = None if closure is None else closure()
        if optimizer not in _updates:
            _updates[optimizer] = _Update()
        if not _updates[optimizer].replay(optimizer, plain):
            plain(optimizer)
        return loss

    return step


def install(patches: Patches) -> None:
    patches.add(torch.nn.utils, "clip_grad_norm_", _replaying_clip, APPLIES)
    for kind in _OPTIMIZERS:
        if "step" in vars(kind):
            patches.add(kind, "step", _replaying_update, APPLIES)
