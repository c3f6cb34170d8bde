"""Runs a job with the engine and without it, on the GPU if there is one."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


def bits(outcome):
    """The shape and bytes of each tensor, and any other value as it is."""

    def of(value):
        if not isinstance(value, torch.Tensor):
            return repr(value)
        dense = value.detach().to_dense().resolve_conj().resolve_neg().cpu()
        flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1))
        return value.shape, value.dtype, flat.view(torch.uint8).numpy().tobytes()

    return [of(value) for value in tree_leaves(outcome)]


def outcome_of(engine, job):
    torch.manual_seed(0)
    outcome = job()
    engine.settle()  # on the CPU, nothing trips when the data is read
    with engine.paused():
        return bits(outcome)


def replayed_share(engine, job):
    """Checks that the job ends bit for bit as it does eagerly."""
    with engine.paused():
        expected = outcome_of(engine, job)
    before = engine.tally()
    found = outcome_of(engine, job)
    after = engine.tally()
    assert len(found) == len(expected)
    assert [place for place, value in enumerate(found) if value != expected[place]] == []
    return (after.replayed - before.replayed) / (after.ops - before.ops)
