"""Recordings of language models at work, against what each change then did on the same H100."""

import json

import pytest
from pytest import approx
from traces import FIXTURES, ROOT, ask, report, run

RECORDINGS = ROOT / "bench/llm/recordings"


def recording(job):
    return next(RECORDINGS.glob(f"*/{job}/recording.json.zst"))


def fixes(result):
    return {fix["id"]: fix for fix in result["fixes"] + result["combination"]["fixes"]}


@pytest.mark.parametrize(
    ("job", "change", "flags"),
    [
        ("generate-llama-1b", "batch-x16", "--batch-scale 16"),  # the prompt sets the peak
        ("generate-llama-8b", "batch-x0.25", "--batch-scale 0.25"),  # its table is not tied
        ("generate-pythia-1b", "context-x4", "--context-scale 4"),  # the GPU becomes the limit
        ("generate-pythia-1b", "batch-x4", "--batch-scale 4"),  # it outgrows the few rows' kernel
        ("generate-phi3-mini", "context-x0.5", "--context-scale 0.5"),  # the GPU hid the host
        ("lora-mistral-7b", "batch-x0.5", "--batch-scale 0.5"),  # likewise, and it was not timed
        ("lora-llama-1b", "batch-x4", "--batch-scale 4"),  # its logits have the head's shape
        ("lora-llama-1b", "checkpointing", "--apply checkpointing"),
        ("lora-qwen2-0.5b", "bf16", "--apply bf16"),  # the loss stays in fp32; attention fuses
    ],
)
def test_a_change_is_predicted(job, change, flags):
    truth = json.loads(recording(job).with_name("truth.json").read_text())[change]
    after = ask("whatif", recording(job), *flags.split())["after"]
    assert after["peak_mib"] == approx(truth["peak_mib"], rel=0.04)
    assert after["step_ms"] == approx(truth["step_ms"], rel=0.1)


APPLIED = [
    (truth.parent.name, fixes)
    for truth in sorted(RECORDINGS.glob("applied/*/truth.json"))
    for fixes in json.loads(truth.read_text())
    if fixes != "base"
]


@pytest.mark.parametrize(("job", "applied"), APPLIED)
def test_an_applied_fix_is_predicted(job, applied):
    truth = json.loads(recording(job).with_name("truth.json").read_text())[applied]
    result = ask("whatif", recording(job), "--apply", applied)
    after, is_graph = result["after"], "static-cache" in applied
    # Those tokens were timed with no wait for the host, which leaves the GPU's own time.
    gpu_ms = after["time"]["compute_ms"] + after["time"]["memory_ms"]
    gpu_ms += after["time"]["other_kernels_ms"]
    assert (gpu_ms if is_graph else after["step_ms"]) == approx(truth["step_ms"], rel=0.15)
    assert result["basis"] == ("modelled" if is_graph else "validated")
    if "int4" not in applied:  # whose applier keeps the original weights too
        assert 0.98 < result["after"]["peak_mib"] / truth["peak_mib"] < 1.12


@pytest.mark.parametrize(
    ("job", "applied"),
    [
        ("train-llama-4-layers", "fp8"),  # without the compiler
        ("generate-few-qwen3-1.7b", "cuda-graphs"),
    ],
)
def test_what_was_not_measured_is_modelled(job, applied):
    (fix,) = ask("whatif", recording(job), "--apply", applied)["applied"]
    assert fix["basis"] == "modelled"


def test_a_fixed_cache_is_not_copied_for_each_token(tmp_path):
    def joining_us(*flags):
        timeline = tmp_path / f"{len(flags)}.json"
        run("whatif", recording("generate-phi3-mini"), "--trace-out", timeline, *flags)
        events = json.loads(timeline.read_text())["traceEvents"]
        return sum(e["dur"] for e in events if e.get("cat") == "kernel" and "Cat" in e["name"])

    assert joining_us("--apply", "static-cache") < 0.05 * joining_us()


def test_generate_is_described_by_its_tokens_and_advised_in_its_own_terms():
    result = report(recording("generate-llama-1b"))
    assert (result["step"]["kind"], result["step"]["measured"]) == ("decode", True)
    assert 'cache_implementation="static"' in fixes(result)["static-cache"]["how"]
    assert "no-sync" not in fixes(result)
    screen = run("report", recording("generate-llama-1b")).stdout
    assert b"16x2048, 2048x8192" in screen
    assert b"8192x2048, 2048x8192" not in screen


def test_fp32_adapters_do_not_make_a_bf16_model_fp32():
    result = ask("whatif", recording("lora-llama-1b"), "--apply", "amp,bf16")
    assert {fix["id"] for fix in result["declined"]} == {"amp", "bf16"}


def test_attention_that_fell_back_is_not_told_to_call_what_it_calls():
    (fix,) = ask("whatif", recording("lora-qwen2-0.5b"), "--apply", "fused-attention")["applied"]
    assert "fell back" in fix["how"]


def test_a_host_that_the_timing_did_not_show_keeps_its_wide_range():
    job = recording("generate-llama2-7b-host-untimed")
    truth = json.loads(job.with_name("truth.json").read_text())["context-x0.5"]
    low, high = ask("whatif", job, "--context-scale", "0.5")["after"]["step_ms_range"]
    assert low < truth["step_ms"] < high


def test_a_smaller_batch_leaves_room_for_what_the_cache_strands():
    """On an H100 a batch of 48 died too, and one of 32 ran at a peak of 51,863 MiB."""
    (remedy,) = report(FIXTURES / "out-of-memory-generate.json.gz")["out_of_memory"]["remedies"]
    assert "take 32 samples" in remedy["how"]
    assert remedy["peak_mib"] == approx(51_863, rel=0.1)


def test_the_largest_batch_leaves_room_for_what_the_cache_strands():
    """On an H100 a batch of 48 died, and one of 32 ran. The recording's is 16."""
    job = recording("generate-llama2-7b")
    assert 2 <= ask("whatif", job, "--sweep", "batch")["largest_batch_scale"] < 3
    assert b"fragmentation" in run("whatif", job, "--batch-scale", 3).stderr
