"""Times training programs as they are, under `--apply auto`, and with TF32 and torch.compile.

Each program is a folder and Python's arguments, as in "examples/mnist main.py --epochs 3". All the
ways are timed over the same backward passes: those of the second half of the untouched run.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

CLOCKED = Path(__file__).resolve().with_name("clocked.py")
WAYS = ("auto", "reduce-overhead")


def ticks_of(way: str, program: str, args: argparse.Namespace, passes: int = 0) -> list[float]:
    """For so many passes, or else for `--seconds`. Empty if it crashes, or ends or stalls first."""
    folder, *arguments = shlex.split(program)
    limits = [str(passes), "inf"] if passes else ["inf", str(args.seconds)]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "ticks.json")
        command = [sys.executable, str(CLOCKED), str(file), *limits, way, *arguments]
        if way == "auto":
            command[:0] = [str(args.ridgeline), "run", "--apply", way, "--output", scratch, "--"]
        subprocess.run(
            ["timeout", str(args.patience), *command],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": scratch},  # so that auto remembers nothing
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        return json.loads(file.read_text()) if file.exists() else []


def speedups_of(program: str, args: argparse.Namespace) -> dict[str, float]:
    plain = ticks_of("plain", program, args)
    if len(plain) < 3:
        sys.exit(f"{program} did not train for {args.seconds:g} s. Run it alone to see why.")
    half = len(plain) // 2
    runs = {way: ticks_of(way, program, args, len(plain)) for way in WAYS}
    return {
        way: (plain[-1] - plain[half]) / (ticks[-1] - ticks[half])
        for way, ticks in runs.items()
        if ticks
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ridgeline", type=lambda path: Path(path).resolve())
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--seconds", type=float, default=12, help="of the untouched run")
    parser.add_argument("--patience", type=float, default=300, help="seconds for any one run")
    args = parser.parse_args()
    # The engine is compiled once for a machine, and not for each run.
    os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(Path.home() / ".cache/torch_extensions"))

    print(f"| Program | {' | '.join(WAYS)} |\n|---|--:|--:|")
    rows = []
    for program in args.programs:
        rows.append(row := speedups_of(program, args))
        cells = (f"{row[way]:.2f}x" if way in row else "failed" for way in WAYS)
        print(f"| {program} | {' | '.join(cells)} |", flush=True)
    means = (f"{geometric_mean(row.get(way, 1) for row in rows):.2f}x" for way in WAYS)
    print(f"| geometric mean, with a failure as 1 | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
