"""Uses the package where PyTorch is not installed: use_wheel.py MACHINE COMMAND

It must be running on glibc 2.28 and MACHINE, and agree with COMMAND, the ridgeline of this host.
"""

import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import ridgeline

machine, command = sys.argv[1:]
assert (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION")) == (machine, "glibc 2.28")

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
print(f"The wheel works on {machine} with glibc 2.28.")
