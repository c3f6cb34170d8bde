"""Predictions with no trace."""

import csv
import json

import pytest
from pytest import approx
from traces import refusal, run


def cases(*words):
    done = run("estimate", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["cases"]


def one(*words):
    (case,) = cases(*words)
    return case


def test_a_large_product_is_near_what_an_h100_measured():
    case = one("gemm", "--m", 8192, "--n", 8192, "--k", 8192)
    assert (case["predicted_us"], case["basis"]) == (approx(1372, rel=0.05), "validated")


def test_decode_attention_is_held_by_its_cache():
    shape = "--phase", "decode", "--batch", 64, "--kv-len", 8192, "--heads", 32, "--kv-heads", 8
    bound_us = 2 * 64 * 8192 * 8 * 128 * 2 / 3352e3
    assert bound_us < one("attention", *shape)["predicted_us"] < 1.3 * bound_us


def test_a_table_comes_back_with_a_prediction_for_each_usable_row(tmp_path):
    (tmp_path / "t.csv").write_text(
        "gpu,op,bytes,gpus,note\r\nH200,all_reduce,1e9,8,=1+1\r\nH200,oops,1,8,\r\n"
    )
    done = run("estimate", "collectives", "--table", tmp_path / "t.csv")
    good, bad = csv.DictReader(done.stdout.decode().splitlines())
    assert float(good["predicted_us"]) == approx(1.75e9 / 450e3, rel=0.2)
    assert (good["note"], bad["predicted_us"], b"row 2" in done.stderr) == ("'=1+1", "", True)


@pytest.mark.parametrize(
    ("model", "billions"), [("gpt2", 0.124), ("llama3-8b", 8.03), ("mixtral-8x7b", 46.7)]
)
def test_parameters_are_as_published(model, billions):
    assert one("transformer", "--model", model)["parameters"] == approx(billions * 1e9, rel=0.01)


def test_a_config_file_is_the_same_as_its_name(tmp_path):
    config = {
        "n_layer": 12,
        "n_embd": 768,
        "n_head": 12,
        "vocab_size": 50257,
        "n_inner": None,
        "activation_function": "gelu_new",
    }
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-16")
    assert one("transformer", "--model", tmp_path) == one("transformer", "--model", "gpt2")
    assert "Did you mean 'llama3-8b'" in refusal("estimate", "transformer", "--model", "llama3-8")


def test_a_sweep_keeps_the_shapes_within_a_budget_largest_first():
    sweep = (
        "transformer",
        "--model",
        "gpt2",
        "--batch",
        8,
        "--sweep",
        "layers=6,12,48",
        "--sweep",
        "hidden=768,1536",
    )
    kept = cases(*sweep, "--max-ms", 100)
    assert 0 < len(kept) < len(cases(*sweep))
    assert max(case["predicted_us"] for case in kept) <= 100_000
    assert kept[0]["parameters"] == max(case["parameters"] for case in kept)


def test_recomputing_costs_a_forward_pass_and_saves_memory():
    flags = (
        "transformer",
        "--model",
        "megatron-22b",
        "--gpus",
        8,
        "--tensor-parallel",
        8,
        "--batch",
        4,
    )
    plain, again = one(*flags), one(*flags, "--recompute", "layers")
    assert again["predicted_us"] / plain["predicted_us"] == approx(4 / 3, rel=0.07)
    assert again["memory_gib"] < plain["memory_gib"]


def test_a_dot_that_groups_thousands_is_not_read_as_a_fraction():
    assert "whole number" in refusal("estimate", "gemm", "--m", "4.096", "--n", 8, "--k", 8)
