"""A small job on Gloo ranks, in which rank 1 goes wrong.

    python faulty_ranks.py FAULT        one rank, under any launcher that sets RANK and WORLD_SIZE

tests/package/test_live.py imports it, and forks the ranks itself.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

FAULTY_STEP = 8
SLOW_FROM_STEP = 60
USUAL_S, EXTRA_S, PAUSE_S = 0.02, 0.1, 6


def go_wrong(fault: str) -> None:
    if fault == "sleeps":
        time.sleep(3600)  # sleeps
    elif fault == "holds-gil":
        ctypes.PyDLL(None).sleep(3600)  # holds-gil
    elif fault == "is-stopped":
        os.kill(os.getpid(), signal.SIGSTOP)  # is-stopped
    elif fault == "is-killed":
        os.system(f"sleep 2; kill -KILL {os.getpid()}")  # is-killed
    elif fault == "calls-another":
        dist.broadcast(torch.ones(3), 0)  # calls-another
    elif fault == "never-sends":
        time.sleep(3600)  # never-sends


def save_checkpoint() -> None:
    time.sleep(PAUSE_S)


def score(model: nn.Module) -> None:
    end_s = time.monotonic() + PAUSE_S
    while time.monotonic() < end_s:
        model(torch.randn(64, 8))


def read_batch(fault: str, step: int) -> torch.Tensor:
    time.sleep(USUAL_S)
    if fault == "turns-slow" and dist.get_rank() == 1 and step >= SLOW_FROM_STEP:
        time.sleep(EXTRA_S)  # turns-slow
    return torch.randn(4, 8)


def train(fault: str, meeting: str = "env://", steps: int = 120) -> list[float]:
    """Returns each step's seconds."""
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", meeting, timedelta(seconds=240), world_size, rank)
    metrics = dist.new_group()
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    times_s = []
    for step in range(FAULTY_STEP if fault == "has-fewer-batches" and rank == 1 else steps):
        start_s = time.perf_counter()
        if step == FAULTY_STEP and rank == 1:
            go_wrong(fault)
        if step == FAULTY_STEP and rank == 0 and fault == "never-sends":
            dist.recv(torch.ones(3), 1)
        if rank == 0 and fault == "pauses" and step in (30, 31):
            save_checkpoint() if step == 31 else score(model.module)
        model(read_batch(fault, step)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times_s.append(time.perf_counter() - start_s)
    dist.all_reduce(torch.ones(1), group=metrics)  # has-fewer-batches
    dist.destroy_process_group()
    return times_s


if __name__ == "__main__":
    train(sys.argv[1])
