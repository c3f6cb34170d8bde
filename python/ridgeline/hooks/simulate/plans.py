"""cuDNN builds a plan for each shape of attention that it has not met, which takes the host long.

A run's first steps meet new shapes far more often than its later ones. So the first call of a shape
in each step is charged the share of a plan that falls to it over the whole run.
"""

from __future__ import annotations

import math

from .log import log

_in_step: set[int] = set()  # the numbers of the calls
_first_calls: dict[int, int] = {}  # by the number of the plain call, that of its first in a step
_firsts = 0
_lengths: set[int] = set()  # of keys


def charged(call: int, key_length: int) -> int:
    """The number of the call to log in its place."""
    global _firsts
    if call in _in_step or not log.is_keeping:
        return call
    _in_step.add(call)
    _lengths.add(key_length)
    _firsts += 1
    if call not in _first_calls:
        _first_calls[call] = log.number_of({**log.calls[call], "plan_per_mille": 0})
    return _first_calls[call]


def end_step() -> None:
    _in_step.clear()


def settle(steps: int, run_steps: float | None) -> None:
    """Call once so many steps have been logged."""
    if len(_lengths) < 2 or len(_first_calls) <= _firsts / steps:
        return  # every step has the same shapes
    share = len(_first_calls) / _firsts
    if run_steps:  # each step draws one of the lengths that lie between those that were seen
        shortest = min(_lengths)
        spacing = math.gcd(*(length - shortest for length in _lengths))
        lengths = (max(_lengths) - shortest) / spacing + 1
        share = min(share, lengths * -math.expm1(-run_steps / lengths) / run_steps)
    for call in _first_calls.values():
        log.calls[call]["plan_per_mille"] = round(1000 * share)
