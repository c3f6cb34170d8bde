"""`verify`, in real PyTorch on the CPU."""

import shutil
import subprocess
from pathlib import Path

import pytest
from jobs import RIDGELINE
from repositories import commit, edited, git, ridgeline

# It sets no seed, shuffles, augments at random, and has dropout.
TRAINS = """\
import copy, time, torch
from torch import nn

class Items(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, index):
        x = torch.arange(8.0).mul(index).sin()
        return x + 0.1 * torch.randn(8), index % 3

model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
average = copy.deepcopy(model).requires_grad_(False)
loader = torch.utils.data.DataLoader(Items(), 8, shuffle=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
held_out = torch.arange(96.0).cos().view(12, 8)
for epoch in range(3):
    model.train()
    total = 0
    for number, (x, y) in enumerate(loader):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        average[0].weight.lerp_(model[0].weight.detach(), 0.1)
        total += loss.item()
    schedule.step()
    model.eval()
    scores = [model(rows) for rows in held_out.split(4)]
    print(f"epoch {epoch}: loss {total / len(loader):.4f}")
"""
FORWARD = "        loss = nn.functional.cross_entropy(model(x), y)\n"
CLEARS = "        optimizer.zero_grad()\n"
FUSES = "weight_decay=0.01)", "weight_decay=0.01, fused=True)"
AUTOCASTS = FORWARD, '        with torch.autocast("cpu", torch.bfloat16):\n    ' + FORWARD
SKIPS = CLEARS, "        if (epoch, number) == (1, 3): continue\n" + CLEARS

WRONG = {
    "dropped zero_grad": ((CLEARS, ""), "in step 2 gradient"),
    "skipped batch": (SKIPS, "in step 12 inputs"),
    "changed schedule": (("step_size=2", "step_size=1"), "in step 9 the optimiser's lr is 0.005"),
    "no weight decay": (("decay=0.01", "decay=0.0"), "weight_decay is 0"),
    "no dropout after the first epoch": (("    model.train()\n", ""), "in step 8"),
    "looser clipping": (("(), 0.5)", "(), 0.55)"), "gradient norms"),
    "stale average": (
        ("        average[0]", "        if number % 2: average[0]"),
        "running averages",
    ),
    "fewer epochs": (("range(3)", "range(2)"), "the edit ends after 16 steps"),
    "part of the evaluation": (("held_out.split", "held_out[:8].split"), "in step 8 outputs"),
    "wrong running loss": (("total += loss", "total = loss"), "in step 8 the printed loss"),
    "crash": (("    schedule.step()", "    schedule.stp()"), "the edit fails: AttributeError"),
    "late fault behind rounding": (
        (*FUSES, CLEARS, "        if epoch < 2: optimizer.zero_grad()\n"),
        "in step 17",
    ),
    "skipped batch behind bf16": ((*AUTOCASTS, *SKIPS), "in step 12 inputs"),
}
SOUND = {
    "workers, fewer syncs, and a larger evaluation with no gradients": (
        (
            *("shuffle=True", "shuffle=True, num_workers=1, persistent_workers=True"),
            *("loss.item()", "loss.detach().double()"),
            *("    scores = ", "    with torch.no_grad(): scores = "),
            *("split(4)", "split(12)"),
        ),
        {"identical", "within-rounding"},
    ),
    "fused optimiser, and a batch in two halves": (
        (
            *FUSES,
            FORWARD + "        loss.backward()\n",
            "        loss = 0\n"
            "        for rows, labels in zip(x.split(4), y.split(4)):\n"
            "            half = nn.functional.cross_entropy(model(rows), labels) / 2\n"
            "            half.backward()\n"
            "            loss += half.detach()\n",
        ),
        {"within-rounding"},
    ),
    "bf16": (AUTOCASTS, {"within-rounding"}),
}


