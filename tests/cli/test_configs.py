"""The reading of a model's config. The counts are those of the models that Transformers builds."""

import json

import pytest
from pytest import approx
from traces import ROOT, run

LLAMA = json.loads((ROOT / "models/llama3-8b.json").read_text())
JAMBA = {
    **LLAMA,
    "model_type": "jamba",
    "vocab_size": 65536,
    "num_experts": 16,
    "num_experts_per_tok": 2,
    "expert_layer_period": 2,
    "expert_layer_offset": 1,
    "attn_layer_period": 8,
    "attn_layer_offset": 4,
    "mamba_d_state": 16,
    "mamba_dt_rank": 256,
}
MISTRAL_OWN = {
    "dim": 4096,
    "n_layers": 32,
    "hidden_dim": 14336,
    "n_heads": 32,
    "n_kv_heads": 8,
    "vocab_size": 128256,
}


@pytest.fixture
def read(tmp_path):
    def decoding(model, length=1):
        if isinstance(model, dict):
            (tmp_path / "config.json").write_text(json.dumps(model))
            model = tmp_path
        flags = "--engine", "pytorch", "--mode", "decode", "--seq-len", length, "--json"
        done = run("estimate", "transformer", "--model", model, *flags)
        assert done.returncode == 0, done.stderr
        return {**json.loads(done.stdout)["cases"][0], "notes": done.stderr.decode()}

    return decoding


@pytest.mark.parametrize(
    ("model", "billions", "cache_gib"),
    [
        ("deepseek-v3", 671.03, 8.58),
        ("gemma3-27b", 27.01, 10.4),
        ("gpt-oss-120b", 116.83, 4.5),
        ("llama4-maverick", 400.71, 7.13),
        ("mistral-7b", 7.24, 0.5),
        ("qwen3-next-80b-a3b", 79.67, 3),
        (JAMBA, 51.57, 2),
        (MISTRAL_OWN, 8.03, 16),
        ({**LLAMA, "hidden_act": "SiLU"}, 8.03, 16),
        ({**LLAMA, "sliding_window": 4096, "use_sliding_window": False}, 8.03, 16),
        ({"model_type": "llava", "text_config": LLAMA}, 8.03, 16),
    ],
)
def test_parameters_and_the_cache_of_128k_tokens(read, model, billions, cache_gib):
    short, long = read(model), read(model, 131072)
    assert short["parameters"] == approx(billions * 1e9, rel=0.002)
    assert long["memory_gib"] - short["memory_gib"] == approx(cache_gib, rel=0.01)
    assert short["notes"] == ""


def group(bits, kind):
    return {"config_groups": {"group_0": {"weights": {"num_bits": bits, "type": kind}}}}


@pytest.mark.parametrize(
    ("method", "gib"),
    [
        (None, 15.0),
        ({"load_in_8bit": True, "load_in_4bit": False, "bnb_4bit_quant_type": "fp4"}, 8.5),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, 5.3),
        ({"quant_method": "gptq", "bits": 8}, 8.5),
        ({"quant_method": "awq", "bits": 4}, 5.3),
        ({"quant_method": "fp8"}, 8.5),
        ({"quant_method": "compressed-tensors", **group(8, "float")}, 8.5),
        ({"quant_method": "compressed-tensors", **group(4, "int")}, 5.3),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 5.5),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}, 8.5),
    ],
)
def test_quantised_weights_keep_their_embeddings_wide(read, method, gib):
    case = read({**LLAMA, "quantization_config": method})
    assert (case["memory_gib"], case["notes"]) == (approx(gib, abs=0.06), "")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"quantization_config": {"quant_method": "aqlm"}}, "'aqlm'"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "3 bits"),
        ({"layer_types": ["conv"] * 32}, "'conv'"),
        ({"num_kv_shared_layers": 15}, "'num_kv_shared_layers'"),
        ({"num_experts": 8}, "'num_experts_per_tok'"),
        ({"model_type": "novel"}, "'novel'"),
    ],
)
def test_what_is_not_modelled_is_named(read, keys, named):
    assert named in read({**LLAMA, **keys})["notes"]
