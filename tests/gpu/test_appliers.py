"""The appliers that need a GPU, held against the same loop with none."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/ridgeline"))
from hooks.appliers import _ledger as ledger
from hooks.appliers import cuda_graphs as graphs
from hooks.appliers import prefetch
from hooks.trial.syncs import noting_syncs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Net(nn.Module):
    def __init__(self, after=lambda x: x):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Tanh())
        self.unused = nn.Linear(16, 16)
        self.after = after

    def forward(self, x):
        hidden = self.after(self.body(x))
        return {"loss": hidden.square().mean(), "other": self.unused(hidden)}


def accumulating(call, optimizer, x):
    for half in x.chunk(2):
        call(half)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()


def clearing_late(call, optimizer, x):
    loss = call(x)["loss"]
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()


def calling_twice(call, optimizer, x):
    (call(x)["loss"] + call(x.flip(1))["loss"]).backward()
    optimizer.step()
    optimizer.zero_grad()


def train_both_ways(model, loop):
    twin = copy.deepcopy(model)
    for net, call in ((model, graphs.GraphedCall(model, model)), (twin, twin)):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(net.parameters(), 0.1, weight_decay=0.1)
        for _ in range(10):
            loop(call, optimizer, torch.randn(8, 16, device="cuda"))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    return id(model) in ledger._models["cuda-graphs"]


@pytest.fixture(autouse=True)
def _fresh_ledger():
    ledger._models.clear()


@pytest.mark.parametrize("loop", [accumulating, clearing_late, calling_twice])
def test_graphs_leave_training_as_it_was(loop):
    assert train_both_ways(Net().cuda(), loop)


def test_a_model_that_syncs_is_left_eager():
    assert not train_both_ways(Net(lambda x: x / x.max().item()).cuda(), accumulating)


@torch.inference_mode()
def test_a_replay_leaves_earlier_outputs_alone():
    model = Net().cuda().eval()
    call, inputs = graphs.GraphedCall(model, model), torch.randn(8, 4, 16, device="cuda")
    torch.testing.assert_close([call(x) for x in inputs], [model(x) for x in inputs])
    assert id(model) in ledger._models["cuda-graphs"]


def test_a_buffer_may_be_overwritten_as_soon_as_it_is_uploaded():
    prefetch.install(0)
    busy, host, uploaded = torch.randn(4096, 4096, device="cuda"), torch.empty(2**22), []
    with noting_syncs(syncs := []):
        for value in range(5):
            busy @ busy
            uploaded.append(host.fill_(value).to("cuda"))
    assert [x.unique().tolist() for x in uploaded] == [[value] for value in range(5)]
    assert not syncs


def test_a_sync_is_found_with_its_line():
    x = torch.ones((), device="cuda")
    with noting_syncs(syncs := []):
        x.item()
    assert [place.endswith("x.item()") and __file__ in place for place in syncs] == [True]
