"""Steps of served models, and peak memory."""

import json

import pytest
from pytest import approx
from servers import MARKS, server
from traces import (
    EXAMPLES,
    ROOT,
    annotation,
    ask,
    call,
    kernel,
    op,
    refusal,
    report,
    trace,
    warnings,
)

GPT2 = EXAMPLES / "gpt2-train.json.zst"
(GENERATE,) = (ROOT / "bench/accuracy/recordings").glob(
    "*/*/generate-infer.bf16+fused-attention.json.zst"
)
GPT2_PEAK_MIB = 9233  # measured on an H100


def whatif(source, *flags):
    return ask("whatif", source, *flags)


@pytest.mark.parametrize("engine", MARKS)
def test_each_kind_of_step_has_its_own_answer(engine):
    result = report(server(engine))
    kinds = [
        (k["name"], k["count"], k["real_ms"], k["verdict"]["bound"])
        for k in result["step"]["kinds"]
    ]
    assert kinds == [
        ("prefill", 1, approx(60, rel=0.1), "compute"),
        ("decode", 4, approx(10, rel=0.03), "memory"),
    ]
    assert result["serving"]["engine"] == engine
    assert {fix["id"] for fix in result["step"]["kinds"][1]["fixes"]} == {
        "fp8",
        "int4-weights",
        "fp8-kv-cache",
    }


def test_a_config_gives_shapes_a_bound_and_a_cost():
    result = report(
        server("vLLM"), "--kind", "decode", "--model", "llama3-8b", "--price", "H100=3.6"
    )
    serving = result["serving"]
    assert serving["weight_bytes"] == approx(2 * 7.5e9, rel=0.01)  # all but the embeddings
    assert serving["kv_cache_bytes"] == 65536 * 32 * 2 * 1024 * 2
    assert serving["decode_bound_ms"] == approx(23.6 / 3.352, rel=0.01)
    assert serving["tokens_per_s"] == approx(3200, rel=0.03)
    assert serving["cost_per_million_tokens"] == approx(1e3 / serving["tokens_per_s"])
    assert "bf16 32x28672x4096" in [row["shapes"] for row in result["ops"]]
    assert "model-unused" in warnings(report(server("vLLM"), "--model", "llama3-70b"))


def test_a_quantised_server_is_not_told_to_quantise():
    fixes = report(server("vLLM", "marlin_{}"), "--kind", "decode")["fixes"]
    assert [fix["id"] for fix in fixes] == ["fp8-kv-cache"]


def test_batch_context_and_splitting_change_a_decode_step():
    flags = server("vLLM"), "--kind", "decode", "--model", "llama3-8b"
    assert whatif(*flags, "--context-scale", 2)["after"]["step_ms"] == approx(13.2, rel=0.05)
    assert 5 < whatif(*flags, "--tensor-parallel", 2)["after"]["step_ms"] < 7.5
    curve = whatif(*flags, "--sweep", "batch")
    rates = [row["tokens_per_s"] for row in curve["variants"]]
    assert rates[:8] == sorted(rates[:8])
    assert 32 * curve["largest_batch_scale"] == approx((76 - 0.7 - 15) / 0.25, rel=0.02)
    doubled = whatif(*flags, "--sweep", "batch", "--apply", "fp8-kv-cache")["largest_batch_scale"]
    assert doubled == approx(2 * curve["largest_batch_scale"], rel=0.02)


def test_generate_is_cut_into_its_passes():
    prefill, decode = report(GENERATE)["step"]["kinds"]
    assert (prefill["name"], decode["name"], decode["tokens"]) == (
        "prefill",
        "decode",
        decode["requests"],
    )
    assert decode["count"] % prefill["count"] == 0
    assert "no steps of the kind" in refusal("report", GPT2, "--kind", "decode")


def test_a_whole_generate_holds_the_cache_that_it_grew():
    # Keys and values of 6 layers, for 2 x 256 requests of 128 tokens, 1,024 wide in bf16.
    prompts_mib = 2 * 6 * 512 * 128 * 1024 * 2 / 2**20
    small, large = (whatif(GENERATE, "--batch-scale", n)["after"]["peak_mib"] for n in (1, 256))
    assert prompts_mib < large - small < 2.5 * prompts_mib
    assert 0 < report(GENERATE)["memory"]["at_peak"]["kv_cache_mib"] <= 1.03 * prompts_mib / 256


def test_a_graph_borrows_shapes_from_its_warm_up():
    def layer(start, launches):
        made = [
            kernel(start + 100 * i, 90, c, name)
            for i, (c, name) in enumerate(zip(launches, ("fill", "sgemm"), strict=True))
        ]
        return [{**event, "args": {**event["args"], "grid": [64, 1, 1]}} for event in made]

    eager = (
        call(1, 2, 1),
        op("aten::mm", 5, 9, [[512, 512], [512, 512]]),
        call(6, 2, 2),
        *layer(20, (1, 2)),
    )
    result = report(trace(*eager, call(300, 5, 3, "cudaGraphLaunch"), *layer(320, (3, 3))))
    assert (result["ops"][0]["name"], result["ops"][0]["calls"]) == ("aten::mm", 2)


