"""Fits the power constants to a folder that holds clock/, jobs/ and measured/power.csv.

Hopper's come from an H100's jobs and half of its clock patterns; the other half are only predicted.
Ampere's come from an A100's sweeps of the clock. Blackwell takes Hopper's, and others the mean.
"""

from __future__ import annotations

import csv
import ctypes
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import family
import numpy

LIBRARY = ctypes.CDLL(str(family.ROOT / "build/release/libfitted_models.so"))
DATA = Path(sys.argv[1])
# A kernel's time in a burst, and its use of the tensor cores and of memory.
KERNELS = {
    "gemm8192": (1.372e6, 0.810, 0.088),
    "gemm4096": (0.175e6, 0.794, 0.172),
    "scale_2gib": (1.412e6, 0, 0.907),
    "spin_2m_cycles": (1.02e6, 0, 0),
}
FITTED_PATTERNS = ["gemm", "memory", "gemm-memory-1", "gemm-memory-64"]
FITTED_PATTERNS += ["gemm-spin-8", "gemm-spin-128"]
CONFIGS = {"bert": "bert-large", "gpt2": "gpt2", "optm": "opt-1.3b", "qwen": "qwen2-1.5b"}


def table(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((DATA / name).open()))


def call(function: str, *arguments: Any) -> Any:
    results = numpy.zeros(3)
    held = [numpy.array(a, float) if not isinstance(a, str | int) else a for a in arguments]
    given = [
        a.encode() if isinstance(a, str) else a if isinstance(a, int) else a.ctypes for a in held
    ]
    getattr(LIBRARY, function)(*given, results.ctypes)
    return results


def read_patterns() -> dict[str, Any]:
    """One period of each, with its mean product's stretch and its watts."""
    runs, samples, patterns = defaultdict(list), table("clock/h100_samples.csv"), {}
    for row in table("clock/h100_kernels.csv"):
        runs[row["pattern"]].append(row)
    for name, rows in runs.items():
        names = [row["kernel"] for row in rows]
        if names[0] not in KERNELS:
            continue  # products of zeros draw less, which no trace shows
        turns = [i for i in range(1, len(names)) if names[i] == names[0] != names[i - 1]]
        start_ms, end_ms = (float(rows[i]["start_ms"]) for i in (len(rows) // 4, -1))
        first = [float(row["duration_ms"]) for row in rows if row["kernel"] == names[0]]
        watts = [s["power_instant_w"] for s in samples if start_ms < float(s["time_ms"]) < end_ms]
        stretch = 1e6 * statistics.mean(first) / KERNELS[names[0]][0]
        period = [KERNELS[kernel] for kernel in names[: turns[0] if turns else 1]]
        patterns[name] = period, stretch, statistics.mean(map(float, watts))
    return patterns


def read_jobs() -> list[tuple[str, float, float | None]]:
    """Each trace, its watts and, if the power limit set it, its step."""
    rows = [json.loads(line) for line in (DATA / "jobs/truth.jsonl").open()]
    jobs = []
    for row in (row for row in rows if row["machine"] == "h100"):
        same = [r for r in rows if (r["job"], r["variant"]) == (row["job"], row["variant"])]
        watts = statistics.mean(r["power_w"] for r in same if r["machine"].startswith("h100"))
        path = str(DATA / "jobs" / row["traces"]["shapes"])
        jobs.append((path, watts, row["step_ms"] if row["sm_mhz"] < 1900 else None))
    return jobs


def read_sweeps() -> dict[Any, Any]:
    """Clock, time and watts of the workloads whose time falls steadily, top clock first."""
    sweeps = defaultdict(list)
    for row in table("measured/power.csv"):
        if row["source"] == "energaizer-sweep":
            model = CONFIGS[row["workload"][:4]]
            key = model, int(row["batch"]), int(float(row["seq_len"])), row["dtype"] == "fp32"
            sweeps[key].append([float(row[k]) for k in ("clock_mhz", "time_ms", "power_w")])
    points = {key: numpy.array(sorted(rows, reverse=True)) for key, rows in sweeps.items()}
    return {key: p for key, p in points.items() if (p[1:, 1] > 0.99 * p[:-1, 1]).all()}


def pattern_errors(constants: Any, pattern: Any) -> Any:
    period, stretch, watts = pattern
    predicted = call("predict_pattern", constants, period, len(period))
    return numpy.log([(predicted[0] or stretch) / stretch, predicted[1] / watts])


def sweep_errors(constants: Any, key: Any, points: Any) -> Any:
    """Of time and energy relative to the top clock, and of watts."""
    shapes = [[*key[1:], clock] for clock in points[:, 0]]
    runs = [call("predict_forward", constants, "A100-PCIE-40", key[0], s)[:2] for s in shapes]
    time, watts = numpy.log(numpy.array(runs) / points[:, 1:]).T
    return numpy.array([time - time[0], time + watts - time[0] - watts[0], watts])[:, 1:]


def percent(errors: Any) -> str:
    sizes = 100 * numpy.abs(numpy.expm1(errors))
    return f"mean {sizes.mean():.1f}%, worst {sizes.max():.1f}%"


def fit_hopper(rows: list[int]) -> None:
    patterns, jobs = read_patterns(), read_jobs()

    def errors(constants: Any) -> Any:
        found = [pattern_errors(constants, patterns[name]) * [6, 1] for name in FITTED_PATTERNS]
        for path, watts, step_ms in jobs:
            predicted = call("predict_trace", constants, path)
            found.append(
                numpy.log([predicted[0] / (step_ms or predicted[0]), predicted[1] / watts]) * [6, 1]
            )
        return numpy.concatenate(found)

    fitted = family.fit(errors, rows, family.TABLE[:, family.ESTIMATE], 0.1)
    family.TABLE[rows, family.HOPPER] = fitted[rows]
    held_out = [
        pattern_errors(fitted, p)[0] for n, p in patterns.items() if n not in FITTED_PATTERNS
    ]
    print(f"products in {len(held_out)} other patterns: {percent(held_out)}")


def fit_ampere(rows: list[int]) -> None:
    sweeps = read_sweeps()
    start = family.TABLE[:, family.AMPERE].copy()
    start[rows] = family.TABLE[rows, family.HOPPER]

    def errors(constants: Any) -> Any:
        found = [sweep_errors(constants, key, points[::3]) for key, points in sweeps.items()]
        return (numpy.hstack(found) * [[1], [1], [0.5]]).ravel()

    family.TABLE[rows, family.AMPERE] = (fitted := family.fit(errors, rows, start, 0.15))[rows]
    for label, constants in (("with Hopper's constants", start), ("fitted", fitted)):
        time, energy, _ = numpy.hstack(
            [sweep_errors(constants, *sweep) for sweep in sweeps.items()]
        )
        print(f"{len(sweeps)} sweeps, {label}: time {percent(time)}; energy {percent(energy)}")
    for key, points in sweeps.items():
        time, energy, _ = sweep_errors(fitted, key, points)
        print(f"  {key}: time {percent(time)}; energy {percent(energy)}")


if __name__ == "__main__":
    power_rows = family.rows_between("idle_power", "blind_tensor_use")
    fit_hopper(power_rows)
    fit_ampere(power_rows)
    both = family.TABLE[power_rows][:, [family.AMPERE, family.HOPPER]]
    family.TABLE[power_rows, family.ADA] = family.TABLE[power_rows, family.OTHER] = both.mean(1)
    family.TABLE[power_rows, family.BLACKWELL] = both[:, 1]
    family.save(power_rows)
