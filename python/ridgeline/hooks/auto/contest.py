"""Weighs the timings of a job with and without something, and says when to time it again.

Each pair of spells gives a gain, the logarithm of their ratio. The median gain decides, so that one
spell that met a stall does not. Pairs follow each other until the gains agree, and then grow rare.
"""

from __future__ import annotations

import math
import statistics
from collections import deque

MAX_PAIRS = 7
PLAIN_GAIN = math.log(1.25)  # two pairs beyond this settle it
STANDARD_ERRORS = 3
PRESUMED_GAIN = 0.1  # which counts as one more pair, until it is settled
MIN_GAIN = 0.005

FREE_LOSS_S = 0.25  # that timing it may cost the job, before it has to be paid off
TIME_PER_LOSS = 300
FIRST_REVIEW_S = 30.0
REVIEW_GROWTH = 4


def _are_clear(gains: list[float]) -> bool:
    if len(gains) >= 2 and (min(gains) > PLAIN_GAIN or max(gains) < -PLAIN_GAIN):
        return True
    if len(gains) < 3:
        return False
    error = statistics.stdev(gains) / math.sqrt(len(gains))
    return abs(statistics.fmean(gains)) > STANDARD_ERRORS * error


class Contest:
    def __init__(self, *, is_presumed: bool, due_s: float = 0) -> None:
        """Times are on the clock of the phase."""
        self._is_presumed = is_presumed
        self._gains: deque[float] = deque(maxlen=MAX_PAIRS)
        self._lost_s = 0.0
        self.pairs = 0
        self.due_s = due_s
        self._weigh()

    def _weigh(self) -> None:
        gains = [*self._gains]
        self.speedup = math.exp(statistics.median(gains)) if gains else None
        self.is_clear = _are_clear(gains)
        self.is_settled = len(gains) == MAX_PAIRS or self.is_clear
        gain = statistics.median(gains if self.is_settled else [*gains, PRESUMED_GAIN])
        self.pays = (self._is_presumed or self.is_clear) and gain > MIN_GAIN
        # It is on and has shown only plain gains, so another look is in no hurry.
        self.is_confirmed = self.pays and min(gains, default=0) > PLAIN_GAIN

    def note_pair(self, with_s: float, without_s: float, steps: int, now_s: float) -> None:
        """The times are of a step, and `steps` were taken the slower way."""
        if self.is_settled:  # so this is a review, in which only the verdict counts of the past
            self._is_presumed = self.pays
            self._gains.clear()
        self.pairs += 1
        self._gains.append(math.log(without_s / with_s))
        self._weigh()
        # Most of a small difference is noise, which costs nothing.
        if abs(self._gains[-1]) > PLAIN_GAIN:
            self._lost_s += steps * abs(without_s - with_s)
        self.due_s = TIME_PER_LOSS * (self._lost_s - (0 if self.is_confirmed else FREE_LOSS_S))
        if self.is_settled:
            self.due_s = max(self.due_s, FIRST_REVIEW_S, REVIEW_GROWTH * now_s)

    def forget(self) -> None:
        """What was timed has changed."""
        self._gains.clear()
        self._weigh()
        self.due_s = TIME_PER_LOSS * (self._lost_s - FREE_LOSS_S)
