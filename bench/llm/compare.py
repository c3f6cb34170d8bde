"""Prints how far `whatif` is from what job.py measured, for each folder that it is given.

The `first` recordings shaped the rules. No constant was fitted to the `later` ones, but the rule by
which a timing corrects the model was written after seeing both. In `applied`, the static-cache
timings are of a graph that never waited for the host. They are comparable only with the predicted
GPU time, as in tests/cli/test_language_models.py, and not with the step that this prints.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

BINARY = Path(__file__).resolve().parents[2] / "build/release/ridgeline"


def flags_for(change: str) -> list[str]:
    name, is_scaled, times = change.partition("-x")
    return [f"--{name}-scale", times] if is_scaled else [] if name == "base" else ["--apply", name]


def score(folder: Path, errors: dict[str, list[float]]) -> None:
    task = folder.name.partition("-")[0]
    kind = ["--kind", "decode"] if task == "generate" else []
    recording = next(folder.glob("*.json.*"))
    for change, truth in json.loads((folder / "truth.json").read_text()).items():
        command = [str(BINARY), "whatif", str(recording), "--json", *kind, *flags_for(change)]
        after = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["after"]
        line = f"{folder.name:22} {change:34}"
        for figure in ("step_ms", "peak_mib"):
            error = after[figure] / truth[figure] - 1
            line += f"  {figure} {after[figure]:8.1f} for {truth[figure]:8.1f} {error:+6.1%}"
            if change != "base":
                errors[f"{task}, {figure}"].append(abs(error))
        print(line)


if __name__ == "__main__":
    found: dict[str, list[float]] = defaultdict(list)
    for argument in sys.argv[1:]:
        score(Path(argument), found)
    for name, sizes in found.items():
        print(f"{name}, {len(sizes)} changes: mean error {mean(sizes):.1%}, worst {max(sizes):.1%}")
