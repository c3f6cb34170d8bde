"""Prints how far the estimates of peak memory are from folders of measured jobs.

The traces hold no allocator events, so "alone" is the estimate from shapes. "After a change" gives
the parent's measured peak, as `ridgeline run` would, and predicts the variant's.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import zstandard

BINARY = str(Path(__file__).resolve().parents[2] / "build/release/ridgeline")


def peak_mib(trace: Path, change: str, measured_mib: float | None) -> float | None:
    text = zstandard.ZstdDecompressor().stream_reader(trace.read_bytes()).read()
    if measured_mib:
        facts = json.dumps({"format": 1, "peak_allocated_bytes": measured_mib * 2**20})
        text = text.replace(b"{", f'{{"ridgeline": {facts},'.encode(), 1)
    scale = change.removeprefix("batch-x")
    flags = ["--apply", change] if scale == change else ["--batch-scale", scale]
    done = subprocess.run(
        [BINARY, "whatif", "-", "--json", *flags], input=text, capture_output=True
    )
    return json.loads(done.stdout)["after"]["peak_mib"]


def score(folder: Path) -> None:
    lines = (folder / "truth.jsonl").read_text().splitlines()
    rows = {(r["machine"], r["job"], r["variant"]): r for r in map(json.loads, lines)}
    errors = defaultdict(list)
    for (machine, job, variant), row in rows.items():
        chain, _, change = variant.rpartition("+")
        # Graphs keep a pool of their own, and a compiled job's trace hides what it saves.
        if not row["traces"] or "cuda-graphs" in variant or "compile" in chain:
            continue
        parent = rows[machine, job, chain or "base"]
        changed = folder / parent["traces"]["shapes"], change, parent["peak_memory_mib"]
        if change == "compile":
            cases = {"after compile": peak_mib(*changed)}
        else:
            cases = {"alone": peak_mib(folder / row["traces"]["shapes"], "", None)}
        if change.startswith(("batch-x", "amp", "bf16", "fused-attention")):
            cases["after a change"] = peak_mib(*changed)
        for case, predicted in cases.items():
            error = (predicted or 0) / row["peak_memory_mib"] - 1
            errors[case].append(abs(error))
            if "-v" in sys.argv:
                print(f"{case:15} {machine} {job} {variant:50} {error:+.0%}")
    for case, sizes in errors.items():
        print(
            f"{folder.name}, {case}, {len(sizes)} cases:",
            f"mean error {mean(sizes):.1%}, median {median(sizes):.1%}",
        )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        if argument != "-v":
            score(Path(argument))
