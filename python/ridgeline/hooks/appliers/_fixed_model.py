"""Runs each call of a model with the fixes that have passed their audits for that kind of call."""

from __future__ import annotations

import threading
import traceback
import weakref
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..audit import loss_probe
from ..audit.bookmark import Bookmark
from ..audit.compare import leaves_of
from ..audit.effects import Irreversible
from ..audit.schedule import GROWTH, GROWTH_UNDER_ROUNDING, Schedule
from ..core import state
from ..core.caches import cache_name
from ..core.models import Call, Structure
from ..core.patches import APPLIES, Function, Patches
from ..core.tensors import parameters_of, tensors_in
from . import _ledger as ledger
from . import _progress
from ._applier import Declined, ModelApplier, ProcessApplier
from ._model_audit import ModelAudit, chained, scopes_of
from ._signature import signature_function

MAX_CALL_KINDS = 16
MAX_INCONCLUSIVE_AUDITS = 3  # in a row
MAX_LOSS_STRIKES = 3  # in a row, since a loss may pass through zero
MAX_REBUILDS = 16


@dataclass
class _CallKind:
    """The calls that have one signature."""

    candidates: list[ModelApplier]
    schedule: Schedule
    fixes: list[ModelApplier] = field(default_factory=list)  # that passed the latest audit
    inconclusive_audits: int = 0
    loss_strikes: int = 0
    errors: tuple[ModelApplier, dict[str, torch.Tensor]] | None = None


def _is_transformed() -> bool:
    """As by vmap, or by a counter of FLOPs, which would count an audit too."""
    has_mode = torch._C._len_torch_dispatch_stack() > 0 and not state.is_simulated
    return has_mode or torch._C._functorch.peek_interpreter_stack() is not None


