"""What every applier is: one fix, which is in force until it is undone."""

from __future__ import annotations

import contextlib
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch

from ..core.models import Call
from ..core.patches import Patches
from . import _ledger as ledger


class Declined(Exception):
    """The fix does not suit this job or model. The message says why."""


class Applier:
    FIX: ClassVar[str]

    def __init__(self) -> None:
        self.patches = Patches()
        self.is_in_force = True

    def undo(self) -> None:
        """The job goes on as it would alone."""
        self.is_in_force = False
        self.patches.undo()

    def fall_back(self, evidence: str, subject: object = None) -> None:
        """Undoes the fix, aloud. `subject` is what was given to `ledger.applied`."""
        if self.is_in_force:
            self.undo()
            ledger.failed(self.FIX, evidence, subject)


class ProcessApplier(Applier):
    """Acts on the whole process, through its patches."""

    def __init__(self) -> None:
        super().__init__()
        self.is_paused = False

    @property
    def is_asked_for(self) -> bool:
        """By name. One that `auto` has chosen takes no risk with the job's memory or time."""
        return self.FIX in ledger.asked

    @property
    def uses(self) -> int:
        """It grows whenever the fix does something that a pause would stop."""
        return ledger.uses[self.FIX]

    def pause(self, is_paused: bool) -> None:
        """Between two steps. While it lasts, the job runs as it would without the fix."""
        self.is_paused = is_paused
        self._pause_work(is_paused)

    def _pause_work(self, is_paused: bool) -> None:
        self.patches.suspend() if is_paused else self.patches.resume()

    def install(self, amount: int) -> None:
        """`amount` is 0 unless one is given, as in "workers=4". May raise `Declined`."""
        raise NotImplementedError


class ModelApplier(Applier):
    """Acts on one model, only while that is called or differentiated.

    Between calls the model is as the script left it, so a call can be audited with and without the
    fix. The constructor may raise `Declined`.
    """

    ROUNDING: ClassVar[float] = 0  # the unit roundoff that it brings in, or 0 if it is exact
    ONLY_CHOOSES_KERNELS: ClassVar[bool] = False  # among PyTorch's own, and so needs no audit
    COMPILES: ClassVar[bool] = False
    SAVES_MEMORY: ClassVar[bool] = False  # so the plain call may not fit
    TAKES_MEMORY: ClassVar[bool] = False  # so a call that fits without it may not
    lines: str  # that do the same in the script itself

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def suits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Asked once for each of the job's calls. It may raise `Declined`, which ends the fix."""
        return True

    def scope(self) -> AbstractContextManager[Any]:
        """Open in the call, and again in the backward pass, which may recompute a part of it."""
        return contextlib.nullcontext()

    def run(self, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        with self.scope():
            return call(*args, **kwargs)
