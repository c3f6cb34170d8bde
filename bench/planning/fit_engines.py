"""Fits src/machine/cost/engines.def to the serving.csv, training.csv and configs/ in a folder.

usage: fit_engines.py FOLDER [serving|training] [--left-out]

With --left-out it rewrites nothing. It fits again without each GPU, family of model and engine in
turn. On what was left out it prints the errors, the factor that holds 80% of the runs, and how
much slower the layout that is picked is than the best.
Build the target fitted_models first. It needs NumPy.
"""

from __future__ import annotations

import csv
import ctypes
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

ROOT = Path(__file__).resolve().parents[2]
TABLE = ROOT / "src/machine/cost/engines.def"
LIBRARY = ctypes.CDLL(str(ROOT / "build/release/libfitted_models.so"))
ENGINES = {
    "serving": ["vllm", "sglang", "trtllm"],
    "training": ["megatron", "torchtitan", "nanotron", "fsdp"],
}
MACROS = {"serving": ("SERVING", "SERVER"), "training": ("TRAINING", "TRAINER")}
ROWS = [
    (macro, name, [float(value) for value in values.split(",")])
    for macro, name, values in re.findall(r"^([A-Z]+)\((\w+), (.*)\)", TABLE.read_text(), re.M)
]
RENAMED = {
    "tp": "tensor_parallel",
    "pp": "pipeline_parallel",
    "ep": "expert_parallel",
    "cp": "context_parallel",
    "gpu_changes": "set",
    "power_limit_w": "power_limit",
    "micro_batch": "microbatch",
    "global_batch": "batch",
}
SAME = """gpu gpus weights kv_dtype input_len output_len concurrency gpus_per_node network_gb_s
dtype chunks zero seq_len"""
PRIOR = 0.2  # the pull of a constant's logarithm to its first estimate
# Few runs give their memory. The rest would bend these to explain a time, by recomputing less.
FIRMER = {"saving_stretch": 8, "logit_bytes": 3}
FIRST_TOKEN_WEIGHT = 0.25  # as two engines differ on it so much more
NANOTRON_WEIGHT = 0.4  # likewise, two of its own runs
FIT_MARGIN = 0.04
FIT_WEIGHT = 2
USUAL_MISS = 0.15
NUDGE = 0.05
# Runs that agree in these are rival layouts for one job.
JOB = {
    "serving": "source engine model weights input_len output_len concurrency",
    "training": "source engine model dtype seq_len gpus",
}
STRIDES = [1] * 6 + [0.5] * 3


@dataclass
class Run:
    row: dict[str, str]
    engine: int
    number: int

    @property
    def parts(self) -> tuple[str, str, str]:
        """Its GPU, its family of model, and its engine."""
        return self.row["gpu"], self.row["model"].split("-")[0], self.row["engine"].split("-")[0]


def read(folder: Path, kind: str) -> list[Run]:
    runs = []
    for row in csv.DictReader((folder / f"{kind}.csv").open()):
        engine = row["engine"].split("-")[0]
        cells = {RENAMED.get(key, key): row[key] for key in [*SAME.split(), *RENAMED] if key in row}
        cells |= {"engine": engine, "model": str(folder / "configs" / f"{row['model']}.json")}
        if kind == "training":
            cells["compile"] = "yes" if "compile" in row["engine"] else "no"
            cells["weights"] = "bf16" if row["engine"] == "fsdp-pure" else "fp32"
            cells["recompute"] = row["checkpointing"].replace("full", "layers")
        lines = "\n".join(f"{key}={value}" for key, value in cells.items() if value)
        number = LIBRARY.add_request(kind == "serving", lines.encode())
        runs.append(Run(row, ENGINES[kind].index(engine), number))
    return runs


