"""A dataset's own code is run once for a whole batch, or else not at all."""

import collections
import random
import types

import numpy as np
import pytest
import torch
from devices import DEVICE
from hooks.appliers import _ledger as ledger
from hooks.batching import race
from hooks.batching.dice import Dice, OwnDice
from hooks.batching.makers import Maker, Source
from hooks.batching.sandbox import Sandbox
from hooks.batching.values import Numbers
from hooks.core.tensors import map_tensors
from hooks.trial.seeds import _own_stream
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import transforms as T
from torchvision.transforms import v2

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

GAIN = 2.0
SEEN = []


class Table(Dataset):
    def __init__(self, item):
        generator = np.random.default_rng(0)
        self.item, self.config = item, types.SimpleNamespace(width=4)
        self.real = generator.normal(size=(400, 6))
        self.tensor, self.mean = torch.from_numpy(self.real).float(), self.real.mean(0)
        self.labels, self.tokens = list(range(400)), np.arange(400, dtype=np.uint16)
        self.encoded = collections.UserDict(ids=[[n, n + 1] for n in range(400)])
        self.pairs = [(torch.full((2,), n), n / 2) for n in range(400)]
        self.images = generator.integers(0, 256, (400, 12, 10, 3), np.uint8)
        self.images[::2] = self.images[::2] // 4 + 100

    def __len__(self):
        return 40

    def __getitem__(self, index):
        if torch.is_tensor(index):
            index = index.tolist()
        return self.item(self, index)


class Indexed(Table):
    def __getitem__(self, index):
        return super().__getitem__(index), index


def passes(loader, after=lambda: None, count=1):
    seen = []
    for _ in range(count):
        for batch in loader:
            seen.append(map_tensors(lambda part: part.to(DEVICE), batch))
            after()
    return seen


def windows(self, i):
    chunk = torch.from_numpy(self.tokens[3 * i : 3 * i + self.config.width + 1].astype(np.int64))
    return chunk[:-1], chunk[1:]


