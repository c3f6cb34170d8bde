"""A seeded property: whatever a job changes at a late step, it ends as it does untouched."""

import os
import random
import re
import types
from pathlib import Path

import pytest
import torch
from devices import DEVICE
from hooks import appliers
from hooks.appliers import fp8, pad_matrices
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 36
SEEDS = int(os.environ.get("RIDGELINE_TEST_SEEDS", "4"))
SHARPNESS = 1.0


class Block(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.linear, self.norm, self.settings = nn.Linear(64, 64), nn.BatchNorm1d(64), settings
        self.register_buffer("centre", torch.zeros(64))
        self.fused_attn = False  # as in timm

    def forward(self, x):
        if self.settings.tracks_centre:
            self.centre.data = 0.8 * self.centre + 0.2 * x.detach().mean(0)
        h = self.linear(x - self.centre) / self.settings.temperature
        return x + torch.tanh(SHARPNESS * self.norm(h))


class Net(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.front, self.head = nn.Conv2d(3, 16, 3), nn.Linear(64, 63)
        self.blocks = nn.Sequential(Block(settings), Block(settings))
        self.gradient_checkpointing = settings.fix == "no-checkpointing"

    def forward(self, x):
        return self.head(self.blocks(self.front(x).flatten(1)))


def sharpen(_job):
    global SHARPNESS
    SHARPNESS = 3.0


CHANGES = [
    sharpen,
    lambda job: setattr(job.settings, "temperature", -0.5),
    lambda job: setattr(job.settings, "tracks_centre", True),
    lambda job: job.model.blocks[0].eval().requires_grad_(False),
    lambda job: job.model.front.requires_grad_(True),
    lambda job: job.model.blocks[1].linear.weight.data.mul_(-2),
    lambda job: job.model.blocks[0].centre.add_(1),
    lambda job: job.model.load_state_dict(Net(job.settings).state_dict()),
    lambda job: job.model.blocks.append(nn.Softsign()),
    lambda job: job.model.blocks[0].register_forward_hook(lambda _, __, out: -out),
    lambda job: job.x.numpy().__imul__(-1),
    lambda job: job.y.add_(2),
    lambda job: setattr(job.loader.dataset, "tensors", (job.x.flip(1), job.y)),
]


def outputs_of(fix, seed, *, trains, dtype=torch.float32):
    """Of each step. Two of the changes are made, each at a step of its own."""
    global SHARPNESS
    SHARPNESS, chance = 1.0, random.Random(f"{fix} {seed}")
    plan = dict(zip(chance.sample(range(13, STEPS - 2), 2), chance.sample(CHANGES, 2), strict=True))
    job = types.SimpleNamespace(x=torch.randn(320, 3, 4, 4), y=torch.randn(320, 63))
    job.settings = types.SimpleNamespace(temperature=1.0, tracks_centre=False, fix=fix)
    job.model = Net(job.settings).to(DEVICE, dtype).train(trains)
    job.model.front.requires_grad_(False)
    job.loader = DataLoader(TensorDataset(job.x, job.y), 16, shuffle=True)
    optimizer = trains and torch.optim.SGD(job.model.parameters(), 0.05, momentum=0.9)
    outputs = []
    while len(outputs) < STEPS:
        for x, y in job.loader:
            plan.get(len(outputs), id)(job)
            with torch.set_grad_enabled(trains):
                outputs.append(job.model(x.to(DEVICE, dtype)))
            if optimizer:
                optimizer.zero_grad()
                (outputs[-1] - y.to(DEVICE)).square().mean().backward()
                optimizer.step()
    return torch.stack(outputs).detach().float().flatten(1)


EXACT = 2e-3 if DEVICE == "cuda" else 1e-4  # cuDNN convolves in tf32
# Whether the job trains, its dtype, and the relative error that a step's output may have.
JOBS = {
    "amp": (True, torch.float32, 0.05),
    "attention-backend": (True, torch.float32, EXACT),
    "bf16": (False, torch.float32, 0.05),
    "channels-last": (True, torch.float32, EXACT),
    "checkpointing": (True, torch.float32, EXACT),
    "compile": (True, torch.float32, EXACT),
    "cuda-graphs": (True, torch.float32, EXACT),
    "fp8": (False, torch.bfloat16, 0.2),
    "fused-attention": (True, torch.float32, EXACT),
    "fused-optimizer": (True, torch.float32, EXACT),
    "gpu-data": (True, torch.float32, EXACT),
    "int4-weights": (False, torch.bfloat16, 0.3),
    "memory-pool": (True, torch.float32, EXACT),
    "no-checkpointing": (True, torch.float32, EXACT),
    "no-cudnn-search": (True, torch.float32, EXACT),
    "pad-lengths": (True, torch.float32, EXACT),
    "pad-matrices": (False, torch.bfloat16, 0.02),
    "pinned": (True, torch.float32, EXACT),
    "prefetch": (True, torch.float32, EXACT),
    "sparse-2-4": (False, torch.bfloat16, 0.02),
    "static-cache": (False, torch.float32, EXACT),
    "tf32": (True, torch.float32, 0.01),
    "workers": (True, torch.float32, EXACT),
}
NEED_A_GPU = {"attention-backend", "pinned", "prefetch", "tf32"}
NOT_FOR_THIS_JOB = {"cuda-graphs", "memory-pool", "pad-lengths", "sparse-2-4", "static-cache"}


def test_every_applier_is_covered():
    files = {path.stem for path in Path(appliers.__file__).parent.glob("[a-z]*.py")}
    assert {name.replace("_", "-") for name in files} == set(JOBS)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("fix", JOBS)
def test_a_job_ends_as_it_does_untouched(fix, seed, apply, monkeypatch):
    monkeypatch.setattr(fp8, "SHORTEST_SIDE", 64)
    monkeypatch.setattr(pad_matrices, "MIN_WEIGHTS", 1)
    monkeypatch.setattr(pad_matrices, "MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", fix == "no-cudnn-search")
    if fix == "compile" and DEVICE == "cpu":  # the same guards and graphs, with no C++ to build
        plain = torch.compile
        monkeypatch.setattr(torch, "compile", lambda call, **_: plain(call, backend="aot_eager"))
    torch.compiler.reset()
    trains, dtype, tolerance = JOBS[fix]
    expected = outputs_of(fix, seed, trains=trains, dtype=dtype)
    apply.undo()
    apply(f"{fix}=2" if fix == "workers" else fix)
    found = outputs_of(fix, seed, trains=trains, dtype=dtype)
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < tolerance
    if fix not in NOT_FOR_THIS_JOB and (DEVICE == "cuda" or fix not in NEED_A_GPU):
        assert apply.has(fix) or re.search(r"from step [1-3]\d", apply.said)
