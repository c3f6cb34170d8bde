"""Ordinary training and inference, each with a habit that a graph could get wrong."""

import copy
import io
import os

import pytest
import torch
import torch.nn.functional as F
from comparing import DEVICE, needs_gpu, replayed_share
from torch import nn
from torch.utils.checkpoint import checkpoint


def mlp(width=32):
    return nn.Sequential(nn.Linear(8, width), nn.GELU(), nn.Linear(width, 1)).to(DEVICE)


def train(model, loss_of=None, steps=60, after_step=None, shape=(16, 8)):
    """With no sync, and with every loss kept."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    losses = []
    for step, x in enumerate(torch.randn(steps, *shape, device=DEVICE)):
        loss = loss_of(x, step) if loss_of else (model(x) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        if after_step:
            losses.append(after_step(step))
    return losses, model.state_dict()


def test_a_plain_loop_is_replayed(engine):
    assert replayed_share(engine, lambda: train(mlp(), steps=300)) > 0.9


def test_a_transformer_with_dropout(engine):
    def job():
        layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True)
        model = nn.TransformerEncoder(layer, 3).to(DEVICE)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return train(model, shape=(4, 6, 16))

    assert replayed_share(engine, job) > 0.6


@needs_gpu
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_cudnns_recurrent_layers(engine, kind, dropout):
    def job():
        model = kind(16, 200, 2, dropout=dropout, bidirectional=kind is nn.GRU).to(DEVICE)

        def loss_of(x, step):
            if step == 70:
                torch.manual_seed(5)  # which restarts cuDNN's own generator
            return model(x[: 12 if step % 2 else 9])[0].square().mean()

        return train(model, loss_of, steps=100, shape=(12, 4, 16))

    assert replayed_share(engine, job) > 0.5


def test_common_ops_after_an_odd_shape_are_replayed(engine):
    def job():
        x, sums = torch.randn(400, device=DEVICE), []
        for step in range(600):
            y = x[: 1 + step * 7 % 300].sin().sum()
            for _ in range(20):
                y = y.cos() + 1
            sums.append(y.item())
        return sums

    assert replayed_share(engine, job) > 0.85


def test_convolutions_and_running_statistics_under_autocast(engine):
    def job():
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 1, 3))
        model.to(DEVICE, memory_format=torch.channels_last)

        def loss_of(x, step):
            model.train(step % 10 < 8)
            with torch.autocast(DEVICE, torch.bfloat16):
                return model(x).float().square().mean()

        return train(model, loss_of, shape=(4, 3, 8, 8))

    assert replayed_share(engine, job) > 0.5


def test_large_layers_of_one_shape_each_use_their_own_weights(engine):
    def job():
        layers = [nn.Linear(300, 300, device=DEVICE) for _ in range(4)]
        x, sums = torch.randn(8, 300, device=DEVICE), []
        with torch.inference_mode():
            for layer in layers * 30:
                x = layer(x).tanh() + 1
                sums.append(x.sum().item())
        return sums

    assert replayed_share(engine, job) > 0.5


def test_large_results_are_written_in_place(engine):
    def job():
        x, sums = torch.randn(1200, 1200, device=DEVICE), []
        for _ in range(40):
            y, z = (x + 1).neg(), x * 2
            sums.append(y.sum().item() + z.sum().item())
            x.mul_(0.9)
            del y, z
        return sums

    assert replayed_share(engine, job) > 0.3


def test_a_weight_that_changes_at_each_step(engine):
    def job():
        model = mlp()
        return train(model, lambda x, step: model(x).abs().mean() * (1 + step / 7), steps=100)

    assert replayed_share(engine, job) > 0.5


def test_hooks_checkpoints_and_a_gradient_penalty(engine):
    def job():
        model, norms = mlp(), []
        model[0].weight.register_hook(lambda gradient: norms.append(gradient.norm()))

        def loss_of(x, step):
            y = checkpoint(model, x.requires_grad_(), use_reentrant=False)
            if step % 8 < 7:
                return y.square().mean()
            return torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().mean()

        return train(model, lambda x, step: loss_of(x.clone(), step), steps=100), norms

    assert replayed_share(engine, job) > 0.5


def test_the_generator_is_where_it_would_be(engine):
    generator = torch.cuda if DEVICE == "cuda" else torch

    def job():
        x, seen = torch.ones(64, device=DEVICE), []
        for step in range(60):
            x = (x + torch.rand_like(x)).sin() + F.dropout(x, 0.5).cos()
            if step % 10 == 9:
                seen.append(generator.get_rng_state())
            if step % 20 == 19:
                generator.set_rng_state(seen[0])
            if step == 45:
                torch.manual_seed(7)
        return x, seen

    assert replayed_share(engine, job) > 0


def test_settings_change_in_the_middle_of_a_stretch(engine):
    def job():
        x, results = torch.randn(64, 64, device=DEVICE), []
        for step in range(60):
            counts = torch.arange(5, device=DEVICE)
            results += [counts / 3, x @ x]
            torch.set_default_dtype(torch.float64 if step % 2 else torch.float32)
            torch.backends.cuda.matmul.allow_tf32 = step % 3 == 0
            results += [(counts + 1) / 3, x @ x]
        torch.set_default_dtype(torch.float32)
        torch.backends.cuda.matmul.allow_tf32 = False
        return results

    assert replayed_share(engine, job) > 0.3


def test_a_storage_is_freed_while_it_is_owed_to(engine):
    def job():
        x, sums = torch.randn(256, device=DEVICE), []
        for _ in range(20):
            full = x.repeat(4).clone()
            sums.append(full.sin().sum())
            full.untyped_storage().resize_(0)
            x = x + torch.full_like(full, 0.5)[:256]
        return sums

    assert replayed_share(engine, job) > 0.3


@pytest.mark.parametrize("export", [torch.Tensor.__dlpack__, lambda x: x.data_ptr()])
def test_ops_on_an_exported_tensor_run_eagerly(engine, export):
    def job():
        x = torch.zeros(8, device=DEVICE)
        export(x)
        for _ in range(200):
            x.add_(1).mul_(0.5).sin_()
        return x

    assert replayed_share(engine, job) == 0


def test_copying_and_saving_a_model_leaves_it_replayed(engine):
    def job():
        model = mlp()

        def after_step(step):
            if step == 20:
                engine.settle()
                torch.save(model.state_dict(), io.BytesIO())
                return copy.deepcopy(model).state_dict()
            return None

        return train(model, steps=300, after_step=after_step)

    assert replayed_share(engine, job) > 0.85


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_leaves_the_owed_work_to_its_parent(engine):
    def after_step(step):
        if step == 30:
            if (child := os.fork()) == 0:
                os._exit(int(torch.ones(3).sum()))
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return None

    assert replayed_share(engine, lambda: train(mlp(), after_step=after_step)) > 0.5


def test_a_compiled_part_between_replayed_ones(engine):
    def job():
        model = mlp()
        backend = "inductor" if DEVICE == "cuda" else "aot_eager"
        middle = torch.compile(lambda y: (y.sin() @ y.t()).tanh() @ y, backend=backend)
        return train(model, lambda x, _: middle(model(x)).square().mean(), steps=100)

    assert replayed_share(engine, job) > 0.4


def test_the_line_that_breaks_replays_is_named(engine):
    x = torch.ones(4, device=DEVICE)
    for step in range(3000):
        x = x.clamp(max=step + 0.5)
    line = test_the_line_that_breaks_replays_is_named.__code__.co_firstlineno + 3
    assert engine.tally().unreplayed_by_line[f"{__file__}:{line}"] > 2800
