"""The appliers that change how a model's blocks are called, alone and together."""

import copy
import pickle

import pytest
import torch
from devices import DEVICE
from hooks.appliers import _ledger as ledger
from hooks.appliers import checkpointing
from hooks.appliers import compile as compile_
from torch import nn


def stack(blocks):
    torch.manual_seed(0)
    layers = (nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Tanh()) for _ in range(blocks))
    return nn.Sequential(*layers).to(DEVICE)


def gradients(model, call):
    torch.manual_seed(0)
    model.zero_grad()
    call(torch.ones(4, 8, device=DEVICE)).sum().backward()
    return [weight.grad for weight in model.parameters()]


@pytest.fixture
def compiled_runs(monkeypatch):
    runs, plain = [], torch.compile

    def backend(graph, _inputs):
        return lambda *inputs: (runs.append(graph), graph(*inputs))[1]

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda call, **_: plain(call, backend=backend))
    return runs


@pytest.mark.parametrize("blocks", [3, 5])  # too few to be compiled apart otherwise, and enough
def test_a_checkpointed_block_runs_compiled_in_both_passes(blocks, compiled_runs):
    model = stack(blocks)
    untouched = copy.deepcopy(model)
    call = compile_.wrap(model, checkpointing.wrap(model, model))
    for step in (1, 2):
        torch.testing.assert_close(gradients(model, call), gradients(untouched, untouched))
        assert len(compiled_runs) == 2 * blocks * step
    assert vars(pickle.loads(pickle.dumps(model[0]))).keys() == vars(untouched[0]).keys()


def test_one_compilation_serves_all_of_pytorchs_own_encoder_layers(compiled_runs):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, device=DEVICE)
    model = nn.TransformerEncoder(layer, 5)
    untouched = copy.deepcopy(model)
    got = gradients(model, compile_.wrap(model, model))
    torch.testing.assert_close(got, gradients(untouched, untouched))
    assert len(compiled_runs) == 5
    assert len(set(compiled_runs)) <= 2  # the first layer's input needs no gradient


def test_checkpointing_keeps_what_the_script_compiled(compiled_runs):
    class Block(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh()

    model = nn.Sequential(*(Block(8, 8) for _ in range(3))).to(DEVICE)
    for block in model:
        block.compile()
    call = checkpointing.wrap(model, model)
    assert compile_.wrap(model, call) is call
    gradients(model, call)
    assert len(compiled_runs) == 2 * 3


@pytest.mark.parametrize("fix", [checkpointing, compile_])
def test_a_model_on_several_gpus_is_left_alone(fix):
    model = nn.DataParallel(stack(5))
    model.device_ids = [0, 1]
    assert fix.wrap(model, model) is model
    assert "DataParallel" in "".join(ledger._reasons.values())
    assert not any(part._compiled_call_impl for part in model.modules())
