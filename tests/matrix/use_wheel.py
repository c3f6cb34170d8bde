"""Uses an installed package, with no PyTorch: use_wheel.py COMMAND [GLIBC]

It must agree with COMMAND, a ridgeline that this host can run, and be running on GLIBC.
"""

import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import ridgeline

command, *wanted = sys.argv[1:]
glibc = os.confstr("CS_GNU_LIBC_VERSION").removeprefix("glibc ")
assert wanted in ([], [glibc]), glibc

trace = Path(__file__).resolve().parents[2] / "examples/gpt2-train.json.zst"
expected = json.loads(subprocess.check_output([command, "report", trace, "--json"]))
report = ridgeline.report(trace)
assert math.isclose(report.step.real_ms, expected["step"]["real_ms"])
assert [fix.id for fix in report.fixes] == [fix["id"] for fix in expected["fixes"]]

try:
    ridgeline.report(__file__)
except ridgeline.Error as error:
    assert "it is not a trace" in str(error)
else:
    sys.exit("This script was read as a trace.")
print(f"It works in Python {platform.python_version()} on {platform.machine()}, glibc {glibc}.")
