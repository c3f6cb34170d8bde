"""Sampled stacks in the form that a recording keeps. docs/formats.md describes it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .frames import Frame, awaited_in, frame_at, phase_of, places_in, worth_showing
from .stacks import Stack

MAX_STACKS = 4000
DEPTH_OF_THE_REST = 2

_Key = tuple[tuple[Frame, ...], str, str, bool, bool]


def shown_frames(stack: Stack, below: str = "") -> tuple[Frame, ...]:
    frames = [frame_at(*place) for place in places_in(stack)]
    starts = [i for i, frame in enumerate(frames) if frame.function == below]
    return tuple(worth_showing(frames[starts[-1] if starts else 0 :]))


class StackTable:
    def __init__(self) -> None:
        self._seconds: dict[_Key, float] = defaultdict(float)
        self._numbers: dict[Frame, int] = {}

    def add(
        self, stack: Stack, seconds: float, phase: str, is_profiled: bool = True, below: str = ""
    ) -> None:
        """`below` names a function whose callers are left out, as a forked parent's are."""
        phase, awaited = ("input", phase) if phase == "epoch" else (phase, awaited_in(stack))
        in_loader = phase_of(stack) == "input"
        self._seconds[shown_frames(stack, below), phase, awaited, in_loader, is_profiled] += seconds

    def numbers_of(self, frames: tuple[Frame, ...]) -> list[int]:
        return [self._numbers.setdefault(frame, len(self._numbers)) for frame in frames]

    def as_json(self) -> dict[str, Any]:
        ranked = sorted(self._seconds.items(), key=lambda entry: -entry[1])
        kept = defaultdict(float, ranked[:MAX_STACKS])
        for (frames, phase, awaited, in_loader, is_profiled), seconds in ranked[MAX_STACKS:]:
            kept[frames[:DEPTH_OF_THE_REST], phase, awaited, in_loader, is_profiled] += seconds
        stacks = [
            {
                "frames": self.numbers_of(frames),
                "seconds": round(seconds, 6),
                "phase": phase,
                "awaits": awaited,
                "in_loader": in_loader,
                "profiled": is_profiled,
            }
            for (frames, phase, awaited, in_loader, is_profiled), seconds in kept.items()
        ]
        return {"frames": [frame._asdict() for frame in self._numbers], "stacks": stacks}
