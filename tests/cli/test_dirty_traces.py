"""The ways in which real traces have broken other tools."""

import gzip
import json

import pytest
import zstandard
from pytest import approx
from traces import (
    annotation,
    call,
    event,
    example,
    kernel,
    op,
    refusal,
    report,
    step,
    trace,
    warnings,
)

NOW = 1_600_000_000_000_000


def named(raw_name):
    return json.dumps(kernel(20, 5, name="@")).replace("@", raw_name)


@pytest.mark.parametrize(
    ("raw", "name", "warning"),
    [
        ("\udcc7\udcff(0): ", "\ufffd\ufffd(0): ", "garbage-in-name"),
        ("\x01\x00(0): ", "\ufffd\ufffd(0): ", "garbage-in-name"),
        ('x = Library("a", "IMPL")\n(1): <module>', None, "raw-quote"),
        ('an odd " quote', None, "raw-quote"),
        (r"torch\cuda\__init__.py(219): f", None, "unknown-escape"),
        (r"torch\nn\utils\rnn.py", None, "unknown-escape"),
        ("C:\\work\\", None, "unknown-escape"),
    ],
)
def test_a_name_that_is_not_json_is_repaired(raw, name, warning):
    result = report(trace(kernel(0, 1), named(raw), kernel(30, 1)))
    assert result["totals"]["kernels"] == 3
    assert result["kernels"][0]["name"] == (name or raw)
    assert warnings(result)[warning] == 1


@pytest.mark.parametrize("value", ["", "N/A", "NaN", "-inf"])
def test_a_missing_or_bare_value_is_null(value):
    broken = json.dumps(kernel(0, 4)).replace('"stream"', f'"Description": {value}, "stream"')
    result = report(trace(broken))
    assert result["totals"]["kernel_time_us"] == 4
    assert warnings(result)["bare-value"] == 1