class Fit:
    """The unknowns are the logarithms of the constants over their first estimates."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.slots = [
            (row, column if len(values) > 2 else None)
            for row, (macro, _, values) in enumerate(ROWS)
            for column in range(len(values) - 1)
            if macro in MACROS[kind]
        ]
        self.estimates = numpy.array([ROWS[row][2][0] for row, _ in self.slots])

    def predict(self, logs: Any, runs: list[Run]) -> Any:
        costs = numpy.zeros((len(ENGINES[self.kind]), len(ROWS)))
        for (row, column), value in zip(self.slots, self.estimates * numpy.exp(logs), strict=True):
            costs[slice(None) if column is None else column, row] = value
        answers = numpy.ones((len(runs), 3))
        for run, answer in zip(runs, answers, strict=True):
            given, taken = (ctypes.c_void_p(x.ctypes.data) for x in (costs[run.engine], answer))
            LIBRARY.predict_plan(self.kind == "serving", ctypes.c_size_t(run.number), given, taken)
        return answers

    def misses(self, logs: Any, runs: list[Run]) -> Any:
        """The logarithms of predicted over true, or NaN; and of the memory over the room."""
        keys = ("tpot_ms", "ttft_ms") if self.kind == "serving" else ("step_ms", "memory_gib")
        truths = [[*(float(run.row[key] or "nan") for key in keys), 1] for run in runs]
        return numpy.log(self.predict(logs, runs) / truths)

    def residuals(self, logs: Any, runs: list[Run]) -> Any:
        misses = numpy.nan_to_num(self.misses(logs, runs))
        if self.kind == "serving":
            misses[:, 1] *= FIRST_TOKEN_WEIGHT
        else:
            misses[[run.row["engine"] == "nanotron" for run in runs], 0] *= NANOTRON_WEIGHT
            ran = numpy.array([1 - 2 * int(run.row["oom"]) for run in runs])
            misses[:, 2] = numpy.maximum(0, ran * misses[:, 2] + FIT_MARGIN) * FIT_WEIGHT
        return misses.ravel()

    def slopes(self, logs: Any, runs: list[Run], base: Any) -> Any:
        """A run depends on one engine's column, so a whole row of the table is nudged at once."""
        found = numpy.zeros((len(base), len(logs)))
        engines = numpy.repeat([run.engine for run in runs], 3)
        for row in {row for row, _ in self.slots}:
            nudged = numpy.array([slot[0] == row for slot in self.slots])
            slope = (self.residuals(logs + NUDGE * nudged, runs) - base) / NUDGE
            for place in numpy.flatnonzero(nudged):
                column = self.slots[place][1]
                found[:, place] = slope if column is None else slope * (engines == column)
        return found

    def solve(self, runs: list[Run], near: tuple[Any, Any] | None = None) -> Any:
        """Gauss-Newton, under Cauchy's loss, so that a freak run moves nothing.

        `near` is a solution to start from and the slopes there, which are then kept.
        """
        logs = near[0].copy() if near else numpy.zeros(len(self.slots))
        pull = numpy.array([PRIOR * FIRMER.get(ROWS[row][1], 1) for row, _ in self.slots]) ** 2
        for stride in STRIDES:
            base = self.residuals(logs, runs)
            slopes = near[1] if near else self.slopes(logs, runs, base)
            weighted = slopes.T / (1 + (base / USUAL_MISS) ** 2)
            curvature = weighted @ slopes + numpy.diag(pull)
            step = numpy.linalg.solve(curvature, weighted @ base + pull * logs)
            logs -= stride * step.clip(-0.7, 0.7)
        return logs

    def pick_losses(self, answers: Any, runs: list[Run]) -> list[float]:
        """For each job with rival layouts, how much slower the pick is than the best."""
        jobs = defaultdict(list)
        for run, answer in zip(runs, answers, strict=True):
            if truth := run.row.get("tpot_ms") or run.row.get("step_ms"):
                samples = float(run.row.get("global_batch", 1))
                job = tuple(run.row[key] for key in JOB[self.kind].split())
                jobs[job].append((answer[0] / samples, float(truth) / samples))
        rivals = [times for times in jobs.values() if len(times) > 1]
        return [min(times)[1] / min(truth for _, truth in times) - 1 for times in rivals]

    def describe(self, logs: Any, runs: list[Run]) -> str:
        misses = self.misses(logs, runs)
        errors = numpy.abs(numpy.exp(misses) - 1)
        first, second = (column[~numpy.isnan(column)] for column in errors[:, :2].T)
        text = f"{len(runs):4} runs: mean {first.mean():.1%}, median {numpy.median(first):.1%}"
        text += f", 80% within {numpy.exp(numpy.nanquantile(numpy.abs(misses[:, 0]), 0.8)):.2f}x"
        if losses := self.pick_losses(self.predict(logs, runs), runs):
            text += f"; pick {numpy.mean(losses):.1%} slower"
        if len(second) > 0:
            name = "first token" if self.kind == "serving" else "memory"
            text += f"; {name}, median {numpy.median(second):.1%}"
        if self.kind == "training":
            right = (misses[:, 2] > 0) == [run.row["oom"] == "1" for run in runs]
            text += f"; fit right {right.mean():.1%}"
        return text

    def save(self, logs: Any) -> None:
        text, values = TABLE.read_text(), self.estimates * numpy.exp(logs)
        for row, (macro, name, (estimate, *_)) in enumerate(ROWS):
            own = [value for slot, value in zip(self.slots, values, strict=True) if slot[0] == row]
            listed = ", ".join(f"{float(f'{value:.3g}'):g}" for value in (estimate, *own))
            if own:
                text = re.sub(rf"{macro}\({name}, .*\)", f"{macro}({name}, {listed})", text)
        TABLE.write_text(text)


def leave_out(fit: Fit, runs: list[Run]) -> None:
    whole = fit.solve(runs)
    slopes = fit.slopes(whole, runs, fit.residuals(whole, runs))
    for parts in zip(*(run.parts for run in runs), strict=True):
        for part in sorted(set(parts)):
            kept = numpy.repeat([part not in run.parts for run in runs], 3)
            logs = fit.solve([run for run in runs if part not in run.parts], (whole, slopes[kept]))
            left = [run for run in runs if part in run.parts]
            # Its runs are far noisier than the rest, and so are scored apart.
            for is_nanotron in False, True:
                if some := [
                    run for run in left if (run.row["engine"] == "nanotron") == is_nanotron
                ]:
                    name = part + ", nanotron" * is_nanotron
                    print(f"without {name:22}{fit.describe(logs, some)}", flush=True)


def main() -> None:
    folder, *kinds = (word for word in sys.argv[1:] if word != "--left-out")
    for kind in kinds or ENGINES:
        fit, runs = Fit(kind), read(Path(folder), kind)
        if "--left-out" in sys.argv:
            leave_out(fit, runs)
            continue
        logs = fit.solve(runs)
        fit.save(logs)
        for number, engine in enumerate(ENGINES[kind]):
            print(f"{engine:12}{fit.describe(logs, [r for r in runs if r.engine == number])}")


if __name__ == "__main__":
    main()
