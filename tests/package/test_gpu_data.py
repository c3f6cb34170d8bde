"""The applier of gpu-data, held against torchvision's own loader: on a GPU, or else on the CPU."""

import copy

import numpy as np
import pytest
import torch
from devices import DEVICE, needs_gpu
from hooks.batching import pixels
from hooks.core import state
from hooks.core.patches import Patches
from hooks.loading.deferred import Deferred
from hooks.trial import seeds
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms

CROPPING = [transforms.RandomCrop(8, padding=2), transforms.RandomHorizontalFlip()]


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
    apply("gpu-data")
    for _ in range(2):
        torch.testing.assert_close(epoch(loader), expected, rtol=0, atol=2.1 / 255)
    assert apply.holds("gpu-data")


def test_with_the_same_seeds_the_augmentations_are_torchvisions(apply, monkeypatch):
    dataset = pictures(CROPPING)
    with seeds._own_stream(1):
        expected = torch.stack([dataset[index][0] for index in range(40)])
    apply("gpu-data")
    monkeypatch.setattr(state, "batch_seeding", None)  # so that it is put back
    monkeypatch.setattr(seeds, "lasting", patches := Patches())
    seeds.pin()
    state.batch_seeding = lambda _: seeds._own_stream(1)
    try:
        torch.testing.assert_close(epoch(DataLoader(dataset, 40))[0][0].cpu(), expected)
    finally:
        patches.undo()
    assert apply.holds("gpu-data")


def test_each_picture_gets_a_draw_of_its_own(apply):
    apply("gpu-data")
    same = Subset(pictures(CROPPING), [0] * 4000)
    made = torch.cat([batch[0] for batch in epoch(DataLoader(same, 100))])
    counts = made.flatten(1).unique(dim=0, return_counts=True)[1]
    assert (len(counts), counts.min() > 40) == (5 * 5 * 2, True)


def test_an_unknown_transform_keeps_the_loader_as_it_is(apply):
    apply("gpu-data")
    epoch(DataLoader(pictures([transforms.RandomPosterize(3)]), 6))
    assert not apply.has("gpu-data")


@pytest.mark.parametrize(
    "labels", [[0.5] * 40, np.ones(40, np.int32), torch.rand(40, 3), np.ones((40, 2), np.float32)]
)
def test_targets_keep_their_type(labels, apply):
    dataset = pictures([])
    dataset.targets = labels
    apply.compare("gpu-data", lambda: epoch(DataLoader(dataset, 6)))
    assert apply.holds("gpu-data")


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 1])  # of which the second sees a change only next epoch
def test_a_change_arrives_when_it_would_alone(workers, apply):
    def job():
        dataset, seen = pictures([]), []
        loader = DataLoader(dataset, 4, shuffle=True, num_workers=workers)
        for _ in range(2):
            for batch in loader:
                seen.append(batch)
                dataset.data[:, len(seen) % 8] //= 2
                dataset.targets[len(seen)] = -1
                dataset.transform.transforms[-1].mean[0] += 0.01
        return [[part.to(DEVICE) for part in batch] for batch in seen], torch.rand(1)

    apply.compare("gpu-data", job)
    assert apply.holds("gpu-data")


def test_a_batch_that_is_not_the_datasets_own_is_never_handed_over(apply, monkeypatch):
    monkeypatch.setattr(pixels, "normalise", lambda images, *_: images)
    apply.compare("gpu-data", lambda: epoch(DataLoader(pictures([]), 6)))
    assert "going on without gpu-data for DataLoader, from step 1: the batch[0]" in apply.said


def on_host(x):
    x[0] = 0
    x.view(len(x), -1)[:, :3] += 1
    return x, torch.tensor(x.numpy()), torch.autograd.Variable(x), copy.deepcopy(x), x.sum().item()


def through_views(x):
    flat, joined = x.view(4, -1).float(), torch.cat([x, x.reshape(4, 3, 2)])
    early = flat.to(DEVICE, torch.float64)
    flat.unsqueeze(0)[0, 0] += 1
    return early, x.to(DEVICE), flat.to(DEVICE), joined.to(DEVICE)


@pytest.mark.parametrize(
    "use", [on_host, through_views, lambda x: (x.to(DEVICE).zero_(), x + 0, x.to(DEVICE))]
)
def test_a_deferred_batch_behaves_as_a_tensor_on_the_host(use):
    values = torch.rand(4, 3, 2)
    deferred = Deferred.of(values.shape, values.dtype, lambda device: values.to(device, copy=True))
    assert (deferred.shape, deferred.is_cuda, deferred._on_host) == (values.shape, False, None)
    torch.testing.assert_close(use(deferred), use(values.clone()))


@needs_gpu
def test_pictures_are_transformed_on_the_gpu_that_they_are_moved_to(apply):
    apply("gpu-data")
    x, y = next(iter(DataLoader(pictures(CROPPING), 4, pin_memory=True)))
    assert torch.cat([x, x]).view(8, -1).to(DEVICE, torch.half).shape == (8, 192)
    assert (x.cuda().is_cuda, x.is_cuda, x._on_host, type(y)) == (True, False, None, torch.Tensor)
    torch.testing.assert_close(x.cuda().cpu(), x + 0)
