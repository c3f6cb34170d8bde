"""Times `ridgeline report` beside HolisticTraceAnalysis. Exits 1 if a target is missed.

It tiles two kinds of trace to about 300 MB: short steps with shapes, and long steps of many small
kernels. Whole processes are timed, and ratios move by up to a fifth between runs. Causes and fixes
are each tried on one step, so their cost follows the number of kernels in a step.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from long_steps import write_long_steps
from tile import tile

ROOT = Path(__file__).resolve().parent.parent
GPT2 = ROOT / "examples/gpt2-train.json.zst"
MB = 10**6
MIN_TIMES_FASTER = {".json": 100, ".gz": 30}
MAX_MEMORY_SHARE = 0.2

Check = tuple[str, float, bool]  # what, its value, and whether it meets its target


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


def summarise(label: str, costs: list[Cost]) -> Cost:
    cost = Cost(statistics.median(c.seconds for c in costs), max(c.peak_bytes for c in costs))
    print(f"{label:44} {cost.seconds:7.3f} s {cost.peak_bytes / MB:7.0f} MB", flush=True)
    return cost


def time_report(ridgeline: str, trace: Path, runs: int) -> Cost:
    costs = [run([ridgeline, "report", str(trace)], trace.parent) for _ in range(runs)]
    return summarise(f"ridgeline {trace.name}", costs)


def compare(ridgeline: str, trace: Path, json_bytes: int, pairs: int) -> list[Check]:
    """The two take turns, so that a change in the machine's speed meets both."""
    peer = [sys.executable, str(ROOT / "bench/hta_breakdowns.py"), str(trace)]
    report = [ridgeline, "report", str(trace)]
    costs = [(run(peer, trace.parent), run(report, trace.parent)) for _ in range(pairs)]
    summarise(f"HTA {trace.name}", [theirs for theirs, _ in costs])
    ours = summarise(f"ridgeline {trace.name}", [own for _, own in costs])
    ratios = [theirs.seconds / own.seconds for theirs, own in costs]
    print("times faster:", *map(round, ratios), f"at a load of {os.getloadavg()[0]:.1f}")
    faster, least = statistics.median(ratios), MIN_TIMES_FASTER[trace.suffix]
    memory, most = ours.peak_bytes / json_bytes, MAX_MEMORY_SHARE
    return [
        (f"{trace.name}: times faster (>= {least})", faster, faster >= least),
        (f"{trace.name}: memory / JSON (<= {most})", memory, memory <= most),
    ]


def compare_tiled(args: argparse.Namespace, source: Path, folder: Path) -> list[Check]:
    plain = folder / f"{source.name.split('.')[0]}-tiled.json"
    tile(source, plain, 300 * MB)
    traces = [plain]
    if not args.no_gzip:
        subprocess.run(["gzip", "--keep", str(plain)], check=True)
        traces.append(plain.with_suffix(".json.gz"))
    os.sync()
    json_bytes, kernels = plain.stat().st_size, count_kernels(args.ridgeline, plain)
    print(f"{plain.name}: {json_bytes / MB:.0f} MB, {kernels:,} kernels")
    checks = []
    for trace in traces:
        checks += compare(args.ridgeline, trace, json_bytes, args.pairs)
        trace.unlink()
    return checks


def count_kernels(ridgeline: str, trace: Path) -> int:
    command = [ridgeline, "report", str(trace), "--json"]
    done = subprocess.run(command, check=True, capture_output=True)
    return int(json.loads(done.stdout)["totals"]["kernels"])


def check_growth(ridgeline: str, source: Path, folder: Path) -> list[Check]:
    small, huge = folder / "small.json", folder / "huge.json"
    tile(source, small, 300 * MB)
    tile(source, huge, 10 * small.stat().st_size - MB)
    os.sync()
    growth = time_report(ridgeline, huge, 5).seconds / time_report(ridgeline, small, 9).seconds
    tile(source, huge, 5000 * MB)
    os.sync()
    time_report(ridgeline, huge, 3)
    in_huge, in_small = (count_kernels(ridgeline, t) / t.stat().st_size for t in (huge, small))
    read = in_huge / in_small
    return [
        ("10x the input: times as long (<= 11)", growth, growth <= 11),
        ("5 GB: share of its kernels read (1)", read, abs(read - 1) < 0.01),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ridgeline", default=str(ROOT / "build/release/ridgeline"))
    parser.add_argument(
        "--trace",
        type=Path,
        action="append",
        help="tile this trace (.json, .gz or .zst) in place of the usual two; may be repeated",
    )
    parser.add_argument("--pairs", type=int, default=5, help="of runs, one of each program")
    parser.add_argument("--no-gzip", action="store_true", help="time only the plain JSON")
    parser.add_argument("--huge", action="store_true", help="also the first at 3 GB and at 5 GB")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = args.trace or [GPT2, write_long_steps(folder / "long-steps.json")]
        checks = [c for source in sources for c in compare_tiled(args, source, folder)]
        if args.huge:
            checks += check_growth(args.ridgeline, sources[0], folder)

    for what, value, met in checks:
        print(f"{what:64} {value:8.3f} {'ok' if met else 'MISSED'}")
    return 0 if all(met for _, _, met in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
