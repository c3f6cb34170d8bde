"""Puts the traces of real jobs with known stragglers, and 4,096 made-up ranks, through `report`.

    python bench/stragglers.py RIDGELINE [FOLDER]

FOLDER is `data` of ByteDance-Seed/StragglerAnalysis, which needs pandas and pyarrow. Each trace is
written as the logs of steps that `run` keeps, with nothing of its label.
"""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# The slowdown is measured for AR, and replayed by the traces' authors for the others.
TRUTH = {"AR": ("machine", 2.03), "SE": ("uneven-data", 1.54), "ST": ("uneven-stage", 1.18)}
WORK = ["forward-compute", "backward-compute", "optimizer", "gc"]


def write_log(folder: Path, rank: int, stage: int, rows: list[list[float]]) -> None:
    lines = [{"ridgeline_steps": 1, "rank": rank, "stage": stage}, *rows]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (folder / f"steps{rank}.jsonl").write_text(text)


def convert(trace: Path, folder: Path) -> None:
    import pandas

    ops = pandas.read_parquet(trace).sort_values("start_ts")
    ops["ms"] = 1e3 * ops.duration.astype(float)
    ops["end_ms"] = 1e3 * ops.start_ts + ops.ms
    steps_ms = ops.groupby("step").end_ms.max() - 1e3 * ops.groupby("step").start_ts.min()
    for (rank, stage), own in ops[ops.optype.isin(WORK)].groupby(["rank", "stage"]):
        rows = []
        for step, work in own.groupby("step"):
            passes_ms = work.ms[work.optype == "backward-compute"]
            collector_ms = work.ms[work.optype == "gc"].sum()
            times_ms = [steps_ms[step], steps_ms[step] - work.ms.sum(), 0, collector_ms, 0]
            rows.append([int(step), *(round(float(ms), 2) for ms in [*times_ms, *passes_ms])])
        write_log(folder, int(rank), int(stage), rows)


def make_up(folder: Path, ranks: int, steps: int) -> None:
    """Rank 1234 is 300 ms late from step 200."""
    draw = random.Random(0)
    owns_ms = [[draw.gauss(900, 9) for _ in range(ranks)] for _ in range(steps)]
    for own_ms in owns_ms[200:]:
        own_ms[1234] += 300
    steps_ms = [round(max(own_ms) + 50, 2) for own_ms in owns_ms]
    for rank in range(ranks):
        rows = [
            [step, step_ms, round(step_ms - owns_ms[step][rank], 2), 1.5, 0.25, 0.1]
            for step, step_ms in enumerate(steps_ms)
        ]
        write_log(folder, rank, 0, rows)


def report(ridgeline: str, folder: str) -> Any:
    command = [ridgeline, "report", folder, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main(ridgeline: str, traces: str = "") -> None:
    for name, (cause, slowdown) in TRUTH.items() if traces else ():
        with tempfile.TemporaryDirectory() as folder:
            convert(Path(traces, f"trace-{name}.parquet"), Path(folder))
            result = report(ridgeline, folder)
        late = result["stragglers"]
        found = result["step"]["real_ms"] / late[-1]["step_ms"]
        causes = ", ".join(f"{one['cause']} (rank {one['rank']})" for one in late)
        print(f"{name}: {causes}, for {cause}; {found:.2f}x for {slowdown}x", end="")
        print(f" ({found / slowdown - 1:+.1%})")
    with tempfile.TemporaryDirectory() as folder:
        make_up(Path(folder), ranks=4096, steps=512)
        start_s = time.perf_counter()
        late = report(ridgeline, folder)["stragglers"]
        named = [(one["rank"], one["from_step"]) for one in late]
        print(f"4,096 ranks of 512 steps: {time.perf_counter() - start_s:.1f} s, and names {named}")


if __name__ == "__main__":
    main(*sys.argv[1:])