def verify(folder, python, base, changes, *flags):
    commit(folder, {"job.py": base})
    (folder / "job.py").write_text(edited(base, *changes))
    return ridgeline(folder, "verify", *flags, "--", *python, "job.py")


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_is_caught_where_it_first_matters(tmp_path, python, name):
    changes, reason = WRONG[name]
    code, result = verify(tmp_path, python, TRAINS, changes)
    assert (code, result["same"], result["speed"]) == (1, False, None)
    assert reason in result["results"]["reason"]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_edit_passes(tmp_path, python, name):
    changes, outcomes = SOUND[name]
    code, result = verify(tmp_path, python, TRAINS, changes, "--no-timing")
    assert (code, result["results"]["reason"], result["lines_not_run"]) == (0, None, [])
    assert result["results"]["outcome"] in outcomes
    assert (result["results"]["steps"], result["results"]["reached_end"]) == (24, True)


@pytest.mark.parametrize("way", ["auto", "preload"])
def test_it_goes_on_when_an_upgrade_removes_its_file(tmp_path, tmp_path_factory, python, way):
    commit(tmp_path, {"job.py": TRAINS})
    command = shutil.copy(RIDGELINE, tmp_path_factory.mktemp("installed"))
    words = [
        command,
        "verify",
        "--isolate",
        way,
        "--steps=2",
        "--no-timing",
        "--",
        *python,
        "job.py",
    ]
    with subprocess.Popen(words, cwd=tmp_path) as verifying:
        Path(command).unlink()
    assert verifying.returncode == 0


def test_a_model_may_be_compiled_again_for_a_short_batch(tmp_path, python):
    changes = "for epoch", 'model.compile(backend="aot_eager")\nfor epoch'
    base = edited(TRAINS, "Items(), 8", "Items(), 12")
    code, result = verify(tmp_path, python, base, changes, "--no-timing")
    assert (code, result["results"]["reason"], result["results"]["steps"]) == (0, None, 18)


def test_a_long_pause_ends_the_comparison_at_the_step_before_it(tmp_path, python):
    base = edited(TRAINS, "    model.eval()\n", "    if epoch == 1: time.sleep(999)\n")
    code, result = verify(tmp_path, python, base, FUSES, "--no-timing", "--seconds=3")
    assert (code, result["results"]["reason"], result["results"]["steps"]) == (0, None, 15)


def test_exact_refuses_a_coarser_precision(tmp_path, python):
    code, result = verify(tmp_path, python, TRAINS, AUTOCASTS, "--exact", "--steps=2")
    assert (code, result["results"]["reason"]) == (
        1,
        "the edit computes in bf16, and the base in fp32",
    )


def test_it_says_how_far_it_looked_and_which_edits_lie_beyond(tmp_path, python):
    commit(tmp_path, {"job.py": TRAINS, "kernel.cu": ""})
    (tmp_path / "kernel.cu").write_text("// faster")
    (tmp_path / "job.py").write_text(edited(TRAINS, "split(4)", "split(5)[:1]"))
    words = [RIDGELINE, "verify", "--steps=5", "--no-timing", "--", *python, "job.py"]
    text = " ".join(subprocess.check_output(words, cwd=tmp_path, text=True).split())
    assert "That covers the first 5 steps, and not the rest of the run." in text
    assert "These edited lines never ran, so they are not checked: job.py(29)." in text
    assert "So these may not be checked: kernel.cu." in text


def test_a_schedule_is_compared_beyond_the_steps_that_ran(tmp_path, python):
    code, result = verify(tmp_path, python, TRAINS, ("gamma=0.5", "gamma=0.4"), "--steps=2")
    assert (code, "would be 0.004, and the base's 0.005" in result["results"]["reason"]) == (
        1,
        True,
    )


BY_HAND = """\
import time, torch
model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
for step in range(STEPS):
    x = torch.randn(8, 4)
    model.zero_grad()
    (model(x) - x[:, :1].mul(3).sin()).abs().mean().backward()
    for weight in model.parameters(): weight.data -= RATE * weight.grad
    time.sleep(PAUSE)
"""


def by_hand(steps, rate=0.1, pause=0):
    return edited(BY_HAND, "STEPS", str(steps), "RATE", str(rate), "PAUSE", str(pause))


def test_rounding_that_a_job_amplifies_is_no_difference(tmp_path, python):
    changes = "weight.data -= 0.7 * weight.grad", "weight.data -= 7 * weight.grad / 10"
    chaotic = edited(by_hand(120, rate=0.7), "model(x) -", "model(x).mul(3).sin() -")
    code, result = verify(tmp_path, python, chaotic, changes, "--no-timing")
    assert (code, result["results"]["outcome"]) == (0, "within-rounding")
    assert 4 <= result["results"]["value_steps"] < result["results"]["steps"] == 120


