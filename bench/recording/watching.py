"""What watching costs a launch-bound job, and whether `attach` and a hang in NCCL work on a GPU.

    ridgeline run --hang-after 1 -- python bench/recording/watching.py ridgeline

It takes about 55 s, of which 35 are timed. One GPU holds only one NCCL rank, whose waits `run`
would not time, so this starts that itself. It stops the stack sampler, whose cost
run_profile_overhead.py measures.

Steps come in pairs, one watched and one bare, in random order. The watched ones are timed at the
stride that the log chooses, and the pulse beats as it always does. Both are rare, so a robust mean
of all pairs would hide them. So each kind of pair has its own, and counts as often as it comes.
"""

from __future__ import annotations

import bisect
import importlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

WARM_UP_S, TIMED_S, STALL_S = 4, 35, 6
TRIMMED = 0.2  # at each end
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Step(NamedTuple):
    start_s: float
    seconds: float
    was_timed: bool


class Watching:
    """The hooks of this process, which can be taken out for one step."""

    def __init__(self) -> None:
        pulse, step_log, waits, patches = (
            importlib.import_module(f"_ridgeline_hooks.{name}")
            for name in ("observe.pulse", "observe.step_log", "observe.waits", "core.patches")
        )
        self._pulse, self._waits = pulse.watch._pulse, waits.Waits(lambda _: None)
        self._run_profile = self._pulse.run_profile
        self._run_profile._sampler.stop()
        wrappers = patches.Patches()
        self._waits.watch(wrappers, has_nccl=DEVICE == "cuda")
        self._places = [(stack._owner, stack._name) for stack, _ in wrappers._made]
        wrappers.suspend()
        bare = self._functions()
        wrappers.resume()
        self._functions_if_watched = {False: bare, True: self._functions()}
        self.log = self._pulse.log = step_log.StepLog(self._waits, wrappers)
        self._watch, self._note_step = pulse.watch, pulse.watch.step
        self._watch.step = lambda *_: None  # the recorder would call it for bare steps too
        self.beats_s: list[tuple[float, float]] = []
        self._beat, self._pulse._beat = self._pulse._beat, self._note_beat

    def take(self, step: Callable[[], None], *, is_watched: bool) -> Step:
        # For both kinds, as it empties Python's caches of attributes.
        for (owner, name), function in self._functions_if_watched[is_watched].items():
            setattr(owner, name, function)
        start_s = time.perf_counter()
        if is_watched:
            self._note_step(self._pulse.loaders, self._run_profile)
        step()
        if was_timed := self._waits.timed is not None:
            self.log.step(self._pulse.steps + 1, 0, times_next=False)
        return Step(start_s, time.perf_counter() - start_s, was_timed)

    def hand_back(self) -> None:
        self.take(lambda: None, is_watched=True)
        del self._watch.step, self._pulse._beat

    def _functions(self) -> dict[tuple[Any, str], Any]:
        return {(owner, name): vars(owner)[name] for owner, name in self._places}

    def _note_beat(self) -> None:
        start_s = time.perf_counter()
        self._beat()
        self.beats_s.append((start_s, time.perf_counter()))


def robust_mean(values: list[float]) -> tuple[float, float]:
    """The trimmed mean, and twice its standard error (Tukey and McLaughlin)."""
    cut = int(TRIMMED * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = cut * [kept[0]] + kept + cut * [kept[-1]]
    error = statistics.stdev(winsorised) * len(values) ** 0.5 / len(kept)
    return statistics.fmean(kept), 2 * error


def print_costs(pairs: list[tuple[Step, Step]], beats_s: list[tuple[float, float]]) -> None:
    steps = sorted(step for pair in pairs for step in pair)
    starts_s = [step.start_s for step in steps]
    usual_s = statistics.median(bare.seconds for bare, _ in pairs)
    beaten: set[Step] = set()
    beats = []
    for start_s, end_s in beats_s:
        first, last = bisect.bisect(starts_s, start_s) - 1, bisect.bisect(starts_s, end_s)
        if first >= 4 and last < len(steps):
            beaten.update(steps[first:last])
            before_s = statistics.median(step.seconds for step in steps[first - 4 : first])
            beats.append(sum(step.seconds - before_s for step in steps[first:last]))
    quiet = [pair for pair in pairs if beaten.isdisjoint(pair)]
    untimed, timed = (
        [watched.seconds - bare.seconds for bare, watched in quiet if watched.was_timed is kind]
        for kind in (False, True)
    )
    kinds = {
        "a step that is not timed": (untimed, len(untimed) / len(quiet)),
        "a timed step": (timed, len(timed) / len(quiet)),
        "a beat of the pulse": (beats, len(beats) / len(steps)),
    }
    total = variance = 0.0
    for name, (extras_s, per_step) in kinds.items():
        extra_s, error_s = robust_mean(extras_s)
        total += per_step * extra_s / usual_s
        variance += (per_step * error_s / usual_s) ** 2
        print(
            f"{name} takes {1e6 * extra_s:.0f} +- {1e6 * error_s:.0f} us more ({len(extras_s)} "
            f"seen), which is {per_step * extra_s / usual_s:.2%} of the job"
        )
    print(f"{1e3 * usual_s:.2f} ms a step. Watching costs {total:.2%} +- {variance**0.5:.2%}.")


def main(ridgeline: str) -> None:
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.TransformerEncoder(layer, 2).to(DEVICE)
    )
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 16, 64, device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())

    def take_pairs(seconds: float) -> list[tuple[Step, Step]]:
        pairs, end_s = [], time.perf_counter() + seconds
        while time.perf_counter() < end_s:
            order = random.sample([False, True], 2)
            taken = {is_watched: watching.take(step, is_watched=is_watched) for is_watched in order}
            pairs.append((taken[False], taken[True]))
        return pairs

    for _ in range(120):  # until the recording is complete
        step()
    watching = Watching()
    take_pairs(WARM_UP_S)
    while watching.log.stride == 1:  # the log's first allowance is spent only once
        take_pairs(1)
    print_costs(take_pairs(TIMED_S), watching.beats_s)
    print(f"One step in {watching.log.stride} is timed.", flush=True)
    watching.hand_back()

    with tempfile.TemporaryDirectory() as folder:
        words = ["attach", str(os.getpid()), "--seconds", "1", "--output", folder]
        attach = subprocess.Popen([ridgeline, *words])
        while attach.poll() is None:
            step()
    if DEVICE == "cuda":
        print("Now the GPU stalls, which `run` should report and then take back.", flush=True)
        torch.cuda._sleep(int(STALL_S * 2e9))
        dist.all_reduce(batch)
        torch.cuda.synchronize()
        for _ in range(300):
            step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
