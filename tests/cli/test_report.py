import json
import os
import pty
import subprocess
import time

import pytest
from pytest import approx
from traces import (
    BINARY,
    EXAMPLES,
    FIXTURES,
    annotation,
    call,
    event,
    example,
    kernel,
    op,
    refusal,
    report,
    run,
    step,
    trace,
    warnings,
)

GPT2 = EXAMPLES / "gpt2-train.json.zst"


@pytest.fixture(scope="module")
def gpt2():
    return report(GPT2)


def test_totals_equal_a_plain_sum(gpt2):
    events = json.loads(example("gpt2-train"))["traceEvents"]
    durations = [e["dur"] for e in events if e.get("cat") == "kernel"]
    assert gpt2["totals"]["kernels"] == len(durations)
    assert gpt2["totals"]["kernel_time_us"] == approx(sum(durations), rel=1e-9)


def test_every_idle_moment_has_one_cause(gpt2):
    assert sum(row["step_ms"] for row in gpt2["idle"]) == approx(gpt2["profiled_time"]["idle_ms"])


def test_a_real_job_is_modelled_and_under_its_roofs(gpt2):
    assert gpt2["utilisation"]["unmodelled_fraction"] < 0.01
    assert max(row["roof_fraction"] or 0 for row in gpt2["ops"]) <= 1


def test_the_optimiser_takes_its_size_from_the_gradients(gpt2):
    gpt2_parameters = 124_439_808
    (row,) = [row for row in gpt2["ops"] if row["name"] == "aten::_foreach_sqrt"]
    assert row["bytes"] == approx(2 * 4 * gpt2_parameters, rel=0.01)


def test_a_stretched_step_is_flagged_until_the_true_one_is_given(gpt2):
    assert "profiler-cost" in warnings(gpt2)
    assert "profiler-cost" not in warnings(report(GPT2, "--step-ms", 50))


def test_a_slow_read_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
    with subprocess.Popen([BINARY, "report", "-"], env={"TERM": "xterm"}, **pipes) as process:
        text = example("bert-infer")
        process.stdin.write(text[:500_000])
        time.sleep(0.6)
        process.communicate(text[500_000:])
    assert b"reading - [" in os.read(ours, 4096)


def test_steps_are_found_with_no_marks():
    document = json.loads(example("bert-infer"))
    marked = report(json.dumps(document))["step"]
    document["traceEvents"] = [e for e in document["traceEvents"] if "Step" not in e["name"]]
    found = report(json.dumps(document))["step"]
    assert (found["source"], found["count"]) == ("launch-pattern", 3)
    assert found["profiled_ms"] == approx(marked["profiled_ms"], rel=0.02)


def test_a_host_that_runs_ahead_does_not_shorten_the_step():
    events = []
    for i in range(3):
        events += [step(i, 10 * i, 10), call(10 * i + 1, 5, i), kernel(7 + 1000 * i, 1000, i)]
    assert report(trace(*events))["step"]["profiled_ms"] == 1


LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
PAGEABLE = kernel(1090, 1, 9, "Memcpy HtoD (Pageable -> Device)", cat="gpu_memcpy")


