"""Recordings of `generate` and LoRA jobs, against what each change then did on the same H100."""

import json

import pytest
from pytest import approx
from traces import ROOT, ask, report, run

RECORDINGS = ROOT / "bench/llm/recordings/fit"


def recording(job):
    return RECORDINGS / job / "recording.json.zst"


def fixes(result):
    return {fix["id"]: fix for fix in result["fixes"] + result["combination"]["fixes"]}


@pytest.mark.parametrize(
    ("job", "change", "flags"),
    [
        ("generate-llama-1b", "batch-x16", "--batch-scale 16"),  # the prompt sets the peak
        ("generate-llama-8b", "batch-x0.25", "--batch-scale 0.25"),  # its table is not tied
        ("generate-pythia-1b", "context-x4", "--context-scale 4"),  # the GPU becomes the limit
        ("lora-llama-1b", "batch-x4", "--batch-scale 4"),  # its logits have the head's shape
        ("lora-llama-1b", "checkpointing", "--apply checkpointing"),
        ("lora-qwen2-0.5b", "bf16", "--apply bf16"),  # the loss stays in fp32; attention fuses
    ],
)
def test_a_change_is_predicted(job, change, flags):
    truth = json.loads((RECORDINGS / job / "truth.json").read_text())[change]
    after = ask("whatif", recording(job), *flags.split())["after"]
    assert after["peak_mib"] == approx(truth["peak_mib"], rel=0.04)
    assert after["step_ms"] == approx(truth["step_ms"], rel=0.1)


def test_generate_is_described_by_its_tokens_and_advised_in_its_own_terms():
    result = report(recording("generate-llama-1b"))
    assert (result["step"]["kind"], result["step"]["measured"]) == ("decode", True)
    assert 'cache_implementation="static"' in fixes(result)["cuda-graphs"]["how"]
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
