"""The appliers that change how a model's blocks are called, alone and together."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from devices import DEVICE
from hooks.appliers import _ledger as ledger
from torch import nn


def stack(blocks):
    layers = (nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Tanh()) for _ in range(blocks))
    return nn.Sequential(*layers).to(DEVICE)


def gradients(model):
    torch.manual_seed(0)
    model.zero_grad()
    model(torch.ones(4, 8, device=DEVICE)).sum().backward()
    return [weight.grad for weight in model.parameters()]


@pytest.fixture
def compiled_runs(monkeypatch):
    """The graphs that the job's own calls have run."""
    from hooks.core import state

    runs, plain = [], torch.compile

    def backend(graph, _inputs):
        return lambda *inputs: (state.is_dry_run() or runs.append(graph), graph(*inputs))[1]

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda call, **_: plain(call, backend=backend))
    return runs


@pytest.mark.parametrize("blocks", [3, 5])  # too few to be compiled apart otherwise, and enough
def test_a_checkpointed_block_runs_compiled_in_both_passes(blocks, compiled_runs, apply):
    model = stack(blocks)
    expected, fields = gradients(copy.deepcopy(model)), set(vars(model[0]))
    apply("checkpointing,compile")
    for step in (1, 2):
        torch.testing.assert_close(gradients(model), expected)
        assert len(compiled_runs) == 2 * blocks * step
    assert set(vars(pickle.loads(pickle.dumps(model[0])))) == fields


def test_one_compilation_serves_all_of_pytorchs_own_encoder_layers(compiled_runs, apply):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, device=DEVICE)
    model = nn.TransformerEncoder(layer, 5)
    apply.compare("compile", lambda: gradients(model))
    assert len(compiled_runs) == 5
    assert len(set(compiled_runs)) <= 2  # the first layer's input needs no gradient


def test_checkpointing_keeps_what_the_script_compiled(compiled_runs, apply):
    class Block(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh()

    model = nn.Sequential(*(Block(8, 8) for _ in range(3))).to(DEVICE)
    for block in model:
        block.compile()
    apply("checkpointing,compile")
    gradients(model)
    assert (apply.has("compile"), len(compiled_runs)) == (False, 2 * 3)


@pytest.mark.parametrize("fix", ["checkpointing", "compile"])
def test_a_model_on_several_gpus_is_left_alone(fix, apply):
    model = nn.DataParallel(stack(5))
    model.device_ids, model.forward = [0, 1], model.module.forward
    apply(fix)
    gradients(model)
    ledger.announce()
    assert f"{fix} was not applied: nn.DataParallel" in apply.said


class Restless(nn.Module):
    """Each of these would differ in a second run, or be done twice."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.utils.spectral_norm(nn.Linear(8, 8)), nn.BatchNorm1d(8)
        self.generator, self.gain, self.seen = np.random.default_rng(0), 1.0, []

    def forward(self, x):
        self.seen.append(len(self.seen))
        print("ran")
        factor = self.gain * (1 + random.random() + self.generator.random() + len(self.seen))
        return (factor * self.norm(self.linear(x))).sin()


def test_a_recomputation_repeats_the_first_run_and_leaves_no_trace(apply, capsys):
    def job():
        random.seed(0)
        model = nn.Sequential(Restless(), Restless()).to(DEVICE)
        for _ in range(4):
            model[0].gain = 1.0
            loss = model(torch.randn(16, 8, device=DEVICE)).square().sum()
            model[0].gain = 5.0
            loss.backward()
        tallies = [model[0].seen, random.random(), capsys.readouterr().out.count("ran")]
        return model.state_dict(), [weight.grad for weight in model.parameters()], tallies

    apply.compare("checkpointing", job)
    assert apply.holds("checkpointing")


def test_a_job_that_differentiates_twice_late_is_not_compiled(compiled_runs, apply):
    def job():
        model = stack(2).eval()
        for step in range(20):
            x = torch.ones(4, 8, device=DEVICE, requires_grad=True)
            loss = model(x).sum()
            if step == 19:
                loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
            loss.backward()
        return model[0][0].weight.grad

    apply.compare("compile", job)
    assert "create_graph" in apply.said
    assert not compiled_runs
