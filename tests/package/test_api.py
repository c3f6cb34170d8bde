"""The installed package, from outside the checkout."""

import html
import json
import subprocess
import sys
from pathlib import Path

import pytest
import ridgeline
import torch

ROOT = Path(__file__).resolve().parents[2]
GPT2 = ROOT / "examples/gpt2-train.json.zst"


def test_a_report_is_typed_and_agrees_with_the_command():
    assert "site-packages" in ridgeline.__file__
    result = ridgeline.report(GPT2)
    command = [Path(sys.executable).parent / "ridgeline", "report", GPT2, "--json"]
    assert result.to_dict() == json.loads(subprocess.check_output(command))
    assert (result.verdict.bound, result.power) == ("memory", None)
    low, high = result.fixes[0].step_ms_range
    assert low < result.fixes[0].step_ms < high
    assert "A step takes" in str(result)
    assert result.table("ops")["time_us"].iloc[0] == result.ops[0].time_us


def test_whatif_takes_a_string_or_a_list():
    result = ridgeline.whatif(GPT2, "compile,fused-attention", step_ms=50)
    assert result == ridgeline.whatif([GPT2], ["fused-attention", "compile"], step_ms=50)
    assert result.after.step_ms < result.before.step_ms == 50


def test_errors_are_ridgelines():
    with pytest.raises(ridgeline.Error, match="Did you mean 'compile'"):
        ridgeline.whatif(GPT2, "compil")


@pytest.mark.parametrize("marks_steps", [True, False])
def test_record(tmp_path, marks_steps):
    model, plain_call = torch.nn.Linear(4, 4), torch.nn.Module.__call__
    with ridgeline.record(tmp_path / "job.json") as recording:
        for _ in range(70):
            for _ in range(2 if marks_steps else 1):
                with torch.profiler.record_function("turn"):
                    pass
                model(torch.ones(4))
            if marks_steps:
                recording.step()
    result = recording.report()
    assert (result.step.measured, result.annotations[0].calls) == (True, 6 if marks_steps else 3)
    assert torch.nn.Linear.__call__ is plain_call


def test_results_show_as_a_page_in_a_notebook():
    result = ridgeline.diff(ROOT / "examples/mlp-sync.json.zst", GPT2)
    assert result.significant
    assert result.causes[0].change_ms > 0
    frame = result._repr_html_()
    assert frame.count("<") == 2
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == result.to_html()
