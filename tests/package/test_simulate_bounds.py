"""What counts as evidence that no later batch is longer, and what does not."""

import json
import runpy
from types import SimpleNamespace

import pytest
import torch
from hooks.simulate import handles, run_length
from hooks.simulate.bounds.collating import Outcome, of_longer_sample
from hooks.simulate.bounds.reading import LoopReading, bounds_samples
from hooks.simulate.samples import leaves_of, shape_of
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset, default_collate

START = """
import argparse, itertools, random
import numpy as np, torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset
args = argparse.Namespace(rows=4, length=16, is_long=False)
tokens, array = torch.arange(10_000), np.arange(10_000)
documents = [list(range(16))] * 99 + [list(range(999))]
lengths = list(map(len, documents))
"""


def run(tmp_path, monkeypatch, script, **given):
    (path := tmp_path / "job.py").write_text(START + script)
    monkeypatch.setattr(handles, "paths", [str(path)])
    return runpy.run_path(str(path), given)


class Judged(Exception):
    pass


class Judge(torch.nn.Module):
    """Reads the job's outermost loop as it is first called."""

    def forward(self, *args, **kwargs):
        def is_the_jobs(path):
            return path.endswith("job.py")

        loop = [loop.place for loop in run_length.loops() if is_the_jobs(loop.place[0])][-1]
        frame = next(f for f in run_length.running_frames() if is_the_jobs(f.f_code.co_filename))
        shapes = [shape_of(leaf) for leaf in leaves_of((args, kwargs))]
        raise Judged(LoopReading(loop).bounds((loop[0], frame.f_lineno), shapes))


FIXED_LOOPS = {
    "made up": "for _ in range(99): model(torch.randint(9, (args.rows, args.length)).long())",
    "one batch": "batch = {'x': tokens}\nwhile True: model(**batch)",
    "a setting": "for _ in range(99): model(tokens if args.is_long else tokens[:8])",
    "rows": """
rows = tokens.view(-1, 10)
for epoch in range(9):
    order = torch.randperm(len(rows))
    for start in range(0, len(rows), args.rows):
        end = start + args.rows
        model(rows[order[start:end]].float() / 255)
""",
    "windows, fetched a turn ahead": """
def get_batch(split):
    if split == "train":
        data = np.array(array)
    else:
        data = np.array(documents[0])
    starts = torch.randint(len(data) - args.length, (args.rows,))
    x = torch.stack([torch.from_numpy(data[i : i + args.length].astype(np.int64)) for i in starts])
    return x, x + 1
x, y = get_batch("train")
while True:
    for micro in range(4):
        with torch.no_grad():
            model(x, y)
        x, y = get_batch("train")
""",
    "a reader of shards": """
class Shards:
    def __init__(self): self.at, self.tokens, self.size = 0, tokens, 64
    def next_batch(self):
        chunk = self.tokens[self.at : self.at + self.size + 1]
        self.at += self.size
        if self.at > 9000:
            self.at, self.tokens = 0, torch.arange(20_000)
        return chunk[:-1].view(4, 16), chunk[1:].view(4, 16)
shards = Shards()
for step in range(99):
    x, y = shards.next_batch()
    model(x)
""",
    "a generator": """
def batches(length):
    for i in itertools.count():
        yield tokens[i * length : (i + 1) * length]
source = batches(16)
for step in range(99): model(next(source))
""",
    "a limit that is reached": "for ids in documents: model(torch.tensor(ids[:16]))",
}
OPEN_LOOPS = {
    "documents": "for ids in documents: model(torch.tensor(ids))",
    "lengths": "for i in range(99): model(torch.ones(4, lengths[i]))",
    "a limit that is not reached": "for ids in documents: model(torch.tensor(ids[:512]))",
    "ragged rows": "for i in range(99): model(torch.tensor(documents[i : i + 4]))",
    "a warm-up": "for step in range(99): model(tokens[: 16 + step // 50])",
    "by the epoch": "for epoch in range(9):\n for _ in range(9): model(tokens[: 8 * epoch + 8])",
    "a choice": "for step in range(99): model(tokens[:8] if step < 50 else tokens)",
    "a mask": "for step in range(99): model(tokens[tokens < 8 + step // 50])",
    "a repeated list": "for step in range(99): model(torch.tensor([0] * (8 + step // 50)))",
    "a later branch": """
x = tokens[:8]
for step in range(99):
    model(x)
    if step == 50:
        x = tokens
""",
    "a skipped end": """
x = tokens[:8]
for step in range(99):
    model(x)
    if step < 50:
        continue
    x = tokens
""",
    "a global": """
length = 8
def get(): return tokens[:length]
def grow():
    global length
    length *= 2
for step in range(99): model(get())
""",
    "an attribute": """
def on_plateau(): args.length *= 2
for step in range(99): model(tokens[: args.length])
""",
    "an entry": """
batch = {"x": tokens[:8]}
for step in range(99):
    if step == 50:
        batch["x"] = tokens
    model(**batch)
""",
    "a list that is added to": """
kept = [0]
for step in range(99):
    model(torch.tensor(kept))
    if step > 50: kept.append(step)
""",
    "two returns": """
def get(step):
    if step < 50:
        return tokens[:8]
    return tokens
for step in range(99): model(get(step))
""",
    "two yields": """
def batches():
    for _ in range(50): yield tokens[:8]
    yield tokens
for x in batches(): model(x)
""",
    "an end that has moved": """
args.at = 0
def get(step):
    start = args.at
    args.at += lengths[step]
    return tokens[start : args.at + 1]
for step in range(99): model(get(step))
""",
}


