import json
import shutil

import pytest
from loops import BACKWARD, Loop
from pytest import approx
from traces import (
    EXAMPLES,
    ROOT,
    annotation,
    ask,
    call,
    example,
    kernel,
    op,
    refusal,
    report,
    run,
    step,
    trace,
)

GPT2 = EXAMPLES / "gpt2-train.json.zst"
BERT = EXAMPLES / "bert-infer.json.zst"
MLP = EXAMPLES / "mlp-sync.json.zst"
RECORDINGS = ROOT / "bench/accuracy/recordings/fit"
ROWS = [json.loads(line) for line in (RECORDINGS / "truth.jsonl").read_text().splitlines()]
MEASURED = {f"{row['job']}.{row['variant']}": row for row in ROWS}


def whatif(source, *flags):
    return ask("whatif", source, *flags)


def after_ms(source, *flags):
    return whatif(source, *flags)["after"]["step_ms"]


def recording(name):
    return RECORDINGS / MEASURED[name]["traces"]["shapes"]


@pytest.mark.parametrize(
    ("path", "measured_ms", "bound"), [(GPT2, 50.01, "memory"), (BERT, 5.40, "launch")]
)
def test_the_real_step_and_its_verdict(path, measured_ms, bound):
    result = report(path)
    low, high = result["step"]["real_ms_range"]
    assert low < measured_ms < high < result["step"]["profiled_ms"] * 0.75
    assert result["verdict"]["bound"] == bound
    path_ms = sum(stretch["time_ms"] for stretch in result["critical_path"])
    assert path_ms == approx(result["step"]["real_ms"], rel=1e-4)


@pytest.mark.parametrize(
    "variant",
    [
        "distilbert-infer.tf32",
        "distilbert-infer.amp",
        "distilbert-infer.bf16",
        "distilbert-infer.bf16+fused-attention",
        "distilbert-infer.bf16+compile",
        "ffn-wide-infer.fp8",
        "ffn-wide-infer.sparse-2-4",
        "ffn-decode-infer.int4-weights",
        "alexnet-train.memory-pool",
        "alexnet-train.memory-pool+fused-optimizer",
        "resnet34-infer.cuda-graphs",
        "resnet34-infer.batch-x64+channels-last",
        "vgg-infer.pinned",
        "vgg-infer.pinned+prefetch",
        "vit-train.amp+batch-x2",
    ],
)
def test_a_prediction_is_near_its_measurement(variant):
    job, _, changes = variant.partition(".")
    chain, _, change = changes.rpartition("+")
    flags = ("--batch-scale", change[7:]) if change.startswith("batch") else ("--apply", change)
    parent = f"{job}.{chain or 'base'}"
    result = whatif(recording(parent), *flags)
    predicted_change = result["after"]["step_ms"] - result["before"]["step_ms"]
    assert predicted_change * (MEASURED[variant]["step_ms"] - MEASURED[parent]["step_ms"]) > 0
    assert result["after"]["step_ms"] == approx(MEASURED[variant]["step_ms"], rel=0.12)


def test_no_change_changes_nothing():
    result = whatif(MLP)
    assert result["after"] == result["before"]
    assert result["before"]["step_ms"] == report(MLP)["step"]["real_ms"]


def test_fixes_compose_in_any_order():
    one_way = whatif(GPT2, "--apply", "cuda-graphs,compile,fused-attention")
    assert one_way == whatif(
        GPT2, "--apply", "fused-attention,compile", "--apply", "cuda-graphs,compile"
    )
    assert one_way["after"]["step_ms"] < after_ms(GPT2, "--apply", "compile")


def test_the_report_ranks_fixes_and_keeps_lossy_ones_out_of_the_combination():
    result = report(GPT2)
    fixes = result["fixes"]
    assert [fix["step_ms"] for fix in fixes] == sorted(fix["step_ms"] for fix in fixes)
    assert {fix["id"]: fix["numerics"] for fix in fixes}["bf16"] == "lossy"
    combined = ",".join(fix["id"] for fix in result["combination"]["fixes"])
    assert "bf16" not in combined
    assert (
        result["combination"]["step_ms"]
        == after_ms(GPT2, "--apply", combined)
        < fixes[0]["step_ms"]
    )


def test_autocast_slows_a_launch_bound_job():
    result = report(recording("resnet34-infer.base"))
    (amp,) = [fix for fix in result["not_worth_it"] if fix["id"] == "amp"]
    assert amp["step_ms"] > 1.2 * result["step"]["real_ms"]


def test_a_recording_by_run_is_predicted_as_checked_replay():
    recorded = ROOT / "tests/fixtures/recording-format-1-account.json.zst"
    result = whatif(recorded, "--apply", "cuda-graphs")
    (fix,) = result["applied"]
    assert result["after"]["step_ms"] < 0.7 * result["before"]["step_ms"]
    assert "run --apply cuda-graphs" in fix["how"]


def test_a_sync_blocks_graphs_until_it_is_removed():
    (blocked,) = report(MLP)["declined"]
    assert (blocked["id"], blocked["blocked"]) == ("cuda-graphs", True)
    assert "jobs.py(" in blocked["reason"]
    assert whatif(MLP, "--apply", "no-sync,cuda-graphs")["declined"] == []


def test_a_short_backward_pass_counts_the_same_on_a_thread_of_its_own():
    def job(backward_thread):
        loop = Loop()
        for _ in loop.steps(3):
            for _ in range(200):
                loop.product(time=1)
            with loop.op(BACKWARD):
                first = len(loop.events)
                loop.product(time=3000)
                loop.call("cudaStreamSynchronize", waits=True)
            for event in loop.events[first:]:
                if event["cat"] != "kernel":
                    event["tid"] = backward_thread
            for _ in range(400):
                loop.product(time=1)
        return loop.text()

    together, apart = (
        {cause["id"]: cause["cost_ms"] for cause in report(job(thread))["diagnoses"]}
        for thread in (1, 2)
    )
    assert together["sync"] > 2
    assert apart == approx(together, rel=0.02)


