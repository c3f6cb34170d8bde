"""The hooks on copies and syncs, which need a GPU."""

import pytest
import torch
from devices import needs_gpu
from hooks.trial.syncs import noting_syncs
from torch.utils.data import DataLoader

pytestmark = needs_gpu


def keep_busy():
    torch.cuda._sleep(20_000_000)


@pytest.mark.parametrize(("fix", "size"), [("prefetch", 2**22), ("pinned", 2**14), ("pinned", 1)])
def test_a_buffer_may_be_overwritten_as_soon_as_it_is_uploaded(fix, size, apply):
    apply(fix)
    host, uploaded = torch.empty(size), [torch.ones(1, device="cuda")]
    with noting_syncs(syncs := []):
        for value in range(2, 6):
            keep_busy()
            uploaded.append(host.fill_(value).to("cuda"))
    assert [x.unique().tolist() for x in uploaded] == [[value] for value in range(1, 6)]
    assert not syncs


@pytest.mark.parametrize("fix", ["pinned", "prefetch"])
def test_a_collate_function_may_reuse_a_pinned_buffer(fix, apply):
    staging = torch.empty(2**20, pin_memory=True)

    def job():
        loader = DataLoader(range(8), collate_fn=lambda items: staging.fill_(items[0]))
        return [(keep_busy(), x.cuda())[1].mean() for x in loader]

    apply.compare(fix, job)
    assert apply.holds(fix)


@pytest.mark.parametrize("size", [2**20, 8])
def test_an_upload_may_be_used_on_any_stream(size, apply):
    def job():
        side, sums = torch.cuda.Stream(), []
        for value in range(5):
            keep_busy()
            x = torch.full((size,), value).cuda()
            with torch.cuda.stream(side):
                sums.append(x.sum().item())
        return sums

    apply.compare("pinned", job)
    assert apply.holds("pinned")


def test_a_download_that_is_under_way_may_be_uploaded_again(apply):
    def job():
        x = torch.arange(2**20, device="cuda") + torch.randint(99, (), device="cuda")
        keep_busy()
        return x.to("cpu", non_blocking=True).cuda()

    apply("pinned")
    torch.manual_seed(5)
    found = job()
    assert torch.equal(found - found[0], torch.arange(2**20, device="cuda"))


def test_a_sync_is_found_with_its_line():
    x = torch.ones((), device="cuda")
    with noting_syncs(syncs := []):
        x.item()
    assert [place.endswith("x.item()") and __file__ in place for place in syncs] == [True]
