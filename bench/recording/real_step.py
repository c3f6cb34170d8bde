"""Holds the real step that `ridgeline run` reports against a plain timing. Needs a GPU.

Each argument is a command that prints "step_ms X" for its last steps. It is run alone, and then
under `ridgeline run`; its own figure in that second run shows whether it got its speed back.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    for line in done.stderr.splitlines()[-8:]:
        if done.returncode or (line.startswith("ridgeline:") and "saved" not in line):
            print("   ", line)
    return done.stdout


def own_step_ms(output: str) -> float:
    found = re.search(r"step_ms ([\d.]+)\n", output)
    return float(found[1]) if found else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    args = parser.parse_args()
    ridgeline = str(ROOT / "build/release/ridgeline")
    print(f"{'job':44} {'alone':>8} {'reported':>8} {'error':>7} {'after':>8}  verdict")
    for number, command in enumerate(args.commands):
        alone_ms = own_step_ms(output_of(shlex.split(command)))
        with tempfile.TemporaryDirectory() as scratch:
            folder = str((args.keep or Path(scratch)) / str(number))
            run = [ridgeline, "run", "--output", folder, "--", *shlex.split(command)]
            after_ms = own_step_ms(output_of(run))
            report = json.loads(output_of([ridgeline, "report", folder, "--json"]) or "null")
        real_ms = report["step"]["real_ms"] if report else float("nan")
        print(
            f"{command[-44:]:44} {alone_ms:8.3f} {real_ms:8.3f} {real_ms / alone_ms - 1:+7.1%} "
            f"{after_ms:8.3f}  {report and report['verdict']['bound']}",
            flush=True,
        )


if __name__ == "__main__":
    main()
