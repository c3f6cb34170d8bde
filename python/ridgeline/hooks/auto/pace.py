"""Finds the steps of a job, and whether it is training or inferring.

A step of training ends with a backward pass, and a step of inference, such as evaluation or
sampling, with a model's call that keeps no graph. One source leads: the line that asks for the
pass, or the model. So a GAN's several passes are one step, and a teacher's call is part of it.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch

from ..core import state
from ..core.models import Call
from ..core.patches import Function, Patches
from ..observe.frames import owner_of

TRAINING, INFERENCE = "training", "inference"
TURNS_TO_LEAD = 6  # with none of the leader's in between


def _callers_place() -> Hashable:
    frame: FrameType | None = sys._getframe()
    while frame and owner_of(frame.f_code.co_filename) not in ("user", "library"):
        frame = frame.f_back
    return frame and (id(frame.f_code), frame.f_lasti)


class Pace:
    def __init__(self, patches: Patches, on_step: Callable[[str, bool], None]) -> None:
        """`on_step` is given the phase, and whether a like step came just before."""
        self._on_step = on_step
        self._owner: tuple[int, int] | None = None  # the process and the thread that take steps
        self._process = os.getpid()
        self._phase = ""
        self._leader: Hashable = None
        self._turns: Counter[Hashable] = Counter()  # since the leader's last
        patches.add(torch.autograd, "backward", self._after_backward)

    def watch(self, model: torch.nn.Module, call: Call) -> Call:
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            if not (state.trains and torch.is_grad_enabled()) and self._is_jobs_own():
                self._note_turn(INFERENCE, id(model))
            return result

        return watched

    def _after_backward(self, plain: Function) -> Function:
        def backward(*args: Any, **kwargs: Any) -> Any:
            result = plain(*args, **kwargs)
            if not state.is_being_traced() and self._is_jobs_own():
                self._note_turn(TRAINING, _callers_place())
            return result

        return backward

    def _is_jobs_own(self) -> bool:
        if state.is_dry_run() or state.is_in_backward() or state.is_capturing():
            return False
        self._owner = self._owner or (self._process, threading.get_ident())
        return self._owner == (os.getpid(), threading.get_ident())

    def _note_turn(self, phase: str, source: Hashable) -> None:
        follows = (phase, source) == (self._phase, self._leader)
        if not follows:
            self._turns[source] += 1
            is_new_phase = not self._phase or (self._phase, phase) == (INFERENCE, TRAINING)
            if not is_new_phase and self._turns[source] < TURNS_TO_LEAD:
                return
            self._phase, self._leader = phase, source
        self._turns.clear()
        self._on_step(phase, follows)
