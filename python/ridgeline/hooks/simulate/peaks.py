"""The peak of memory in each phase of a run, and the growth of the loops that call its models."""

from __future__ import annotations

from typing import Any

from .growth import Growth, Series
from .log import log
from .target import target

_SAME_PEAK = 1.01
_MIN_FREED_SHARE_OF_ROOM = 0.1  # for growth that ends by itself to be worth a word


class Peaks:
    def __init__(self) -> None:
        self._phase = "loading"
        self._peaks: dict[str, tuple[float, str]] = {}  # by phase, with the line that reached it
        self.steps = Series()
        self._calls: dict[str, tuple[Series, bool]] = {}  # by line, and whether autograd is on
        self._growth: tuple[float, Growth] | None = None  # the worst, after its peak

    def enter(self, phase: str) -> None:
        self._collect()
        self._phase = phase

    def note_step(self, input_elements: int) -> None:
        self._add_turn(self.steps, input_elements)

    def note_call(self, line: str, input_elements: int, *, has_graph: bool) -> None:
        """Of a model, with no backward pass since the last call from that line."""
        series, _ = self._calls.get(line) or (Series(), has_graph)
        log.allocator.settle()
        if series.turns and log.allocator.allocated_bytes < series.turns[0].allocated_bytes:
            self._end_loop(line, 0)
            series = Series()
        self._calls[line] = series, has_graph
        self._add_turn(series, input_elements)

    def note_backward(self) -> None:
        """Graphs that are still there are about to be used, as those of an unrolled loop are."""
        log.allocator.settle()
        for line, (series, _) in list(self._calls.items()):
            if log.allocator.allocated_bytes < series.turns[-1].allocated_bytes:
                self._end_loop(line, 0)
        self._calls.clear()

    def end_loops(self, turns_left: float) -> None:
        """Those that call a model with no backward pass, and would have gone on for so long."""
        for line in list(self._calls):
            self._end_loop(line, turns_left)

    def has_graph_at(self, line: str) -> bool:
        return line in self._calls and self._calls[line][1]

    def project(self, phase: str, peak_bytes: float, source: str) -> None:
        """For a peak that lies beyond what was run."""
        self._peaks[phase] = max(self._peaks.get(phase, (0, "")), (peak_bytes, source))

    def project_growth(self, growth: Growth, turns_left: float | None) -> None:
        if not growth.matters(turns_left):
            return
        # With no end in sight, the run is taken to last until the GPU is full.
        full_bytes = max(growth.peak_bytes, target.room_bytes + growth.peak_turn_bytes)
        peak_bytes = full_bytes if turns_left is None else growth.peak_after(turns_left)
        self.project("growth", peak_bytes, growth.source)
        self._growth = max(self._growth or (0, growth), (peak_bytes, growth))

    def as_json(self) -> dict[str, Any]:
        self._collect()
        highest = max(peak for peak, _ in self._peaks.values())
        phases = sorted(self._peaks, key=lambda phase: (phase != "growth", phase != "step"))
        phase = next(p for p in phases if self._peaks[p][0] * _SAME_PEAK >= highest)
        return {
            "peak_bytes": round(highest),
            "peak_phase": phase,
            "peak_source": self._peaks[phase][1],
            "stranded_bytes": log.allocator.stranded_bytes,
            "growth": self._growth and self._growth[1].as_json(),
        }

    def _collect(self) -> None:
        peak_bytes, line = log.allocator.take_peak()
        self.project(self._phase, peak_bytes, line)
        for series in (self.steps, *(series for series, _ in self._calls.values())):
            series.peak_bytes = max(series.peak_bytes, peak_bytes)

    def _add_turn(self, series: Series, input_elements: int) -> None:
        self._collect()
        series.add(log.allocator.allocated_bytes, dict(log.allocator.by_line), input_elements)

    def _end_loop(self, line: str, turns_left: float) -> None:
        self._collect()
        series, has_graph = self._calls.pop(line)
        if (growth := series.growth()) is None:
            return
        if turns_left == 0:
            growth = growth._replace(peak_bytes=max(growth.peak_bytes, series.peak_bytes))
            if growth.turn_bytes * growth.turns < _MIN_FREED_SHARE_OF_ROOM * target.room_bytes:
                return
        keeps_graphs = has_graph and growth.source == line
        self.project_growth(growth._replace(keeps_graphs=keeps_graphs), turns_left)
