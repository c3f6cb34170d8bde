"""Memory that a loop keeps from one turn to the next."""

from __future__ import annotations

import statistics
from typing import Any, NamedTuple

from .target import target

MIN_RISES = 3
UNKNOWN_TURNS = 100_000  # that a loop of unknown length is taken to have
_MIN_SHARE_OF_ROOM = 0.02


class Turn(NamedTuple):
    allocated_bytes: int
    peak_bytes: int  # since the turn before
    by_line: dict[str, tuple[int, int]]  # the bytes and blocks that each line made, and that live
    input_elements: int


class Growth(NamedTuple):
    source: str
    turn_bytes: float
    peak_bytes: int  # of the last turn that was seen
    peak_turn_bytes: float  # more than `turn_bytes` if each turn copies what is kept
    turns: int  # that were seen
    keeps_graphs: bool = False

    def peak_after(self, turns_left: float) -> float:
        return self.peak_bytes + self.peak_turn_bytes * turns_left

    def matters(self, turns_left: float | None) -> bool:
        turns = UNKNOWN_TURNS if turns_left is None else self.turns + turns_left
        share = 1 if turns_left is None else _MIN_SHARE_OF_ROOM
        return self.turn_bytes * turns >= share * target.room_bytes

    def as_json(self) -> dict[str, Any]:
        turns_to_fill = (target.room_bytes - self.peak_bytes) / self.peak_turn_bytes
        return {
            "source": self.source,
            "step_bytes": round(self.turn_bytes),
            "keeps_graphs": self.keeps_graphs,
            "full_at_step": max(1, self.turns + int(turns_to_fill // 1) + 1),
        }


def _rises(values: list[int], min_rises: int) -> bool:
    """It never falls, and has not levelled off as a queue of a fixed length would."""
    steps = [after - before for before, after in zip(values, values[1:])]
    rises = [place for place, step in enumerate(steps) if step > 0]
    if len(rises) < max(1, min_rises) or min(steps) < 0:
        return False
    longest_wait = max(after - before for before, after in zip([-1, *rises], rises))
    return len(steps) - rises[-1] <= longest_wait


class Series:
    """The memory at one point of each turn of a loop."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.peak_bytes = 0  # since the last turn

    def add(self, allocated_bytes: int, by_line: dict[str, Any], input_elements: int) -> None:
        self.turns.append(Turn(allocated_bytes, self.peak_bytes, by_line, input_elements))
        self.peak_bytes = 0

    def growth(self, min_rises: int = MIN_RISES) -> Growth | None:
        turns = self.turns
        if len(turns) < 2:
            return None
        # Batches that are sorted by length make larger results, and no more of them.
        inputs_grow = _rises([turn.input_elements for turn in turns], min_rises)
        grown = {}
        for line in turns[-1].by_line:
            sizes, blocks = map(list, zip(*(turn.by_line.get(line, (0, 0)) for turn in turns)))
            if _rises(blocks, min_rises) or (_rises(sizes, min_rises) and not inputs_grow):
                grown[line] = sizes[-1] - sizes[0]
        turn_bytes = sum(grown.values()) / (len(turns) - 1)
        if turn_bytes <= 0 or turns[-1].allocated_bytes <= turns[0].allocated_bytes:
            return None
        peaks = [turn.peak_bytes for turn in turns[1:]]
        rise = statistics.median([b - a for a, b in zip(peaks, peaks[1:])][-MIN_RISES:] or [0])
        is_copied = turn_bytes < rise <= 3 * turn_bytes
        source = max(grown, key=grown.__getitem__)
        return Growth(source, turn_bytes, peaks[-1], rise if is_copied else turn_bytes, len(turns))
