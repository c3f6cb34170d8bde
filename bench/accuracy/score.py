"""Prints how far ridgeline's predictions are from folders of measured jobs.

Exits with 1 if they are further than the limits below, which makes it a gate in CI.
With --store, it leaves the figures in each folder's scores.json for bench/figures.py.

No constant was fitted to the held-out jobs, but they were scored more than once. The models of
recurrent layers, large depthwise filters, narrow rows, sums over a row and overlapping layers were
written after seeing their traces.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean, median

from truth import Case, read_cases

ROOT = Path(__file__).resolve().parents[2]
MAX_MEAN_ERROR = 0.08
MAX_MEDIAN_ERROR = 0.04
MIN_INSIDE = 0.78
MAX_MEDIAN_WIDTH = 0.4


def score(case: Case, verbose: bool) -> tuple[float, bool, float]:
    """The error, whether the range holds the truth, and the range's width."""
    scale = case.change.removeprefix("batch-x")
    flags = ["--apply", case.change] if scale == case.change else ["--batch-scale", scale]
    command = [str(ROOT / "build/release/ridgeline"), "whatif", str(case.trace), "--json"]
    done = subprocess.run(command + (flags if case.change else []), capture_output=True, check=True)
    after = json.loads(done.stdout)["after"]
    low, high = after["step_ms_range"]
    error = after["step_ms"] / case.measured_ms - 1
    if verbose:
        print(f"{case.name:76} {after['step_ms']:8.2f} {case.measured_ms:8.2f} {error:+5.0%}")
    return abs(error), low <= case.measured_ms <= high, (high - low) / case.measured_ms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each holds a truth.jsonl")
    parser.add_argument("-v", action="store_true", help="print every case")
    parser.add_argument("--store", action="store_true", help="write scores.json")
    args = parser.parse_args()
    misses = 0
    for folder in args.folders:
        scores = {}
        for what, is_change in ("real step", False), ("after a fix", True):
            cases = [case for case in read_cases(folder) if bool(case.change) == is_change]
            errors, inside, widths = zip(*(score(case, args.v) for case in cases), strict=True)
            holds = (
                mean(errors) <= MAX_MEAN_ERROR
                and median(errors) <= MAX_MEDIAN_ERROR
                and mean(inside) >= MIN_INSIDE
                and median(widths) <= MAX_MEDIAN_WIDTH
            )
            misses += not holds
            print(
                f"{folder.name}, {what}, {len(cases)} cases: mean error {mean(errors):.1%}, "
                f"median {median(errors):.1%}, inside the range {mean(inside):.0%}, "
                f"median width {median(widths):.0%}{'' if holds else ': PAST THE LIMITS'}"
            )
            scores[what] = {
                "cases": len(cases),
                "mean_error": round(mean(errors), 5),
                "median_error": round(median(errors), 5),
                "inside_range": round(mean(inside), 5),
                "median_width": round(median(widths), 5),
            }
        if args.store:
            (folder / "scores.json").write_text(json.dumps(scores, indent=2) + "\n")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
