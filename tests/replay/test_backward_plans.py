"""A backward pass that recurs is not dispatched again, and whatever changes late is followed."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from comparing import DEVICE, replayed_share
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS, LATE = 30, 20
pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="plans need PyTorch 2.7")


def planned_passes(engine, job):
    before = engine.tally().planned_passes
    replayed_share(engine, job)
    return engine.tally().planned_passes - before


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


class Loop:
    """Each public method is one step, which does something else once `is_late`."""

    def __init__(self):
        self.first, self.second = (nn.Linear(6, 6, device=DEVICE) for _ in range(2))
        self.weights = [*self.first.parameters(), *self.second.parameters()]
        self.seen = []

    def _loss(self, between=torch.tanh):
        return self.second(between(self.first(self.x))).square().mean()

    def saved_scalar(self):
        self._loss(lambda y: F.leaky_relu(y, 0.3 if self.is_late else 0.1)).backward()

    def saved_number(self):
        self._loss(lambda y: y * (3.0 if self.is_late else 2.0)).backward()

    def number_in_a_cpu_tensor(self):
        self._loss(lambda y: y / torch.tensor(3.0 if self.is_late else 2.0)).backward()

    def saved_size(self):
        self._loss(lambda y: y[1:4] if self.is_late else y[:3]).backward()

    def layout(self):
        self.x = self.x.t().contiguous().t() if self.is_late else self.x
        self._loss().backward()

    def shared_memory(self):
        self._loss(lambda y: y * (y if self.is_late else y.detach())).backward()

    def order_of_a_sum(self):
        def between(y):
            terms = {f: f(y) for f in (torch.sin, torch.cos, torch.exp)[:: 1 - 2 * self.is_late]}
            return terms[torch.sin] + terms[torch.cos] + terms[torch.exp]

        self._loss(between).backward()

    def frozen_weight(self):
        loss = self._loss()
        self.first.weight.requires_grad_(not self.is_late)
        loss.backward()

    def accumulation(self):
        for _ in range(3 if self.is_late else 2):
            self._loss().backward()
        self.seen.append(self.first.weight.grad._version)

    def kept_graph(self):
        loss = self._loss()
        loss.backward(retain_graph=True)
        (loss * 2).backward()
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()

    def given_gradient(self):
        gradients = torch.randn(2, 5, 6, device=DEVICE)
        self.first(self.x).backward(gradients[int(self.is_late)])

    def write_to_a_view(self):
        def between(y):
            y[:, :2].mul_(3 if self.is_late else 2).relu_()
            return y

        self._loss(between).backward()

    def tensor_hook(self):
        def between(y):
            if self.is_late:
                y.register_hook(torch.sign)
            return y.tanh()

        self._loss(between).backward()

    def hook_on_a_weight(self):
        if self.is_late:
            self.first.bias.register_post_accumulate_grad_hook(lambda _: self.seen.append("hook"))
        self._loss().backward()

    def retained_gradient(self):
        y = self.first(self.x)
        if self.is_late:
            y.retain_grad()
        y.tanh().sum().backward()
        self.seen.append(y.grad if self.is_late else None)

    def custom_function(self):
        self._loss(Twice.apply if self.is_late else torch.clone).backward()

    def saved_tensor_hooks(self):
        def unpack(tensor):
            self.seen.append("unpacked")
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(torch.round, unpack)
        with hooks if self.is_late else contextlib.nullcontext():
            self._loss().backward()

    def checkpointing(self):
        loss = checkpoint(self._loss, use_reentrant=False) if self.is_late else self._loss()
        loss.backward()

    def write_to_a_saved_tensor(self):
        y = self.first(self.x).exp()
        loss = y.sum()
        if self.is_late:
            y.add_(1)
        with pytest.raises(RuntimeError) if self.is_late else contextlib.nullcontext():
            loss.backward()

    def graph_of_the_gradient(self):
        self._loss().backward(create_graph=self.is_late)
        self.seen.append(self.first.weight.grad.requires_grad)

    def chosen_inputs(self):
        self._loss().backward(inputs=[self.first.bias] if self.is_late else None)

    def autocast(self):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.is_late):
            self._loss().backward()

    def eager_op(self):
        """A list this long is never owed."""
        self._loss(lambda y: torch.stack(y.repeat(40, 1).unbind()[::-1]).tanh()).backward()

    def shape_that_the_data_decides(self):
        def between(y):
            return y.masked_scatter(y > 0, y.tanh()) if self.is_late else y

        self._loss(between).backward()


def job_of(take_step):
    def job():
        loop = Loop()
        for step in range(STEPS):
            loop.is_late, loop.x = step >= LATE, torch.randn(5, 6, device=DEVICE)
            take_step(loop)
            loop.seen.append([weight.grad for weight in loop.weights])
            with torch.no_grad():
                for weight in loop.weights:
                    if weight.grad is not None:
                        weight -= 0.01 * weight.grad
                    weight.grad = None
        return loop.weights, loop.seen

    return job


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize("name", [name for name in vars(Loop) if not name.startswith("_")])
def test_a_late_change_is_followed(engine, name):
    assert planned_passes(engine, job_of(getattr(Loop, name))) >= LATE // 2


@pytest.mark.parametrize("layer", ["attention", "lstm", "embedding"])
def test_layers_whose_ops_may_be_eager(engine, layer):
    def job():
        model = {
            "attention": lambda: nn.TransformerEncoderLayer(32, 2, 32, dropout=0.2),
            "lstm": lambda: nn.LSTM(32, 32, 2),
            "embedding": lambda: nn.Embedding(50, 32),
        }[layer]().to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(STEPS):
            x = torch.randn(8, 4, 32, device=DEVICE)
            y = model(x.abs().long() if layer == "embedding" else x)
            optimizer.zero_grad()
            (y[0] if layer == "lstm" else y).sin().mean().backward()
            optimizer.step()
        return list(model.parameters())

    assert planned_passes(engine, job) >= LATE
