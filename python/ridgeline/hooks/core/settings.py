"""What the command asks of the hooks, through the environment."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    apply: str = ""  # fixes, as in "amp,workers=4"
    records: bool = True
    is_trial: bool = False
    stops: bool = False
    records_tensors: bool = False
    records_memory: bool = False
    records_graphs: bool = False

    @property
    def asks_for_profile(self) -> bool:
        return self.stops or self.records_tensors or self.records_memory or self.records_graphs

    @classmethod
    def from_environment(cls) -> Settings:
        def given(name: str) -> str:
            return os.environ.get(f"RIDGELINE_{name}", "")

        return cls(
            apply=given("APPLY"),
            records=given("RECORDER") != "none",  # another profiler is at work
            is_trial=bool(given("TRIAL")),
            stops=bool(given("STOP")),
            records_tensors=bool(given("TENSORS")),
            records_memory=bool(given("MEMORY")),
            records_graphs=bool(given("GRAPHS")),
        )
