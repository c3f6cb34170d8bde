"""Has all ranks make one choice. The first times the job and decides, and the others follow.

Its word goes through the process group's store. A collective of ours could hang a job whose ranks
take unlike numbers of steps, whereas a late word only spoils a timing.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
from typing import Any

import torch

from ..core import state
from .phase import Choice

MIN_POLL_S = 0.01
TIME_PER_POLL = 200  # so that asking takes half a percent of the time
_KEY = "ridgeline/auto"


def _store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()


class Ranks:
    def __init__(self) -> None:
        self.follows = False  # which outlasts the process group
        self._choices: dict[str, Choice] = {}
        self._poll_s, self._next_poll_s = math.inf, 0.0

    def is_follower(self) -> bool:
        self.follows = self.follows or bool(state.rank())
        return self.follows

    def tell(self, choices: dict[str, Choice]) -> None:
        if choices != self._choices and state.is_distributed():
            self._choices = choices
            _store().set(_KEY, json.dumps({name: sorted(on) for name, on in choices.items()}))

    def hear(self) -> dict[str, Choice]:
        """What the first rank last told. It never waits for that."""
        if (now_s := time.perf_counter()) >= self._next_poll_s and state.is_distributed():
            with contextlib.suppress(RuntimeError):  # the store's process may have ended
                # This reads the key, and makes it if it is not there yet.
                word = json.loads(_store().compare_set(_KEY, "", "{}"))
                self._choices = {name: frozenset(on) for name, on in word.items()}
            # By the quickest, since one slow answer would leave this rank behind for many steps.
            self._poll_s = min(self._poll_s, time.perf_counter() - now_s)
            self._next_poll_s = now_s + max(MIN_POLL_S, TIME_PER_POLL * self._poll_s)
        return self._choices
