"""Refits src/machine/cost/constants.def to folders of measured jobs.

The fit has a prior towards each constant's first estimate. The values in the repository also used
seven jobs on an H100 and an H200 whose recordings are not here.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from pathlib import Path

from truth import read_cases

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each holds a truth.jsonl")
    cases = [case for folder in parser.parse_args().folders for case in read_cases(folder)]
    fitted = subprocess.run(
        [ROOT / "build/release/fit_constants"],
        input="".join(f"{c.trace}\t{c.change}\t{c.measured_ms}\n" for c in cases),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    path = ROOT / "src/machine/cost/constants.def"
    text = path.read_text()
    for name, value in map(str.split, fitted.stdout.splitlines()):
        text = re.sub(rf"(CONSTANT\({name}, [^,]+, )[^)]+", rf"\g<1>{float(value):g}", text)
    path.write_text(text)


if __name__ == "__main__":
    main()
