"""Under a real `run`, the GPU's memory that grows is named with its line."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

RIDGELINE = os.environ.get("RIDGELINE", Path(sys.executable).parent / "ridgeline")
JOB = """import time, torch
model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
kept = []
for _ in range(400):
    outputs = model(torch.randn(1024, 1024, device="cuda"))
    outputs.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(outputs.detach())
    time.sleep(0.015)
"""
STEP_MIB = 4


def test_growth_is_named_by_its_line_with_the_step_that_fills_the_card(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    command = [RIDGELINE, "run", "--json", "--", sys.executable, "job.py"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))
    notes = [note["message"] for note in report["warnings"] if note["id"] == "growing-memory"]
    (note,) = (note for note in notes if note.startswith("The GPU's"))
    assert note.endswith("`kept` keeps more in each step, at job.py:10.")
    full_at_step = int(re.search(r"full at step ([\d,]+)", note)[1].replace(",", ""))
    card_mib = torch.cuda.get_device_properties(0).total_memory / 2**20
    assert full_at_step == pytest.approx(card_mib / STEP_MIB, rel=0.05)
