"""Scores `estimate transformer` on the Megatron and Splitwise rows of an end_to_end.csv."""

from __future__ import annotations

import csv
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

BINARY = Path(__file__).resolve().parents[2] / "build/release/ridgeline"

if __name__ == "__main__":
    command = [str(BINARY), "estimate", "transformer", "--table", sys.argv[1]]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    errors = defaultdict(list)
    for row in csv.DictReader(table.splitlines()):
        if row["source"] not in ("calculon", "splitwise"):
            continue
        error = float(row["predicted_us"]) / 1e3 / float(row["time_ms"]) - 1
        errors[row["source"], row["mode"]].append(abs(error))
        if "-v" in sys.argv:
            print(*list(row.values())[:9], f"{error:+.0%}")
    for key, sizes in errors.items():
        print(
            *key,
            f"{len(sizes)} rows:",
            f"mean {mean(sizes):.1%}, median {median(sizes):.1%}, worst {max(sizes):.1%}",
        )
