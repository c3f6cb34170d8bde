"""The appliers that stand in for linear layers, held against the layers that they replace."""

import copy
import pickle

import pytest
import torch
from devices import DEVICE
from hooks.appliers import _linears, fp8, int4_weights, pad_matrices, sparse_2_4
from hooks.core import state
from hooks.core.patches import Patches

on_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    patches = Patches()
    monkeypatch.setattr(_linears, "lasting", patches)
    monkeypatch.setattr(_linears, "_is_installed", False)
    monkeypatch.setattr(fp8, "SHORTEST_SIDE", 64)
    _linears.install(0)
    torch.manual_seed(0)
    yield
    patches.undo()


def network(width=128):
    layers = torch.nn.Linear(width, 192), torch.nn.GELU(), torch.nn.Linear(192, 64, bias=False)
    return torch.nn.Sequential(*layers).to(DEVICE, torch.bfloat16)


def batch(*shape):
    return torch.randn(*shape, 128, device=DEVICE, dtype=torch.bfloat16)


def error(got, expected):
    assert got.shape == expected.shape
    return ((got - expected).float().norm() / expected.float().norm()).item()


@pytest.mark.parametrize(("fix", "rows", "most"), [(int4_weights, 3, 0.15), (fp8, 40, 0.08)])
@torch.no_grad()
def test_inference_is_near_and_follows_new_weights_and_copies_are_exact(fix, rows, most):
    model, x = network(), batch(2, rows)
    untouched = copy.deepcopy(model)
    call = fix.wrap(model, model)
    for _ in range(6):
        assert 0.01 < error(call(x), untouched(x)) < most
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), untouched(x))
    other = network()
    model.load_state_dict(other.state_dict())
    assert 0.01 < error(call(x), other(x)) < most


@torch.no_grad()
def test_a_prompt_keeps_the_exact_weights():
    model, x = network(), batch(100)
    expected = model(x)
    assert torch.equal(int4_weights.wrap(model, model)(x), expected)


def test_fp8_gives_gradients_near_those_of_autocast():
    state.trains = True
    model, x = network().float(), batch(4, 16).float()
    untouched = copy.deepcopy(model)
    for call in fp8.wrap(model, model), untouched:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = call(x).float().square().sum()
        loss.backward()
    for weight, expected in zip(model.parameters(), untouched.parameters(), strict=True):
        assert 0.01 < error(weight.grad, expected.grad) < 0.15


def test_padding_changes_no_result_or_gradient(monkeypatch):
    monkeypatch.setattr(pad_matrices, "LEAST_WEIGHTS", 1)
    monkeypatch.setattr(pad_matrices, "LEAST_MULTIPLICATIONS", 1)
    layers = torch.nn.Linear(128, 75), torch.nn.Linear(75, 33, bias=False)
    model, x = torch.nn.Sequential(*layers).to(DEVICE), batch(4, 16).float()
    untouched, results = copy.deepcopy(model), []
    for call in pad_matrices.wrap(model, model), untouched:
        with (
            torch.autocast(DEVICE, torch.bfloat16),
            torch.profiler.profile(record_shapes=True) as run,
        ):
            result = call(x).view(-1)
        result.float().square().sum().backward()
        products = [event for event in run.events() if event.name == "aten::linear"]
        results.append((result, {tuple(event.input_shapes[1]) for event in products}))
    assert results[0][1] == {(80, 128), (40, 80)}
    assert error(results[0][0], results[1][0]) < 0.01
    for weight, expected in zip(model.parameters(), untouched.parameters(), strict=True):
        assert error(weight.grad, expected.grad) < 0.01


@on_gpu
@torch.no_grad()
def test_only_pruned_layers_run_sparse():
    model, x = network(), batch(64)
    model[0].weight.view(-1, 4)[:, 1:3] = 0
    expected = model(x)
    call = sparse_2_4.wrap(model, model)
    for _ in range(6):
        assert error(call(x), expected) < 0.01
    assert [hasattr(model[place], "_kernels") for place in (0, 2)] == [True, False]
    model[0].weight.fill_(1)
    with pytest.raises(RuntimeError, match="not pruned"):
        call(x)


@pytest.mark.parametrize(("fix", "trains"), [(int4_weights, False), (fp8, False), (fp8, True)])
def test_a_stand_in_compiles_with_no_break(fix, trains):
    state.trains = trains
    model, x = network().requires_grad_(trains), batch(64 if trains else 4)
    expected = fix.wrap(model, model)(x)
    assert not torch.equal(expected, copy.deepcopy(model)(x))
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(x), expected)
