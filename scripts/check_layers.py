"""Checks that the includes in src/ point one way, and that the manual names each folder."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"

# A layer may include those in its row, and what they may. A folder with no row joins its parent.
LAYERS = {
    "base": "",
    "base/io": "base",
    "job/ops": "base",
    "job/transformer": "job/ops base/io",
    "job/program": "job/ops",
    "machine/hardware": "job/ops base/io",
    "machine/cost": "machine/hardware",
    "machine/simulator": "machine/cost job/program",
    "job/memory": "job/program job/transformer machine/hardware",
    "job": "job/memory machine/simulator",
    "decode/timeline": "machine/hardware",
    "decode": "decode/timeline",
    "capture/isolation": "base/io",
    "capture/record": "capture/isolation decode",
    "predict/scaling": "job",
    "predict/parallel": "job",
    "predict/levers": "job",
    "predict/fixes": "predict/scaling",
    "predict": "predict/fixes predict/parallel predict/levers",
    "frontends/trace": "predict/parallel decode/timeline",
    "frontends/config": "job",
    "frontends/script": "capture/record job",
    "report/diagnoses": "predict/fixes decode/timeline",
    "report/kernel_rules": "decode/timeline machine/cost",
    "report/results": "decode/timeline",
    "report": "predict frontends/trace report/diagnoses report/kernel_rules report/results",
    "report/ranks": "report",
    "report/diff": "report",
    "search/plan": "predict frontends/config report/results",
    "search/fit": "predict frontends/script",
    "search/tune": "predict frontends/trace capture/record report/results",
    "search/verify": "search/tune",
    "ui/render": "search/plan search/verify",
    "ui/api": "report/ranks report/diff search/plan decode",
    "ui/cli": "ui/api ui/render search/fit",
}


def layer_of(file: Path) -> str | None:
    return next((str(folder) for folder in file.parents if str(folder) in LAYERS), None)


def reachable_from(layer: str) -> set[str]:
    return {layer}.union(*map(reachable_from, LAYERS[layer].split()))


def faults() -> Iterator[str]:
    page = (ROOT / "docs/architecture.md").read_text()
    for name in LAYERS:
        if f" {Path(name).name}/" not in page:
            yield f"docs/architecture.md: the tree lacks {name}"
    fix_ids = re.findall(r"^FIX\((\w+)\)", (SOURCE / "predict/fixes/fixes.def").read_text(), re.M)
    any_id = "|".join(fix_ids).replace("_", "-")
    for path in sorted(SOURCE.glob("**/*.*")):
        file, text = path.relative_to(SOURCE), path.read_text()
        layer = layer_of(file)
        if layer is None:
            yield f"src/{file}: give its folder a row in scripts/check_layers.py"
            continue
        allowed = reachable_from(layer)
        for included in re.findall(r'^#include "(.+)"', text, re.M):
            if (SOURCE / included).exists() and layer_of(Path(included)) not in allowed:
                yield f"src/{file}: {layer} may not include {included}"
        for matched in re.findall(rf'\bid [!=]==? "({any_id})"', text):
            yield f"src/{file}: give Fix a field, rather than test for the id {matched}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
