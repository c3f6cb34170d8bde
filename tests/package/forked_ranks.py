"""Runs faulty_ranks.py once for each fault. PyTorch is slow to import, so the ranks are forked.

After each hang it keeps `run`'s verdict as FAULT.json, and kills the ranks as a launcher would.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import faulty_ranks
import torch._dynamo  # noqa: F401 (an optimiser imports it)

HANG = Path("out/live/hang.json")
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
STEPS = int(os.environ.get("STEPS", 120))


def start(fault, rank):
    if pid := os.fork():
        return pid
    os.environ["RANK"] = str(rank)
    times_s = faulty_ranks.train(fault, Path(f"{fault}.store").absolute().as_uri(), STEPS)
    Path(f"times{rank}").write_text(json.dumps(times_s))
    sys.exit(0)


def is_hung(pids):
    return HANG.exists() and json.loads(HANG.read_text())["ranks"][0]["pid"] in pids


for fault in sys.argv[1:]:
    pids = [start(fault, rank) for rank in range(WORLD_SIZE)]
    if fault not in ("turns-slow", "pauses"):
        deadline_s = time.monotonic() + 60
        while not is_hung(pids) and time.monotonic() < deadline_s:
            time.sleep(0.1)
        shutil.copy(HANG, f"{fault}.json") if is_hung(pids) else None
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)