@pytest.mark.parametrize("broken", ['{"ph": "X", "name" "k"}', '{"args": {"a": [[1]}}', "{oops}"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_broken_event_is_skipped_and_located(broken, place):
    events = [kernel(0, 1), kernel(5, 1)]
    text = trace(*events[:place], broken, *events[place:])
    result = report(text)
    assert result["totals"]["kernels"] == 2
    assert result["warnings"][0]["id"] == "broken-event"
    assert f"byte {text.index(broken)}." in result["warnings"][0]["message"]


def test_the_legacy_array_has_no_gpu_activity():
    result = report(
        '[{"name":"aten::mul","ph":"X","ts":633,"dur":54,"tid":1,"pid":"CPU","args":{}}]'
    )
    assert result["verdict"]["bound"] == "unknown"
    assert "no-gpu-activity" in warnings(result)


def test_the_schema_of_2021():
    launch = event("Runtime", "cudaLaunchKernel", 12, 2, tid="9", correlation=3)
    gpu = event("Kernel", "k", 20, 5, pid=0, tid="stream 7", correlation=3)
    ops = [event("Operator", name, 10, 30, tid="9") for name in ("ProfilerStep#5", "aten::relu")]
    result = report(json.dumps([*ops, launch, gpu]))
    assert result["step"]["source"] == "profiler-step"
    assert result["ops"][0]["name"] == "aten::relu"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_a_cut_file_gives_its_complete_events(pack):
    whole = pack(example("bert-infer"))
    result = report(whole[: len(whole) * 9 // 10])
    assert 0 < result["totals"]["kernels"] < report(whole)["totals"]["kernels"]
    assert warnings(result)["truncated"] == 1


def test_a_wrong_checksum_is_reported():
    packed = bytearray(gzip.compress(trace(kernel(0, 1)).encode()))
    packed[-6] ^= 1
    assert "corrupt-compression" in warnings(report(bytes(packed)))


def test_a_second_document_is_not_dropped_in_silence():
    assert "broken-envelope" in warnings(report(trace(kernel(0, 1)) * 2))


def test_a_kernel_under_a_microsecond():
    assert report(trace(kernel(100.7, 0.2)))["totals"]["gpu_busy_us"] == 0.2


def test_seventeen_digit_times_keep_their_nanoseconds():
    stamps = ["1712195498123456.789", "1712195498123456.791"]
    events = [json.dumps(kernel("@", 0.001)).replace('"@"', ts) for ts in stamps]
    totals = report(trace(*events, displayTimeUnit="ns"))["totals"]
    assert (totals["gpu_busy_us"], totals["gpu_span_us"]) == (0.002, 0.003)


def test_ranks_are_aligned_by_their_base_times(tmp_path):
    first = {"baseTimeNanoseconds": NOW * 1000, "traceEvents": [kernel(1000, 10)]}
    (tmp_path / "0.json").write_text(json.dumps(first))
    (tmp_path / "1.json").write_text(trace(kernel(5, 10), baseTimeNanoseconds=(NOW + 1000) * 1000))
    assert report(tmp_path)["totals"]["gpu_span_us"] == 15


@pytest.mark.parametrize(
    "wild", [(0, 0), (NOW, -NOW), (NOW + 10**11, 5), (NOW - 10**11, 5), (NOW, 10**11), (1e30, 1)]
)
def test_wild_times_never_stretch_the_span(wild):
    result = report(trace(kernel(*wild), kernel(NOW, 10), kernel(NOW + 20, 10)))
    assert result["totals"]["gpu_span_us"] == 30
    assert warnings(result)["unusable-time"] == 1


def test_zero_times_are_set_aside_even_as_the_majority():
    result = report(trace(*[kernel(0, 0)] * 50, kernel(NOW, 10)))
    assert (result["totals"]["kernels"], warnings(result)["unusable-time"]) == (1, 50)


def test_overlap_on_a_stream_is_flagged_only_when_it_spans_kernels():
    legitimate = report(trace(kernel(0, 10), kernel(8, 10)))
    assert (legitimate["totals"]["kernel_time_us"], legitimate["totals"]["gpu_busy_us"]) == (20, 18)
    assert "kernel-overlap" not in warnings(legitimate)
    artefact = report(trace(kernel(0, 1_600_000), kernel(50, 10), kernel(70, 10)))
    assert (artefact["totals"]["kernels"], warnings(artefact)["kernel-overlap"]) == (3, 1)


def test_ambiguous_nesting_has_one_answer():
    events = [op("empty", 357, 0), op("outer", 357, 1), op("parent", 0, 10), op("child", 5, 6)]
    events += [call(6, 1), kernel(8, 1), call(357.2, 0.1, 2), kernel(360, 2, 2)]
    for ordered in events, events[::-1]:
        result = report(trace(*ordered))
        assert [row["name"] for row in result["ops"]] == ["outer", "child"]
        assert warnings(result)["nesting"] == 1


def test_no_rank_and_any_subset_of_ranks(tmp_path):
    assert report(json.dumps({"traceEvents": [kernel(0, 1)]}))["ranks"][0]["rank"] is None
    for rank in 10, 3:
        (tmp_path / f"{rank}.json").write_text(trace(kernel(0, 1), distributedInfo={"rank": rank}))
    assert [rank["rank"] for rank in report(tmp_path)["ranks"]] == [3, 10]


@pytest.mark.parametrize(
    "name",
    [
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
        "nccldevkernel_generic",
        "void rcclGenericKernel<2>(Args)",
        "void deep_ep::internode_ll::dispatch<true>(void*)",
    ],
)
def test_communication_is_recognised_with_no_metadata(name):
    result = report(trace(kernel(0, 1000), kernel(600, 1000, 2, name, stream=9)))
    assert result["communication"] == approx(
        {"total_ms": 1, "exposed_ms": 0.6, "overlapped_ms": 0.4, "pipeline_bubble_ms": 0}
    )


def test_no_communication_is_zero():
    assert set(report(trace(kernel(0, 1)))["communication"].values()) == {0}


@pytest.mark.parametrize("launch", ["cudaGraphLaunch", "hipGraphLaunch"])
def test_kernels_in_a_graph_are_classed_by_name(launch):
    names = ["ampere_sgemm_128x64_nn", "softmax_warp_forward", "layer_norm_kernel"]
    kernels = [kernel(10 + 30 * i, 30 - i, 5, name) for i, name in enumerate(names)]
    result = report(trace(call(0, 5, 5, launch), *kernels))
    assert [row["name"] for row in result["classes"]] == ["gemm", "softmax", "norm"]
    assert result["utilisation"]["graph_fraction"] == 1
    assert "graph-shapes-unknown" in warnings(result)


def test_launches_without_kernels_withhold_a_host_verdict():
    launches = [call(1000 * i, 20, i, "cudaGraphLaunch") for i in range(10)]
    result = report(trace(*launches, kernel(30, 900, 0)))
    assert result["verdict"]["bound"] == "unknown"
    assert warnings(result)["launch-without-kernel"] == 9


def test_kernels_with_no_launch_or_no_op_are_unattributed():
    result = report(trace(kernel(10, 4, 99), call(15, 1, 2), kernel(20, 3, 2)))
    assert [(row["name"], row["time_us"]) for row in result["ops"]] == [("(unattributed)", 7)]


def test_annotations_and_overhead_are_not_gpu_work():
    others = [
        kernel(0, 100, name="ProfilerStep#1", cat=c) for c in ("gpu_user_annotation", "overhead")
    ]
    result = report(trace(*others, step(1, 0, 100), kernel(10, 10)))
    assert (result["totals"]["gpu_busy_us"], result["step"]["count"]) == (10, 1)


def test_an_annotation_that_starts_inside_an_op_keeps_its_length():
    result = report(trace(op("enter", 0, 2), annotation("block", 1, 50), call(9, 1), kernel(12, 3)))
    assert result["annotations"] == [{"name": "block", "calls": 1, "time_us": 3}]


def test_a_few_kernels_support_no_verdict_and_no_advice():
    result = report(trace(call(0, 5), kernel(10, 5), call(9000, 5, 2), kernel(9010, 5, 2, "other")))
    assert (result["verdict"]["bound"], result["fixes"]) == ("unknown", [])


def test_a_cut_file_gets_no_host_verdict_and_no_prediction():
    whole = example("gpt2-train")
    cut = whole[: len(whole) * 4 // 5]
    job = "--model=gpt2", "--seq-len=512", "--batch=8"
    for words in (["whatif", "-"], ["plan", "train", *job, "--calibrate=-"]):
        assert "cut short" in refusal(*words, stdin=cut)
    result = report(cut)
    assert (result["verdict"]["bound"] in ("launch", "sync", "input"), result["fixes"]) == (
        False,
        [],
    )
