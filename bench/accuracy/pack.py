"""Makes what record.py wrote small enough to keep: drops flow arrows, and compresses."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path
from typing import Any

import zstandard

GPU_WORK = {"kernel", "gpu_memcpy", "gpu_memset"}
UNUSED_ARGUMENTS = {"Ev Idx", "Record function id", "kernel_file", "kernel_hash", "cbid"}


def busy_ms(events: list[dict[str, Any]]) -> float:
    """The union of the GPU work that was launched inside the trace, for one step."""
    calls = (e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver"))
    launched = {e["args"]["correlation"] for e in calls}
    work = (e for e in events if e.get("cat") in GPU_WORK and e["args"]["correlation"] in launched)
    busy_us = end_us = 0.0
    for start, stop in sorted((e["ts"], e["ts"] + e["dur"]) for e in work):
        busy_us += max(0, stop - max(start, end_us))
        end_us = max(end_us, stop)
    steps = sum(e.get("cat") == "user_annotation" and "ProfilerStep" in e["name"] for e in events)
    return round(busy_us / steps / 1e3, 4)


def pack(source: Path, target: Path) -> list[dict[str, Any]]:
    trace = json.loads(source.read_text())
    trace.pop("traceName", None)
    events = trace["traceEvents"] = [e for e in trace["traceEvents"] if e["ph"] in "Xi"]
    for event in events:
        for key in UNUSED_ARGUMENTS & event.get("args", {}).keys():
            del event["args"][key]
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(zstandard.compress(json.dumps(trace, separators=(",", ":")).encode(), 17))
    return events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorded", type=Path, help="the folder that holds truth.jsonl")
    parser.add_argument("packed", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the job")
    args = parser.parse_args()
    for row in map(json.loads, (args.recorded / "truth.jsonl").read_text().splitlines()):
        if not re.search(args.only, row["job"]):
            continue
        for mode, path in row["traces"].items():
            row["traces"][mode] = f"{path}.zst"
            events = pack(args.recorded / path, args.packed / f"{path}.zst")
            if mode == "shapes":
                row["gpu_busy_ms"] = busy_ms(events)
        with (args.packed / "truth.jsonl").open("a") as truth:
            print(json.dumps(row), file=truth)


if __name__ == "__main__":
    main()
