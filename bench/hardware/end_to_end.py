"""Scores `estimate transformer` on the Megatron and Splitwise rows of an end_to_end.csv."""

from __future__ import annotations

import csv
import io
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

BINARY = Path(__file__).resolve().parents[2] / "build/release/ridgeline"

SIZES = {
    "tp": "tensor_parallel",
    "pp": "pipeline_parallel",
    "micro": "microbatch",
    "interleave": "chunks",
}
RECOMPUTE = {"recompute-full": "layers", "recompute-seqsel": "attention"}


def columns_of(row: dict[str, str]) -> dict[str, str]:
    """Spells out the row's `option`, such as "tp8 pp8 micro1 interleave3 recompute-full"."""
    sizes = dict(re.findall(r"([a-z]+)(\d+)", row["option"]))
    recompute = RECOMPUTE.get(row["option"].split()[-1], "")
    return {
        **row,
        **{column: sizes.get(prefix, "") for prefix, column in SIZES.items()},
        "mode": row["mode"].removesuffix("_step"),
        "recompute": recompute,
        # Splitwise ran a simple Python server.
        "engine": "megatron" if recompute else "pytorch",
        # Megatron's recipes date from before fused attention.
        "attention": "eager" if recompute else "",
    }


def estimated(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    writer = csv.DictWriter(table := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    command = [str(BINARY), "estimate", "transformer", "--table", "-"]
    answer = subprocess.check_output(command, input=table.getvalue(), text=True)
    return list(csv.DictReader(answer.splitlines()))


if __name__ == "__main__":
    measured = csv.DictReader(Path(sys.argv[1]).read_text().splitlines())
    rows = [columns_of(row) for row in measured if row["source"] in ("calculon", "splitwise")]
    errors = defaultdict(list)
    for row in estimated(rows):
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
