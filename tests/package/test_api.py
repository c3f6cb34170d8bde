"""The installed package, from outside the checkout."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ridgeline
import torch
from distributed import Client, LocalCluster
from ranks import write_job
from ridgeline.hooks.core.patches import APPLIES, OBSERVES, Patches
from ridgeline.hooks.observe.step_times import StepTimes
from ridgeline.hooks.observe.stopwatch import without_stall

ROOT = Path(__file__).resolve().parents[2]
GPT2 = ROOT / "examples/gpt2-train.json.zst"


def test_a_report_is_typed_and_agrees_with_the_command():
    assert "site-packages" in ridgeline.__file__
    result = ridgeline.report(GPT2)
    command = [Path(sys.executable).parent / "ridgeline", "report", GPT2, "--json"]
    assert result.to_dict() == json.loads(subprocess.check_output(command))
    assert (result.verdict.bound, result.power.measured) == ("memory", False)
    low, high = result.fixes[0].step_ms_range
    assert low < result.fixes[0].step_ms < high
    assert "A step takes" in str(result)
    assert result.table("ops")["time_us"].iloc[0] == result.ops[0].time_us


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("trace", "old1", "old2", "new"):
        Path(f"{name}.json.gz").symlink_to(GPT2)
    example = (ROOT / "docs/reference.md").read_text().split("```python")[1].split("```")[0]
    train = torch.nn.Linear(4, 4)
    with torch.profiler.profile() as profiler:
        train(torch.ones(4))
    names = {"profiler": profiler, "train": train, "batches": torch.ones(70, 4)}
    exec(re.sub(r"(?m)^ridgeline\.(run|tune)\(.*", "", example), names)  # these start a job
    assert names["recording"].report().step.measured


def test_whatif_takes_a_string_or_a_list():
    result = ridgeline.whatif(GPT2, "compile,fused-attention", step_ms=50)
    assert result == ridgeline.whatif([GPT2], ["fused-attention", "compile"], step_ms=50)
    assert result.after.step_ms < result.before.step_ms == 50


def test_whatif_takes_the_commands_flags_by_name():
    result = ridgeline.whatif(GPT2, on="H200", set="l2_mib=100", gpus=4)
    assert [row.name for row in result.variants] == ["1 GPU", "2 GPUs", "4 GPUs"]
    with pytest.raises(TypeError, match="power_limit"):
        ridgeline.whatif(GPT2, watts=500)


def test_arguments_may_be_numpys_numbers_and_paths_that_are_not_utf8(tmp_path):
    trace = tmp_path / os.fsdecode(b"caf\xe9.json.zst")
    trace.symlink_to(GPT2)
    result = ridgeline.whatif(trace, gpus=np.int64(2), step_ms=np.float32(50), sharded=np.False_)
    assert (result.before.step_ms, result.variants[-1].name) == (50, "2 GPUs")
    for gpus in ("2", 2.5, 2**40, object()):
        with pytest.raises(TypeError, match="gpus cannot be"):
            ridgeline.whatif(trace, gpus=gpus)


def test_prices_may_be_a_dictionary_and_a_wrong_type_is_named():
    after = ridgeline.whatif(GPT2, on="H200", price={"H200": 3.6}).after
    assert after.cost_per_million_steps == pytest.approx(after.step_ms)
    assert ridgeline.whatif(GPT2, price=None).after.cost_per_million_steps is None
    with pytest.raises(TypeError, match=r"on cannot be \['H200', 'B200'\]"):
        ridgeline.whatif(GPT2, on=["H200", "B200"])


def test_a_plan_takes_the_commands_flags_by_name():
    load = {"rate": 5, "input_len": 512, "output_len": 64}
    served = ridgeline.plan_serving("llama3-8b", gpu=["L40S", "B200"], price={"L40S": 1}, **load)
    assert served.cases[0].cost_per_hour == served.cases[0].gpus
    assert served.cases[0].launch in str(served) and "<html" in served.to_html()
    job = {"gpu": "H100", "gpus": 8, "seq_len": 1024, "batch": 64, "engine": "fsdp"}
    trained = ridgeline.plan_training("gpt2", tokens=1e9, compile=True, **job)
    assert trained.table("cases")["days"].iloc[0] == trained.cases[0].days > 0
    with pytest.raises(ridgeline.Error, match="no flag --speed"):
        ridgeline.plan_training("gpt2", speed=1, **job)


def test_a_dask_cluster_gives_the_same_report_as_one_process(tmp_path):
    write_job(tmp_path, kernel_scales={2: 1.5})
    (tmp_path / "rank9.json").write_text("not a trace")
    alone = ridgeline.report(tmp_path)
    assert (alone.stragglers[0].rank, alone.warnings[0].id) == (2, "skipped-file")
    options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        spread = ridgeline.report(tmp_path, executor=client.get_executor())
        assert (spread.to_dict(), str(spread)) == (alone.to_dict(), str(alone))
        with pytest.raises(ridgeline.Error, match="rank9"):
            ridgeline.report(tmp_path / "rank9.json", executor=client.get_executor())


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


def test_one_stall_is_left_out_of_a_timing_and_bursts_are_not():
    assert without_stall([52.6, 74.6, 52.7, 52.8, 52.9]) == [52.6, 52.7, 52.8, 52.9]
    assert without_stall(bursts := [26, 105, 70, 90, 75]) == bursts


def test_patches_keep_their_order_and_come_out_one_by_one():
    class Base:
        def name(self):
            return "plain"

    class Patched(Base):
        pass

    def tagged(tag):
        return lambda plain: lambda self: f"{tag}({plain(self)})"

    outer, inner = Patches(), Patches()
    outer.add(Patched, "name", tagged("outer"), OBSERVES)
    inner.add(Patched, "name", tagged("inner"), APPLIES)
    assert Patched().name() == "outer(inner(plain))"
    with outer.suspended():
        assert Patched().name() == "inner(plain)"
    inner.undo()
    assert Patched().name() == "outer(plain)"
    outer.undo()
    assert "name" not in vars(Patched)


def test_a_stored_tuning_is_applied_from_inside_the_script():
    script = """
