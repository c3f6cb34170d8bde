"""`auto` keeps the fixes that pay and drops the rest. The jobs here run on a clock of their own."""

import gc
import json
import time
import weakref

import pytest
import torch
from hooks import auto
from hooks.appliers import Fixes
from hooks.appliers import _ledger as ledger
from hooks.appliers._applier import ProcessApplier
from hooks.auto import candidates, garbage, handover, memory, phase, threads
from hooks.auto.candidates import Candidate
from hooks.auto.pace import INFERENCE, TRAINING
from hooks.core.models import ModelCalls
from jobs import PYTHON, recording, report, run, run_script
from torch import nn
from torch.utils._pytree import tree_flatten
from torch.utils.data import DataLoader, Dataset


@pytest.fixture(autouse=True)
def own_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("__main__.__file__", "job.py", raising=False)  # a test's worker has none


class Job:
    """Each fix scales the time of a step, by a factor for each phase."""

    def __init__(self, monkeypatch, factors, is_presumed=True, **traits):
        self.now_s, self.factors, self.noise = 0.0, factors, torch.Generator().manual_seed(0)
        kinds = [type(fix, (ProcessApplier,), {"FIX": fix}) for fix in factors]
        for kind in kinds:
            kind.install = lambda *_: None
        entries = [Candidate(kind, is_presumed=lambda _: is_presumed, **traits) for kind in kinds]
        monkeypatch.setattr(phase, "CANDIDATES", entries)
        monkeypatch.setattr(time, "perf_counter", lambda: self.now_s)
        self.fixes, self.model = Fixes("", kinds), nn.Linear(1, 1)
        self.chooser = auto.Chooser(self.fixes)
        self.calls = ModelCalls(self.chooser.wraps)

    def end(self):
        self.chooser.finish()
        self.calls.remove()
        self.chooser.undo()
        self.fixes.undo()

    def run(self, name, steps, step_s=0.02, noise=0.03):
        for _ in range(steps):
            seconds = step_s * (1 + noise * torch.randn((), generator=self.noise).item())
            for fix, factors in self.factors.items():
                switch = self.fixes.switches[fix]
                if name in factors and switch.is_in_force and not switch.is_paused:
                    seconds *= factors[name]
                    ledger.applied(fix, "")
            self.now_s += seconds
            with torch.set_grad_enabled(name == TRAINING):
                loss = self.model(torch.ones(1))
            if name == TRAINING:
                loss.backward()

    def choice(self, name):
        return set(self.chooser.phases[name].choice)


@pytest.fixture
def start(apply, monkeypatch):
    jobs = []

    def begin(factors, **traits):
        if jobs:
            jobs.pop().end()
            apply.undo()
        jobs.append(Job(monkeypatch, factors, **traits))
        torch.optim.SGD(jobs[0].model.parameters())
        return jobs[0]

    yield begin
    jobs.pop().end()


@pytest.mark.parametrize("is_presumed", [True, False])
def test_what_pays_is_kept_and_what_slows_is_dropped(is_presumed, start):
    factors = {"great": 0.3, "slight": 0.9, "harmful": 1.15, "dire": 3}
    job = start({fix: {TRAINING: x} for fix, x in factors.items()}, is_presumed=is_presumed)
    job.run(TRAINING, 400)
    assert job.choice(TRAINING) == {"great", "slight"}
    began_s = job.now_s
    job.run(TRAINING, 4000)
    assert (job.now_s - began_s) / 4000 == pytest.approx(0.02 * 0.3 * 0.9, rel=0.02)


def test_a_job_that_no_fix_helps_loses_next_to_nothing(start):
    job = start({"harmful": {TRAINING: 1.5}, "idle": {}})
    job.run(TRAINING, 1000)
    assert job.now_s < 1.02 * 1000 * 0.02
    assert not job.fixes.switches["idle"].is_paused


@pytest.mark.parametrize(("workers", "bursts_per_epoch"), [(12, 60), (48, 60), (24, 4)])
def test_no_saving_is_claimed_while_the_job_waits_for_its_workers(start, workers, bursts_per_epoch):
    job = start({"hidden": {TRAINING: 0.5}})
    clock = job.chooser._input
    clock.workers = workers
    for burst in range(60):
        wait_s = max(0, (0.02 * workers + 0.26) * (burst - 2) - job.now_s)  # full queues at first
        job.now_s += wait_s
        clock.total_s += wait_s
        job.run(TRAINING, clock.workers)
        job.run(INFERENCE, 8 * (burst % bursts_per_epoch == bursts_per_epoch - 1), step_s=0.001)
    training = job.chooser.phases[TRAINING]
    assert training.contests["hidden"].speedup == pytest.approx(1, abs=0.15)


