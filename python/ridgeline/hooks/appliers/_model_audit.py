"""One audit of a model's call. The fixes are added one by one, so that each answers for itself."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..audit.dry_run import DryRuns, Outcome, Variant
from ..audit.effects import Irreversible
from ..audit.loss_probe import errors_between
from ..audit.verdict import objection, rounding_of
from ..core.models import Call
from . import _ledger as ledger
from ._applier import Declined, ModelApplier
from ._table import ORDER


def _depth(fix: ModelApplier) -> int:
    return ORDER[fix.FIX]


def chained(call: Call, fixes: Sequence[ModelApplier]) -> Call:
    for fix in sorted(fixes, key=_depth, reverse=True):
        call = functools.partial(fix.run, call)
    return call


@contextlib.contextmanager
def scopes_of(fixes: Sequence[ModelApplier]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for fix in sorted(fixes, key=_depth):
            stack.enter_context(fix.scope())
        yield


def _audit_order(fix: ModelApplier) -> Any:
    """First what makes the call fit. Exact fixes are judged before coarse rounding can hide their
    errors, and the compiler last, so that it compiles only the call that the job will make."""
    return not fix.SAVES_MEMORY, fix.COMPILES, fix.ROUNDING, -_depth(fix)


class ModelAudit:
    def __init__(self, model: torch.nn.Module, call: Call, args: Any, kwargs: Any) -> None:
        self._call, self._runs = call, DryRuns(model, args, kwargs)
        self._rounding = rounding_of(model)
        self._reference: tuple[bool, Outcome] | None = None  # whether it drops out, and the run
        self.passed: list[ModelApplier] = []
        self.objections: dict[ModelApplier, str] = {}
        # The outputs' errors under the coarsest fix that passed, for the job's loss to weigh.
        self.errors: tuple[ModelApplier, dict[str, torch.Tensor]] | None = None

    def judge(self, fixes: Sequence[ModelApplier]) -> None:
        """If the call fails even without a fix, that error is raised, and nothing is proved."""
        # These need no audit, and a run without them may take seconds to plan its kernels.
        self.passed = [fix for fix in fixes if fix.ONLY_CHOOSES_KERNELS]
        for fix in sorted((fix for fix in fixes if fix not in self.passed), key=_audit_order):
            if evidence := self._objection_to(fix):
                self.objections[fix] = evidence
            else:
                self.passed.append(fix)
                self._rounding = max(self._rounding, fix.ROUNDING)

    def _objection_to(self, fix: ModelApplier) -> str:
        # Compiled code is kept for the job's own call, so it must be compiled with its dropout.
        drops_out = fix.COMPILES
        try:
            expected = self._without_fix(drops_out)
        except torch.cuda.OutOfMemoryError:
            if fix.SAVES_MEMORY:
                return ""
            raise
        try:
            found = self._run([*self.passed, fix], Variant(fix.COMPILES, drops_out))
        except Declined as reason:
            return str(reason)
        except Irreversible as deed:
            return f"under it the model {deed}"
        except Exception as error:
            return f"{type(error).__name__}: {ledger.first_line(error)}"

        def control(variant: Variant) -> Outcome:
            return self._run(self.passed, dataclasses.replace(variant, drops_out=drops_out))

        rounding, lowers = max(self._rounding, fix.ROUNDING), fix.ROUNDING > 0
        evidence = objection(expected, found, rounding, lowers_precision=lowers, control=control)
        if not evidence:
            self._reference = drops_out, found
            if lowers and expected.gradients != {}:
                self.errors = fix, errors_between(expected.outputs, found.outputs)
        return evidence

    def _without_fix(self, drops_out: bool) -> Outcome:
        if self._reference is None or self._reference[0] != drops_out:
            self._reference = None  # which makes room
            self._reference = drops_out, self._run(self.passed, Variant(drops_out=drops_out))
        return self._reference[1]

    def _run(self, fixes: Sequence[ModelApplier], variant: Variant) -> Outcome:
        return self._runs.run(chained(self._call, fixes), variant, scopes_of(fixes))
