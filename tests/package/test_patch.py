"""`tune --patch`: the edits on a job's own files, and the whole search on the CPU."""

import json
import os
import subprocess

import pytest
from repositories import commit, edited, git, ridgeline
from tools.patching.diffs import unified_diff
from tools.patching.kinds import propose
from tools.patching.survey import Survey

# Its loader sleeps, so that workers pay on any machine.
LOADS_SLOWLY = """\
import time, torch
from torch import nn

class Items(torch.utils.data.Dataset):
    noise = None
    def __len__(self): return 100_000
    def __getitem__(self, index):
        time.sleep(0.015)
        return torch.randn(8)

model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.Linear(8, 1))
optimizer = torch.optim.RMSprop(model.parameters())
loader = torch.utils.data.DataLoader(Items(),  # made up
                                     batch_size=4, shuffle=True)
for x in loader:
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""
# Stands for the time to compile, in the patched job alone.
WARMS_UP = "    if i == 1 and loader.num_workers: time.sleep(4)\n"


def tune(folder, python, script, *flags):
    commit(folder, {"job.py": script})
    flags = "--patch=speed.patch", "--budget=60", "--trials=2", "--skip=compile", *flags
    code, result = ridgeline(folder, "tune", *flags, "--", *python, "job.py", "sesame")
    assert code == 0, result
    assert (folder / "job.py").read_text() == script
    return result["patch"]


def test_a_patch_applies_passes_verify_and_is_described(tmp_path, python):
    starts_slowly = "for x in loader:\n", "for i, x in enumerate(loader):\n" + WARMS_UP
    patch = tune(tmp_path, python, edited(LOADS_SLOWLY, *starts_slowly))
    assert (patch["root"], patch["start_up_s"] > 2) == (".", True)
    assert (patch["file"], patch["speed"]["outcome"]) == ("speed.patch", "faster"), patch
    assert [(edit["id"], edit["places"], edit["share"]) for edit in patch["edits"]] == [
        ("workers", [{"file": "job.py", "line": 13}], 1)
    ]
    description = (tmp_path / "speed.md").read_text()
    for words in (
        "`job.py(13)`",
        "must not change",
        "are identical",
        "torch 2.",
        "100%",
        "wins that back",
    ):
        assert words in description
    git(tmp_path, "apply", "speed.patch")
    script = (tmp_path / "job.py").read_text()
    assert "# made up\n" in script and "num_workers=" in script
    assert "ridgeline" not in script and "sesame" not in description + json.dumps(patch)
    code, result = ridgeline(
        tmp_path, "verify", "--steps=5", "--no-timing", "--", *python, "job.py"
    )
    assert (code, result["changed_files"]) == (0, ["job.py"])


def test_an_edit_that_pays_and_changes_the_results_is_not_offered(tmp_path, python):
    """Each worker would have its own copy of the generator, and draw the same numbers."""
    changes = (
        "noise = None",
        "noise = torch.Generator()",
        "randn(8)",
        "randn(8, generator=self.noise)",
    )
    patch = tune(tmp_path, python, edited(LOADS_SLOWLY, *changes))
    assert (patch["file"], patch["edits"], os.path.exists(tmp_path / "speed.patch")) == (
        None,
        [],
        False,
    )
    assert patch["left_out"][0]["reason"].startswith("the results differ: in step 2 inputs")


def test_no_file_of_the_users_is_overwritten(tmp_path, python):
    (tmp_path / "speed.md").write_text("precious")
    code, result = ridgeline(tmp_path, "tune", "--patch=speed.patch", "--", *python, "job.py")
    assert (code, "speed.md: it is not a description" in result["error"]) == (2, True)


def surveyed(folder, python, script, steps=3):
    """What the hooks see of a script, as if it had run on a GPU."""
    commit(folder, {"job.py": script})
    request = {"limits": {"steps": steps, "items": 100, "seconds": 100}, "surveys": True}
    request.update(nudge={"error": 0, "after_steps": 0}, base_folder="")
    hooks = {"RIDGELINE_CHECK": json.dumps(request), "RIDGELINE_SPOOL": str(folder)}
    subprocess.run([*python, "job.py"], cwd=folder, env=os.environ | hooks, check=True)
    content = json.loads((folder / "survey.json").read_text())
    return content | {"device": "cuda", "gpu": "H100", "has_tf32": True, "cores": 10}


def patched(folder, survey, ids):
    """The script with the named edits, and the flags that they add."""
    git(folder, "checkout", "job.py")
    edits = [edit for edit in propose(Survey(survey)) if edit.id in ids.split()]
    if changes := [change for edit in edits for change in edit.changes]:
        source = changes[0].source
        diff = unified_diff(source.name, source.text, source.with_changes(changes))
        subprocess.run(["git", "apply"], cwd=folder, input=diff, check=True)
    return (folder / "job.py").read_bytes().decode(), [f for edit in edits for f in edit.flags]


OWN_LOOP = """\
"A script that never binds the name torch."
import argparse
from torch import autograd, cuda, nn, optim, ones
from torch.utils.data import DataLoader