import sys, ridgeline, torch
ridgeline.apply(sys.argv[1])
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(2)).sum().backward()
optimizer.step()
with torch.profiler.profile() as run:
    optimizer.step()
assert "aten::_fused_adamw_" in [event.name for event in run.events()]
"""
    stored = ROOT / "tests/fixtures/tune-format-1.json"
    subprocess.run([sys.executable, "-c", script, stored], check=True)
    with pytest.raises(ridgeline.Error, match="needs a change to the script"):
        ridgeline.apply("no-sync")


@pytest.mark.parametrize("training", ["torch.optim.SGD(model.parameters())", "model(x).backward()"])
def test_a_job_that_trains_is_evaluated_as_it_was_under_apply(training):
    script = f"""
import ridgeline, torch
ridgeline.apply("bf16")
torch.manual_seed(0)
model, x = torch.nn.Linear(2, 1), torch.full((2,), 1.001)
with torch.no_grad():
    assert not torch.equal(model.eval()(x), model.forward(x))
model.train()
{training}
with torch.no_grad():
    assert torch.equal(model.eval()(x), model.forward(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_profiler_stands_for_its_trace():
    with torch.profiler.profile() as profiler, torch.profiler.record_function("turn"):
        torch.ones(8, 8).square()
    assert "turn" in [row.name for row in ridgeline.report(profiler).annotations]


def test_estimates_the_catalogue_and_several_baselines():
    small, large = (ridgeline.estimate("gemm", m=m, n=4096, k=4096) for m in (2048, 8192))
    assert large.predicted_us == pytest.approx(4 * small.predicted_us, rel=0.2)
    with pytest.raises(ridgeline.Error, match="no argument width"):
        ridgeline.estimate("gemm", m=1, n=1, k=1, width=1)
    assert {gpu["name"]: gpu["sms"] for gpu in ridgeline.gpus()}["H100-SXM"] == 132
    assert not ridgeline.diff([GPT2] * 3, GPT2).significant


def test_a_long_run_keeps_a_bounded_series_of_its_steps():
    times = StepTimes()
    for number in range(1030):
        times.add(1.0 if number == 777 else 0.01)
    series = times.as_json()["series"]
    assert (series["steps_each"], len(series["mean_ms"])) == (8, 128)
    assert series["longest_ms"].index(1000) == 777 // 8
    assert sum(series["mean_ms"]) * 8 == pytest.approx(1023 * 10 + 1000)
