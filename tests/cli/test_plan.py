"""`plan`: what must follow from a model's size and a GPU's rates, and how the answer is told."""

import csv
import json
import random
import shlex

import pytest
from pytest import approx
from servers import server
from traces import EXAMPLES, ROOT, refusal, run, warnings

SERVE = "serve --model llama3-8b --gpu H100 --input-len 1024 --output-len 128"
ONE_SERVER = f"{SERVE} --gpus 1 --concurrency 1"
LARGE = "serve --model llama3-70b --input-len 1024 --output-len 256 --rate 20 --max-ttft-ms 500"
TRAIN = "train --model llama2-7b --gpu H100 --seq-len 4096 --batch 64"
WHOLE = (
    f"{TRAIN} --gpus 16 --tensor-parallel 1 --pipeline-parallel 1 --context-parallel 1 --chunks 1 "
    "--microbatch 1 --zero 1 --recompute none"
)
PARAMETERS_MI = 6.738e9 / 2**20


def words(question, **changes):
    kind, *rest = question.split()
    flags = dict(zip(rest[::2], rest[1::2], strict=True))
    flags |= {"--" + name.replace("_", "-"): value for name, value in changes.items()}
    return ["plan", kind, *(word for flag in flags.items() if flag[1] is not None for word in flag)]


