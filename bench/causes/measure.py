"""usage: measure.py RIDGELINE OUT [JOB...]

Times each job of faults.py with its fault and without, with no profiler, and then records both.
Writes NAME.json.gz, NAME-mended.json.gz and truth.json under OUT, and scores them.
"""

import gc
import json
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from faults import JOBS, ON_GPU, Step
from score_causes import print_scores

BLOCKING = "launch_blocking"
MIN_TIMED_S = 0.4
WARM_UP_STEPS = 3


def drain() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


def run(step: Step, count: int) -> None:
    for _ in range(count):
        step()
    drain()


def mean_step_ms(name: str, faulty: bool) -> float:
    job = JOBS[name]
    with job.build(faulty) as step:
        run(step, max(WARM_UP_STEPS, job.steps))
        start, rounds = time.perf_counter(), 0
        while time.perf_counter() - start < MIN_TIMED_S and rounds < 8:
            run(step, 2 * job.steps)
            rounds += 1
        return 1e3 * (time.perf_counter() - start) / (2 * rounds * job.steps)


def record(name: str, out: Path, faulty: bool = True) -> None:
    job = JOBS[name]
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=job.steps, repeat=1)
    with job.build(faulty) as step:
        run(step, WARM_UP_STEPS)
        with torch.profiler.profile(
            schedule=schedule, record_shapes=True, with_stack=job.with_stack
        ) as profiler:
            for _ in range(2 + job.steps):
                step()
                profiler.step()
    profiler.export_chrome_trace(str(out / f"{name}{'' if faulty else '-mended'}.json.gz"))


def attempt(action: Callable[..., float | None], *arguments: object) -> float | None:
    """One job's failure leaves the others' results."""
    try:
        return action(*arguments)
    except Exception:
        traceback.print_exc()
        return None
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    ridgeline, out, names = sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or list(JOBS)
    out.mkdir(parents=True, exist_ok=True)
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        sys.stdin.read()  # until the other process has left the GPU alone
        print(mean_step_ms(BLOCKING, True))
        record(BLOCKING, out)
        return

    truth: dict[str, dict[str, object]] = {
        name: {"cause": JOBS[name].cause, "faulty_ms": None, "mended_ms": None} for name in names
    }
    others = [name for name in names if name != BLOCKING]
    with subprocess.Popen(
        [sys.executable, __file__, ridgeline, str(out)] if BLOCKING in names else ["cat"],
        env={**os.environ, "CUDA_LAUNCH_BLOCKING": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as blocking:
        # All timing comes first, since launches stay slower once a profiler has run.
        first_ms = attempt(mean_step_ms, BLOCKING, False) if BLOCKING in names else None
        if printed := blocking.communicate()[0]:
            truth[BLOCKING] |= {"faulty_ms": float(printed), "mended_ms": first_ms}
    for name in others:
        for variant in ("faulty", "mended"):
            truth[name][f"{variant}_ms"] = attempt(mean_step_ms, name, variant == "faulty")
    (out / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    for name in others:
        attempt(record, name, out)
    for name in names:
        attempt(record, name, out, False)
    print_scores(ridgeline, out)


if __name__ == "__main__":
    main()