def test_the_peak_is_estimated_from_shapes_and_said_to_be():
    memory = report(GPT2)["memory"]
    assert (memory["basis"], memory["peak_mib"]) == ("estimate", approx(GPT2_PEAK_MIB, rel=0.1))
    assert memory["at_peak"]["weights_mib"] == approx(124.4e6 * 4 / 2**20, rel=0.01)
    assert memory["at_peak"]["optimizer_mib"] == approx(2 * memory["at_peak"]["weights_mib"])


@pytest.mark.parametrize(("fix", "longest"), [("checkpointing", 1.6), ("grad-accumulation=4", 4)])
def test_memory_is_bought_with_time(fix, longest):
    result = whatif(GPT2, "--apply", fix)
    before, after = result["before"], result["after"]
    assert 1.1 < after["step_ms"] / before["step_ms"] < longest
    assert after["peak_mib"] < 0.7 * before["peak_mib"]
    assert result["basis"] == ("modelled" if fix == "checkpointing" else "validated")
    assert fix.partition("=")[0] not in json.dumps(report(GPT2)["not_worth_it"])


def test_a_batch_that_does_not_fit_is_told_so():
    result = whatif(GPT2, "--batch-scale", 32)
    assert (result["before"]["fits"], result["after"]["fits"]) == (True, False)
    assert "cannot-run" in warnings(result)


def test_clipping_gradients_adds_no_weights():
    def weights_mib(*more):
        product = op("aten::mm", 1, 9, [[64, 512], [512, 512]]), call(2, 5), kernel(10, 80)
        return report(trace(*product, *more))["memory"]["at_peak"]["weights_mib"]

    clip = op("aten::_foreach_norm", 20, 9, [[[512, 512]]], "TensorList")
    launch = call(21, 5, 2), kernel(100, 5, 2, "multi_tensor_apply_kernel<LpNormFunctor<float>>")
    assert weights_mib(clip, *launch) == weights_mib() == 1


def graphed_passes(passes, launch="cudaGraphLaunch"):
    """Each pass is its marks and its layers. A layer takes 0.3 ms."""
    events, now = [], 0
    for number, (marks, layers) in enumerate(passes):
        events += [annotation(mark, now + i, 50 - 2 * i) for i, mark in enumerate(marks)]
        events.append(call(now + 5, 20, number, launch))
        layer = ["nvjet_tst_128x128", "reshape_and_cache", "BatchPrefillWithPagedKVCacheKernel"]
        for name in [*layer * layers, "reduce_kernel<ArgMaxOps>"]:
            events.append(kernel(now + 30, 100, number, name))
            now += 100
    return trace(*events)


@pytest.mark.parametrize("verify", ["VERIFY", "TARGET_VERIFY"])
def test_a_round_of_speculation_is_one_decode_step(verify):
    draft, check = (["step[DRAFT bs=8]"], 1), ([f"step[{verify} bs=8 g_sq=32 g_sk=800]"], 30)
    result = report(graphed_passes([draft, draft, check, (["step[DRAFT_EXTEND bs=8]"], 1)] * 4))
    (kind,) = result["step"]["kinds"]
    assert (kind["name"], kind["count"], kind["tokens"]) == ("decode", 4, 32)
    assert kind["real_ms"] == approx(10.3, rel=0.03)
    assert result["serving"]["time_per_token_ms"] is result["serving"]["tokens_per_s"] is None
    assert any("accepted" in line for line in result["serving"]["advice"])


def test_a_pass_that_is_marked_twice_has_what_either_mark_knows():
    marks = ["step[DECODE bs=8]", "execute_8_context_0(sq0sk0)_generation_8(sq8sk800)"]
    (kind,) = report(graphed_passes([(marks, 4)] * 3))["step"]["kinds"]
    assert (kind["count"], kind["context_tokens"], kind["verdict"]["bound"]) == (3, 100, "unknown")


@pytest.mark.parametrize(
    ("launch", "name"), [("cudaGraphLaunch", "decode"), ("cudaLaunchKernel", "unknown")]
)
def test_wide_tiles_and_a_kernels_name_do_not_make_a_prefill(launch, name):
    result = report(graphed_passes([([], 4)] * 5, launch))
    assert [kind["name"] for kind in result["step"]["kinds"]] == [name]
    assert result["serving"]["time_to_first_token_ms"] is None


def test_a_config_that_is_modelled_only_in_part_gives_no_shapes(tmp_path):
    config = json.loads((ROOT / "models/llama3-8b.json").read_text())
    (path := tmp_path / "config.json").write_text(json.dumps({**config, "zero_expert_num": 8}))
    said = refusal("report", EXAMPLES / "gpt2-train.json.zst", "--model", path)
    assert "'zero_expert_num' is not modelled. Leave out --model" in said
