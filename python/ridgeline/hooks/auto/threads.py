"""Gives PyTorch's ops on the CPU no more threads than are of use.

It starts one for each core of the machine, even in a container that may use only a few. Between
ops they spin, on the cores that the main thread and the loader's workers need.
"""

from __future__ import annotations

import itertools

import torch

from ..appliers import _ledger as ledger
from ..appliers._applier import ProcessApplier
from ..core import state
from ..core.cores import own_cores

BESIDE_A_GPU = 4  # where the CPU only readies batches


class Threads(ProcessApplier):
    FIX = "threads"

    def install(self, amount: int) -> None:
        self._counts: tuple[int, int] | None = None  # the job's own and ours, while ours is set
        self._looks = itertools.count(1)

    @property
    def uses(self) -> int:
        """Any op may be one."""
        return next(self._looks) if self._counts and not state.compilations() else 0

    def undo(self) -> None:
        self._pause_work(is_paused=True)
        super().undo()

    def _pause_work(self, is_paused: bool) -> None:
        if state.compilations():  # whose guards hold the number, so all would be compiled again
            return
        if is_paused and not self._counts:  # even to ask would settle a count that is still open
            return
        present = torch.get_num_threads()
        if self._counts and present == self._counts[1]:  # or else the script has since chosen
            torch.set_num_threads(present := self._counts[0])
        self._counts = None
        if is_paused:
            return
        fewer = min(own_cores(), BESIDE_A_GPU) if state.gpus() else own_cores()
        if fewer < present:
            torch.set_num_threads(fewer)
            self._counts = present, fewer
            ledger.applied(self.FIX, f"torch.set_num_threads({fewer})")