def test_no_saving_is_given_if_an_epoch_is_too_short_to_time_its_waits(start, apply):
    job = start({"hidden": {TRAINING: 0.5}})
    clock = job.chooser._input
    clock.workers = 12
    for burst in range(60):
        wait_s = 0.5 * burst - job.now_s
        job.now_s += wait_s
        clock.total_s += wait_s
        job.run(TRAINING, clock.workers)
        job.run(INFERENCE, 8 * (burst % 2), step_s=0.0001)
    job.chooser.finish()
    assert "applied hidden" in apply.said
    assert "saved" not in apply.said and "as fast as" not in apply.said


def test_evaluation_has_a_choice_of_its_own_and_its_share_of_the_saving(start, apply):
    job = start({"one": {TRAINING: 0.5, INFERENCE: 1.5}, "other": {TRAINING: 2, INFERENCE: 0.25}})
    for _ in range(10):
        job.run(TRAINING, 100)
        job.run(INFERENCE, 300)
    assert (job.choice(TRAINING), job.choice(INFERENCE)) == ({"one"}, {"other"})
    job.chooser.finish()
    saved_s = float(apply.said.partition("saved about ")[2].split()[0])
    assert saved_s == pytest.approx(4000 * 0.02 - job.now_s, rel=0.2)
    assert "ridgeline: applied one, other.\n" in apply.said


def test_a_fix_that_stops_paying_is_dropped_at_a_later_review(start):
    job = start(factors := {"fickle": {TRAINING: 0.7}})
    job.run(TRAINING, 500, step_s=0.1)
    factors["fickle"][TRAINING] = 1.4
    job.run(TRAINING, 2000, step_s=0.1)
    assert job.choice(TRAINING) == set()


def test_a_fix_that_learns_is_given_time_and_then_ended(start):
    job = start({"slow to learn": {TRAINING: 1.5}}, learns=True)
    job.run(TRAINING, 100)
    assert job.choice(TRAINING) == {"slow to learn"}
    job.run(TRAINING, 300)
    assert not job.fixes.switches["slow to learn"].is_in_force


@pytest.mark.parametrize(("factor", "stays"), [(0.95, False), (0.5, True)])
def test_beside_compiled_code_a_fix_that_learns_needs_a_large_gain(
    factor, stays, start, monkeypatch
):
    monkeypatch.setattr(phase.state, "compilations", lambda: 1)
    job = start({"watches": {TRAINING: factor}}, learns=True)
    job.run(TRAINING, 250)
    assert job.fixes.switches["watches"].is_in_force == stays


def test_the_next_run_begins_with_what_paid(start):
    factors = {"good": {TRAINING: 0.5}, "bad": {TRAINING: 2}}
    start(factors, is_presumed=False).run(TRAINING, 300)
    job = start(factors, is_presumed=False)
    job.run(TRAINING, 300, noise=0)
    assert job.now_s == pytest.approx(300 * 0.01, rel=0.05)
    assert not any(contest.pairs for contest in job.chooser.phases[TRAINING].contests.values())


@pytest.mark.parametrize("text", ["", "[1]", '{"training": 3}', '{"training": {"gone": true}}'])
def test_a_damaged_memory_is_passed_over(text, start):
    memory._path().parent.mkdir(parents=True)
    memory._path().write_text(text)
    (job := start({"good": {TRAINING: 0.5}})).run(TRAINING, 200)
    assert json.loads(memory._path().read_text())[TRAINING]["good"]
    assert job.choice(TRAINING) == {"good"}


class Slow(Dataset):
    def __init__(self):
        self.images, self.gain = torch.randn(640, 3, 6, 6), 1

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        time.sleep(0.0005)
        return self.gain * self.images[index], self.images[index].mean()


def test_a_job_ends_as_it_does_untouched_while_real_fixes_come_and_go(apply, monkeypatch):
    def job():
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        loader, seen = DataLoader(dataset := Slow(), 8, shuffle=True), []
        for _ in range(3):
            for x, y in loader:
                dataset.gain = 1 + len(seen) // 130
                optimizer.zero_grad()
                seen.append((model(x).flatten() - y).square().mean())
                seen[-1].backward()
                optimizer.step()
        return torch.stack(seen)

    monkeypatch.setattr("hooks.appliers.workers.own_cores", lambda: 3)
    monkeypatch.setattr(candidates, "MIN_KERNELS_STEP_S", 0)
    monkeypatch.setattr(phase, "SPELL_S", 0.001)
    apply.compare("auto", job, rtol=1e-3, atol=1e-5)
    contests = apply.chooser.phases[TRAINING].contests
    assert all(contests[fix].pairs for fix in ("workers", "channels-last", "fused-optimizer"))
    assert "without" not in apply.said


