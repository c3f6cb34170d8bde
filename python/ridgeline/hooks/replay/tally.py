"""What became of a job's ops."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass

_NAMED_LINES = 3
_MIN_NAMED_SHARE = 0.02


@dataclass(frozen=True)
class Tally:
    """Counts of ops on the device. Views, and the ops of a rest or a pause, are not counted."""

    replayed: int
    captured: int  # of those replayed
    late: int  # owed, and then run one by one
    eager: int
    planned_passes: int  # backward passes that autograd did not have to dispatch
    rests: int
    stopped: str  # the reason, if the engine has stopped by itself
    unreplayed_by_line: dict[str, int]  # by sampling

    @property
    def ops(self) -> int:
        return self.replayed + self.late + self.eager

    @classmethod
    def parse(cls, report: str) -> Tally:
        values = dict(row.rpartition("\t")[::2] for row in report.splitlines())
        counts = {name: int(value) for name, value in values.items() if name != "stopped"}
        lines = {name[3:]: counts.pop(name) for name in values if name.startswith("at ")}
        return cls(**counts, stopped=values["stopped"], unreplayed_by_line=lines)

    def summary(self) -> str:
        words = f"cuda-graphs replayed {self.replayed / self.ops:.0%} of {self.ops:,} ops."
        if self.rests:
            words += " So few runs of ops recur, with the same shapes and scalars,"
            words += " that it left the job alone for a time."
        lines = [
            f"{os.path.basename(line)} ({ops / self.ops:.0%})"
            for line, ops in Counter(self.unreplayed_by_line).most_common(_NAMED_LINES)
            if line and ops >= _MIN_NAMED_SHARE * self.ops
        ]
        return f"{words} The rest were mostly at {', '.join(lines)}." if lines else words
