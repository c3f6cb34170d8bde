"""Scores the findings on pairs of kernels named NAME_before and NAME_after, in ncu's CSV files.

    ncu --set full --csv --page raw --clock-control none -k 'regex:_(before|after)' \\
        --log-file FILE PROGRAM

PROGRAM is faults.cu, whose counters are in examples/faults.csv, or `ridgeline recipes --once`.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from pathlib import Path

RIDGELINE = Path(__file__).resolve().parents[2] / "build/release/ridgeline"
FAULT_OF_RECIPE = {
    "coalescing": "uncoalesced",
    "tiling": "no-reuse",
    "privatisation": "atomics",
    "occupancy": "low-occupancy",
    "tensor-cores": "no-tensor-cores",
}


def score(path: str) -> None:
    output = subprocess.check_output([RIDGELINE, "report", path, "--json"])
    kernels = {kernel["short_name"]: kernel for kernel in json.loads(output)["kernels"]}
    right, cured, errors = 0, 0, []
    for name, before in sorted(kernels.items()):
        stem = name.removesuffix("_before")
        if (after := kernels.get(f"{stem}_after")) is None:
            continue
        fault = stem.partition("__")[0].replace("_", "-")
        fault = FAULT_OF_RECIPE.get(fault, fault)
        savings = {finding["id"]: finding["saving_fraction"] for finding in before["findings"]}
        left = [finding["id"] for finding in after["findings"]]
        predicted, measured = savings.get(fault, 0), 1 - after["time_us"] / before["time_us"]
        right += next(iter(savings), None) == fault
        cured += fault not in left
        errors.append(100 * abs(predicted - measured))
        print(f"{stem:28} {predicted:4.0%} for {measured:4.0%}  {list(savings)} -> {left}")
    mean = statistics.mean(errors)
    print(f"{path}: {len(errors)} pairs, {right} right, {cured} cured, {mean:.1f} points off\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        score(argument)
