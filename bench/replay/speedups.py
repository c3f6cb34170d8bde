"""Times six small models under cuda-graphs, beside one unchecked graph and torch.compile.

usage: speedups.py RIDGELINE [WAY...]     needs a GPU, and prints a table in ms a step

The models train in fp32, with TF32 matmuls and Adam. The gap to the unchecked graph is mostly the
Python of the forward pass and the optimiser, which only that graph skips.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from small_models import TASKS

SCRIPT = Path(__file__).with_name("train_small.py")
FIXES = "cuda-graphs,fused-optimizer"
WAYS = (FIXES, "one-graph", "reduce-overhead")

Times = dict[str, list[float]]


def times_of(way: str, ridgeline: str) -> Times:
    with tempfile.TemporaryDirectory() as output:
        launcher = [ridgeline, "run", "--apply", way, "--output", output, "--"]
        script = [sys.executable, str(SCRIPT), "plain" if way == FIXES else way, *TASKS]
        command = launcher + script if way == FIXES else script
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
    return {name: times for row in rows for name, times in row.items()}


def row_of(way: str, times: Times, plain: Times) -> str:
    """In brackets is the step that reads its loss."""
    cells = [f"{times[name][0]:.2f} ({times[name][1]:.2f})" for name in TASKS]
    free, synced = (
        geometric_mean(plain[name][kind] / times[name][kind] for name in TASKS) for kind in (0, 1)
    )
    return f"| {way} | {' | '.join(cells)} | {free:.1f}x ({synced:.1f}x) |"


def main(ridgeline: str, *ways: str) -> None:
    print(f"| | {' | '.join(TASKS)} | faster |\n|---|{'--:|' * (len(TASKS) + 1)}")
    plain = times_of("plain", ridgeline)
    print(row_of("plain", plain, plain), flush=True)
    for way in ways or WAYS:
        print(row_of(way, times_of(way, ridgeline), plain), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
