"""Clipping and updates from graphs, held against the same loop with none."""

import copy
import functools

import pytest
import torch
from emulated_graphs import DEVICE
from hooks.appliers import _ledger as ledger
from hooks.appliers import cuda_graphs
from hooks.appliers._graphs import updates
from hooks.core.patches import Patches
from torch import nn, optim

STEPS = 24
OPTIMIZERS = {
    "adamw": functools.partial(optim.AdamW, lr=0.01, fused=True),
    "fused-sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.9, fused=True),
    "sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    "adadelta": optim.Adadelta,
    "rmsprop": optim.RMSprop,
}


@pytest.fixture
def replayed(replays, monkeypatch):
    """The graph of each replay of clipping or an update."""
    found, replay, patches = [], updates._InPlaceGraphs.replay, Patches()

    def noting(*args):
        graph = replay(*args)
        found.extend([] if graph is None else [graph.graph])
        return graph

    monkeypatch.setattr(updates._InPlaceGraphs, "replay", noting)
    monkeypatch.setattr(ledger, "_lines", {})
    for make in optim.Adam, *OPTIMIZERS.values():  # or PyTorch would wrap our patch, for good
        make([nn.Parameter(torch.ones(1))])
    updates.install(patches)
    yield found
    patches.undo()


def plain_step(loss_of, optimizer, _number):
    optimizer.zero_grad()
    loss_of().backward()
    optimizer.step()


def train_both_ways(make_optimizer, step=plain_step):
    torch.manual_seed(0)
    twin = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).to(DEVICE)
    model, results = copy.deepcopy(twin), []
    for net, call in (twin, twin), (model, cuda_graphs.wrap(model, model)):
        optimizer, seen = make_optimizer(net.parameters()), []
        optimizer.register_step_post_hook(lambda *_, seen=seen: seen.append(True))
        torch.manual_seed(1)
        returned = [
            step(lambda call=call: call(torch.randn(4, 8).to(DEVICE)).square().sum(), optimizer, n)
            for n in range(STEPS)
        ]
        assert len(seen) == STEPS
        saved = optimizer.state_dict()
        results.append(((net.state_dict(), saved["state"], returned), saved["param_groups"]))
    (expected, expected_groups), (got, groups) = results
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5)
    assert groups == expected_groups


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_follows_its_schedule_and_saves_as_before(name, replayed):
    def scheduled(loss_of, optimizer, number):
        optimizer.param_groups[0]["lr"] *= 0.5 if number == STEPS // 2 else 1
        plain_step(loss_of, optimizer, number)

    train_both_ways(OPTIMIZERS[name], scheduled)
    assert len(replayed) >= STEPS - 8
    assert len(set(replayed)) == (1 if name in ("adamw", "fused-sgd") else 2)


def test_a_rate_that_moves_in_every_step_needs_one_capture(replayed):
    def decaying(loss_of, optimizer, number):
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + number)
        plain_step(loss_of, optimizer, number)

    train_both_ways(OPTIMIZERS["adamw"], decaying)
    assert (len(set(replayed)), len(replayed)) == (1, STEPS - 5)


def test_clipping_and_a_closure_give_what_they_gave(replayed):
    def clipping(loss_of, optimizer, _number):
        def closure():
            optimizer.zero_grad()
            loss_of().backward()
            return nn.utils.clip_grad_norm_(iter(optimizer.param_groups[0]["params"]), 0.5)

        return optimizer.step(closure)

    train_both_ways(OPTIMIZERS["sgd"], clipping)
    assert len(set(replayed)) == 2


def test_state_from_a_checkpoint_is_taken_up(replayed):
    def resuming(loss_of, optimizer, number):
        if number == STEPS // 2:
            saved = copy.deepcopy(optimizer.state_dict())
            saved["state"][0]["exp_avg"].zero_()
            optimizer.load_state_dict(saved)
        plain_step(loss_of, optimizer, number)

    train_both_ways(OPTIMIZERS["adamw"], resuming)
    assert len(set(replayed)) == 2


def test_an_optimiser_that_counts_on_the_host_stays_eager(replayed):
    train_both_ways(optim.Adam)
    assert not replayed


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_scaler_still_skips_the_steps_that_overflow(replayed):
    def scaling(loss_of, optimizer, number):
        scaler = vars(optimizer).setdefault("scaler", torch.amp.GradScaler())
        optimizer.zero_grad()
        scaler.scale(loss_of() * (torch.inf if number % 7 == 6 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()

    train_both_ways(OPTIMIZERS["adamw"], scaling)
    assert replayed
