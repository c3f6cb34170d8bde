"""A fix that keeps a copy of the weights never runs on an old one."""

import copy
import subprocess
import sys
import weakref

import pytest
import torch
from devices import DEVICE
from hooks.appliers import bf16, fp8, int4_weights
from hooks.core import state
from test_narrow_weights import batch, error, installed, network  # noqa: F401
from torch import nn

FIXES = [(bf16, torch.float32), (int4_weights, torch.bfloat16), (fp8, torch.bfloat16)]


def prune(model):
    model[2].weight.data[::2] *= 0


def merge(model):
    model[0].weight.data += torch.randn_like(model[0].weight)


def train(model):
    state.trains = True
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


@pytest.mark.parametrize("change", [prune, merge, train])
@pytest.mark.parametrize(("fix", "dtype"), FIXES)
@torch.no_grad()
def test_a_change_that_leaves_the_version_alone_is_followed(fix, dtype, change):
    model, x = network().to(dtype), batch(4).to(dtype)
    call = fix.wrap(model, model)
    for _ in range(6):
        before = call(x)
    change(model)
    expected = copy.deepcopy(model)(x)
    assert error(before, expected) > 0.5
    assert error(call(x), expected) < 0.15


def resize(model, _other):
    model[2].weight.data = torch.cat([model[2].weight, model[2].weight[:3]])


def assign(model, other):
    model.load_state_dict(other.state_dict(), assign=True)


def replace_head(model, other):
    model[2] = other[2]


def remove_head(model, _other):
    del model[2]


def add_layer(model, _other):
    model.append(nn.Softmax(-1))


@pytest.mark.parametrize("change", [resize, assign, replace_head, remove_head, add_layer])
@pytest.mark.parametrize(("fix", "dtype"), [*FIXES, (None, torch.float32)])
@torch.no_grad()
def test_a_model_that_is_rebuilt_gives_its_new_outputs(fix, dtype, change):
    model, x = network().to(dtype), batch(4).to(dtype)
    call = model
    call = fix.wrap(model, call) if fix else call
    for _ in range(6):
        call(x)
    change(model, network().to(dtype))
    expected = copy.deepcopy(model)(x)
    for _ in range(3):
        assert error(call(x), expected) < 0.15


@pytest.mark.parametrize("fix", [int4_weights, fp8])
@torch.no_grad()
def test_packed_weights_are_freed_once_the_job_trains(fix):
    model, x = network(), batch(4)
    call = fix.wrap(model, model)
    call(x)
    packed = weakref.ref(model[0]._kernels.kernels[0].packed[0])
    train(model)
    call(x)
    assert packed() is None


@torch.no_grad()
def test_batch_norm_keeps_the_statistics_that_it_gathers():
    model = nn.Sequential(nn.Linear(128, 8), nn.BatchNorm1d(8, momentum=1)).to(DEVICE).eval()
    untouched, x = copy.deepcopy(model), 10 + batch(32).float()
    call = bf16.wrap(model, model)
    for trains in (False, True, False):
        model.train(trains)
        assert error(call(x), untouched.train(trains)(x)) < 0.1
    torch.testing.assert_close(model.state_dict(), untouched.state_dict())


@pytest.mark.parametrize("training", ["torch.optim.SGD(model.parameters())", "model(x).backward()"])
def test_a_job_that_trains_is_evaluated_as_it_was_under_apply(training):
    script = f"""
import ridgeline, torch
ridgeline.apply("bf16")
model, x = torch.nn.Linear(2, 1), torch.full((2,), 1.001)
with torch.no_grad():
    assert not torch.equal(model.eval()(x), model.forward(x))
model.train()
{training}
with torch.no_grad():
    assert torch.equal(model.eval()(x), model.forward(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
