"""The applier of gpu-data, held against torchvision's own loader: on a GPU, or else on the CPU."""

import numpy as np
import pytest
import torch
from hooks.appliers import gpu_data
from hooks.core import state
from hooks.core.patches import Patches
from hooks.trial.seeds import _own_stream
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CROPPING = [transforms.RandomCrop(8, padding=2), transforms.RandomHorizontalFlip()]


@pytest.fixture
def apply(monkeypatch):
    torch.zeros(1, device=DEVICE)
    monkeypatch.setattr(gpu_data, "lasting", patches := Patches())
    yield lambda: gpu_data.install(0)
    patches.undo()


def pictures(steps, count=40):
    dataset = object.__new__(datasets.CIFAR10)
    dataset.data = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    dataset.targets, dataset.target_transform = list(range(count)), None
    last = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
    dataset.transform = transforms.Compose([*steps, *last])
    return dataset


def epoch(loader):
    return [[part.to(DEVICE) for part in batch] for batch in loader]


@pytest.mark.parametrize(
    "dataset",
    [
        pictures([]),
        Subset(pictures([transforms.Resize(12), transforms.CenterCrop(10)]), range(3, 40)),
        TensorDataset(torch.randn(40, 3), torch.arange(40)),
    ],
)
def test_the_batches_are_the_loaders_own(dataset, apply):
    loader = DataLoader(dataset, 6)
    expected = epoch(loader)
    apply()
    assert isinstance(iter(loader), gpu_data._ResidentIter)
    for _ in range(2):
        torch.testing.assert_close(epoch(loader), expected, rtol=0, atol=2.1 / 255)


def test_with_the_same_seeds_the_augmentations_are_torchvisions(apply, monkeypatch):
    dataset = pictures(CROPPING)
    with _own_stream(1):
        expected = torch.stack([dataset[index][0] for index in range(40)])
    apply()
    monkeypatch.setattr(state, "batch_seeding", lambda _: _own_stream(1))
    torch.testing.assert_close(epoch(DataLoader(dataset, 40))[0][0].cpu(), expected)


def test_each_picture_gets_a_draw_of_its_own(apply):
    apply()
    same = Subset(pictures(CROPPING), [0] * 4000)
    made = torch.cat([batch[0] for batch in epoch(DataLoader(same, 100))])
    counts = made.flatten(1).unique(dim=0, return_counts=True)[1]
    assert (len(counts), counts.min() > 40) == (5 * 5 * 2, True)


def test_an_unknown_transform_keeps_the_loader_as_it_is(apply):
    apply()
    loader = DataLoader(pictures([transforms.RandomRotation(10)]), 6)
    assert not isinstance(iter(loader), gpu_data._ResidentIter)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_only_what_the_script_moves_stays_on_the_gpu(apply):
    apply()
    for x, y in DataLoader(pictures([]), 4):
        x.view(4, -1).cuda(), y.cuda(), y.numpy()
    assert (x.is_cuda, y.is_cuda) == (True, False)
