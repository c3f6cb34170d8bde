"""A look through a job's samples or batches for the longest, and when it may end."""

from __future__ import annotations

from .clock import own_ns
from .target import probe, target

_FIRST_LOOK_NS = 1e9  # is taken even at data whose size has a bound


class Scan:
    def __init__(self, most: float | None, *, is_bounded: bool = False) -> None:
        """`most` is as many as the run can meet, if that is known."""
        self.most = most
        self._sizes: set[int] = set()
        self.count = 0
        self.is_even = True  # but for one smaller size, such as that of an epoch's last batch
        self.is_bounded = is_bounded  # none can be larger than those seen, as `bounds` has shown
        self.is_whole = self.is_cut_short = False
        self.seconds_needed: float | None = None  # to reach the end, if it ran out of time
        self.start_clock()

    @property
    def varies(self) -> bool:
        return len(self._sizes) > 1

    @property
    def has_seen_longest(self) -> bool:
        return self.is_whole or self.is_bounded or self.most == self.count

    @property
    def has_had_first_look(self) -> bool:
        return own_ns() > self._start_ns + min(_FIRST_LOOK_NS, target.scan_s * 1e9)

    def start_clock(self) -> None:
        self._start_ns, self._uncounted = own_ns(), self.count

    def add(self, size: int) -> None:
        self.count += 1
        if size not in self._sizes:
            self.is_even &= len(self._sizes) < 2 and size < max(self._sizes, default=size + 1)
            self.is_bounded &= self.is_even
            self._sizes.add(size)

    def goes_on(self) -> bool:
        spent_s = (own_ns() - self._start_ns) / 1e9
        if self.most is not None and self.count > self.most:
            self.is_whole = True
        elif probe and not probe.inputs_vary:  # as the first run has shown
            self.is_bounded = self.is_cut_short = True
        elif self.is_bounded or (target.has_even_batches and self.is_even):
            self.is_cut_short = self.has_had_first_look
        elif spent_s > target.scan_s:
            self.is_cut_short = True
            pace_s = spent_s / max(1, self.count - self._uncounted)
            self.seconds_needed = self.most and pace_s * self.most
        return not self.is_whole and not self.is_cut_short
