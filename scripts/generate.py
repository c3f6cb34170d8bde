"""Makes the Python result types, and the manual's tables, from the lists in the C++ source.

usage: generate.py DESCRIBE [--check]
"""

from __future__ import annotations

import json
import keyword
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Fields = list[dict[str, str]]
# With the command that gives each.
RESULTS = {
    "Report": "report",
    "WhatIf": "whatif",
    "Diff": "diff",
    "ServingPlan": "plan serve",
    "TrainingPlan": "plan train",
    "Tuning": "tune",
}

# Release 0.1.0 gave these classes a base and positional fields, which programs may rely on. Every
# other field is passed by keyword, and so needs no entry here.
POSITIONAL = {
    "Totals": ("", "kernels kernel_time_us gpu_busy_us gpu_span_us"),
    "Kind": ("", "name count real_ms real_ms_range verdict fixes"),
    "Serving": (
        "",
        "engine time_to_first_token_ms time_per_token_ms tokens_per_s "
        "joules_per_million_tokens cost_per_million_tokens decode_bound_ms",
    ),
    "Step": ("", "count source kernels profiled_ms real_ms real_ms_range measured kinds"),
    "Verdict": ("", "bound reason"),
    "Advice": ("", "id evidence how numerics assumption"),
    "Fix": ("Advice", "step_ms step_ms_range"),
    "Combination": ("", "fixes step_ms step_ms_range"),
    "Declined": ("", "id reason blocked"),
    "Time": (
        "",
        "busy_ms compute_ms memory_ms other_kernels_ms communication_ms transfer_ms idle_ms",
    ),
    "MemoryUse": (
        "",
        "weights_mib gradients_mib optimizer_mib activations_mib kv_cache_mib other_mib "
        "fragmentation_mib",
    ),
    "Memory": ("", "peak_mib basis at_peak"),
    "Power": ("", "power_w energy_j sm_mhz temperature_c throttled measured=True"),
    "Note": ("", "id count message"),
    "Row": ("", "name calls time_us"),
    "Op": ("Row", "shapes flop bytes tflop_s gb_s roof_fraction limit tensor_cores"),
    "Finding": ("", "id saving_fraction saving_fraction_range saving_ms evidence how recipe"),
    "Kernel": ("Row", "short_name findings"),
    "Prediction": ("", "step_ms step_ms_range verdict time"),
    "Outcome": ("Prediction", "power_w energy_j cost_per_million_steps peak_mib fits tokens_per_s"),
    "Variant": (
        "",
        "name step_ms step_ms_range energy_j cost_per_million_steps peak_mib fits tokens_per_s "
        "efficiency obstacle chosen",
    ),
    "Straggler": ("", "rank cause evidence late_ms step_ms step_ms_range"),
    "Side": ("Prediction", "path measured energy_j peak_mib"),
    "Cause": ("", "kind name before_ms after_ms change_ms before after"),
}
# Bases that no result is made of, and the type whose fields they take.
ABSTRACT = {"Prediction": "Outcome"}

HEADER = """\
\"\"\"Typed results, under the names of the command's JSON, which docs/reference.md describes.

scripts/update makes this file from the lists in src/report/results.
\"\"\"

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ._result import Result as Result

Range = tuple[float, float]
_ABSENT: Any = None  # only in a value that was built by hand
"""


def python_class(name: str, fields: Fields, inherited: set[str]) -> Iterator[str]:
    base, listed = POSITIONAL.get(name, ("Result" if name in RESULTS else "", None))
    types = {field["name"]: field["type"] for field in fields if field["name"] not in inherited}

    def line(key: str, default: str = "") -> str:
        spelt = key + "_" * keyword.iskeyword(key)
        return f"    {spelt}: {types.pop(key)}" + (default and f" = {default}")

    yield f"\n\n@dataclass(frozen=True{', repr=False' * (name in RESULTS)})"
    yield f"class {name}{base and f'({base})'}:"
    for key in list(types) if listed is None else listed.split():
        yield line(*key.split("="))
    if types and name not in ABSTRACT:
        yield "    _: KW_ONLY"
        yield from [line(key, "_ABSENT") for key in list(types)]


def python_types(types: dict[str, Fields]) -> str:
    members: dict[str, set[str]] = {"": set()}
    lines = [HEADER.rstrip()]

    def add(name: str) -> None:
        if name in members:
            return
        base, listed = POSITIONAL.get(name, ("", ""))
        add(base)
        fields = types[ABSTRACT.get(name, name)]
        members[name] = set(listed.split() if name in ABSTRACT else (f["name"] for f in fields))
        lines.extend(python_class(name, fields, members[base]))

    for name in types:
        add(name)
    return "\n".join(lines) + "\n"


def reference(types: dict[str, Fields]) -> str:
    def shown(field: dict[str, str]) -> str:
        inner = [name for name in re.findall(r"\w+", field["type"]) if name in types]
        suffix = "[]" * field["type"].startswith("list")
        return f"`{field['name']}{suffix}`" + "".join(f" ({name})" for name in inner)

    lines = []
    for name, command in RESULTS.items():
        lines += [f"### {command}", "", "| Field | Meaning |", "|---|---|"]
        lines += [f"| {shown(field)} | {field['meaning']} |" for field in types[name]] + [""]
    lines += ["### Their parts", "", "| Type | Fields |", "|---|---|"]
    for name in sorted(set(types) - set(RESULTS)):
        fields = (shown(f) + (f["meaning"] and f": {f['meaning']}") for f in types[name])
        lines.append(f"| {name} | {'<br>'.join(fields)} |")
    return "\n".join(lines)


def fixes_table(fixes: list[dict[str, Any]]) -> str:
    lines = [
        "| Fix | What the prediction does | What it charges | Has an applier |",
        "|---" * 4 + "|",
    ]
    for fix in fixes:
        name = f"`{fix['id']}`" + (fix["amount"] and f", `={fix['amount']}`")
        cells = name, fix["predicts"], fix["charges"], "yes" * fix["has_applier"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def with_table(page: str, table: str) -> str:
    before, start, rest = (ROOT / page).read_text().partition("<!-- scripts/update writes this -->")
    return f"{before}{start}\n{table}\n{rest[rest.index('<!-- end -->') :]}"


def main() -> int:
    described = json.loads(subprocess.check_output(sys.argv[1]))
    files = {
        "python/ridgeline/results.py": python_types(described["types"]),
        "docs/reference.md": with_table("docs/reference.md", reference(described["types"])),
        "docs/fixes.md": with_table("docs/fixes.md", fixes_table(described["fixes"])),
    }
    stale = [name for name, text in files.items() if (ROOT / name).read_text() != text]
    if "--check" in sys.argv and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run scripts/update.")
    for name in stale:
        (ROOT / name).write_text(files[name])
    return 0


if __name__ == "__main__":
    sys.exit(main())
