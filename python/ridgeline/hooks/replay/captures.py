"""The graphs of one compiled function, and when to make another.

Inputs that last, such as weights and other graphs' outputs, are read where they lie. So a block
that is compiled once for many layers has a graph for each. The other inputs are copied in.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from .capture import Boxed, Capture, Record, address_of, can_copy

MISSES_TO_CAPTURE = 3
MAX_CAPTURES = 256
MAX_ALIKE = 4  # for the same addresses, as when a model is called twice before its backward pass
MAX_COPIED_OUTPUTS = 4
MAX_KINDS_OF_CALL = 1024
MAX_STAGED_BYTES = 2**28

# A backward pass is given views of these, which do not tell what they are.
_weights = weakref.WeakSet[torch.UntypedStorage]()
_graphs_outputs = weakref.WeakSet[torch.UntypedStorage]()


class _Miss(NamedTuple):
    """A call that no graph could serve."""

    inputs: list[tuple[int, weakref.ref[torch.UntypedStorage], int]]  # with place and address
    passed: int  # how many are other graphs' outputs


class Captures:
    def __init__(
        self, record: Record, written: Collection[int], may_capture: Callable[[], bool]
    ) -> None:
        """The function writes to the inputs at the places `written`."""
        self._record, self._written, self._may_capture = record, written, may_capture
        # By the places of the inputs that are not copied, and then by their addresses.
        self._table: dict[tuple[int, ...], dict[Hashable, list[Capture]]] = {}
        self._misses: dict[Hashable, list[_Miss]] = {}
        self._copied: set[int] = set()
        self._has_sizes: bool | None = None
        self.count = 0
        self.refusal = ""  # why no more are made

    def launch(self, function: Boxed, inputs: list[Any], settings: int) -> list[Any] | None:
        """None if the function must be called instead."""
        if self._has_sizes is None:
            self._has_sizes = any(type(value) is int for value in inputs)
        form: Hashable = settings
        if self._has_sizes:  # otherwise the compiler's guards have fixed every layout
            form = settings, *[x if type(x) is int else (x.shape, x.stride()) for x in inputs]
            words = [x if type(x) is int else address_of(x) for x in inputs]
        else:
            words = list(map(address_of, inputs))
        busy: list[Capture] = []
        for fixed, by_address in self._table.items():
            for capture in by_address.get((form, *[words[place] for place in fixed]), ()):
                if capture.is_free():
                    return capture.launch(inputs)
                busy.append(capture)
        for capture in busy:
            # A copy is cheaper than another graph, as when a variable keeps the last output.
            if len(held := self._copied | capture.held()) <= MAX_COPIED_OUTPUTS:
                self._copied = held
                capture.hand_out_copies(held)
        if self.refusal or len(busy) >= MAX_ALIKE:
            return None
        if (staged := self._note_miss(inputs, words, form)) is None or not self._may_capture():
            return None
        try:
            capture = Capture(self._record, function, inputs, staged)
        except (NotImplementedError, torch.cuda.OutOfMemoryError) as reason:
            self.refusal = str(reason)
            return None
        self._add(capture, tuple(sorted({*range(len(inputs))} - {*staged})), words, form)
        return capture.launch(inputs)

    def _note_miss(
        self, inputs: list[Any], words: Sequence[int], form: Hashable
    ) -> list[int] | None:
        """If it is time for a graph, the places of the inputs that it should copy."""
        storages = {
            place: value.untyped_storage()
            for place, value in enumerate(inputs)
            if type(value) is not int
        }
        _weights.update(at for place, at in storages.items() if _is_weight(inputs[place]))
        must_stay = {
            place
            for place, storage in storages.items()
            if storage in _weights or place in self._written or not can_copy(inputs[place])
        }
        kind = form, *[words[place] for place in sorted(must_stay)]
        misses = self._misses.setdefault(kind, [])
        passed = {place for place, storage in storages.items() if storage in _graphs_outputs}
        inputs_seen = [(place, weakref.ref(at), words[place]) for place, at in storages.items()]
        misses.append(_Miss(inputs_seen, len(passed)))
        del misses[:-MISSES_TO_CAPTURE]
        if len(self._misses) > MAX_KINDS_OF_CALL:
            self.refusal = "its sizes or addresses seldom recur"
            self._misses.clear()
        # A backward pass waits for a call whose forward pass was a graph too.
        is_best = len(passed) == max(miss.passed for miss in misses)
        if len(misses) < MISSES_TO_CAPTURE or not is_best or self.refusal:
            return None
        recurrences = Counter(
            place
            for miss in self._misses.pop(kind)
            for place, storage, address in miss.inputs
            if storage() is storages[place] and address == words[place]
        )
        staged = [
            place
            for place in sorted(storages.keys() - must_stay - passed)
            if recurrences[place] < MISSES_TO_CAPTURE
        ]
        return staged if sum(inputs[place].nbytes for place in staged) <= MAX_STAGED_BYTES else None

    def _add(
        self, capture: Capture, fixed: tuple[int, ...], words: Sequence[int], form: Hashable
    ) -> None:
        key = form, *[words[place] for place in fixed]
        self._table.setdefault(fixed, {}).setdefault(key, []).append(capture)
        # Those that copy least are tried first.
        self._table = dict(sorted(self._table.items(), key=lambda entry: -len(entry[0])))
        capture.hand_out_copies(self._copied)
        _graphs_outputs.update(capture.storages)
        self.count += 1
        if self.count == MAX_CAPTURES:
            self.refusal = "its sizes or addresses seldom recur"


def _is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def is_graphs_output(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(tensor) and tensor.untyped_storage() in _graphs_outputs