def test_changing_shapes_block_graphs():
    events = []
    for i in range(6):
        rows = 64 + i // 2
        events += [
            op("aten::mm", 50 * i, 40, [[rows, 64], [64, 64]]),
            call(50 * i + 1, 5, i),
            kernel(50 * i + 9, 2, i),
        ]
    text = trace(*[step(i, 100 * i, 100) for i in range(3)], *events)
    assert "shapes change" in report(text)["declined"][0]["reason"]


def test_with_no_shapes_it_says_what_to_record():
    result = whatif(
        RECORDINGS / MEASURED["resnet34-infer.base"]["traces"]["plain"], "--apply", "amp"
    )
    assert "record_shapes=True" in result["declined"][0]["reason"]
    assert result["after"] == result["before"]


def test_workers_hide_a_loader_until_they_are_the_limit():
    loader = annotation("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 80_000)
    text = trace(step(1, 0, 80_100), loader, call(80_010, 7), kernel(80_020, 5000))
    assert report(text)["verdict"]["bound"] == "input"
    assert after_ms(text, "--apply", "workers=2") == approx(
        4 * after_ms(text, "--apply", "workers")
    )
    assert after_ms(text, "--apply", "workers=64") == approx(5, rel=0.01)


def test_work_on_the_cpu_is_not_launch_overhead_that_a_graph_removes():
    events = []
    for i in range(3):
        t = 50_000 * i
        events += [step(i, t, 50_000), op("aten::resize_on_cpu", t, 49_000)]
        for j in range(5):
            at, link = t + 49_100 + 100 * j, 10 * i + j
            events += [op("aten::relu", at, 20), call(at + 5, 7, link), kernel(at + 14, 50, link)]
    assert report(trace(*events))["verdict"]["bound"] == "input"
    assert after_ms(trace(*events), "--apply", "cuda-graphs") > 48


@pytest.mark.parametrize(("path", "true_ms"), [(BERT, 6.85), (GPT2, 47.0)])
def test_a_true_step_pins_the_calibration(path, true_ms):
    result = whatif(path, "--step-ms", true_ms, "--apply", "tf32")
    assert result["before"]["step_ms"] == approx(true_ms, rel=1e-4)
    assert report(path, "--step-ms", true_ms)["step"]["real_ms_range"] == [true_ms, true_ms]


@pytest.mark.parametrize(
    "path",
    [GPT2, BERT, MLP, *map(recording, ["vgg-infer.pinned+prefetch", "resnet34-infer.cuda-graphs"])],
)
def test_a_replay_as_recorded_gives_the_recorded_span(path):
    check = whatif(path, "--check-replay")["replay_check"]
    assert check["replayed_span_ms"] == approx(check["recorded_span_ms"], rel=0.01)
    assert check["unexplained_ms"] < 0.02 * check["recorded_span_ms"]


def test_a_wait_between_streams_is_inferred_and_obeyed():
    """A copy feeds a kernel on another stream, and the trace does not say so."""
    copy = kernel(12, 10_000, 1, "Memcpy HtoD (Pinned -> Device)", stream=9, cat="gpu_memcpy")
    waits = [call(20, 1, 2, "cudaEventRecord"), call(22, 1, 3, "cudaStreamWaitEvent")]
    consumer = [call(30, 7, 4), kernel(10_014, 3000, 4, "ncclDevKernel")]
    sync = call(40, 12_977, 5, "cudaStreamSynchronize")
    text = trace(
        step(1, 0, 13_020), call(1, 7, 1, "cudaMemcpyAsync"), copy, *waits, *consumer, sync
    )
    assert after_ms(text) == approx(13, rel=0.01)
    assert after_ms(text, "--batch-scale", 2) == approx(23, rel=0.01)  # only the copy grows
    assert "event" in [stretch["waited_for"] for stretch in report(text)["critical_path"]]


def test_the_predicted_timeline_reads_back_as_the_predicted_step(tmp_path):
    predicted_ms = after_ms(MLP, "--apply", "fused-optimizer", "--trace-out", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert report(tmp_path / "out.json")["step"]["profiled_ms"] == approx(predicted_ms, rel=0.01)


def test_an_input_is_never_overwritten(tmp_path):
    path = shutil.copy(BERT, tmp_path)
    assert "is an input" in refusal("whatif", tmp_path, "--trace-out", path)
    assert "cannot write" in refusal("whatif", path, "--trace-out", tmp_path / "absent/out.json")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--apply", "cudagraphs"], "Did you mean 'cuda-graphs'?"),
        (["--apply", "amp=2"], "takes no value"),
        (["--apply", "workers=0"], "whole number"),
        (["--batch-scale", "0"], "positive"),
        (["--step-ms", "nan"], "positive"),
        (["--step-ms", "0.005"], "milliseconds"),
    ],
)
def test_bad_requests(flags, cause):
    assert cause in refusal("whatif", "-", *flags, stdin=example("bert-infer"))


def test_the_answer_comes_first():
    first_line = run("whatif", BERT, "--apply", "cuda-graphs").stdout.decode().splitlines()[0]
    assert first_line.startswith("With cuda-graphs, a step takes 0.")


@pytest.mark.parametrize(
    ("flags", "is_shown"), [([], False), (["--details"], True), (["--power-limit", "300"], True)]
)
def test_power_is_shown_only_when_asked_for(flags, is_shown):
    assert (b"Joules" in run("whatif", BERT, *flags).stdout) == is_shown