def main():
  parser = argparse.ArgumentParser()
  parser.add_argument("-j", "--jobs", type=int, default=0)
  args = parser.parse_args()
  autograd.set_detect_anomaly(True)
  loader = DataLoader(
    ones(8, 1, 4, 4),
    num_workers=args.jobs,  # as given
  )
  net = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Flatten())
  optimizer = optim.Adam(net.parameters(), lr=0.1)

  # Train.
  total = seen = 0
  for i, x in enumerate(loader):
    y = net(x)
    loss = y.sum()
    loss.backward()
    if i % 2:
      optimizer.step()
      print(total)
    total += loss.item()
    seen += y.gt(0).sum().item()
    print(seen)
    cuda.empty_cache()
    net.eval()
    score = net(x).mean()
    net.train()

main()"""


def test_each_edit_goes_where_its_thing_was_made(tmp_path, python):
    ids = "workers no-debugging memory-pool no-grad amp fused-optimizer compile no-sync"
    assert patched(tmp_path, surveyed(tmp_path, python, OWN_LOOP), ids)[0] == edited(
        OWN_LOOP,
        *("import argparse", "import torch\nimport argparse"),
        *("default=0", "default=4"),
        "  autograd.set_detect_anomaly(True)\n",
        "  # Each worker keeps a copy of the dataset, so the dataset must not change once\n"
        "  # loading has begun, and must draw its random numbers from the global generators.\n",
        "# as given\n",
        "# as given\n    pin_memory=True,\n",
        *("lr=0.1", "lr=0.1, fused=True"),
        *("  for i", "  net.compile()\n  for i"),
        "    y = net(x)\n    loss",
        '    with torch.autocast("cuda", dtype=torch.bfloat16):\n      y = net(x)\n      loss',
        *("print(total)", "print(float(total))"),
        *("loss.item()", "loss.detach().double()"),
        *("    cuda.empty_cache()\n", ""),
        *("    score", "    with torch.no_grad():\n      score"),
    )


def test_a_long_epoch_gets_all_the_spare_cores(tmp_path, python):
    assert (
        "num_workers=8,"
        in patched(tmp_path, surveyed(tmp_path, python, LOADS_SLOWLY), "workers")[0]
    )


CURRICULUM = """\
import argparse, random, torch
from torchvision import datasets, transforms

JOBS = 1
steps = [transforms.ToTensor()]
images = datasets.FakeData(8, (1, 1, 1), transform=transforms.Compose(steps))
job = argparse.Namespace(data=images)
loader = torch.utils.data.DataLoader(torch.utils.data.Subset(images, range(8)), num_workers=JOBS)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters())
for epoch in range(99):
    if epoch == 90: print(len(loader.dataset))
    for x, _ in loader:
        model(x).sum().backward()
        optimizer.step()
"""
LATE = "print(len(loader.dataset))"
SHRINKS = """\
class Shrinks:
    def __init__(self, given): self.kept = given
    def __call__(self): self.kept.size = 4
hooks = [Shrinks(images)]
"""


@pytest.mark.parametrize(
    "changes",
    [
        (),
        (LATE, "images.size = 4"),
        (LATE, "random.shuffle(steps)"),
        (LATE, "job.data.size = 4"),
        (LATE, "print(loader.dataset)"),
        (LATE, "hooks[0]()", "job = ", SHRINKS + "job = "),
        ("ToTensor()]", "ToTensor(), lambda x: x * epoch]"),
    ],
)
def test_workers_last_only_if_no_later_epoch_can_change_the_dataset(tmp_path, python, changes):
    survey = surveyed(tmp_path, python, edited(CURRICULUM, *changes))
    text, _ = patched(tmp_path, survey, "workers")
    assert ("JOBS = 4" in text, "persistent_workers=JOBS > 0" in text) == (True, not changes)


OWN_CODE = "ToTensor()]", "ToTensor(), lambda x: x * epoch]"


@pytest.mark.parametrize(
    ("changes", "is_edited"),
    [
        ((), True),
        (OWN_CODE, True),
        (("step()", "step(); images.size -= epoch > 90"), False),
        ((*OWN_CODE, "step()", "step(); images.size -= epoch > 90"), False),
        ((*OWN_CODE, "=JOBS)", "=JOBS, persistent_workers=JOBS > 0)"), False),
    ],
)
def test_no_first_worker_comes_that_would_miss_a_change(tmp_path, python, changes, is_edited):
    survey = surveyed(tmp_path, python, edited(CURRICULUM, "JOBS = 1", "JOBS = 0", *changes))
    assert ("JOBS = 4" in patched(tmp_path, survey, "workers")[0]) == is_edited


WAITS = """\
import torch

head = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(head.parameters())
for x in torch.randn(3, 2, 4):
    logits = head(x)
    is_low, rows = logits < 0, x[:, 0] < 9
    logits[is_low] = x[is_low]  # at least
    logits[rows] = x[rows]
    torch.distributions.Categorical(logits=logits).log_prob(torch.zeros(2)).sum().backward()
    optimizer.step()
