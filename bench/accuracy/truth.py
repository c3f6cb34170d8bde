"""Reads a folder of measured jobs as cases: a trace, a change, and the step that was measured."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    name: str
    trace: Path
    change: str  # a fix, batch-xN, or "" for the trace's own real step
    measured_ms: float


def read_cases(folder: Path) -> list[Case]:
    lines = (folder / "truth.jsonl").read_text().splitlines()
    rows = {(r["machine"], r["job"], r["variant"]): r for r in map(json.loads, lines)}
    cases = []
    for (machine, job, variant), row in rows.items():
        name = f"{machine} {job} {variant}"
        for mode, path in row["traces"].items():
            cases.append(Case(f"{name} ({mode})", folder / path, "", row["step_ms"]))
        chain, _, change = variant.rpartition("+")
        parent = rows[machine, job, chain or "base"]
        if variant != "base" and parent["traces"]:
            cases.append(Case(name, folder / parent["traces"]["shapes"], change, row["step_ms"]))
    return cases
