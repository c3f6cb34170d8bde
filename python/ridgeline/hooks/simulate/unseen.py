"""What a simulation has not seen of a run, and that may hold its peak."""

from __future__ import annotations

import math

from . import loading, notes
from .ahead import Ahead
from .contents import contents
from .scan import Scan
from .target import target

_PAD = (
    "pad each batch to the greatest length, or simulate on a small part of the data that holds "
    "the longest samples"
)
_ISOLATE = "simulate it with its files isolated"
_VOUCH = "give --even-batches if you know that none is longer"
_ASSUMED = "As --even-batches says, no batch is taken to be longer than those that were seen."
_ENDED_EARLY = (
    "The job ended before its longest batch or its evaluation could be seen. To get an answer, "
    "remove what ended it, which a note names."
)
_MARGIN = 1.5  # on the time that a scan would need


def _describe(scan: Scan, *, differs: bool) -> str:
    count = f"{scan.count:,}" + (f" of {scan.most:,.0f}" if scan.most else "")
    seen = (
        f"Its inputs differ in size, and only {count} could be measured, so"
        if differs
        else f"Only {count} of its inputs could be measured. The model got one size, but"
    )
    remedies = [_PAD if differs else _VOUCH]
    if scan.seconds_needed:
        seconds = math.ceil(_MARGIN * scan.seconds_needed / 10) * 10
        remedies.insert(0, f"measure them all with --scan-seconds {seconds}")
    elif scan.is_cut_short:
        remedies.insert(0, "raise --scan-seconds until the data ends")
    return f"{seen} a longer one may come later. To get an answer, {', or '.join(remedies)}."


class Unseen:
    def __init__(self) -> None:
        self.ahead: Ahead | None = None
        self.scans: list[Scan] = []  # of the models' inputs, in loops that were skimmed
        self.has_sought_longest = False  # as a job that fails, or is ended early, may not have
        self.awaits_scan = False  # of the steps' inputs, which nothing else has bounded
        self.later_change = ""  # that the job makes to its loader
        self.steps_vary = False  # and no search for the longest has shown why
        self.awaits_evaluation = self.has_evaluated = False  # a trainer's
        self.has_ended = self.has_caught_error = False

    def inputs_vary(self) -> bool:
        feeds = loading.feeds.values()
        return any(scan.varies for scan in self.scans) or any(feed.inputs_vary for feed in feeds)

    def describe(self) -> str:
        """Why the peak is unknown, and how to get it. Empty if it has been seen."""
        return self._batches() or self._lines()

    def add_scan_of_steps(self, scan: Scan) -> None:
        self.scans.append(scan)
        self.awaits_scan = False

    def note_exit(self) -> None:
        """The job has ended itself, and with that any loop that was still being skimmed."""
        self.has_ended = True
        for scan in self.scans:
            scan.is_whole |= not scan.is_cut_short and not self.has_caught_error

    def note_assumption(self) -> None:
        if target.has_even_batches and (
            self.awaits_scan or self.later_change or contents.line or self._open_scans()
        ):
            notes.note("even-batches", _ASSUMED)

    def _open_scans(self) -> list[tuple[Scan, bool]]:
        """Those that may have missed the longest, each with whether the model's inputs differed."""
        feeds = [feed for feed in loading.feeds.values() if feed.batches]
        scans = [(f.scan, f.inputs_vary) for f in feeds if f.scan and f.scan.count]
        scans += [(scan, True) for scan in self.scans]
        return [(s, varied and not s.is_even) for s, varied in scans if not s.has_seen_longest]

    def _batches(self) -> str:
        if not self.has_sought_longest:
            return _ENDED_EARLY
        for scan, differs in self._open_scans():
            if differs or not target.has_even_batches:
                return _describe(scan, differs=differs)
        if self.steps_vary:
            return (
                "Its batches differ in size, and only the first ones could be seen, so a longer "
                f"one may come later. To get an answer, {_PAD if target.is_isolated else _ISOLATE}."
            )
        if self.later_change and not target.has_even_batches:
            return (
                f"Only one epoch could be seen, and the job {self.later_change}. To get an answer, "
                "simulate the stage with the largest batches, with --even-batches."
            )
        scans = [*self.scans, *(feed.scan for feed in loading.feeds.values() if feed.scan)]
        if contents.line and all(scan.is_even for scan in scans) and not target.has_even_batches:
            return (
                "Its batches are of one shape, but the model takes a size from their values, at "
                f"{contents.line}, so a later one may need more memory. To get an answer, simulate "
                "it on samples of the greatest length, with --even-batches."
            )
        if not self.awaits_scan or target.has_even_batches:
            return ""
        remedy = "feed it from a DataLoader" if target.is_isolated else _ISOLATE
        return (
            "Only its first batches could be seen. They were of one size, but a longer one may "
            f"come later. To get an answer, {remedy}, or {_VOUCH}."
        )

    def _lines(self) -> str:
        if self.ahead is None or (self.has_ended and not self.has_caught_error):
            return ""
        sites = self.ahead.unreached()
        if all(scan.is_even for scan in self.scans):
            sites = [site for site in sites if not self.ahead.repeats_what_ran(site)]
        if not sites and (self.has_evaluated or not self.awaits_evaluation):
            return ""
        missed = f"{sites[0]}, which may run a model" if sites else "its trainer's evaluation"
        remedy = "have the script get there within its first steps"
        return (
            f"The simulation did not reach {missed}. "
            f"To get an answer, {remedy if target.is_isolated else _ISOLATE}."
        )