@pytest.mark.parametrize("name", [*FIXED_LOOPS, *OPEN_LOOPS])
def test_a_loop_is_bounded_only_if_no_size_can_depend_on_its_turn(tmp_path, monkeypatch, name):
    with pytest.raises(Judged) as judged:
        run(tmp_path, monkeypatch, {**FIXED_LOOPS, **OPEN_LOOPS}[name], model=Judge())
    assert judged.value.args[0] == (name in FIXED_LOOPS)


PICTURES = """
from PIL import Image
from torchvision import datasets, transforms as T
import pathlib
(folder := pathlib.Path(__file__).parent / "pictures/cat").mkdir(parents=True)
Image.new("RGB", (40, 30)).save(folder / "1.png")
dataset = datasets.ImageFolder(folder.parent, T.Compose([%s, T.ToTensor()]))
"""
ITEMS = """
class Items(Dataset):
    def __getitem__(self, i): return %s
dataset = Items()
"""
PACKED = """
class Packed(IterableDataset):
    def __iter__(self):
        buffer = []
        for ids in documents:
            buffer.extend(ids)
            while len(buffer) >= args.length:
                yield {"input_ids": torch.tensor(%s)}
                buffer = buffer[args.length :]
dataset = Packed()
"""


@pytest.mark.parametrize(
    ("script", "is_bounded"),
    [
        ("dataset = Subset(TensorDataset(tokens.view(-1, 10), tokens[:1000]), range(9))", True),
        (PICTURES % "T.Resize(16), T.CenterCrop(8)", True),
        (PICTURES % "T.Resize(16)", False),
        (ITEMS % "tokens[i * 8 : i * 8 + 8], lengths[i]", True),
        (ITEMS % "torch.tensor(documents[i][:16])", True),
        (ITEMS % "torch.tensor(documents[i][:512])", False),
        (ITEMS % "tokens[:8], torch.tensor(documents[i])", False),
        (PACKED % "buffer[: args.length]", True),
        (PACKED % "buffer", False),
    ],
    ids=range(9),
)
def test_a_dataset_is_bounded_by_how_it_makes_a_sample(tmp_path, monkeypatch, script, is_bounded):
    dataset = run(tmp_path, monkeypatch, script)["dataset"]
    assert bounds_samples(dataset, next(iter(dataset))) == is_bounded


def padded(rows, most=None, multiple=1):
    batch = pad_sequence([row[:most] for row in rows], batch_first=True)
    return torch.nn.functional.pad(batch, (0, -batch.shape[1] % multiple))


def captioned(rows):
    return torch.stack([row[0] for row in rows]), padded([row[1] for row in rows])


def by_length(rows):
    most = max(length for _, length in rows)
    return torch.stack([torch.nn.functional.pad(ids, (0, most - n)) for ids, n in rows])


IDS = torch.ones(16)


@pytest.mark.parametrize(
    ("collate", "sample", "outcome"),
    [
        (default_collate, (torch.ones(3, 8, 8), 3, __file__), Outcome.FAILS),
        (lambda rows: torch.tensor([row["ids"] for row in rows]), {"ids": [1] * 9}, Outcome.FAILS),
        (lambda rows: padded(rows, most=16), IDS, Outcome.STAYS),
        (lambda rows: padded(rows, most=512), IDS, Outcome.GROWS),
        (lambda rows: padded(rows, multiple=512), IDS, Outcome.GROWS),
        (default_collate, (IDS, "a text to tokenise later"), Outcome.GROWS),
        (captioned, (torch.ones(3, 16, 16), IDS), Outcome.GROWS),
        (by_length, (IDS, 16), Outcome.GROWS),
        (lambda rows: padded([ids[:n] for ids, n in rows]), (IDS, 4), Outcome.GROWS),
        (lambda rows: torch.stack([x for (xs,) in rows for x in xs]), ([IDS],), Outcome.GROWS),
    ],
)
def test_what_a_longer_sample_does_to_a_batch(collate, sample, outcome):
    assert of_longer_sample(collate, sample) == outcome


@pytest.mark.parametrize(
    "collate",
    [
        lambda rows: torch.stack([ids for ids, _ in rows])[:, : max(n for _, n in rows)],
        lambda rows: padded([ids[:n] for ids, n in rows]),
        lambda rows: padded([ids[ids > 0] for ids, _ in rows]),
    ],
)
@pytest.mark.parametrize("scan_s", [0, 30])
def test_rows_of_one_size_are_no_evidence_if_a_batch_trims_them(collate, scan_s, monkeypatch):
    gpu = "name capability sms memory_bytes allocator_bytes room_bytes memory_gb_s l2_bytes"
    fields = [*gpu.split(), "is_isolated", "scan_s", "has_even_batches"]
    monkeypatch.setenv("RIDGELINE_SIMULATE", json.dumps(dict.fromkeys(fields, 0)))
    from hooks.simulate import longest, scan  # which read that

    monkeypatch.setattr(scan, "target", SimpleNamespace(scan_s=scan_s, has_even_batches=False))
    lengths = torch.tensor([4] * 99 + [64])
    dataset = TensorDataset((torch.arange(64) < lengths[:, None]).long(), lengths)
    search = scan.Scan(100)
    batch = longest.longest_batch(DataLoader(dataset, 2, collate_fn=collate), search)
    assert (search.has_seen_longest, batch) == ((True, [98, 99]) if scan_s else (False, None))
