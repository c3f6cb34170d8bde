"""usage: score_causes.py RIDGELINE FOLDER

For each job that measure.py recorded, prints the cause that a report names first, with its cost and
the saving that was measured.

The rules for needless-bias, zeroed-gradients and sync were written after seeing these jobs. Causes
that need several GPUs, an older GPU or a faulty machine have no job here.
"""

import json
import subprocess
import sys
from pathlib import Path


def first_cause(ridgeline: str, folder: Path, name: str) -> tuple[str, float]:
    recording = next(folder.glob(f"{name}.json.*"), None)
    if recording is None:
        return "not recorded", 0
    command = [ridgeline, "report", str(recording), "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["diagnoses"]
    return (found[0]["id"], found[0]["cost_ms"]) if found else ("nothing", 0)


def print_scores(ridgeline: str, folder: Path) -> None:
    print(f"{'Job':20}{'Named first':20}{'Cost, ms':>10}{'Saved, ms':>11}{'Error':>7}")
    for name, truth in json.loads((folder / "truth.json").read_text()).items():
        if None in truth.values():
            print(f"{name:20}not timed")
            continue
        cause, cost_ms = first_cause(ridgeline, folder, name)
        saved_ms = truth["faulty_ms"] - truth["mended_ms"]
        print(f"{name:20}{cause:20}{cost_ms:10.2f}{saved_ms:11.2f}{cost_ms / saved_ms - 1:+7.0%}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print_scores(sys.argv[1], Path(sys.argv[2]))
