"""Under `workers` each batch is the one that the main process would make at that moment."""

import os
import random
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hooks.loading import file_reads
from torch.utils.data import DataLoader, Dataset, Sampler, TensorDataset
from torchvision.io import read_file as read_file_in_c

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SIZE = 600
GAIN = 1


class Items(Dataset):
    def __init__(self, item, data=None):
        self.item, self.data = item, data

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return self.item(self, index)


def passes(loader, after=lambda step: None, count=2):
    seen = []
    for _ in range(count):
        for batch in loader:
            seen.append(batch)
            after(len(seen))
    return seen


def later(change, dataset):
    """Once the workers are ahead."""
    time.sleep(0.05)
    change(dataset)


def set_global(_dataset):
    global GAIN
    GAIN += 1


def read_file(dataset, index):
    return index * int(dataset.data.read_text())


def read_in_c(dataset, index):
    return index * int(read_file_in_c(str(dataset.data)).sum())


def write_table(dataset):
    dataset.data.loc[300:, "y"] += 1


# What a dataset holds, how it reads that, and how the job changes it.
CHANGES = {
    "global": (lambda _: None, lambda _, i: i * GAIN, set_global),
    "long list": (
        lambda _: [0] * SIZE,
        lambda self, i: self.data[i],
        lambda self: self.data.__setitem__(slice(100, None), [self.data[-1] + 1] * 500),
    ),
    "deep in a list": (
        lambda _: [{"tags": [i]} for i in range(SIZE)],
        lambda self, i: sum(self.data[i]["tags"]),
        lambda self: [row["tags"].append(1) for row in self.data],
    ),
    "all of a list": (
        lambda _: [0] * SIZE,
        lambda self, _: sum(self.data),
        lambda self: self.data.append(1),
    ),
    "dict": (
        lambda _: dict.fromkeys(range(-SIZE, 0), 0),
        lambda self, i: self.data.get(i, 0),
        lambda self: self.data.update(dict.fromkeys(range(SIZE), len(self.data))),
    ),
    "array": (
        lambda _: np.zeros((SIZE, 256)),
        lambda self, i: self.data[i, 200:].copy(),
        lambda self: self.data.__iadd__(1),
    ),
    "tensor, by NumPy": (
        lambda _: torch.zeros(SIZE, 256),
        lambda self, i: self.data[i],
        lambda self: self.data.numpy().__iadd__(1),
    ),
    "table": (
        lambda _: pd.DataFrame({"name": ["a"] * SIZE, "y": 0}),
        lambda self, i: int(self.data.loc[i, "y"]),
        write_table,
    ),
    "file": (
        lambda path: (path.write_text("1"), path)[1],
        read_file,
        lambda self: self.data.write_text(self.data.read_text() + "0"),
    ),
    "file, by C code": (
        lambda path: (path.write_text("1"), path)[1],
        read_in_c,
        lambda self: self.data.write_text(self.data.read_text() + "0"),
    ),
    "whether there is a file": (
        lambda path: (path.unlink(missing_ok=True), path)[1],
        lambda self, i: i * os.path.exists(self.data),
        lambda self: self.data.unlink() if self.data.exists() else self.data.touch(),
    ),
}