def test_old_objects_are_set_aside_but_a_collection_that_is_asked_for_frees_them(
    apply, monkeypatch
):
    def churn():
        full = gc.get_stats()[2]["collections"]
        kept = []
        while gc.get_stats()[2]["collections"] == full:
            kept.extend([] for _ in range(10_000))

    monkeypatch.setattr(garbage, "MIN_STALL_S", 0)
    fixes = Fixes("", [garbage.Garbage])
    try:
        old = nn.Linear(1, 1)
        old.loop, alive = [old], weakref.ref(old)
        churn()
        del old
        churn()
        assert alive()
        gc.collect()
        assert not alive()
    finally:
        fixes.undo()


def test_a_model_that_the_script_drops_is_freed_before_the_next_is_built(apply):
    apply("auto")
    gc.disable()
    try:
        (model := nn.Linear(1, 1))(torch.ones(1))
        weight = weakref.ref(model.weight)
        del model
        nn.Linear(1, 1)
        assert weight() is None
    finally:
        gc.enable()


class Blurred(Dataset):
    def __init__(self):
        self.blur = nn.Conv2d(1, 1, 3)

    def __len__(self):
        return 16

    def __getitem__(self, index):
        with torch.no_grad():
            return self.blur(torch.ones(1, 3, 3)).flatten()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transform_with_weights_is_no_model(workers):
    def doubled(module, call):
        return lambda *args: 2 * call(*args)

    dataset, model = Blurred(), nn.Linear(1, 1)
    item = dataset[0]
    expected = 2 * model(item)
    calls = ModelCalls([doubled])
    try:
        for batch in DataLoader(
            dataset, num_workers=workers, multiprocessing_context="fork" if workers else None
        ):
            assert torch.equal(batch[0], item)
            assert torch.equal(model(batch[0]), expected)
    finally:
        calls.remove()


def test_threads_are_given_back_unless_the_script_has_chosen_anew(apply, monkeypatch):
    monkeypatch.setattr(threads, "own_cores", lambda: 2)
    fixes, before, counts = Fixes("", [threads.Threads]), torch.get_num_threads(), []
    for chosen, is_paused in (5, False), (None, True), (None, False), (3, True):
        if chosen:
            torch.set_num_threads(chosen)
        fixes.switches["threads"].pause(is_paused)
        counts.append(torch.get_num_threads())
    fixes.undo()
    torch.set_num_threads(before)
    assert counts == [2, 5, 2, 3]


def test_threads_stay_as_they_are_once_code_is_compiled(apply, monkeypatch):
    monkeypatch.setattr(threads, "own_cores", lambda: 1)
    before, fixes = torch.get_num_threads(), Fixes("", [threads.Threads])
    torch.set_num_threads(2)
    monkeypatch.setattr(threads.state, "compilations", lambda: 1)
    fixes.switches["threads"].pause(False)
    count = torch.get_num_threads()
    fixes.undo()
    torch.set_num_threads(before)
    assert count == 2


OPEN_COUNT = """
import threading, torch
from torch.utils.data import DataLoader
images = [torch.zeros(8)] * 64
if torch.cuda.is_available():
    next(iter(DataLoader(images, 8, num_workers=1, pin_memory=True)))
else:  # as the pinning thread does
    (pinning := threading.Thread(target=torch.set_num_threads, args=[1])).start()
    pinning.join()
print(torch.get_num_threads())
"""


def test_the_job_keeps_the_one_thread_that_a_pinning_loader_leaves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    (tmp_path / "job.py").write_text(OPEN_COUNT)
    done = run(tmp_path, "--apply", "auto", "--", PYTHON, "job.py")
    assert done.stdout == "1\n", done.stderr


PROBED = """
import threading, torch
from torch.utils.data import DataLoader, dataloader
from torchvision import transforms

class Crops:
    images, crop = torch.zeros(8, 3, 8, 8), transforms.RandomResizedCrop(4)
    def __len__(self): return 8
    def __getitem__(self, index): return self.crop(self.images[index])

def start_pinning(*_):
    (pinning := threading.Thread(target=torch.set_num_threads, args=[1])).start()
    pinning.join()

torch.cuda.is_available = lambda: True
dataloader._MultiProcessingDataLoaderIter.__init__ = start_pinning
iter(DataLoader(Crops(), 4, num_workers=1, pin_memory=True))
print(torch.get_num_threads())
"""


