"""Predictions with no trace."""

import csv
import json
import re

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


DECODE = "attention --phase decode --kv-len 4096 --heads 32"
GEMM = "gemm --m 8 --n 8 --k 8"
GPT2 = "transformer --model gpt2"


@pytest.mark.parametrize(
    "header", ["kv-heads,head-dim", "KV Heads,Head_Dim", "--kv-heads,--head-dim"]
)
def test_a_column_may_be_spelt_as_its_flag(tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n8,64\n,\n")
    flagged = one(*DECODE.split(), "--kv-heads", 8, "--head-dim", 64)
    assert (
        one(*DECODE.split(), "--table", tmp_path / "t.csv")["predicted_us"]
        == flagged["predicted_us"]
    )


def test_columns_that_are_not_used_are_named(tmp_path):
    (tmp_path / "t.csv").write_text("m,n,k,Batch Size,seq_len,clock\n8,8,8,4,9,\n")
    done = run("estimate", "gemm", "--table", tmp_path / "t.csv")
    assert (done.returncode, re.findall(rb"'(.*?)'", done.stderr)) == (
        0,
        [b"seq_len", b"Batch Size"],
    )


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("m,n,k,K\n8,8,8,9", "", "two columns for --k"),
        ("m (thousands),n,k\n8,8,8", "", "not converted"),
        ("m,n,k\n", "", "no rows"),
        ("m,n,k,dtype\n8,8,8,bf16", "--dtype fp8", "gives its own"),
        ("m,n,k\n8,8,8", "--sweep k=1,2", "gives it too"),
    ],
)
def test_a_table_that_would_mislead_is_refused(tmp_path, text, flags, cause):
    (tmp_path / "t.csv").write_text(text)
    assert cause in refusal("estimate", "gemm", "--table", tmp_path / "t.csv", *flags.split())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{GEMM} --power-limit 200", "--power-limit has no effect"),
        (f"{GEMM} --sweep clock=500,900", "--clock has no effect"),
        (f"{GEMM} --max-joules 1", "--max-joules has no effect"),
        (f"{GEMM} --sweep batch=1,,2", "its values"),
        (f"{GEMM} --set tdp_w=1", "lowest clock"),
        (f"{DECODE} --seq-len 9", "--seq-len has no effect"),
        (f"{DECODE} --q-len 9", "one new token"),
        (f"{DECODE} --kv-heads 64", "cannot share"),
        ("attention --heads 8 --q-len 64 --kv-len 8", "at least"),
        ("attention --heads 8 --q-len 64 --dtype fp32", "only for"),
        ("collectives --bytes 9 --gpus 2 --nodes 64", "cannot be shared"),
        ("collectives --bytes 9 --gpus 16 --network-gb-s 3", "one node"),
        (f"{GPT2} --nodes 2", "--nodes has no effect"),
        (f"{GPT2} --kv-dtype fp8", "have a cache"),
        (f"{GPT2} --mode decode --recompute layers", "for training"),
        (f"{GPT2} --mode forward --gpus 2 --sharded", "for training"),
        (f"{GPT2} --chunks 2", "no pipeline"),
        (f"{GPT2} --kv-heads 5", "cannot share"),
        (f"{GPT2} --pipeline-parallel 13", "12 layers"),
        (f"{GPT2} --pipeline-parallel 4 --chunks 4", "12 layers"),
        (f"{GPT2} --tensor-parallel 16", "12 heads"),
        (f"{GPT2} --gpus 64 --batch 1", "64 replicas"),
        (f"{GPT2} --gpus 2 --batch 4 --microbatch 4", "share of the batch"),
    ],
)
def test_an_unused_flag_or_an_impossible_layout_is_refused(words, cause):
    assert cause in refusal("estimate", *words.split())


def test_a_flag_that_some_case_uses_stands():
    assert len(cases(*GPT2.split(), "--recompute", "layers", "--sweep", "mode=train,decode")) == 2


def test_the_network_s_flag_is_the_cluster_s_field(tmp_path):
    (tmp_path / "slow.toml").write_text("network_gb_s = 0.5")
    job = *GPT2.split(), "--gpus", 16
    slow = one(*job, "--network-gb-s", 0.5)
    assert slow == one(*job, "--cluster", tmp_path / "slow.toml")
    assert slow["predicted_us"] > 2 * one(*job)["predicted_us"]


def test_sharded_is_a_switch_that_may_take_a_value():
    job = *GPT2.split(), "--gpus", 8
    switched = one(*job, "--sharded", "--batch", 8)
    assert switched == one(*job, "--sharded", "yes")
    assert switched["memory_gib"] < one(*job, "--sharded", "no")["memory_gib"]
