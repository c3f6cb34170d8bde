"""The reading of a model's config. The counts are those of the models that Transformers builds."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx
from traces import ROOT, refusal, run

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
GEMMA_4 = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 30,
    "hidden_size": 2816,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "num_global_key_value_heads": 2,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 5,
    "sliding_window": 1024,
    "intermediate_size": 2112,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
    "vocab_size": 262144,
}
DEEPSEEK_4 = {
    "model_type": "deepseek_v4",
    "num_hidden_layers": 43,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "num_key_value_heads": 1,
    "head_dim": 512,
    "q_lora_rank": 1024,
    "qk_rope_head_dim": 64,
    "o_groups": 8,
    "o_lora_rank": 1024,
    "sliding_window": 128,
    "compress_ratios": [0, 0] + [4, 128] * 20 + [4],
    "index_n_heads": 64,
    "index_head_dim": 128,
    "index_topk": 512,
    "hidden_act": "silu",
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2048,
    "vocab_size": 129280,
}
NEMOTRON = {
    "model_type": "nemotron_h",
    "layers_block_type": ["mamba", "moe"] * 40 + ["attention"] * 8,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 2,
    "mamba_num_heads": 128,
    "ssm_state_size": 128,
    "n_groups": 8,
    "mlp_hidden_act": "relu2",
    "n_routed_experts": 512,
    "num_experts_per_tok": 22,
    "moe_intermediate_size": 2688,
    "moe_latent_size": 1024,
    "moe_shared_expert_intermediate_size": 5376,
    "tie_word_embeddings": False,
    "vocab_size": 131072,
}


@pytest.fixture
def read(tmp_path):
    def decoding(model, length=1, *flags):
        if isinstance(model, dict):
            (tmp_path / "config.json").write_text(json.dumps(model))
            model = tmp_path
        flags += "--engine", "pytorch", "--mode", "decode", "--seq-len", length, "--json"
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
        (GEMMA_4, 25.23, 2.7),
        (DEEPSEEK_4, 284.3, 0.76),
        (NEMOTRON, 120.67, 1),
        ({**LLAMA, "num_kv_shared_layers": 16}, 7.896, 8),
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
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, 5.6),
        ({"quant_method": "gptq", "bits": 8}, 8.5),
        ({"quant_method": "awq", "bits": 4}, 5.3),
        ({"quant_method": "fp8"}, 8.5),
        ({"quant_method": "compressed-tensors", **group(8, "float")}, 8.5),
        ({"quant_method": "compressed-tensors", **group(4, "int")}, 5.3),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 5.6),
        ({"quant_method": "gptq", "bits": 3}, 4.5),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}, 8.5),
    ],
)
def test_quantised_weights_keep_their_embeddings_wide(read, method, gib):
    case = read({**LLAMA, "quantization_config": method})
    assert (case["memory_gib"], case["notes"]) == (approx(gib, abs=0.06), "")


# Llama's attention has 1.25 Gi parameters, its down projections 1.75, and its head 0.49.
@pytest.mark.parametrize(
    ("entries", "wide_gi"),
    [
        (["lm_head", "gate", "model.layers.3.input_layernorm"], 0),
        (["self_attn"], 1.25),
        (["model.layers.*.self_attn"], 1.25),
        ([f"model.language_model.layers.{n}.self_attn*" for n in range(32)], 1.25),
        ([r"re:.*mlp\.down_proj$"], 1.75),
        ([r"re:model\.layers\.\d\..*"], 6.5 * 10 / 32),
        (["model.layers.1"], 6.5 / 32),
    ],
)
def test_modules_that_are_left_out_stay_wide(read, entries, wide_gi):
    method = {"quant_method": "fbgemm_fp8", "modules_to_not_convert": entries}
    case = read({**LLAMA, "quantization_config": method})
    assert case["memory_gib"] == approx(8.46 + wide_gi, abs=0.02)


def test_the_file_beside_a_config_gives_each_module_its_type(read, tmp_path):
    layers = {f"model.layers.{n}.mlp": {"quant_algo": "NVFP4"} for n in range(32)}
    layers["lm_head"] = {"quant_algo": "FP8"}
    side = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(side))
    assert read(LLAMA)["memory_gib"] == approx(5.25 * 0.5625 + 1.25 * 2 + 0.49 * 3, abs=0.02)


def test_experts_have_a_type_of_their_own(read):
    mixed = {**DEEPSEEK_4, "quantization_config": {"quant_method": "fp8"}}
    saved_gib = read(mixed)["memory_gib"] - read({**mixed, "expert_dtype": "fp4"})["memory_gib"]
    assert saved_gib == approx(258 * (1 - 17 / 32), rel=0.001)
    # Gemma's experts do not lie in its `mlp`.
    method = {"quant_algo": "FP8", "ignore": ["*.mlp*", "*.self_attn*"]}
    narrow = read({**GEMMA_4, "quantization_config": method})
    assert read(GEMMA_4)["memory_gib"] - narrow["memory_gib"] == approx(21.27, rel=0.001)


FOUR_BITS = '--model-keys quantization_config={"bits":4}'
SIZES = "--model-parameters 9B --model-cache-bytes 65536"


@pytest.mark.parametrize(
    ("keys", "named", "flags"),
    [
        ({"quantization_config": {"quant_method": "aqlm"}}, "'aqlm'", FOUR_BITS),
        ({"quantization_config": {"bits": 4, "ignore": ["re:("]}}, "'re:('", FOUR_BITS),
        ({"num_experts": 8}, "how many experts", "--model-keys num_experts_per_tok=2"),
        ({"layer_types": ["conv"] * 32}, "'conv'", SIZES),
        ({"cross_attention_layers": [3]}, "'cross_attention_layers'", SIZES),
        ({"model_type": "novel", "expert_rank": 4}, "'expert_rank'", "--model-parameters 9B"),
    ],
)
def test_what_is_not_modelled_is_refused_until_a_flag_supplies_it(
    read, tmp_path, keys, named, flags
):
    case = read({**LLAMA, **keys}, 1, *flags.split())
    said = refusal("estimate", "transformer", "--model", tmp_path, "--mode", "decode")
    assert named in said and all(flag in said for flag in flags.split()[::2])
    assert "9B" not in flags or case["parameters"] == approx(9e9, rel=1e-4)


def test_a_cache_that_is_given_takes_the_place_of_the_configs(read):
    short, long = (read(LLAMA, length, *SIZES.split())["memory_gib"] for length in (1, 131072))
    assert long - short == approx(8, rel=0.001)


def test_an_unchecked_type_with_only_usual_keys_gets_a_warning(read):
    assert "'novel'" in read({**LLAMA, "model_type": "novel"})["notes"]


def test_a_name_on_the_hub_is_found_by_its_own_client(tmp_path):
    cached, commit = tmp_path / "hub/models--acme--small", "0" * 40
    (cached / "snapshots" / commit).mkdir(parents=True)
    (cached / "snapshots" / commit / "config.json").write_text(json.dumps(LLAMA))
    (cached / "snapshots" / commit / "hf_quant_config.json").write_text('{"quant_algo": "FP8"}')
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}

    def plan(name, path):
        load = "--gpu H100 --gpus 1 --concurrency 1 --input-len 8 --output-len 8 --json"
        environment = {**offline, "PATH": str(path), "HOME": str(tmp_path)}
        return run("plan", "serve", "--model", name, *load.split(), env=environment, cwd=tmp_path)

    tools = Path(sys.executable).parent
    case = json.loads(plan("acme/small", tools).stdout)["cases"][0]
    assert case["weights"] == "fp8" and case["launch"].startswith("vllm serve acme/small ")
    assert b"hf auth login" in plan("acme/other", tools).stderr
    assert b"pip install huggingface_hub" in plan("acme/small", tmp_path).stderr


@pytest.mark.parametrize(
    "change",
    [{"intermediate_size": "14,336"}, {"num_key_value_heads": [8] * 32}, {"multiple_of": 1024}],
)
def test_a_size_that_cannot_be_read_does_not_fall_back_to_a_default(tmp_path, change):
    config = json.loads((ROOT / "models/llama3-8b.json").read_text())
    (path := tmp_path / "config.json").write_text(json.dumps({**config, **change}))
    load = "--gpu=H100", "--concurrency=4", "--input-len=100", "--output-len=100"
    assert f"its '{next(iter(change))}' is not" in refusal("plan", "serve", "--model", path, *load)