def test_a_look_at_the_dataset_leaves_the_job_that_one_thread_too(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    (tmp_path / "job.py").write_text(PROBED)
    done = run(tmp_path, "--", PYTHON, "job.py")
    assert done.stdout == "1\n", done.stderr


SLOW_STEPS = """
from _ridgeline_hooks.observe.recorder import BriefRecorder
BriefRecorder.SLOW_STEP_S, BriefRecorder.MAX_WAIT_S = 0.01, {wait_s}
optimizer, profiled = torch.optim.SGD(model.parameters(), 0.01), []
for step in range(100):
    model(x).sum().backward()
    optimizer.step()
    profiled += [step] * torch.autograd._profiler_enabled()
    time.sleep(0.02)
print(min(profiled, default=100))
"""


@pytest.mark.parametrize(("wait_s", "is_profiled"), [(1, True), (600, False)])
def test_the_profile_of_slow_steps_is_put_off(tmp_path, wait_s, is_profiled):
    done = run_script(tmp_path, SLOW_STEPS.format(wait_s=wait_s), "--apply", "auto")
    result = report(tmp_path)
    notes = [warning["id"] for warning in result["warnings"]]
    first_profiled = int(done.stdout.split()[0])
    assert first_profiled > 20
    assert (first_profiled < 100, "not-yet-profiled" not in notes) == (is_profiled,) * 2
    assert result["step"]["timed"] > 10 and result["auto"]["phases"]


def test_a_detail_that_is_asked_for_is_not_put_off(tmp_path):
    run_script(tmp_path, SLOW_STEPS.format(wait_s=600), "--apply", "auto", "--tensors")
    assert recording(tmp_path)["tensorAccesses"]["ops"]


RANKS = """
import os, torch.distributed as dist
from _ridgeline_hooks.appliers import _ledger as ledger
dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model)
optimizer, fused = torch.optim.SGD(model.parameters(), 0.01), []
for step in range(130):
    uses = ledger.uses["fused-optimizer"]
    model(x).sum().backward()
    optimizer.step()
    fused.append(ledger.uses["fused-optimizer"] > uses)
    time.sleep(0.08 if fused[-1] and dist.get_rank() == 1 else 0.01)
print(f"fused {sum(fused[:5])} {sum(fused[-50:]) > 25}")  # in one write, or the ranks' words mix
dist.barrier()
dist.destroy_process_group()
"""


def test_all_ranks_drop_a_fix_that_slows_one_of_them(tmp_path):
    launcher = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = run(tmp_path, "--apply", "auto", "--", *launcher, "job.py", script=RANKS)
    assert (done.returncode, done.stdout.count("fused 5 False")) == (0, 2), done.stderr
    assert done.stderr.count("dropped: fused-optimizer") == 1
    (training,) = report(tmp_path)["auto"]["phases"]
    (fused,) = (fix for fix in training["fixes"] if fix["id"] == "fused-optimizer")
    assert (fused["kept"], fused["speedup"] < 1) == (False, True)


def test_a_simulation_refuses_auto(tmp_path):
    done = run(tmp_path, "--apply", "auto", "--simulate", "h100-sxm", "--", PYTHON, "-c", "")
    assert (done.returncode, "needs the fixes by name" in done.stderr) == (2, True)


class Mixed(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        small = torch.arange(6.0).view(2, 3).t() + index
        parts = {"array": small.numpy(), "name": str(index), "large": small.repeat(100, 100)}
        return small.bfloat16(), index, index / 3, [torch.tensor(index), torch.empty(0)], parts


def test_workers_hand_over_the_same_batches_by_value():
    loader = DataLoader(Mixed(), 4, num_workers=1, multiprocessing_context="fork")
    expected, fixes = list(loader), Fixes("", [handover.Handover])
    try:
        found = list(loader)
    finally:
        fixes.undo()
    (parts, form), (plain_parts, plain_form) = tree_flatten(found), tree_flatten(expected)
    assert form == plain_form
    for part, plain in zip(parts, plain_parts, strict=True):
        if isinstance(plain, str):
            assert part == plain
            continue
        torch.testing.assert_close(part, plain, rtol=0, atol=0, check_stride=True)
        assert not part.numel() or part.is_shared() == (part.nbytes > handover.MAX_BYTES)
