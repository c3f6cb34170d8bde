"""The appliers that stand in for linear layers, held against the layers that they replace."""

import functools
import pickle

import pytest
import torch
from devices import DEVICE, needs_gpu
from hooks.appliers import fp8, pad_matrices
from in_force import plain_call


@pytest.fixture(autouse=True)
def small_fp8(monkeypatch):
    monkeypatch.setattr(fp8, "SHORTEST_SIDE", 64)


def network(width=128):
    layers = torch.nn.Linear(width, 192), torch.nn.GELU(), torch.nn.Linear(192, 64, bias=False)
    return torch.nn.Sequential(*layers).to(DEVICE, torch.bfloat16)


def batch(*shape):
    return torch.randn(*shape, 128, device=DEVICE, dtype=torch.bfloat16)


def error(got, expected):
    assert got.shape == expected.shape
    return ((got - expected).float().norm() / expected.float().norm()).item()


@pytest.mark.parametrize(("fix", "rows", "most"), [("int4-weights", 3, 0.15), ("fp8", 40, 0.08)])
@torch.no_grad()
def test_inference_is_near_and_follows_new_weights_and_copies_are_exact(fix, rows, most, apply):
    model, x = network(), batch(2, rows)
    expected = model(x)
    apply(fix)
    for _ in range(6):
        assert 0.01 < error(model(x), expected) < most
    assert torch.equal(plain_call(pickle.loads(pickle.dumps(model)), x), expected)
    other = network()
    model.load_state_dict(other.state_dict())
    assert 0.01 < error(model(x), plain_call(other, x)) < most


@torch.no_grad()
def test_a_prompt_keeps_the_exact_weights(apply):
    apply.compare("int4-weights", lambda: network()(batch(100)), rtol=0, atol=0)


def test_fp8_gives_gradients_near_those_of_autocast(apply):
    def job():
        model, x = network().float(), batch(4, 16).float()
        torch.optim.SGD(model.parameters())
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(x).float().square().sum()
        loss.backward()
        return [weight.grad for weight in model.parameters()]

    expected = job()
    apply.undo()
    apply("fp8")
    assert all(0.01 < error(*pair) < 0.15 for pair in zip(job(), expected, strict=True))


def test_padding_changes_no_result_or_gradient(monkeypatch, apply):
    monkeypatch.setattr(pad_matrices, "MIN_WEIGHTS", 1)
    monkeypatch.setattr(pad_matrices, "MIN_MULTIPLICATIONS", 1)
    shapes = []

    def job():
        layers = torch.nn.Linear(128, 75), torch.nn.Linear(75, 33, bias=False)
        model, x = torch.nn.Sequential(*layers).to(DEVICE), batch(4, 16).float()
        with torch.autocast(DEVICE, torch.bfloat16):
            model(x)
            with torch.profiler.profile(record_shapes=True) as run:
                result = model(x).view(-1)
        result.float().square().mean().backward()
        shapes.append({tuple(e.input_shapes[1]) for e in run.events() if e.name == "aten::linear"})
        return result, [weight.grad for weight in model.parameters()]

    apply.compare("pad-matrices", job, rtol=0.02, atol=0.01)
    assert shapes == [{(75, 128), (33, 75)}, {(80, 128), (40, 80)}]


@needs_gpu
@torch.no_grad()
def test_only_pruned_layers_run_sparse(apply):
    model, x = network(), batch(64)
    model[0].weight.view(-1, 4)[:, 1:3] = 0
    apply("sparse-2-4")
    model(x)
    with torch.profiler.profile() as run:
        assert error(model(x), plain_call(model, x)) < 0.01
    assert sum(event.name == "aten::_cslt_sparse_mm" for event in run.events()) == 1
    model[0].weight.fill_(1)
    assert torch.equal(model(x), plain_call(model, x))
    assert "some calls go without sparse-2-4" in apply.said


@pytest.mark.parametrize(
    ("fix", "trains"), [("int4-weights", False), ("fp8", False), ("fp8", True)]
)
def test_a_stand_in_compiles_with_no_break(fix, trains, apply, monkeypatch):
    whole = functools.partial(torch.compile, backend="eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda call, **_: whole(call))
    torch.compiler.reset()
    model, x = network().requires_grad_(trains), batch(64 if trains else 4)
    apply(f"{fix},compile")
    if trains:
        torch.optim.SGD(model.parameters())

    def step():
        with torch.set_grad_enabled(trains):
            output = model(x)
        if trains:
            output.sum().backward()
        return output

    assert 0.01 < error(step(), plain_call(model, x)) < 0.15
    assert apply.holds(fix, "compile")