@pytest.mark.parametrize(("data", "item", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_arrives_with_the_very_next_batch(data, item, change, apply, tmp_path):
    def job():
        global GAIN
        GAIN, dataset = 1, Items(item, data(tmp_path / "gain"))
        loader = DataLoader(dataset, 10, shuffle=True)
        return passes(loader, lambda step: step in (33, 60, 97) and later(change, dataset))

    apply.compare("workers=2", job, rtol=0, atol=0)
    assert apply.holds("workers")


@pytest.mark.parametrize(
    ("kind", "holds"),
    [("file", True), ("whether there is a file", True), ("file, by C code", False)],
)
def test_on_an_old_kernel_only_pythons_own_reads_run_ahead(
    kind, holds, apply, tmp_path, monkeypatch
):
    data, item, change = CHANGES[kind]

    def job():
        dataset = Items(item, data(tmp_path / "gain"))
        return passes(
            DataLoader(dataset, 10), lambda step: step == 33 and later(change, dataset), 1
        )

    monkeypatch.setattr(file_reads, "FIRST_KERNEL", (1000, 0))
    apply.compare("workers=2", job, rtol=0, atol=0)
    assert (apply.holds("workers"), file_reads.UNSEEN_READ in apply.said) == (holds, not holds)


def count(dataset, _index):
    dataset.data += 1
    return dataset.data


def wear_out(dataset, index):
    dataset.data[index] += 1
    return dataset.data[index, 0]


def remember(dataset, index):
    return dataset.data.setdefault(index % 300, index)


def log(dataset, index):
    with dataset.data.open("a") as file:
        file.write("x")
    return index


def archive(path):
    with zipfile.ZipFile(path, "w") as written:
        written.writestr("a", "7" * 50)
    return zipfile.ZipFile(path)


OWN_STATE = {
    "generator": (lambda _: np.random.default_rng(0), lambda self, _: self.data.random()),
    "counter": (lambda _: 0, count),
    "rows": (lambda _: np.zeros((SIZE, 256)), wear_out),
    "cache": (lambda _: {}, remember),
    "open file": (archive, lambda self, i: self.data.read("a")[i % 50]),
    "log": (lambda path: (path.write_text(""), path)[1], log),
    "process": (lambda _: None, lambda *_: os.getpid()),
}


@pytest.mark.parametrize(("data", "item"), OWN_STATE.values(), ids=OWN_STATE)
def test_a_dataset_with_state_of_its_own_stays_in_the_main_process(data, item, apply, tmp_path):
    def job():
        seen = passes(DataLoader(Items(item, data(tmp_path / "file")), 10, shuffle=True))
        return seen, [path.stat().st_size for path in tmp_path.iterdir()]

    apply.compare("workers=2", job, rtol=0, atol=0)
    assert "without workers" in apply.said


def test_a_script_may_write_to_the_dataset_through_a_batch(apply):
    def job():
        rows = [torch.zeros(2) for _ in range(SIZE)]
        for batch in DataLoader(rows, 10, collate_fn=lambda items: items):
            batch[0] += 1
        return rows

    apply.compare("workers=2", job)
    assert "shares memory" in apply.said


class Hardest(Sampler):
    def __init__(self):
        self.offset, self.order = 0, list(range(SIZE))

    def __iter__(self):
        random.shuffle(self.order)
        for index in self.order:
            yield (index + self.offset) % SIZE


@pytest.mark.parametrize("adapts", [False, True])
def test_the_jobs_own_sampler_chooses_when_it_would_alone(adapts, apply):
    def job():
        random.seed(0)
        loader = DataLoader(TensorDataset(torch.arange(SIZE)), 10, sampler=(sampler := Hardest()))
        seen = passes(loader, lambda step: setattr(sampler, "offset", adapts * (step // 20)))
        return seen, random.random(), torch.rand(1)

    apply.compare("workers=2", job, rtol=0, atol=0)
    assert apply.holds("workers") != adapts


def test_random_items_are_fresh_and_follow_the_jobs_seeds(apply):
    def job():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        dataset = Items(lambda *_: [random.random(), np.random.rand(), torch.rand(()).double()])
        return torch.cat([torch.cat(batch) for batch in passes(DataLoader(dataset, 10), count=3)])

    apply("workers=3")
    drawn = job()
    assert len(drawn.unique()) > 0.999 * len(drawn)
    assert abs(drawn.mean() - 0.5) < 0.02
    assert torch.equal(job(), drawn)
    assert apply.holds("workers")


def test_workers_last_from_pass_to_pass_until_the_dataset_changes(apply, monkeypatch):
    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: (forks.append(1), fork())[1])
    apply("workers=2")
    loader = DataLoader(dataset := Items(lambda self, _: self.data, 0), 50)
    for epoch, expected in (0, 2), (0, 2), (1, 4), (2, 6):
        dataset.data = epoch
        assert (torch.cat(list(loader)).unique().item(), len(forks)) == (epoch, expected)
    assert apply.holds("workers")


def test_a_pass_may_be_left_or_nested_and_an_error_is_the_datasets_own(apply):
    def job():
        loader = DataLoader(Items(lambda _, i: 1000 // (i - 555)), 50, shuffle=False)
        seen = [
            next(iter(loader)),
            *(a + b for _, a, b in zip(range(9), loader, loader, strict=False)),
        ]
        with pytest.raises(ZeroDivisionError):
            seen.extend(loader)
        return seen

    assert len(apply.compare("workers=2", job)) == 1 + 9 + 11


@pytest.mark.parametrize(("data", "workers"), [(None, 3), (np.random.default_rng(0), 1)])
def test_a_loaders_own_workers_are_multiplied_only_if_that_changes_nothing(data, workers, apply):
    apply("workers=3")
    loader = DataLoader(Items(lambda *_: os.getpid(), data), 50, num_workers=1)
    assert (len(torch.cat(list(loader)).unique()), loader.num_workers) == (workers, 1)
