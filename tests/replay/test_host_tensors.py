"""Tensors that come from the host, with no wait for the GPU and no end to the stretch."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
from comparing import needs_gpu, replayed_share
from test_applier import WITH_ENGINE, run

pytestmark = needs_gpu

MOVES = {
    "to": lambda x, host: x + host.to("cuda"),
    "unblocked": lambda x, host: x + host.to("cuda", non_blocking=True),
    "pinned": lambda x, host: x + host.pin_memory().cuda(),
    "converted": lambda x, host: x + (host.double() / 3).to("cuda", torch.float32),
    "strided": lambda x, host: x + host.t().cuda() + host[:, :1].expand(8, 8).cuda(),
    "from a list": lambda x, host: x + torch.tensor(host.tolist(), device="cuda"),
    "copy": lambda x, host: x + x.clone().copy_(host[0].double()),
    "indices": lambda x, host: x[torch.arange(8)[:, None], host.argsort()],
    "numpy indices": lambda x, host: x[np.argsort(host[0].numpy())],
    "put": lambda x, host: x.index_put((host[0].argsort()[:3],), torch.tensor(2.0)),
    "mask": lambda x, _: x.index_put((x > 0.5,), torch.tensor(2.0)),
}


@contextlib.contextmanager
def no_syncs():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(0)


def keep_gpu_busy():
    """By ATen's ops alone, for some tenths of a second."""
    x = torch.ones(8192, 8192, device="cuda")
    for _ in range(12):
        x = x @ x
    return x


@pytest.mark.parametrize("how", MOVES)
def test_the_host_may_overwrite_its_tensor_at_once(engine, how):
    def job():
        weight, host = torch.randn(8, 8, device="cuda", requires_grad=True), torch.empty(8, 8)
        seen = []
        for _ in range(60):
            x = MOVES[how]((weight * 2).sin(), host.normal_())
            host.zero_()
            (x.tanh() * 3).sum().backward()
            with torch.no_grad():
                weight -= 0.01 * weight.grad
            weight.grad = None
            seen += [x.detach(), x.stride()]
        return seen

    planned = engine.tally().planned_passes
    assert replayed_share(engine, job) > 0.7
    assert engine.tally().planned_passes > planned + 30


def test_no_move_syncs(engine):
    """In a process of its own, since no wait is put off once an address has been given away."""
    script = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_host_tensors import MOVES, no_syncs
weight = torch.randn(8, 8, device="cuda", requires_grad=True)
with no_syncs():
    for move in MOVES.values():
        for _ in range(20):
            move(weight * 2, torch.randn(8, 8)).sum().backward()
"""
    run(WITH_ENGINE + script)


def test_many_uploads_go_round_the_ring(engine):
    def job():
        total, host = keep_gpu_busy()[0, :1].isnan().float(), torch.empty(300_000)
        for step in range(400):
            total = (total + host.fill_(step).cuda()).sqrt() * 2
        return total

    assert replayed_share(engine, job) > 0.1


@pytest.mark.usefixtures("engine")
def test_another_stream_finds_an_upload_done():
    host, side = torch.arange(1000.0), torch.cuda.Stream()
    (host.cuda() + 1).sum().item()
    with torch.cuda.stream(side):
        torch.ones(1000, device="cuda").sum().item()
    keep_gpu_busy()[0, 0].item()
    keep_gpu_busy()
    uploaded = host.cuda()
    torch.cuda.set_stream(side)
    try:
        assert uploaded.sum().item() == host.sum().item()
    finally:
        torch.cuda.set_stream(torch.cuda.default_stream())


@pytest.mark.usefixtures("engine")
def test_an_upload_still_waits_for_a_download_in_flight():
    landed, values = torch.zeros(1000).pin_memory(), torch.ones(1000, device="cuda")
    values.sum().item()
    keep_gpu_busy()
    landed.copy_(values, non_blocking=True)
    torch.zeros(1).cuda()
    assert landed.sum() == 1000


@pytest.mark.usefixtures("engine")
def test_indices_that_do_not_broadcast_get_pytorchs_error():
    with pytest.raises(IndexError, match="could not be broadcast"):
        torch.ones(4, 4, device="cuda")[torch.arange(2), torch.arange(3)]