def plan(question, *, code=0, **changes):
    done = run(*words(question, **changes), "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout, parse_constant=int)  # int refuses NaN


def best(question, **changes):
    return plan(question, **changes)["cases"][0]


# Serving


def test_a_lone_request_takes_a_little_longer_than_its_weights_take_to_read():
    case = best(ONE_SERVER)
    reading_ms = 15e9 / 3352e6
    assert reading_ms < case["tpot_ms"] < 1.8 * reading_ms
    assert case["tpot_ms_range"][0] < case["tpot_ms"] < case["tpot_ms_range"][1]
    assert case["ttft_ms"] > 2 * 7e9 * 1024 / 989e9
    assert case["memory"]["weights_mib"] == approx(2 * 8.03e9 / 2**20, rel=0.01)
    assert (case["basis"], case["unchecked"]) == ("validated", [])


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_more_clients_get_more_tokens_but_each_more_slowly(engine):
    few, many = (best(ONE_SERVER, engine=engine, concurrency=n) for n in (4, 64))
    assert many["tpot_ms"] > few["tpot_ms"] and many["tokens_s_gpu"] > 3 * few["tokens_s_gpu"]
    assert few["power_w"] < many["power_w"] <= 700
    answer_s = (many["ttft_ms"] + 127 * many["tpot_ms"]) / 1e3
    assert many["requests_per_s"] * answer_s == approx(64, rel=0.2)  # Little's law


def test_the_cache_holds_what_the_weights_leave_room_for():
    wide, narrow = (best(ONE_SERVER, kv_dtype=dtype) for dtype in ("bf16", "fp8"))
    assert 54 < wide["most_requests"] * 1088 * 128 / 2**20 < 60  # GiB, at 128 KiB a token
    assert narrow["most_requests"] == approx(2 * wide["most_requests"], abs=1)


def test_a_limit_on_the_requests_that_run_makes_the_rest_queue():
    free, limited = (best(ONE_SERVER, concurrency=32, max_requests=n) for n in (None, 8))
    assert limited["running_requests"] <= 8 and "--max-num-seqs 8 " in limited["launch"]
    assert limited["tpot_ms"] < free["tpot_ms"] and limited["ttft_ms"] > 5 * free["ttft_ms"]


def test_lengths_that_vary_spread_the_first_token():
    same, varied = (best(ONE_SERVER, input_len=6000, length_spread=x)["ttft"] for x in (0, 0.3))
    assert same["p90_ms"] == approx(same["p50_ms"])
    assert varied["p90_ms"] > 1.1 * varied["p50_ms"]


def test_the_fewest_servers_that_keep_to_the_limits_are_chosen():
    case = best(LARGE, gpu="H200")
    assert case["ttft"]["p50_ms"] < case["ttft"]["p90_ms"] <= 500
    assert case["tokens_s_gpu"] * case["gpus"] == approx(20 * 256)
    sizes = {key: case[key] for key in ("tensor_parallel", "pipeline_parallel")}
    fewer = case["gpus"] - case["gpus"] // case["replicas"]
    assert best(LARGE, gpu="H200", gpus=fewer, **sizes)["obstacle"] == case["why_not_fewer"]
    too_few = plan(LARGE, code=1, gpu="H200", gpus=2)["impossible"]
    assert f"With --gpus left out, {case['gpus']} x H200" in too_few


def test_prices_decide_the_ranking_and_each_rival_says_why_it_lost(tmp_path):
    for cheap, dear in ("H100-SXM", "B200"), ("B200", "H100-SXM"):
        (tmp_path / "prices").write_text(f"{cheap} = 1\n{dear} = 10")
        cases = plan(LARGE, gpu="H100,B200", price=tmp_path / "prices")["cases"]
        assert (cases[0]["gpu"], cases[0]["cost_per_hour"]) == (cheap, cases[0]["gpus"])
        costs = [case["cost_per_million_tokens"] for case in cases]
        assert costs == approx(sorted(costs))
        assert costs[0] == approx(cases[0]["gpus"] / 3600 / (20 * 256) * 1e6)
        assert [bool(case["lost_because"]) for case in cases] == [False] + [True] * len(costs[1:])


def test_the_whole_catalogue_is_searched():
    result = plan(LARGE)
    gpus = json.loads(run("gpus", "--json").stdout)["gpus"]
    weighed = {case["gpu"] for case in result["cases"] + result["ruled_out"]}
    too_old = {"P4", "P100-PCIE", "V100-PCIE", "V100-SXM2", "V100-SXM2-16", "V100S"}
    assert weighed == {gpu["name"] for gpu in gpus} - too_old


def test_an_impossible_request_names_its_limit_and_what_is_nearest():
    result = plan(LARGE, code=1, gpu="H100,B200", max_ttft_ms=5)
    assert result["cases"] == []
    assert "The nearest is 8 x B200" in result["impossible"]
    assert "even for a lone request, TTFT" in result["impossible"]


def test_a_layout_that_is_given_whole_is_priced_though_it_does_not_fit():
    case = best(ONE_SERVER, model="llama3-70b")
    assert not case["fits"] and "GiB of memory" in case["obstacle"]
    assert case["tpot_ms"] > 139e9 / 3352e6


@pytest.mark.parametrize(
    ("change", "gains", "label"),
    [
        ({"prefix_len": 3500}, "ttft_ms", "prefix caching"),
        ({"draft_tokens": 3, "acceptance": 0.8}, "tpot_ms", "speculative decoding"),
        ({"prefill_gpus": 1}, "tpot_ms", "separate prefill GPUs"),
        ({"weights": "int4"}, "tpot_ms", "this type of weights"),
    ],
)
def test_what_no_data_checks_has_its_effect_and_is_labelled(change, gains, label):
    load = {"rate": 4, "input_len": 4096, "gpus": 2, "tensor_parallel": 1, "pipeline_parallel": 1}
    before, after = best(SERVE, **load), best(SERVE, **load, **change)
    assert after[gains] < 0.92 * before[gains]
    assert after["basis"] == "modelled" and label in set(after["unchecked"]) - {
        *before["unchecked"]
    }


def test_drafts_that_are_never_accepted_only_cost_time():
    assert (
        best(ONE_SERVER, draft_tokens=3, acceptance=0.01)["tpot_ms"] > best(ONE_SERVER)["tpot_ms"]
    )


def test_copies_of_latent_attention_hold_more_requests_than_a_split_of_it():
    layout = {"model": "deepseek-v3", "gpu": "B200", "gpus": 8, "pipeline_parallel": 1}
    split = best(SERVE, **layout, concurrency=64, tensor_parallel=8, expert_parallel=8)
    copied = best(SERVE, **layout, concurrency=64, tensor_parallel=1, expert_parallel=8)
    assert copied["most_requests"] > 5 * split["most_requests"]
    assert "--data-parallel-size 8 --enable-expert-parallel" in copied["launch"]


# Training


@pytest.mark.parametrize(
    ("zero", "bytes_each"), [(0, 16), (1, 4 + 12 / 16), (2, 2 + 14 / 16), (3, 14 / 16)]
)
def test_each_stage_of_zero_shards_more_of_the_state(zero, bytes_each):
    memory = best(WHOLE, zero=zero, microbatch=2)["memory"]  # whose activations outweigh the update
    state_mib = memory["weights_mib"] + memory["gradients_mib"] + memory["optimizer_mib"]
    gathered_mib = {2: 900, 3: 2200}.get(zero, 0)
    assert state_mib == approx(bytes_each * PARAMETERS_MI + gathered_mib, rel=0.05)


def test_megatrons_update_holds_its_gradients_in_fp32_too():
    small = {"model": "llama3-8b", "gpu": "H200", "gpus": 1, "seq_len": 2048}
    assert best(TRAIN, **small)["memory_gib"] == approx(20 * 8.03e9 / 2**30 + 1, rel=0.01)
    narrow = best(TRAIN, **small, weights="bf16")
    assert narrow["fits"] and "--use-precision-aware-optimizer" in narrow["launch"]


@pytest.mark.parametrize("engine", ["megatron", "fsdp", "deepspeed"])
def test_an_8_bit_optimiser_saves_six_bytes_or_more(engine):
    wide, narrow = (best(WHOLE, engine=engine, optimizer=name) for name in ("adam", "adam8bit"))
    saved_mib = wide["memory"]["optimizer_mib"] - narrow["memory"]["optimizer_mib"]
    assert saved_mib == approx((8 if engine == "megatron" else 6) * PARAMETERS_MI / 16, rel=0.01)


def test_offloading_trades_time_and_the_hosts_memory_for_the_gpus():
    job = {"engine": "deepspeed", "gpus": 8, "zero": 3}
    cases = [best(WHOLE, **job, offload=what) for what in ("none", "optimizer", "all")]
    assert cases[0]["step_ms"] < cases[1]["step_ms"] < cases[2]["step_ms"]
    assert cases[0]["memory_gib"] > cases[1]["memory_gib"] > cases[2]["memory_gib"]
    host_bytes = [case["host_memory_gib"] * 1024 / PARAMETERS_MI for case in cases[1:]]
    assert host_bytes == approx([16, 18], rel=0.01)
    settings = [json.loads(case["launch_file_text"])["zero_optimization"] for case in cases]
    assert ["offload_param" in one for one in settings] == [False, False, True]
    assert best(TRAIN, engine="deepspeed", gpus=1, offload="optimizer")["fits"]


def test_no_plan_passes_the_peak_and_its_parts_add_up(tmp_path):
    choices = {
        "model": ["gpt2", "llama3-8b", "gemma3-27b", "gpt-oss-20b", "kimi-k2", "gpt3-175b"],
        "engine": ["megatron", "torchtitan", "nanotron", "fsdp", "deepspeed"],
        "gpu": ["H100", "B200", "L40S", "MI300X"],
        "seq_len": ["16", "4096", "131072"],
        "dtype": ["bf16", "fp8"],
        "lora_rank,weights": [",", ",bf16", "8,", "8,fp8", "8,int4"],
    }
    draw = random.Random(0).choice
    rows = [choices, *([draw(values) for values in choices.values()] for _ in range(200))]
    (tmp_path / "plans.csv").write_text("\n".join(",".join(row) for row in rows))
    cases = plan("train --gpus 1 --batch 8 --microbatch 8", table=tmp_path / "plans.csv")["cases"]
    for case in cases:
        assert 0 < case["mfu"] < 1, case["given"]
        assert sum(case["time"].values()) == approx(case["step_ms"])
        assert sum(case["memory"].values()) == approx(case["memory_gib"] * 1024)


def test_the_parts_of_a_step_add_up_and_give_its_days_and_cost():
    case = best(WHOLE, tokens="100B", price="H100=2")
    assert sum(case["time"].values()) == approx(case["step_ms"])
    assert case["days"] == approx(100e9 / (64 * 4096) * case["step_ms"] / 86.4e6)
    assert case["cost"] == approx(case["days"] * 24 * 16 * 2)
    token_flop = 6 * 6.6e9 + 6 * 32 * 4096 * 4096
    assert case["mfu"] == approx(case["tokens_s_gpu"] * token_flop / 989e12, rel=0.02)
    assert 0.3 < case["mfu"] < 0.65


def test_a_pipelines_bubble_shrinks_with_its_chunks():
    def bubble(chunks):
        case = best(WHOLE, pipeline_parallel=4, chunks=chunks, model="gpt3-175b", gpu="B300")
        return case["time"]["bubble_ms"] / (case["step_ms"] - case["time"]["bubble_ms"])

    assert bubble(1) == approx(3 / 16, rel=0.15)
    assert bubble(4) == approx(3 / 16 / 4, rel=0.3)


def test_recomputing_trades_time_for_memory():
    cases = [best(WHOLE, recompute=what) for what in ("none", "selective", "layers")]
    assert cases[0]["step_ms"] < cases[1]["step_ms"] < cases[2]["step_ms"]
    assert cases[0]["memory_gib"] > cases[1]["memory_gib"] > cases[2]["memory_gib"]
    assert cases[2]["time"]["compute_ms"] / cases[0]["time"]["compute_ms"] == approx(
        4 / 3, rel=0.08
    )


@pytest.mark.parametrize("split", ["tensor_parallel", "context_parallel"])
def test_splitting_a_sample_shares_out_its_activations(split):
    whole, shared = best(WHOLE), best(WHOLE, **{split: 4})
    assert shared["memory"]["activations_mib"] == approx(whole["memory"]["activations_mib"] / 4)
    assert shared["time"]["communication_ms"] > whole["time"]["communication_ms"]


def test_a_slow_network_makes_hybrid_sharding_win():
    case = best(WHOLE, engine="fsdp", zero=None, network_gb_s=2)
    assert (case["shard_gpus"], case["basis"]) == (8, "modelled")
    assert case["step_ms"] < best(WHOLE, engine="fsdp", zero=3, network_gb_s=2)["step_ms"]


def test_experts_are_shared_among_their_gpus():
    alone, shared = (best(WHOLE, model="qwen3-30b-a3b", expert_parallel=n) for n in (1, 8))
    assert shared["memory"]["weights_mib"] == approx(2 * (1.5e9 + 29e9 / 8) / 2**20, rel=0.03)
    assert shared["fits"] and not alone["fits"]


def test_lora_fits_on_one_gpu_where_full_training_cannot():
    assert not best(TRAIN, gpus=1)["fits"]
    case = best(TRAIN, gpus=1, lora_rank=16)
    assert case["fits"] and case["memory"]["optimizer_mib"] == approx(12 * 40e6 / 2**20, rel=0.25)
    assert best(TRAIN, gpus=1, lora_rank=16, weights="int4")["memory"]["weights_mib"] < 4500


def test_a_deadline_sets_the_number_of_gpus():
    case = best(TRAIN, batch=1024, tokens="1T", max_days=10)
    assert 5 < case["days"] <= 10
    late = plan(TRAIN, code=1, batch=1024, tokens="1T", max_days=10, gpus=case["gpus"] // 2)
    assert "days, over 10" in late["impossible"]


def test_too_few_gpus_are_told_the_fewest_that_have_room():
    large = {"model": "llama3-70b", "gpu": "H100,A100-SXM-40", "batch": 1024}
    said = plan(TRAIN, code=1, **large, gpus=4)["impossible"]
    assert "GiB of memory" in said and "With --gpus left out, 32 x H100-SXM" in said
    assert plan(TRAIN, code=1, **large, gpus=8)["cases"] == []


def test_the_layout_that_is_found_is_the_same_when_it_is_given():
    found = best(TRAIN, model="llama3-70b", gpus=64)
    sizes = "tensor_parallel pipeline_parallel context_parallel chunks microbatch zero recompute"
    given = best(TRAIN, model="llama3-70b", gpus=64, **{key: found[key] for key in sizes.split()})
    assert found["fits"] and given["step_ms"] == found["step_ms"]
    flags = shlex.split(found["launch"], comments=True)
    assert "torchrun --nnodes 8 --nproc-per-node 8 --node-rank RANK" in found["launch"]
    assert flags[flags.index("--tensor-model-parallel-size") + 1] == str(found["tensor_parallel"])


# Both


def test_a_recording_of_a_server_corrects_the_plan(tmp_path):
    (tmp_path / "trace.json").write_text(server("vLLM"))
    short_prompts = {"concurrency": 32, "input_len": 48, "output_len": 4000}
    result = plan(ONE_SERVER, **short_prompts, calibrate=tmp_path / "trace.json")
    assert result["cases"][0]["tpot_ms"] == approx(10, rel=0.03)
    assert "trace.json" in result["assumptions"][0]


def test_a_recording_of_training_corrects_the_plan_only_if_it_is_of_that_model():
    job = {"gpus": 1, "engine": "fsdp", "seq_len": 512, "batch": 8, "microbatch": 8}
    job["calibrate"] = EXAMPLES / "gpt2-train.json.zst"
    case = best(TRAIN, **job, model="gpt2")
    assert (case["step_ms"], case["unchecked"]) == (approx(50, rel=0.15), ["calibration"])
    assert "its layers are not those of --model" in refusal(*words(TRAIN, **job))


def test_a_table_has_one_case_for_each_row_and_flags_fill_its_gaps(tmp_path):
    table = tmp_path / "questions.csv"
    table.write_text("gpu,Concurrency,weights\n,1,\nB200,8,fp8\nH100,many,\n")
    first, second, third = plan(ONE_SERVER, table=table)["cases"]
    given = [case.pop("given") for case in (first, second, third)]
    assert given[1] == {"gpu": "B200", "Concurrency": "8", "weights": "fp8"}
    assert first == best(ONE_SERVER)
    assert second == best(ONE_SERVER, gpu="B200", concurrency=8, weights="fp8")
    assert list(third) == ["refused"] and "'many'" in third["refused"]
    rows = list(csv.DictReader(run(*words(ONE_SERVER, table=table)).stdout.decode().splitlines()))
    assert [row["gpu"] for row in rows] == ["H100-SXM", "B200", ""]


def test_a_type_is_validated_only_where_it_was_measured():
    bases = [best(ONE_SERVER, gpu=gpu, weights="nvfp4")["basis"] for gpu in ("H100", "B200")]
    assert bases == ["modelled", "validated"]
    assert best(WHOLE, gpu="B200", dtype="fp4")["basis"] == "modelled"


def test_prices_that_contradict_or_are_missing(tmp_path):
    prices = tmp_path / "prices"
    for text, cause in [
        ("H100-SXM=2.5\nH100=9", "line 2: 'H100=9' is a second"),
        ("# no", "no prices"),
    ]:
        prices.write_text(text)
        assert cause in refusal(*words(ONE_SERVER, price=prices))
    prices.write_text("H100=9\nH100=9")
    done = run(*words(ONE_SERVER, price="H100=2"), "--price", prices, "--json")
    assert json.loads(done.stdout)["cases"][0]["cost_per_hour"] == 2
    assert "unused-flag" in warnings(plan(ONE_SERVER, price="B200=2"))


def test_a_key_that_is_not_modelled_stops_the_plan(tmp_path):
    config = json.loads((ROOT / "models/llama3-8b.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "zero_expert_num": 8}))
    said = refusal(*words(ONE_SERVER, model=tmp_path))
    assert "'zero_expert_num'" in said and "--model-parameters" in said
    result = plan(ONE_SERVER, model=tmp_path, model_parameters="10B")
    assert result["cases"][0]["memory"]["weights_mib"] == approx(2 * 10e9 / 2**20)
    assert result["cases"][0]["basis"] == "modelled"


def test_a_named_model_knows_its_longest_sequence():
    result = plan(ONE_SERVER, model="llama2-7b", input_len=32000)
    assert "too-long" in warnings(result)
    assert result["cases"][0]["launch"].startswith("VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm")


@pytest.mark.parametrize("question", [ONE_SERVER, WHOLE])
def test_a_sequence_that_is_longer_than_the_config_allows_is_warned_of(tmp_path, question):
    config = json.loads((ROOT / "models/llama3-8b.json").read_text())
    config["max_position_embeddings"] = 1024
    for scaling, expected in (None, {"too-long"}), ({"rope_type": "yarn", "factor": 4}, set()):
        (tmp_path / "config.json").write_text(json.dumps({**config, "rope_scaling": scaling}))
        assert set(warnings(plan(question, model=tmp_path))) == expected


@pytest.mark.parametrize(
    ("question", "changes", "said"),
    [
        (ONE_SERVER, {"gpu": "V100-SXM2"}, "does not run on"),
        (ONE_SERVER, {"model_keys": "num_attention_heads=40;num_key_value_heads=10", "gpus": 4,
                      "tensor_parallel": 4}, "10 KV heads"),
        (ONE_SERVER, {"model": "deepseek-v3", "gpu": "A10", "kv_dtype": "fp8"}, "fp8 cache"),
        (ONE_SERVER, {"engine": "sglang", "draft_tokens": 3, "gpus": 2, "tensor_parallel": 1,
                      "pipeline_parallel": 2}, "speculatively"),
        (WHOLE, {"zero": 3, "pipeline_parallel": 2}, "no ZeRO-3 in a pipeline"),
        (WHOLE, {"engine": "torchtitan"}, "no ZeRO-1"),
        (WHOLE, {"engine": "fsdp", "offload": "optimizer"}, "all or nothing"),
    ],
)  # fmt: skip
def test_a_layout_that_its_engine_rejects_never_wins(question, changes, said):
    assert said in best(question, **changes)["obstacle"]
    result = plan(question, code=1, **changes | {"gpu": changes.get("gpu", "H100") + ",P4"})
    assert result["cases"] == []


def test_a_servers_line_holds_what_its_memory_was_planned_on():
    case = best(ONE_SERVER, engine="sglang", model="llama3-70b", weights="fp8")
    flags = shlex.split(case["launch"], comments=True)
    static_gib = float(flags[flags.index("--mem-fraction-static") + 1]) * 79.6
    cache_gib = case["most_requests"] * 1088 * 160 / 2**20  # at 160 KiB a token
    assert static_gib == approx(case["memory"]["weights_mib"] / 1024 + cache_gib, abs=0.5)
    assert f"# for sglang {case['engine_version']}" in case["launch"]
    assert (
        "--max-num-seqs 512 " in best(SERVE, rate=1, max_batch_tokens=512, input_len=64)["launch"]
    )
    requantised = best(ONE_SERVER, model="gpt-oss-20b", weights="fp8")["launch"]
    assert "--quantization" not in requantised and "a checkpoint in fp8" in requantised


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_server_on_two_nodes_says_how_they_meet(engine):
    line = best(ONE_SERVER, engine=engine, model="llama3-405b", gpus=16)["launch"]
    assert "--node-rank RANK --nnodes 2" in line and "HOST" in line


def test_an_engine_is_planned_on_a_gpu_that_it_lacks_only_if_that_is_named():
    assert "unsupported-gpu" in warnings(plan(ONE_SERVER, engine="trtllm", gpu="MI300X"))
    assert "MI300X" not in {
        case["gpu"] for case in plan(ONE_SERVER, engine="trtllm", gpu=None)["cases"]
    }


@pytest.mark.parametrize(
    ("question", "changes", "said"),
    [
        (SERVE, {}, "--rate or as --concurrency"),
        (ONE_SERVER, {"rate": 1}, "not both"),
        (ONE_SERVER, {"model": None}, "the model is missing"),
        (ONE_SERVER, {"model": "bert-large"}, "does not generate tokens"),
        (ONE_SERVER, {"output_len": None}, "--output-len is missing"),
        (ONE_SERVER, {"zero": 1}, "it is for plan train"),
        (ONE_SERVER, {"acceptance": 0.5}, "it goes with --draft-tokens"),
        (ONE_SERVER, {"prefix_len": 1024}, "up to 1023"),
        (ONE_SERVER, {"expert_parallel": 2}, "no experts"),
        (ONE_SERVER, {"gpus": 6, "tensor_parallel": 4}, "no layout uses exactly those GPUs"),
        (ONE_SERVER, {"engine": "megatron"}, "vllm, sglang, trtllm"),
        (TRAIN, {"tensor_parallel": 64}, "32 heads"),
        (TRAIN, {"tokens": "2 tonnes"}, "such as 2e12"),
        (TRAIN, {"max_days": 3}, "it goes with --tokens"),
        (TRAIN, {"gpu": "A100-SXM-80", "dtype": "fp8"}, "has no fp8"),
        (TRAIN, {"gpus": 7}, "no layout uses exactly those GPUs"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(question, changes, said):
    assert said in refusal(*words(question, **changes))


def test_gpus_that_were_never_close_are_shown_only_when_named_or_asked_for():
    def text(gpus, *flags):
        return run(*words(f"{SERVE} --gpus 1 --concurrency 8", gpu=gpus), *flags).stdout.decode()

    many = "H200,H100,A100,L40S,L4"
    assert "x H100" in text(many) and "x L4 " not in text(many)
    assert "x L4 " in text(many, "--details")
    assert "x L4 " in text("H200,L4")
