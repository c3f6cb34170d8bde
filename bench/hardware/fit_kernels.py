"""Fits the kernel models to gemm.csv, attention.csv and collectives.csv in a folder.

Each GPU is also predicted from constants that were fitted to the others alone.

Most of that error is a library's habits on one card, such as which shapes fall off its fast path.
It needs SciPy, and the CMake target fitted_models. The data is not in the repository.
"""

from __future__ import annotations

import csv
import ctypes
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import family
import numpy

LIBRARY = ctypes.CDLL(str(family.ROOT / "build/release/libfitted_models.so"))
COLUMNS = {
    "A100-SXM-80": family.AMPERE,
    "L40S": family.ADA,
    "H100-SXM": family.HOPPER,
    "B200": family.BLACKWELL,
}
CODES = {"int8": 3, "fp4": 7, "fp8": 8, "bf16": 10, "prefill": 0, "decode": 1}
CODES |= {"all_reduce": 0, "all_gather": 1, "reduce_scatter": 2, "all_to_all": 3}
READ_OFF = family.rows_between("widest_group", "splits_fp8_groups")
KINDS = {
    "gemm": ("batch m n k dtype", "gemm_floor_ns", "scaling_row_ns"),
    "attention": (
        "batch q_len kv_len heads kv_heads head_dim dtype kv_dtype phase",
        "prefill_floor_ns",
        "decode_head_cycles",
    ),
    "collectives": ("op bytes gpus", "collective_floor_ns", "switch_reduce_share"),
}


def read(path: Path, columns: list[str]) -> dict[str, Any]:
    cases = defaultdict(list)
    for row in csv.DictReader(path.open()):
        if row["source"] == "aic" and "pcie" not in row.get("link", ""):
            shape = [float(CODES.get(row[column], row[column])) for column in columns]
            cases[row["gpu"]].append([*shape, *[0] * (9 - len(shape)), float(row["time_us"])])
    return {gpu: numpy.array(rows) for gpu, rows in cases.items()}


def fit_kind(folder: Path, kind: str) -> None:
    columns, first, last = KINDS[kind]
    cases, rows = read(folder / f"{kind}.csv", columns.split()), family.rows_between(first, last)

    def errors(constants: Any, gpus: list[str], every: int = 1) -> Any:
        found = []
        for gpu in gpus:
            own = cases[gpu][::every]
            constants = constants.copy()
            constants[READ_OFF] = family.TABLE[READ_OFF, COLUMNS[gpu]]
            arrays = [numpy.ascontiguousarray(x) for x in (constants, own[:, :9], own[:, 9] * 0)]
            given, shapes, times = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
            LIBRARY.predict_us(
                list(KINDS).index(kind), gpu.encode(), given, shapes, len(own), times
            )
            found.append(arrays[2] / own[:, 9] - 1)
        return numpy.concatenate(found)

    def fitted(gpus: list[str], start: Any) -> Any:
        every = len(gpus) if kind == "gemm" else 1
        return family.fit(lambda constants: errors(constants, gpus, every), rows, start, 0.2)

    def percent(constants: Any, gpu: str) -> float:
        return 100 * numpy.abs(errors(constants, [gpu])).mean()

    estimates = family.TABLE[:, family.ESTIMATE]
    pooled = fitted(list(cases), estimates)
    family.TABLE[rows, 1:] = pooled[rows, None]
    for gpu in cases:
        own = fitted([gpu], pooled)
        family.TABLE[rows, COLUMNS[gpu]] = own[rows]
        others = fitted([other for other in cases if other != gpu], estimates)
        print(f"{kind} {gpu}: {percent(own, gpu):.1f}%; left out, {percent(others, gpu):.1f}%")
    family.save(rows)


if __name__ == "__main__":
    for name in sys.argv[2:] or KINDS:
        fit_kind(Path(sys.argv[1]), name)
