"""A fix that keeps a copy of the weights never runs on an old one."""

import copy

import pytest
import torch
from devices import DEVICE
from in_force import plain_call
from test_narrow_weights import batch, error, network, small_fp8  # noqa: F401
from torch import nn

FIXES = [("bf16", torch.float32), ("int4-weights", torch.bfloat16), ("fp8", torch.bfloat16)]


def prune(model):
    model[2].weight.data[::2] *= 0


def merge(model):
    model[0].weight.data += torch.randn_like(model[0].weight)


def train(model):
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


@pytest.mark.parametrize("change", [prune, merge, train])
@pytest.mark.parametrize(("fix", "dtype"), FIXES)
@torch.no_grad()
def test_a_change_that_leaves_the_version_alone_is_followed(fix, dtype, change, apply):
    model, x = network().to(dtype), batch(4).to(dtype)
    apply(fix)
    for _ in range(6):
        before = model(x)
    assert apply.holds(fix)
    change(model)
    expected = plain_call(model, x)
    assert error(before, expected) > 0.5
    assert error(model(x), expected) < 0.15


@pytest.mark.parametrize(("fix", "dtype"), FIXES)
@torch.no_grad()
def test_a_write_through_an_alias_that_was_taken_calls_ago_is_followed(fix, dtype, apply):
    model, x = network().to(dtype), batch(4).to(dtype)
    apply(fix)
    model(x)
    alias = model[2].weight.data
    for _ in range(5):
        model(x)
    alias.neg_()
    assert error(model(x), plain_call(model, x)) < 0.15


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
@pytest.mark.parametrize(("fix", "dtype"), FIXES)
@torch.no_grad()
def test_a_model_that_is_rebuilt_gives_its_new_outputs(fix, dtype, change, apply):
    model, x = network().to(dtype), batch(4).to(dtype)
    apply(fix)
    for _ in range(6):
        model(x)
    change(model, network().to(dtype))
    for _ in range(3):
        assert error(model(x), plain_call(model, x)) < 0.15


@torch.no_grad()
def test_a_call_that_runs_out_of_memory_beside_the_copies_is_made_without_them(apply):
    class Tight(nn.Linear):
        def forward(self, x):
            if len(x) > 4 and self.weight.dtype == torch.bfloat16:
                raise torch.cuda.OutOfMemoryError
            return super().forward(x)

    model = Tight(128, 8, device=DEVICE)
    apply("bf16")
    for rows in [4] * 6 + [5]:
        output = model(x := batch(rows).float())
    assert torch.equal(output, plain_call(model, x))
    assert "from step 7: the job needs the memory" in apply.said


class Tallying(nn.Linear):
    def __init__(self, write, from_call):
        super().__init__(128, 8, device=DEVICE)
        self.register_buffer("tally", torch.full((8,), 0.001, device=DEVICE))
        self.write, self.calls_left = write, from_call

    def forward(self, x):
        self.calls_left -= 1
        if self.calls_left <= 0:
            self.write(self)
        return super().forward(x) + self.tally


@pytest.mark.parametrize("from_call", [1, 11])  # which an audit sees, and which none does
@pytest.mark.parametrize(
    "write",
    [
        lambda model: model.tally[:4].add_(1),
        lambda model: model.tally.data.add_(1),
        lambda model: setattr(model.tally, "data", model.tally + 1),
        lambda model: setattr(model, "tally", model.tally + 1),
        lambda model: model.bias.data.mul_(2),
    ],
)
@torch.no_grad()
def test_what_a_call_writes_in_bf16_is_kept(write, from_call, apply):
    def job():
        model = Tallying(write, from_call)
        return [model(batch(4).float()) for _ in range(14)][-1], model.state_dict()

    apply.compare("bf16", job, rtol=0.01, atol=0.002)
    assert f"going on without bf16 for Tallying, from step {from_call}:" in apply.said


@torch.no_grad()
def test_batch_norm_keeps_the_statistics_that_it_gathers(apply):
    model = nn.Sequential(nn.Linear(128, 8), nn.BatchNorm1d(8, momentum=1)).to(DEVICE).eval()
    untouched, x = copy.deepcopy(model), 1 + batch(32).float()
    apply("bf16")
    for trains in (False, True, False):
        model.train(trains)
        assert error(model(x), plain_call(untouched.train(trains), x)) < 0.1
    torch.testing.assert_close(model.state_dict(), untouched.state_dict())
