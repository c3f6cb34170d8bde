"""Times one report on 256 ranks of 25 MB, beside a report on each of the same files in turn."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import zstandard

ROOT = Path(__file__).resolve().parents[1]
BINARY = str(ROOT / "build/release/ridgeline")
RANKS = 256
RANK_BYTES = 25e6
BUCKET_ELEMENTS = 6_500_000


def rank_text() -> str:
    """GPT-2's steps, repeated, with every 60th kernel followed by an all-reduce."""
    packed = (ROOT / "examples/gpt2-train.json.zst").read_bytes()
    trace = json.load(zstandard.ZstdDecompressor().stream_reader(packed))
    events = [event for event in trace["traceEvents"] if event.get("ph") == "X"]
    notes = {"Collective name": "allreduce", "In msg nelems": BUCKET_ELEMENTS, "dtype": "Float"}
    notes |= {"Group size": RANKS, "Process Group Name": "0", "stream": 20}
    for kernel in [event for event in events if event["cat"] == "kernel"][::60]:
        moved = {"ts": kernel["ts"] + kernel["dur"], "dur": 300, "args": kernel["args"] | notes}
        events.append(kernel | moved | {"name": "ncclDevKernel_AllReduce_Sum_f32_RING_LL"})
    span_us = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)
    tiled = []
    for lap in range(1 + int(RANK_BYTES / len(json.dumps(events)))):
        for event in events:
            args = event.get("args", {})
            ids = {
                key: args[key] + lap * 10**7
                for key in ("correlation", "External id")
                if key in args
            }
            name = f"{event['name']}{lap:02}" if "ProfilerStep" in event["name"] else event["name"]
            tiled.append(
                event | {"name": name, "ts": event["ts"] + lap * span_us, "args": args | ids}
            )
    return json.dumps({"deviceProperties": trace["deviceProperties"], "traceEvents": tiled})


def measure(path: Path) -> tuple[float, float]:
    """Seconds, and the peak in MB."""
    start_s = time.perf_counter()
    timed = ["/usr/bin/time", "--format=%M", BINARY, "report", str(path), "--json"]
    done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return time.perf_counter() - start_s, int(done.stderr.split()[-1]) / 1e3


if __name__ == "__main__":
    text = rank_text()
    with tempfile.TemporaryDirectory() as name:
        for rank in range(RANKS):
            facts = json.dumps({"rank": rank, "world_size": RANKS})
            Path(name, f"rank{rank}.json").write_text(f'{{"distributedInfo": {facts}, {text[1:]}')
        os.sync()
        apart_s = sum(measure(path)[0] for path in Path(name).iterdir())
        together_s, peak_mb = measure(Path(name))
    print(
        f"{RANKS} ranks of {len(text) / 1e6:.0f} MB:",
        f"{together_s:.1f} s and {peak_mb:.0f} MB together;",
    )
    print(f"{apart_s:.1f} s one by one. Ratio {together_s / apart_s:.2f}.")