@pytest.mark.parametrize(
    ("cause", "culprit", "events"),
    [
        ("input", LOADER, [annotation(LOADER, 20, 1070)]),
        (
            "sync",
            "aten::item",
            [op("aten::item", 20, 90), call(21, 85, 9, "cudaStreamSynchronize")],
        ),
        (
            "allocation",
            "aten::empty",
            [op("aten::empty", 20, 1070), call(21, 1060, 9, "cudaMalloc")],
        ),
        (
            "pageable-copy",
            "aten::to",
            [op("aten::to", 20, 1075), call(21, 1071, 9, "cudaMemcpyAsync"), PAGEABLE],
        ),
        ("launch", "aten::slow_on_cpu", [op("aten::slow_on_cpu", 20, 1070)]),
    ],
)
def test_a_gap_is_charged_to_its_cause_op_and_line(cause, culprit, events):
    line = event("python_function", "train.py(7): main", 0, 2000)
    library = event("python_function", "torch/nn/module.py(1): call", 10, 1500)
    around = [call(0, 2, 1), kernel(3, 100, 1), call(1100, 2, 2), kernel(1103, 100, 2)]
    worst = report(trace(step(1, 0, 1203), line, library, *around, *events))["idle"][0]
    assert (worst["cause"], worst["op"], worst["source"]) == (cause, culprit, line["name"])
    assert worst["step_ms"] == approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("name", "dims", "dur", "limit", "roof_fraction"),
    [
        ("aten::mm", [[8192, 8192]] * 2, 2000, "compute", 2 * 8192**3 / 989.4e6 / 2000),
        ("aten::mm", [[1, 8192], [8192, 8192]], 50, "memory", 2 * 8194 * 8192 / 3352e3 / 50),
        ("aten::relu", [[1000]], 2, "latency", 4000 / 3352e3 / 2),
    ],
)
def test_an_op_on_the_roofline(name, dims, dur, limit, roof_fraction):
    events = [op(name, 0, 5, dims, "c10::BFloat16"), call(1, 2), kernel(4, dur)]
    (row,) = report(trace(*events))["ops"]
    assert (row["limit"], row["roof_fraction"]) == (limit, approx(roof_fraction))


def test_an_unknown_gpu_gets_all_but_the_roofs():
    events = [op("aten::relu", 0, 5, [[1000]]), call(1, 2), kernel(4, 2)]
    text = trace(*events, device={"name": "NVIDIA Z9000"})
    result = report(text)
    assert (result["ops"][0]["gb_s"], result["ops"][0]["roof_fraction"]) == (4, None)
    assert "unknown-gpu" in warnings(result)
    assert report(text, "--gpu", "a100")["ops"][0]["roof_fraction"] > 0
    assert "Did you mean 'H200'?" in refusal("report", "-", "--gpu", "H2000", stdin=text)


def test_peak_memory_is_the_gpus_alone():
    def allocated(mib, device_type):
        args = {"Total Allocated": mib << 20, "Device Type": device_type}
        return {"ph": "i", "name": "[memory]", "ts": 1, "args": args}

    text = trace(kernel(0, 1), allocated(7, 1), allocated(3, 1), allocated(99, 0))
    assert report(text)["memory"]["peak_mib"] == 7


def test_the_report_fits_a_screen_and_top_lengthens_it():
    lines = run("report", GPT2).stdout.decode().splitlines()
    assert len(lines) <= 55
    assert max(map(len, lines)) <= 100
    assert lines[2].startswith("A step takes")
    assert len(run("report", GPT2, "--top", 25).stdout.splitlines()) >= len(lines) + 20


def on_terminal(**environment):
    ours, theirs = pty.openpty()
    subprocess.run(
        [BINARY, "gpus"], stdout=theirs, env={"TERM": "xterm", **environment}, check=True
    )
    return os.read(ours, 4096)


def test_colour_is_for_terminals_that_want_it():
    assert b"\x1b[" in on_terminal()
    assert b"\x1b[" not in on_terminal(NO_COLOR="1")
    assert b"\x1b[" not in run("gpus").stdout


def test_a_name_cannot_drive_the_terminal():
    shown = run("report", "-", stdin=trace(kernel(0, 1, name="a\x1b]0;b\x07\x9b\u202e"))).stdout
    assert "a\\x1b]0;b\\x07\\x9b\ufffd" in shown.decode()


@pytest.mark.parametrize("words", [["report"], ["report", "-", "--top", "-1"], ["reprot"]])
def test_bad_usage(words):
    assert "--help" in refusal(*words)


def test_ops_that_checkpointing_runs_again_are_charged_to_their_own_layers():
    result = report(FIXTURES / "recording-format-1-account.json.zst")
    flop = {row["path"]: row["flop"] for row in result["modules"]}
    assert flop["Tagger.block.norm1"] == flop["Tagger.block.norm2"]
    # Twice forward, and two products backward.
    assert flop["Tagger.block.linear1"] == approx(17.2e9, rel=0.01)
