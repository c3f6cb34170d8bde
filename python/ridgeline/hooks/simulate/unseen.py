"""What a simulation has not seen of a run, and that may hold its peak."""

from __future__ import annotations

from . import loading, notes
from .ahead import Ahead
from .scan import Scan
from .target import target

_PAD = (
    "To get an answer, pad each batch to the greatest length, or simulate on a small part of the "
    "data that holds the longest samples."
)
_ISOLATE = "To get an answer, simulate it with its files isolated."


class Unseen:
    def __init__(self) -> None:
        self.ahead: Ahead | None = None
        self.scans: list[Scan] = []  # of the models' inputs, in loops that were skimmed
        self.steps_vary = False  # and no search for the longest has shown why
        self.awaits_evaluation = self.has_evaluated = False  # a trainer's
        self.has_ended = self.has_caught_error = False

    def inputs_vary(self) -> bool:
        feeds = loading.feeds.values()
        return any(scan.varies for scan in self.scans) or any(feed.inputs_vary for feed in feeds)

    def describe(self) -> str:
        """Why the peak is unknown, and how to get it. Empty if it has been seen."""
        return self._batches() or self._lines()

    def note_assumption(self) -> None:
        if counts := [scan.count for scan in self.scans if scan.is_even and scan.is_given_up]:
            seen = f"The {counts[0]:,} inputs that were measured in one loop were of one size"
            notes.note("even-batches", f"{seen}, and the rest are assumed to be.")

    def _input_scans(self) -> list[Scan]:
        """Samples may differ in what the model is not given, or be brought to one size."""
        feeds = loading.feeds.values()
        return [feed.scan for feed in feeds if feed.scan and feed.inputs_vary] + self.scans

    def _batches(self) -> str:
        for scan in self._input_scans():
            if not scan.is_even and not scan.is_whole:
                return (
                    f"Its inputs differ in size, and only {scan.count:,} could be measured, so a "
                    f"longer one may come later. {_PAD}"
                )
        if not self.steps_vary:
            return ""
        return (
            "Its batches differ in size, and only the first ones could be seen, so a longer one "
            f"may come later. {_PAD if target.is_isolated else _ISOLATE}"
        )

    def _lines(self) -> str:
        if self.ahead is None or (self.has_ended and not self.has_caught_error):
            return ""
        sites = self.ahead.unreached()
        if all(scan.is_even for scan in self._input_scans()):
            sites = [site for site in sites if not self.ahead.repeats_what_ran(site)]
        if not sites and (self.has_evaluated or not self.awaits_evaluation):
            return ""
        missed = f"{sites[0]}, which may run a model" if sites else "its trainer's evaluation"
        remedy = "To get an answer, have the script get there within its first steps."
        return (
            f"The simulation did not reach {missed}. {remedy if target.is_isolated else _ISOLATE}"
        )
