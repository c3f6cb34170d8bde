"""Times `ridgeline report` beside HolisticTraceAnalysis. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tile import tile

ROOT = Path(__file__).resolve().parent.parent
MB = 10**6


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


def run(command: list[str], scratch: Path) -> Cost:
    # GNU time, because a child of this process would inherit its peak memory.
    peak = scratch / "peak"
    start = time.perf_counter()
    timed = ["/usr/bin/time", "-f", "%M", "-o", str(peak), *command]
    subprocess.run(timed, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return Cost(time.perf_counter() - start, int(peak.read_text()) * 1024)


def measure(label: str, command: list[str], runs: int, scratch: Path) -> Cost:
    costs = [run(command, scratch) for _ in range(runs)]
    cost = Cost(statistics.median(c.seconds for c in costs), max(c.peak_bytes for c in costs))
    print(f"{label:28} {cost.seconds:7.3f} s {cost.peak_bytes / MB:7.0f} MB", flush=True)
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ridgeline", default=str(ROOT / "build/release/ridgeline"))
    parser.add_argument("--trace", type=Path, default=ROOT / "examples/gpt2-train.json.zst")
    parser.add_argument("--huge", action="store_true", help="also 3 GB and 5 GB (needs the disk)")
    args = parser.parse_args()
    checks: list[tuple[str, float, bool]] = []

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)

        def ours(path: Path, runs: int) -> Cost:
            command = [args.ridgeline, "report", str(path)]
            return measure(f"ridgeline {path.name}", command, runs, scratch)

        def kernels(path: Path) -> int:
            command = [args.ridgeline, "report", str(path), "--json"]
            done = subprocess.run(command, check=True, capture_output=True)
            return int(json.loads(done.stdout)["totals"]["kernels"])

        plain = scratch / "300MB.json"
        tile(args.trace, plain, 300 * MB)
        subprocess.run(["gzip", "--keep", str(plain)], check=True)
        size_bytes = plain.stat().st_size
        costs = {}
        for path, target in (plain, 50), (scratch / "300MB.json.gz", 30):
            peer = [sys.executable, str(ROOT / "bench/hta_breakdowns.py"), str(path)]
            theirs = measure(f"HTA {path.name}", peer, 1, scratch)
            costs[path] = ours(path, 9)
            faster = theirs.seconds / costs[path].seconds
            memory = costs[path].peak_bytes / size_bytes
            checks.append((f"{path.name}: times faster (>= {target})", faster, faster >= target))
            checks.append((f"{path.name}: memory / JSON (<= 0.35)", memory, memory <= 0.35))

        if args.huge:
            huge = scratch / "huge.json"
            tile(args.trace, huge, 10 * size_bytes - MB)
            growth = ours(huge, 5).seconds / ours(plain, 9).seconds
            checks.append(("10x the input: times as long (<= 11)", growth, growth <= 11))
            tile(args.trace, huge, 5000 * MB)
            ours(huge, 1)
            read = (kernels(huge) / huge.stat().st_size) / (kernels(plain) / size_bytes)
            checks.append(("5 GB: share of its kernels read (1)", read, abs(read - 1) < 0.01))

    for what, value, met in checks:
        print(f"{what:44} {value:7.2f} {'ok' if met else 'MISSED'}")
    return 0 if all(met for _, _, met in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
