import os

import pytest

# Tests run side by side, and OpenMP's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def replays(monkeypatch):
    """The captures that were replayed: on a GPU, or else emulated."""
    import emulated_graphs
    import torch
    from hooks.appliers import _ledger as ledger
    from hooks.appliers._graphs import capture, device

    if emulated_graphs.DEVICE == "cpu":
        monkeypatch.setattr(device, "holds", lambda _: True)
        monkeypatch.setattr(device, "free_bytes", lambda: 2**34)
        monkeypatch.setattr(device, "new_graph", emulated_graphs.Graph)
        monkeypatch.setattr(device, "capturing", emulated_graphs.capturing)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", emulated_graphs.is_capturing)
    ledger._failures.clear()
    made, replay = [], capture.Capture.replay
    monkeypatch.setattr(capture.Capture, "replay", lambda *a: (made.append(a[0]), replay(*a))[1])
    return made