ALIKE = {
    "rows": lambda self, i: (
        self.real[i],
        self.tensor[i, 1:],
        self.labels[i],
        self.tokens[i] * 1.0,
    ),
    "casts": lambda self, i: (
        torch.tensor(self.real[i], dtype=torch.float32),
        torch.LongTensor([self.labels[i]]),
        torch.tensor(float(self.tensor[i, 0])),
        int(self.real[i][2] * 9),
    ),
    "arithmetic": lambda self, i: GAIN * (self.real[-1 - i] - self.mean) / self.real[i // 2, 0],
    "reductions": lambda self, i: self.tensor[i] / self.tensor[i].abs().max() - self.tensor[0],
    "shapes": lambda self, i: (
        self.tensor[i].view(2, 3).t().unsqueeze(0),
        np.transpose(self.images[i], (2, 0, 1)).reshape(3, -1),
        torch.cat([self.tensor[i], self.tensor[i + 1]]),
    ),
    "windows": windows,
    "tokenized": lambda self, i: {key: torch.tensor(rows[i]) for key, rows in self.encoded.items()},
    "pairs": lambda self, i: self.pairs[self.labels[i]],
}


@pytest.mark.parametrize("item", ALIKE.values(), ids=ALIKE)
def test_code_that_treats_all_items_alike_is_run_once_for_a_batch(item, apply):
    apply.compare("gpu-data", lambda: passes(DataLoader(Indexed(item), 16, shuffle=True)))
    assert apply.holds("gpu-data")


def count(self, i):
    self.config.width += 1
    return i + self.config.width


def scale_in_place(self, i):
    row = self.tensor[i // 2]
    row *= 2
    return row + 0


def swallow(self, i):
    try:
        return 1.0 if i > 30 else 0.0
    except Exception:
        return 0.0


# Most are right for the first items if they are run only once, so no audit would tell.
UNALIKE = {
    "branch": lambda self, i: self.real[i] if i < 30 else -self.real[i],
    "random": lambda self, i: self.real[i] * (random.random() < 0.97),
    "counter": count,
    "list": lambda self, i: SEEN.append(i) or i,
    "in place": scale_in_place,
    "swallowed": swallow,
    "text": lambda self, i: len(f"{i}"),
    "scalars": lambda self, i: i == self.tensor[i, 0] * 0 + 33,
    "key": lambda self, i: {35: 1}.get(i, 0),
}


@pytest.mark.parametrize("item", UNALIKE.values(), ids=UNALIKE)
def test_any_other_code_is_run_for_each_item(item, apply):
    def job():
        random.seed(1), SEEN.clear()
        return passes(DataLoader(dataset := Table(item), 8)), dataset.tensor, list(SEEN)

    apply.compare("gpu-data", job, rtol=0, atol=0)
    assert not apply.has("gpu-data")
    assert apply.said == ""


def test_an_odd_batch_is_made_item_by_item_and_an_error_is_the_datasets_own(apply):
    def job():
        dataset, seen = Table(lambda self, i: 100 // (self.labels[i] - 37)), []
        dataset.labels[20] = 20.0
        with pytest.raises(ZeroDivisionError):
            seen.extend(DataLoader(dataset, 4))
        return seen

    assert len(apply.compare("gpu-data", job)) == 9
    assert apply.holds("gpu-data")


@pytest.mark.parametrize("hands_back", [False, True])
@pytest.mark.parametrize("persist", [False, True])
def test_a_loaders_own_workers_see_no_later_change(persist, hands_back, apply, monkeypatch):
    def job():
        def change():
            global GAIN
            GAIN += 1
            dataset.labels[:] = [label + 1 for label in dataset.labels]
            dataset.mean += 1

        monkeypatch.setitem(globals(), "GAIN", 2.0)
        dataset = Table(lambda self, i: self.real[i] * GAIN + self.mean + self.labels[i])
        del dataset.pairs, dataset.encoded
        loader = DataLoader(dataset, 8, num_workers=1, persistent_workers=persist)
        return passes(loader, change, 1 if hands_back else 2)

    monkeypatch.setattr(race, "JUDGED_BATCHES", 1)
    monkeypatch.setattr(race, "MIN_LOST_SHARE", -1e6)
    apply.compare("auto" if hands_back else "gpu-data", job)
    assert ledger.uses["gpu-data"]
    assert apply.has("gpu-data") != hands_back


def augmented(steps, *, grey=False):
    def item(self, i):
        image = Image.fromarray(self.images[i, :, :, 0] if grey else self.images[i])
        return [self.transform(image) for _ in range(2)]

    dataset = Table(item)
    dataset.transform = T.Compose(steps)
    return dataset


def augmentations(version):
    floats = [T.ToTensor()] if version is T else [v2.ToImage(), v2.ToDtype(torch.float32, True)]
    jitter = version.ColorJitter(0.8, 0.8, 0.8, 0.2)
    return {
        "crop": [version.RandomCrop((9, 8), (1, 2), padding_mode="reflect"), *floats],
        "resized crop": [version.RandomResizedCrop(7), version.RandomVerticalFlip(0.3), *floats],
        "central crop": [version.RandomResizedCrop(14, (0.9, 1), (1.1, 2)), *floats],
        "jitter": [version.RandomApply([jitter], 0.8), version.RandomGrayscale(0.2), *floats],
        "no hue": [version.ColorJitter(0.4, 0.4, 0.4), *floats],
        "rotation": [version.RandomRotation((-10, 70), fill=9), *floats],
        "affine": [version.RandomAffine(20, (0.2, 0.3), (0.7, 1.2), (-9, 20, 0, 9)), *floats],
        "erasing": [*floats, version.RandomErasing(0.7, (0.1, 0.9), value=2), T.Lambda(flattened)],
    }


def flattened(image):
    return 2 * torch.flatten(image) - 1


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("version", [T, v2])
@pytest.mark.parametrize("name", augmentations(T))
def test_with_the_same_draws_an_augmentation_is_torchvisions(name, version, grey):
    dataset = augmented(augmentations(version)[name], grey=grey)
    with _own_stream(0):
        expected = torch.stack(default_collate([dataset[index] for index in range(40)]))
    with _own_stream(0):
        views = Maker().make_as_items(Source(dataset, default_collate, {}), range(40)).batch
    errors = (torch.stack([view.to(DEVICE) for view in views]).cpu() - expected).abs()
    assert (errors > 1.5 / 255).float().mean() < 0.003


@pytest.mark.parametrize("name", augmentations(T))
def test_a_batchs_draws_are_distributed_as_torchvisions(name):
    def draws(count, dice):
        view = Sandbox(dice, {}).view(dataset)[Numbers(np.zeros(count, int))][0]
        return np.concatenate(view.recipe.draws, 1)

    torch.manual_seed(0)
    dataset = augmented(augmentations(T)[name])
    dataset.item = lambda self, i: [self.transform(Image.fromarray(self.images[i]))]
    theirs = np.concatenate([draws(1, OwnDice()) for _ in range(600)]).round(6)
    ours = draws(6000, Dice(6000, None)).round(6)
    for one, other in zip(np.sort(theirs.T), np.sort(ours.T), strict=True):
        shares = [np.searchsorted(x, one, "right") / len(x) for x in (one, other)]
        assert np.abs(np.subtract(*shares)).max() < 0.09  # Kolmogorov's bound at 0.03%


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("counts_nodes", [False, True])
def test_graphs_are_gathered_as_pytorch_geometric_does(counts_nodes, apply):
    geometric = pytest.importorskip("torch_geometric")

    def graph(nodes):
        edges = torch.randint(nodes, (2, nodes - 1))
        size = {"num_nodes": nodes} if counts_nodes else {"x": torch.randn(nodes, 3)}
        return geometric.data.Data(edge_index=edges, y=torch.tensor(nodes), **size)

    def job():
        dataset, seen = geometric.data.InMemoryDataset(), []
        dataset._data, dataset.slices = dataset.collate([graph(n % 7 + 1) for n in range(30)])
        loader = geometric.loader.DataLoader(dataset := dataset.shuffle()[3:], 8, shuffle=True)
        for epoch in range(3):
            for batch in loader:
                seen.append([batch.to_dict(), [one.to_dict() for one in batch.to_data_list()]])
                dataset._data.y += 1
            if epoch == 1:  # which the graphs that the dataset has cached do not see
                assert ledger.uses["gpu-data"] in (0, 8)
                dataset._data.y = -dataset._data.y
        return seen

    apply.compare("gpu-data", job, rtol=0, atol=0)
    assert "cached graphs are older" in ledger.reason_against("gpu-data")
