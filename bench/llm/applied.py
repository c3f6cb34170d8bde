"""Records cases untouched, and times each under its fixes as `ridgeline.apply` applies them.

A fix stays for the life of a process, so each timing has one of its own. compare.py reads the
folders that this leaves. A run that is cut short goes on from where it was.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from cases import CASES
from compare import BINARY

JOB = Path(__file__).with_name("job.py")
HOOKS = Path(__file__).resolve().parents[2] / "python/ridgeline"


def measure(case: str, folder: Path, binary: Path) -> None:
    job = [sys.executable, str(JOB), case]
    if not any(folder.glob("*.json.*")):
        record = [str(binary), "run", "--stop", "--output", str(folder), "--", *job]
        subprocess.run(record, check=True, stdout=subprocess.DEVNULL)
    file = folder / "truth.json"
    truth = json.loads(file.read_text()) if file.exists() else {}
    paths = os.pathsep.join(filter(None, [str(HOOKS), os.environ.get("PYTHONPATH")]))
    for fixes in ["base", *CASES[case].fixes.split()]:
        if fixes not in truth:
            environment = {**os.environ, "PYTHONPATH": paths}
            output = subprocess.check_output([*job, "--time", fixes], env=environment)
            truth[fixes] = json.loads(output.splitlines()[-1])
            file.write_text(json.dumps(truth) + "\n")
        print(case, fixes, truth[fixes], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="+", choices=[name for name in CASES if CASES[name].fixes])
    parser.add_argument("--binary", type=Path, default=BINARY)
    args = parser.parse_args()
    for case in args.cases:
        measure(case, args.folder / case, args.binary)


if __name__ == "__main__":
    main()