"""


def test_waits_for_a_mask_or_a_check_are_edited_out(tmp_path, python):
    survey = surveyed(tmp_path, python, WAITS)
    assert patched(tmp_path, survey, "masked-copy no-validation")[0] == edited(
        WAITS,
        "for x",
        "# A NaN or a sample that is out of range no longer raises in torch.distributions.\n"
        "torch.distributions.Distribution.set_default_validate_args(False)\nfor x",
        "logits[is_low] = x[is_low]",
        "# The mask must have the shape of both tensors.\n"
        "    logits.copy_(torch.where(is_low, x, logits))",
    )


ATTENDS = """\
import torch

model = torch.nn.TransformerEncoderLayer(4, 1, 4)
optimizer = torch.optim.SGD(model.parameters())
for length in 2, 3, 4:
    model(torch.ones(length, 1, 4)).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(("lengths", "is_edited"), [("2, 3, 4", True), ("4, 4, 3", False)])
def test_attention_leaves_cudnn_only_if_its_lengths_vary(tmp_path, python, lengths, is_edited):
    survey = surveyed(tmp_path, python, edited(ATTENDS, "2, 3, 4", lengths))
    text, _ = patched(tmp_path, survey, "attention-backend")
    assert ("enable_cudnn_sdp(False)\nfor length" in text) == is_edited


def test_a_model_with_many_shapes_is_compiled_without_graphs(tmp_path, python):
    survey = surveyed(tmp_path, python, edited(ATTENDS, "2, 3, 4", "range(1, 10)"), steps=9)
    text, _ = patched(tmp_path, survey, "compile-graphs compile")
    assert ("reduce-overhead" in text, "model.compile()\nfor length" in text) == (False, True)


TWO_PLAYERS = """\
import torch
from torch import nn

class Player(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 4)

    def move(self, x):
        return self.head(self.body(x))

player, judge = Player(), nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
optimizer = torch.optim.SGD([*player.parameters(), *judge.parameters()])


for real in torch.ones(3, 4):
    nn.BCELoss()(judge(real), real[:1]).backward()
    judge(player.move(real)).sum().backward()
    optimizer.step()
"""


def test_a_method_is_compiled_whole_and_a_step_of_two_passes_is_marked(tmp_path, python):
    survey = surveyed(tmp_path, python, TWO_PLAYERS)
    assert "amp" not in [edit.id for edit in propose(Survey(survey))]
    assert patched(tmp_path, survey, "compile-graphs")[0] == edited(
        TWO_PLAYERS,
        "    def move",
        '    @torch.compile(mode="reduce-overhead")\n    def move',
        "for real in torch.ones(3, 4):\n",
        "# CUDA graphs reuse the outputs' memory: clone any that must outlive a step.\n"
        'judge.compile(mode="reduce-overhead")\n\n\n'
        "for real in torch.ones(3, 4):\n"
        "    # From here on, every loop that calls a compiled model needs this mark.\n"
        "    torch.compiler.cudagraph_mark_step_begin()\n",
    )


def test_accumulated_passes_go_under_no_sync_and_line_ends_stay(tmp_path, python):
    survey = surveyed(tmp_path, python, OWN_LOOP.replace("\n", "\r\n"))
    survey["sites"] = [site | {"is_distributed": True} for site in survey["sites"]]
    text, _ = patched(tmp_path, survey, "no-gradient-sync amp")
    assert text.count("\n") == text.count("\r\n")
    assert (
        "    with contextlib.nullcontext() if i % 2 else net.no_sync():\n"
        '      with torch.autocast("cuda", dtype=torch.bfloat16):\n'
        "        y = net(x)\n        loss = y.sum()\n      loss.backward()\n    if i % 2:\n"
    ) in text.replace("\r", "")
    assert "import contextlib\r\n" in text


FRAMEWORKS = """\
import accelerate, lightning, torch, transformers
transformers.TrainingArguments("out", gradient_checkpointing=True)
transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses([])
lightning.Trainer(logger=False)
accelerate.Accelerator()
torch.nn.Linear(1, 1)(torch.ones(1, 1))
"""


def test_a_frameworks_arguments_are_edited_or_given_as_flags(tmp_path, python):
    survey = surveyed(tmp_path, python, FRAMEWORKS)

    def patch(line):
        sites = [site for site in survey["sites"] if site["line"] == line]
        text, flags = patched(tmp_path, survey | {"sites": sites}, "amp no-checkpointing")
        return [new for new in text.splitlines() if new not in FRAMEWORKS], flags

    (comment, call), flags = patch(2)
    assert (call.endswith("gradient_checkpointing=False, bf16=True)"), flags) == (True, [])
    assert "the longest batch must fit" in comment
    assert patch(3) == ([], ["--bf16", "True"])
    assert patch(4) == (['lightning.Trainer(logger=False, precision="bf16-mixed")'], [])
    assert patch(5) == (['accelerate.Accelerator(mixed_precision="bf16")'], [])
