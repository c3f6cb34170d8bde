"""The hooks on copies and syncs, which need a GPU."""

import pytest
import torch
from hooks.appliers import prefetch
from hooks.trial.syncs import noting_syncs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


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
