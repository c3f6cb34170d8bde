import os
import sys

import pytest

# Tests run side by side, and OpenMP's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def new_job():
    """The appliers remember for a whole process, and one fix declines where another is applied."""
    yield
    if ledger := sys.modules.get("hooks.appliers._ledger"):
        for record in (ledger._lines, ledger._models, ledger._reasons, ledger._failures):
            record.clear()
    if state := sys.modules.get("hooks.core.state"):
        state.trains = False


@pytest.fixture
def replays(monkeypatch):
    """The captures that were replayed: on a GPU, or else emulated."""
    import emulated_graphs
    import torch
    from hooks.appliers._graphs import capture, device

    if emulated_graphs.DEVICE == "cpu":
        monkeypatch.setattr(device, "holds", lambda _: True)
        monkeypatch.setattr(device, "free_bytes", lambda: 2**34)
        monkeypatch.setattr(device, "new_graph", emulated_graphs.Graph)
        monkeypatch.setattr(device, "capturing", emulated_graphs.capturing)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", emulated_graphs.is_capturing)
    made, replay = [], capture.Capture.replay
    monkeypatch.setattr(capture.Capture, "replay", lambda *a: (made.append(a[0]), replay(*a))[1])
    return made
