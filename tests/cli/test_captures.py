"""Shapes for a graph's kernels, from its capture.

An eager trace says which op launched each kernel. Recast as a capture and its replays, it no longer
does, so it is the answer to what the alignment should find.
"""

import gzip
import json
from collections import Counter

import pytest
from traces import (
    FIXTURES,
    annotation,
    ask,
    call,
    example,
    kernel,
    op,
    report,
    step,
    trace,
    warnings,
)

GPU_KINDS = ("kernel", "gpu_memcpy", "gpu_memset")


def as_graph(text):
    events = [e for e in json.loads(text)["traceEvents"] if e.get("ph") == "X"]
    steps = [e for e in events if e["cat"] == "user_annotation" and "ProfilerStep" in e["name"]]
    launched_us = {e["args"].get("correlation"): e["ts"] for e in events if "cuda_" in e["cat"]}
    on_gpu = sorted((e for e in events if e["cat"] in GPU_KINDS), key=lambda e: e["ts"])
    recast, now_us = [], steps[0]["ts"]
    for number, marked in enumerate(steps, 1):
        start, end = marked["ts"], marked["ts"] + marked["dur"]
        begun_us, now_us = now_us, now_us + 10
        for e in on_gpu:
            if start <= launched_us.get(e["args"]["correlation"], 0) < end:
                recast.append({**e, "ts": now_us, "args": {**e["args"], "correlation": number}})
                now_us += e["dur"] + 1
        recast += [
            step(number, begun_us, now_us - begun_us),
            annotation("graph replay#1", begun_us + 1, 8),
            call(begun_us + 2, 5, number, "cudaGraphLaunch"),
            call(begun_us + 10, now_us - begun_us - 10.5, 100 + number, "cudaDeviceSynchronize"),
        ]
    earlier_us = 2 * 3600e6
    recast.append(annotation("graph capture#1", start - earlier_us, end - start))
    for e in events:
        if e["cat"] in ("cpu_op", "user_annotation") and start < e["ts"] < end:
            recast.append({**e, "ts": e["ts"] - earlier_us})
    return trace(*recast)


def time_by_op(result):
    times_us = Counter()
    for row in result["ops"]:
        if row["name"] != "(unattributed)":  # launched before the trace
            times_us[row["name"], row["shapes"]] += row["time_us"]
    return times_us


@pytest.mark.parametrize("name", ["bert-infer", "gpt2-train", "mlp-sync"])
def test_a_graphs_kernels_go_to_the_ops_that_launched_them(name):
    eager, graphed = report(example(name)), report(as_graph(example(name)))
    truth, found = time_by_op(eager), time_by_op(graphed)
    assert (truth & found).total() > 0.95 * truth.total()
    assert graphed["utilisation"]["graph_fraction"] == pytest.approx(1)
    assert not {"graph-shapes-unknown", "unusable-time"} & warnings(graphed).keys()


def capture(number, rows):
    start = number * 100
    product = op("aten::mm", start + 1, 9, [[rows, 1024], [1024, 1024]])
    return annotation(f"graph capture#{number}", start, 50), product


def replay(number, start):
    return (
        annotation(f"graph replay#{number}", start, 10),
        call(start + 1, 5, start, "cudaGraphLaunch"),
        kernel(start + 10, 200, start, "ampere_sgemm_128x64_nn"),
        kernel(start + 210, 20, start, "splitKreduce_kernel"),
    )


def test_each_replay_takes_the_shapes_of_its_own_capture():
    replays = [*replay(2, 1000), *replay(1, 2000), *replay(2, 3000), *replay(7, 4000)]
    result = report(trace(*capture(1, 64), *capture(2, 512), step(1, 990, 4000), *replays))
    rows = {(row["name"], row["flop"]): (row["calls"], row["time_us"]) for row in result["ops"]}
    assert rows["aten::mm", 2 * 512 * 1024**2] == (2, 440)
    assert rows["aten::mm", 2 * 64 * 1024**2] == (1, 220)
    assert result["utilisation"]["unmodelled_fraction"] == pytest.approx(1 / 4)


def test_no_shapes_are_guessed_when_products_outnumber_their_ops():
    unexplained = kernel(1230, 90, 1000, "ampere_sgemm_32x32_nn")
    result = report(trace(*capture(1, 64), step(1, 990, 400), *replay(1, 1000), unexplained))
    assert result["utilisation"]["unmodelled_fraction"] == 1


def test_a_graph_of_a_training_step_is_advised_as_the_eager_step_would_be():
    graphed = as_graph(example("gpt2-train"))
    assert not {"sparse-2-4", "int4-weights"} & {fix["id"] for fix in report(graphed)["fixes"]}
    eager = ask("whatif", example("gpt2-train"), "--apply", "compile,cuda-graphs")
    found = ask("whatif", graphed, "--apply", "compile")
    assert found["after"]["step_ms"] == pytest.approx(eager["after"]["step_ms"], rel=0.15)
    assert found["basis"] == "modelled"


def test_the_optional_parts_of_a_recording_of_format_1():
    """`run --graphs --tensors` made it on a CPU, so the graph's one kernel is added here."""
    path = FIXTURES / "recording-format-1-graphs-tensors.json.gz"
    recording = json.loads(gzip.decompress(path.read_bytes()))
    events = recording.pop("traceEvents")
    for number, mark in enumerate([e for e in events if "graph replay" in e["name"]], 1):
        launch = call(mark["ts"] + 1, 1, number, "cudaGraphLaunch", mark["tid"])
        events += [{**launch, "pid": mark["pid"]}, kernel(mark["ts"] + 5, 9, number, "sgemm")]
    del recording["deviceProperties"]
    text = trace(*events, **recording)
    (product,) = report(text)["ops"]
    assert (product["name"], product["calls"], product["flop"]) == ("aten::mm", 3, 2 * 5 * 8 * 8)
    assert ask("whatif", text, "--set", "l2_mib=1")["cache_after"]["hit_fraction"] == 1


def test_a_real_capture_gives_the_ops_of_its_eager_twin():
    graph, eager = (report(FIXTURES / f"encoder-{form}.json.zst") for form in ("graph", "eager"))

    def calls(result):
        return {(o["name"], o["shapes"]): o["calls"] for o in result["ops"] if o["gb_s"]}

    assert calls(graph) == calls(eager)
    assert graph["fixes"][0]["id"] == "compile"


def test_a_launch_into_a_capture_lacks_no_kernel():
    edges = [
        call(at, 1, at, f"cudaStream{edge}Capture") for at, edge in ((20, "Begin"), (40, "End"))
    ]
    events = call(1, 2), kernel(5, 5), call(30, 2, 2, tid=2), call(50, 2, 3), *edges
    assert warnings(report(trace(*events)))["launch-without-kernel"] == 1
