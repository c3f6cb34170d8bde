"""What audits cost a long run: the share of its time that is spent in them, the first included.

    PYTHONPATH=python/ridgeline python bench/recording/audit_overhead.py JOB [--seconds S]

A timing of two runs would drown this in the drift between processes, so the audits are timed where
they happen, with the GPU's queue drained on either side.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from hooks.appliers import _ledger as ledger
from hooks.attach import attach
from hooks.audit.schedule import Schedule
from hooks.core.settings import Settings
from hooks.core.state import synchronized_seconds
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Job = tuple[torch.nn.Module, DataLoader[Any], Callable[..., torch.Tensor]]


def mlp() -> Job:
    """Bound by the host, with an epoch in every second or so."""
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    data = TensorDataset(torch.randn(60_000, 64), torch.randint(10, (60_000,)))
    return model, DataLoader(data, 64, shuffle=True), lambda x, y: cross_entropy(model(x), y)


def resnet() -> Job:
    from torchvision.models import resnet50

    model = resnet50()
    data = TensorDataset(torch.randn(4096, 3, 128, 128), torch.randint(1000, (4096,)))
    return model, DataLoader(data, 64, shuffle=True), lambda x, y: cross_entropy(model(x), y)


def gpt2() -> Job:
    from transformers import AutoModelForCausalLM, GPT2Config

    model = AutoModelForCausalLM.from_config(GPT2Config(), attn_implementation="eager")
    data = TensorDataset(torch.randint(50_000, (8192, 512)))
    return model, DataLoader(data, 8, shuffle=True), lambda x: model(x, labels=x).loss


JOBS = {
    "mlp": (mlp, "fused-optimizer,amp,workers=2"),
    "resnet": (resnet, "fused-optimizer,amp,channels-last,gpu-data"),
    "gpt2": (gpt2, "fused-optimizer,amp,fused-attention,pinned"),
}


def time_audits() -> list[float]:
    audits_s: list[float] = []
    plain = Schedule.auditing

    @contextlib.contextmanager
    def timed(schedule: Schedule) -> Iterator[None]:
        start_s = synchronized_seconds()
        with plain(schedule):
            yield
        audits_s.append(synchronized_seconds() - start_s)

    Schedule.auditing = timed
    return audits_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--seconds", type=float, default=300)
    given = parser.parse_args()
    build, fixes = JOBS[given.job]
    model, loader, loss_of = build()
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), 1e-4)
    loss_of(*(part.to(DEVICE) for part in next(iter(loader)))).backward()  # loads the kernels

    attach(str, Settings(apply=fixes, records=False))
    audits_s, steps, start_s = time_audits(), 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - start_s) < given.seconds:
        for batch in loader:
            optimizer.zero_grad()
            loss_of(*(part.to(DEVICE) for part in batch)).backward()
            optimizer.step()
            steps += 1
            if time.perf_counter() > start_s + given.seconds:
                break
    figures = {"job": given.job, "seconds": elapsed_s, "steps": steps, "audits": len(audits_s)}
    figures.update(audit_s=sum(audits_s), share=sum(audits_s) / elapsed_s)
    print(json.dumps({**figures, "in_force": list(filter(ledger.is_applied, ledger.asked))}))


if __name__ == "__main__":
    main()
