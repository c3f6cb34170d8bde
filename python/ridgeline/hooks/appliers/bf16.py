"""Runs an inference model in bf16.

Its fp32 weights stay, and bf16 copies stand in for them only during a call. So whatever the script
saves, copies or exports has the precision that it chose.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..core import state
from ..core.caches import is_decoding
from ..core.models import Call, Structure
from . import _ledger as ledger
from . import _versions
from ._precision import recast, why_not_lower

LAYER = 80


class _StandIns:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._calls = 0  # under way, on any thread
        self._lowered: list[dict[str, Any]] = []
        _versions.watch()
        self._copy()

    def _copy(self) -> None:
        for table in self._lowered:
            table.clear()  # which tells a graph that its weights are gone
        self._structure = Structure(self._model)
        self._tables = [
            (vars(part), kind, vars(part)[kind])
            for part in self._model.modules()
            for kind in ("_parameters", "_buffers")
            if vars(part)[kind]
        ]
        self._versions = [_versions.version(tensor) for tensor in self._originals()]
        self._copies: dict[int, Any] = {}  # by the original's id, so that tied weights stay tied
        self._lowered = [
            {name: _lower(tensor, self._copies) for name, tensor in table.items()}
            for _, _, table in self._tables
        ]

    def _originals(self) -> list[torch.Tensor]:
        return [t for _, _, table in self._tables for t in table.values() if t is not None]

    def _follow_originals(self) -> None:
        """In place where it can, since a graph may hold the addresses."""
        if self._structure.has_changed():
            self._copy()
            return
        originals = self._originals()
        versions = [_versions.version(tensor) for tensor in originals]
        if versions == self._versions:
            return
        if [place for place, _ in versions] != [place for place, _ in self._versions]:
            self._copy()
            return
        with torch.inference_mode(False), torch.no_grad():
            for tensor, old, new in zip(originals, self._versions, versions):
                if new != old and id(tensor) in self._copies:
                    self._copies[id(tensor)].copy_(tensor)
        self._versions = versions

    def expire(self) -> None:
        self._versions = [(place, -1) for place, _ in self._versions]

    @contextlib.contextmanager
    def in_use(self, looks_for_changes: bool) -> Iterator[None]:
        with self._lock:
            if self._calls == 0:
                if looks_for_changes:
                    self._follow_originals()
                for (members, kind, _), lowered in zip(self._tables, self._lowered):
                    members[kind] = lowered
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if self._calls == 0:
                    for members, kind, table in self._tables:
                        members[kind] = table


def _lower(tensor: Any, lowered: dict[int, Any]) -> Any:
    if tensor is None or tensor.dtype != torch.float32:
        return tensor
    if id(tensor) not in lowered:
        with torch.inference_mode(False):
            copy = tensor.detach().bfloat16()
            is_weight = isinstance(tensor, torch.nn.Parameter)
            lowered[id(tensor)] = torch.nn.Parameter(copy, False) if is_weight else copy
    return lowered[id(tensor)]


def _trains(model: torch.nn.Module) -> bool:
    """A script may validate a model before it first trains it."""
    return state.trains or (model.training and torch.is_grad_enabled())


def wrap(model: torch.nn.Module, call: Call) -> Call:
    if reason := "it is for inference" if _trains(model) else why_not_lower(model):
        ledger.declined("bf16", reason)
        return call
    stand_ins = _StandIns(model)
    norms = [part for part in model.modules() if getattr(part, "track_running_stats", False)]
    ledger.applied("bf16", "model.bfloat16()  # and each floating-point input")

    def call_in_bf16(*args: Any, **kwargs: Any) -> Any:
        if _trains(model) or any(norm.training for norm in norms):
            ledger.stood_down("bf16", "the job trains, or updates batch norm's statistics")
            stand_ins.expire()  # those change, and their versions do not
            return call(*args, **kwargs)
        args, kwargs = recast((args, kwargs), torch.float32, torch.bfloat16)
        with stand_ins.in_use(looks_for_changes=not is_decoding(kwargs)):
            return recast(call(*args, **kwargs), torch.bfloat16, torch.float32)

    return call_in_bf16