class FixedModel:
    def __init__(
        self,
        model: torch.nn.Module,
        call: Call,
        kinds: Sequence[type[ModelApplier]],
        paused: Container[str],
    ) -> None:
        self._model, self._call, self._kinds, self._paused = model, call, list(kinds), paused
        self._lock = threading.RLock()  # a fix's scope changes the model for every thread
        self._thread = threading.get_ident()
        self._builds = 0
        self._bookmark: Bookmark | None = None  # since the latest audit
        self._fixes: list[ModelApplier] = []
        self._unmade: list[type[ModelApplier]] = []
        self._probe: tuple[loss_probe.LossProbe, ModelApplier, _CallKind] | None = None
        self.backward_fixes: list[ModelApplier] = []  # of the latest call that kept a graph
        self._build()

    def undo(self) -> None:
        self._kinds, self._unmade = [], []
        for fix in self._fixes:
            fix.undo()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.is_dry_run() or _is_transformed():
            return self._call(*args, **kwargs)
        if state.is_in_backward():  # a checkpoint around the whole model runs it again
            return chained(self._call, self.backward_fixes)(*args, **kwargs)
        _progress.note_turn(self._model)
        with self._lock:
            if self._may_have_fixes():
                self._build() if self._structure.has_changed() else self._make_fixes()
            if state.trains and threading.get_ident() != self._thread:
                self._drop(self._fixes, "several threads call a model that is being trained")
            if kind := self._kind_of(args, kwargs):
                return self._run(kind, args, kwargs)
        if torch.is_grad_enabled():
            self.backward_fixes = []
        return self._call(*args, **kwargs)

    def weigh_errors(self, loss: torch.Tensor) -> None:
        """After the backward pass of `loss`."""
        if self._probe is None or (share := self._probe[0].share_of(loss)) is None:
            return
        (_, fix, kind), self._probe = self._probe, None
        kind.loss_strikes = kind.loss_strikes + 1 if share > loss_probe.MAX_SHARE else 0
        if kind.loss_strikes == MAX_LOSS_STRIKES:
            kind.loss_strikes = 0
            self._drop([fix], f"its rounding decides {share:.0%} of the present loss")
        if share > loss_probe.MAX_SHARE:
            kind.schedule.hurry()

    def _may_have_fixes(self) -> bool:
        """A fix that was asked for may come to suit a model whose parts change."""
        is_wanted = not all(kind.FIX in self._paused for kind in self._unmade)
        return is_wanted or bool(ledger.asked) or any(map(self._is_at_work, self._fixes))

    def _is_at_work(self, fix: ModelApplier) -> bool:
        return fix.is_in_force and fix.FIX not in self._paused

    def _build(self) -> None:
        """Again whenever the script replaces, adds or removes a part."""
        self._builds += 1
        if self._builds > MAX_REBUILDS:
            self._drop(self._fixes, "the model's parts keep changing")
        for fix in self._fixes:
            fix.undo()
        self._structure = Structure(self._model)
        self._signature_of = signature_function(self._model)
        self._call_kinds: dict[Hashable, _CallKind] = {}
        self._fixes, self._unmade = [], list(self._kinds)
        self._make_fixes()

    def _make_fixes(self) -> None:
        """One that has always been paused is not made, since that may patch the model's classes."""
        for make in [kind for kind in self._unmade if kind.FIX not in self._paused]:
            self._unmade.remove(make)
            try:
                self._fixes.append(make(self._model))
            except Declined as reason:
                ledger.declined(make.FIX, str(reason))
            except Exception as error:
                ledger.failed(make.FIX, ledger.first_line(error), self._model)

    def _drop(self, fixes: Sequence[ModelApplier], evidence: str) -> None:
        self._kinds = [kind for kind in self._kinds if kind not in map(type, fixes)]
        for fix in fixes:
            fix.fall_back(evidence, self._model)

    def _suits(self, fix: ModelApplier, args: Any, kwargs: Any) -> bool:
        try:
            return fix.suits(args, kwargs)
        except Exception as error:
            self._drop([fix], ledger.first_line(error))
            return False

    def _kind_of(self, args: Any, kwargs: Any) -> _CallKind | None:
        suited = [
            fix for fix in self._fixes if self._is_at_work(fix) and self._suits(fix, args, kwargs)
        ]
        if not suited:
            return None
        key = self._signature_of(args, kwargs), *suited
        if key not in self._call_kinds:
            if len(self._call_kinds) == MAX_CALL_KINDS:
                for fix in suited:
                    ledger.fell_back(fix.FIX, "the model is called in too many ways to audit")
                return None
            growth = GROWTH_UNDER_ROUNDING if any(fix.ROUNDING for fix in suited) else GROWTH
            self._call_kinds[key] = _CallKind(suited, Schedule(growth))
        return self._call_kinds[key]

    def _run(self, kind: _CallKind, args: Any, kwargs: Any) -> Any:
        is_trusted = state.is_simulated or all(fix.ONLY_CHOOSES_KERNELS for fix in kind.candidates)
        if is_trusted:
            self._accept(kind, kind.candidates)
        elif kind.candidates and not state.is_capturing() and kind.schedule.is_due():
            self._audit(kind, args, kwargs)
        fixes = [fix for fix in kind.fixes if fix.is_in_force]
        ledger.uses.update(fix.FIX for fix in fixes)
        compilations = state.compilations()
        # A cache would have taken some of a failed call's tokens already.
        may_repeat = (
            fixes and not is_trusted and not state.is_capturing() and not cache_name(kwargs)
        )
        if may_repeat and self._bookmark:
            result, fixes = self._call_or_fall_back(self._bookmark, kind, fixes, args, kwargs)
        else:
            result = chained(self._call, fixes)(*args, **kwargs)
        if state.compilations() != compilations and any(fix.COMPILES for fix in fixes):
            kind.schedule.hurry()  # no audit has seen the new code
        if torch.is_grad_enabled():
            self.backward_fixes = fixes
        if kind.errors:
            (fix, errors), kind.errors = kind.errors, None
            self._probe = loss_probe.LossProbe(leaves_of(result, "the output"), errors), fix, kind
        return result

    def _audit(self, kind: _CallKind, args: Any, kwargs: Any) -> None:
        """If it is inconclusive, the call goes without fixes."""
        kind.fixes = []
        try:
            with kind.schedule.auditing():
                audit = ModelAudit(self._model, self._call, args, kwargs)
                audit.judge([fix for fix in kind.candidates if fix.is_in_force])
                self._bookmark = Bookmark(self._model)
        except Irreversible as deed:
            self._put_off(kind, f"an audit cannot repeat a call that {deed}")
            return
        except Exception as error:
            self._put_off(kind, f"an audit cannot run the call: {ledger.first_line(error)}")
            return
        kind.inconclusive_audits, kind.errors = 0, audit.errors
        for fix, evidence in audit.objections.items():
            if state.trains and not torch.is_grad_enabled() and fix in self.backward_fixes:
                ledger.fell_back(fix.FIX, f"in an evaluation {evidence}")
            else:
                self._drop([fix], evidence)
        self._accept(kind, [fix for fix in audit.passed if fix.is_in_force])

    def _put_off(self, kind: _CallKind, reason: str) -> None:
        kind.schedule.hurry()
        kind.inconclusive_audits += 1
        is_final = kind.inconclusive_audits == MAX_INCONCLUSIVE_AUDITS
        for fix in kind.candidates:
            (ledger.fell_back if is_final else ledger.declined)(fix.FIX, reason)
        if is_final:
            kind.candidates = []

    def _accept(self, kind: _CallKind, fixes: list[ModelApplier]) -> None:
        kind.fixes = kind.candidates = fixes
        for fix in fixes:
            ledger.applied(fix.FIX, fix.lines, self._model)

    def _call_or_fall_back(
        self,
        bookmark: Bookmark,
        kind: _CallKind,
        fixes: list[ModelApplier],
        args: Any,
        kwargs: Any,
    ) -> tuple[Any, list[ModelApplier]]:
        """The result, and the fixes that it was made with."""
        bookmark.place(args, kwargs)
        try:
            return chained(self._call, fixes)(*args, **kwargs), fixes
        except Exception as error:
            takers = [fix for fix in fixes if fix.TAKES_MEMORY]
            if is_out_of_memory := isinstance(error, torch.cuda.OutOfMemoryError):
                self._drop(takers, "the job needs the memory that it takes")
                if not takers:
                    raise
                traceback.clear_frames(error.__traceback__)  # which hold the call's memory
            try:
                if not bookmark.take_back(self._call, args, kwargs):
                    raise  # the job's own
            except Irreversible as deed:
                self._drop(fixes, f"a call failed under it, and cannot be repeated, as it {deed}")
                raise error from None
            if not is_out_of_memory:
                self._audit(kind, args, kwargs)  # which names the culprit
        finally:
            bookmark.lift()
        return self._call(*args, **kwargs), []


