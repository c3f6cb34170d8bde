"""What only a real CUPTI can show of `run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RIDGELINE = os.environ.get("RIDGELINE", Path(sys.executable).parent / "ridgeline")
REPLAYS = """
import torch
x = torch.randn(1024, 512, device="cuda")
x @ x.t()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    x @ x.t()
for _ in range(10**7):
    graph.replay()
"""


def test_a_profile_of_the_capture_leaves_the_next_one_its_kernels(tmp_path):
    command = [
        RIDGELINE,
        "run",
        "--stop",
        "--graphs",
        "--json",
        "--",
        sys.executable,
        "-c",
        REPLAYS,
    ]
    longest = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))["ops"][0]
    assert (longest["name"], longest["shapes"]) == ("aten::mm", "fp32 1024x512, 512x1024")
