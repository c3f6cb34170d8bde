"""Runs an inference model in bf16.

Its fp32 weights stay, and bf16 copies stand in for them only during a call. So whatever the script
saves, copies or exports has the precision that it chose.
"""

from __future__ import annotations

import itertools
from operator import is_
from typing import Any

import torch

from ..audit.verdict import BF16_ROUNDING
from ..core import state
from ..core.models import Call
from ..core.patches import overriding
from ..core.tensors import parameters_of, tensors_in
from . import _ledger as ledger
from ._applier import Declined, ModelApplier
from ._precision import recast, require_fp32
from ._versions import Versions

Table = dict[str, Any]  # a module's parameters, or its buffers


def _entries(tables: list[Table]) -> list[Any]:
    return list(itertools.chain.from_iterable(map(dict.values, tables)))


def _are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(is_, one, other))


def _lowered(tensor: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(False):
        copy = tensor.detach().bfloat16()
        return torch.nn.Parameter(copy, False) if isinstance(tensor, torch.nn.Parameter) else copy


class _Bf16Copies:
    def __init__(self, model: torch.nn.Module) -> None:
        places = [(vars(p), kind) for p in model.modules() for kind in ("_parameters", "_buffers")]
        self._tables: list[Table] = [fields[kind] for fields, kind in places]
        self._entries = _entries(self._tables)
        # By id, so that tied weights stay tied.
        originals = {id(x): x for x in self._entries if x is not None and x.dtype == torch.float32}
        self._originals = list(originals.values())
        self._original_versions = Versions(self._originals)
        self._copies = [_lowered(tensor) for tensor in self._originals]
        self._copy_versions = Versions(self._copies)
        copies = dict(zip(originals, self._copies))
        self._lowered = [{n: copies.get(id(x), x) for n, x in t.items()} for t in self._tables]
        self._lowered_entries = _entries(self._lowered)
        self.overrides = [(*place, table) for place, table in zip(places, self._lowered)]

    def follow_originals(self) -> bool:
        """False if one has been replaced, resized or moved, so that all must be made anew."""
        if not _are_same(_entries(self._tables), self._entries):
            return False
        for place in self._original_versions.changed():
            original, copy = self._originals[place], self._copies[place]
            form = original.shape, original.device, original.dtype
            if form != (copy.shape, copy.device, torch.float32):
                return False
            with torch.inference_mode(False), torch.no_grad():
                copy.copy_(original)
            self._copy_versions.changed()
        return True

    def hand_back_writes(self) -> bool:
        """Gives the originals what a call has written to their stand-ins, if anything."""
        written = self._copy_versions.changed()
        for place in written:
            original, copy = self._originals[place], self._copies[place]
            with torch.inference_mode(False), torch.no_grad():
                if original.shape == copy.shape:  # untouched values keep their precision
                    original.copy_(torch.where(copy == original.bfloat16(), original, copy))
                else:
                    original.data = copy.float()
        if _are_same(_entries(self._lowered), self._lowered_entries):
            return bool(written)
        originals = dict(zip(map(id, self._copies), self._originals))
        for table, lowered in zip(self._tables, self._lowered):
            table.clear()
            for name, entry in lowered.items():
                if id(entry) not in originals and entry is not None and not entry.requires_grad:
                    entry = recast(entry, (torch.bfloat16,), torch.float32)
                table[name] = originals.get(id(entry), entry)
        return True


class Bf16(ModelApplier):
    FIX = "bf16"
    ROUNDING = BF16_ROUNDING
    TAKES_MEMORY = True
    lines = "model.bfloat16()  # and each floating-point input"

    def __init__(self, model: torch.nn.Module) -> None:
        if state.trains:
            raise Declined("it is for inference")
        require_fp32(model)
        super().__init__(model)
        self._norms = [p for p in model.modules() if getattr(p, "track_running_stats", False)]
        self._stand_ins: _Bf16Copies | None = None

    def undo(self) -> None:
        super().undo()
        self._stand_ins = None

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        if state.trains or any(norm.training for norm in self._norms):
            self._stand_ins = None  # those change weights and statistics, and not their versions
            ledger.fell_back(self.FIX, "the job trains, or updates batch norm's statistics")
            return False
        if torch.is_grad_enabled():
            tensors = itertools.chain(parameters_of(self.model), tensors_in((args, kwargs)))
            if any(tensor.requires_grad for tensor in tensors):
                ledger.fell_back(self.FIX, "the call keeps gradients; put it under no_grad")
                return False
        if self._stand_ins is None or not self._stand_ins.follow_originals():
            self._stand_ins = None  # which makes room
            self._stand_ins = _Bf16Copies(self.model)
        return True

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        stand_ins = self._stand_ins
        if stand_ins is None:
            return call(*args, **kwargs)
        args, kwargs = recast((args, kwargs), (torch.float32,), torch.bfloat16)
        try:
            with overriding(stand_ins.overrides):
                return recast(call(*args, **kwargs), (torch.bfloat16,), torch.float32)
        finally:
            if stand_ins.hand_back_writes():
                self.fall_back("the model's call writes to its weights or buffers", self.model)


APPLIER = Bf16