class _ModelSwitch(ProcessApplier):
    """Pauses one fix on every model."""

    def __init__(self, fix: str, paused: set[str]) -> None:
        super().__init__()
        self.FIX, self._paused = fix, paused  # type: ignore[misc]

    def _pause_work(self, is_paused: bool) -> None:
        (self._paused.add if is_paused else self._paused.discard)(self.FIX)


class FixedModels:
    """All the job's models, and its backward passes."""

    def __init__(self, kinds: Sequence[type[ModelApplier]]) -> None:
        self._kinds = kinds
        self._paused: set[str] = set()
        self.switches = [_ModelSwitch(kind.FIX, self._paused) for kind in kinds]
        self._models: weakref.WeakSet[FixedModel] = weakref.WeakSet()
        self._patches = Patches()
        for name in ("backward", "grad"):
            self._patches.add(torch.autograd, name, self._in_scopes, APPLIES)

    def wrap(self, model: torch.nn.Module, call: Call) -> Call:
        state.note_devices(parameters_of(model))
        self._models.add(fixed := FixedModel(model, call, self._kinds, self._paused))
        return fixed

    def undo(self) -> None:
        self._patches.undo()
        for model in self._models:
            model.undo()

    def _in_scopes(self, plain: Function) -> Function:
        def differentiate(*args: Any, **kwargs: Any) -> Any:
            if state.is_being_traced() or state.is_dry_run() or state.is_in_backward():
                return plain(*args, **kwargs)
            models = list(self._models)
            with scopes_of([fix for model in models for fix in model.backward_fixes]):
                result = plain(*args, **kwargs)
            losses = args[:1] if args and torch.is_tensor(args[0]) else tensors_in(args[:1])
            if len(losses) == 1 and losses[0].numel() == 1:
                for model in models:
                    model.weigh_errors(losses[0])
            return result

        return differentiate