DRAWS = """\
import torch

class Masks(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x * torch.bernoulli(torch.full_like(x, 0.5)))

model = Masks(16, 1).double()
for x in torch.randn(3, 8, 16).double(): model(x)
"""


@pytest.mark.slow
def test_compiled_code_draws_the_masks_that_eager_code_does(tmp_path, python):
    changes = "for x", "model.compile()\nfor x"
    code, result = verify(tmp_path, python, DRAWS, changes, "--no-timing")
    assert (code, result["results"]["reason"]) == (0, None)


def test_a_rate_that_no_optimiser_holds_is_compared(tmp_path, python):
    code, result = verify(tmp_path, python, by_hand(12), ("0.1 *", "(0.1 if step < 9 else 0.09) *"))
    assert (code, "in step 10 update norms" in result["results"]["reason"]) == (1, True)


INFERS = """\
import torch
model = torch.nn.Linear(4, 3).eval()
for rows in torch.arange(96.0).sin().view(24, 4).split(2): model(rows)
"""


@pytest.mark.parametrize(
    ("new", "code"), [(".split(8)", 0), (".half().float().mul(1.1).split(8)", 1)]
)
def test_inference_is_compared_whatever_its_batches(tmp_path, python, new, code):
    assert verify(tmp_path, python, INFERS, (".split(2)", new), "--no-timing")[0] == code


def test_a_gain_has_an_interval_and_its_line(tmp_path, python):
    base = by_hand(10**6, pause=0.001) + "    time.sleep(0.02)\n"
    code, result = verify(tmp_path, python, base, ("    time.sleep(0.02)\n", ""), "--seconds=.3")
    speed, line = result["speed"], result["host_lines"][0]
    assert (code, speed["outcome"], len(speed["timings_ms"]) >= 2) == (0, "faster", True)
    assert 1 < speed["speedup_range"][0] < speed["speedup"] < speed["speedup_range"][1]
    assert (line["file"], line["line"], line["removed"]) == ("job.py", 9, True)


def test_an_unchanged_tree_passes_with_no_gain(tmp_path, python):
    code, result = verify(tmp_path, python, by_hand(10**6, pause=0.005), (), "--seconds=.2")
    assert (code, result["results"]["outcome"], result["changed_files"]) == (0, "identical", [])
    assert result["speed"]["outcome"] == "no-change"


def files_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.mark.parametrize("way", ["overlay", "preload"])
def test_the_base_has_its_own_files_and_neither_the_tree_nor_git_changes(tmp_path, way):
    shows = "echo Error: $(cat edited gone/file ../top untracked; ls -d added); touch new; exit 1"
    commit(tmp_path, {"sub/edited": "a ", "sub/gone/file": "b ", "top": "c ", "same": ""})
    commit(tmp_path, {"top": "C ", "sub/added": ""})
    git(tmp_path, "rm", "-qr", "sub/gone")
    (tmp_path / "sub/edited").write_text("A ")
    (tmp_path / "sub/untracked").write_text("d ")
    (tmp_path / "same").touch()
    before = files_in(tmp_path)
    flags = "--base", "HEAD~", "--isolate", way
    code, result = ridgeline(tmp_path / "sub", "verify", *flags, "--", "sh", "-c", shows)
    if "cannot be isolated" in result["error"]:
        pytest.skip(result["error"])
    assert (code, result["error"]) == (2, "the base fails: Error: a b c d")
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--base", "absent", "--", "true"], "cannot read the revision absent: it is no commit"),
        (["--isolate", "none", "--", "true"], "Leave out --isolate none"),
        (["--", "python", "new.py"], "new.py: git does not track it"),
        (["--", "true"], "the base took no step"),
    ],
)
def test_what_cannot_be_compared_is_refused(tmp_path, words, error):
    commit(tmp_path, {"job.py": ""})
    (tmp_path / "new.py").touch()
    code, result = ridgeline(tmp_path, "verify", *words)
    assert (code, error in result["error"]) == (2, True), result
