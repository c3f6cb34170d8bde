"""Other GPUs, clocks and design levers."""

import json

import pytest
from pytest import approx
from traces import EXAMPLES, ROOT, ask, call, kernel, op, refusal, step, trace, warnings

GPT2 = EXAMPLES / "gpt2-train.json.zst"
BERT = EXAMPLES / "bert-infer.json.zst"
PRODUCTS = ROOT / "bench/accuracy/recordings/fit/h100-a/ffn-wide-infer.base.json.zst"
DECODING = PRODUCTS.with_name("ffn-decode-infer.base.json.zst")
UPLOADS = PRODUCTS.parent.parent / "h100-b/vgg-infer.base.json.zst"


def whatif(source, *flags):
    return ask("whatif", source, *flags)


def ratio(source, *flags, field="step_ms"):
    result = whatif(source, *flags)
    return result["after"][field] / result["before"][field]


def test_faster_memory_helps_only_a_job_that_waits_for_it():
    assert 3352 / 4800 < ratio(DECODING, "--on", "H200", "--apply", "cuda-graphs") < 0.85
    launch_bound = whatif(BERT, "--on", "B200")
    assert launch_bound["after"]["step_ms"] == approx(launch_bound["before"]["step_ms"], rel=0.02)
    assert any("a faster GPU cannot" in line for line in launch_bound["assumptions"])


def test_the_same_gpu_changes_nothing():
    assert ratio(GPT2, "--on", "H100-SXM") == approx(1, rel=1e-3)


def test_a_gpu_that_is_not_matched_by_its_name_is_said_to_be_guessed():
    events = [call(1, 2), kernel(4, 2)]
    text = trace(*events, device={"name": "NVIDIA H100 96GB HBM3e", "numSms": 132})
    assert "gpu-guessed" in warnings(ask("report", text))
    assert "gpu-guessed" not in warnings(ask("report", text, "--gpu", "H100"))
    assert "gpu-guessed" not in warnings(ask("report", trace(*events)))


def test_a_gpu_without_the_type_or_the_room_is_named():
    fp8 = PRODUCTS.with_name("ffn-wide-infer.fp8.json.zst")
    assert "no fp8" in whatif(fp8, "--on", "A100-SXM-80")["declined"][0]["reason"]
    assert "cannot-run" in warnings(whatif(GPT2, "--on", "T4", "--batch-scale", 8))


def test_the_catalogue_is_ranked_and_priced(tmp_path):
    (tmp_path / "prices").write_text("# an hour\nH200 = 3.6\n")
    rows = whatif(DECODING, "--on", "all", "--price", tmp_path / "prices")["variants"]
    times_ms = [row["step_ms"] for row in rows if not row["obstacle"]]
    assert times_ms == sorted(times_ms)
    (priced,) = (row for row in rows if row["cost_per_million_steps"])
    assert priced["name"] == "H200"
    assert priced["cost_per_million_steps"] == approx(priced["step_ms"])


def test_a_power_limit_is_kept_and_slows_hot_kernels_most():
    assert whatif(PRODUCTS, "--power-limit", 450)["after"]["power_w"] == approx(450, rel=0.02)
    assert ratio(PRODUCTS, "--power-limit", 450) > 1.1
    assert ratio(BERT, "--power-limit", 450) == approx(1)


def test_a_sweep_chooses_the_least_energy_within_the_slowdown():
    rows = whatif(GPT2, "--sweep", "clock", "--max-slowdown", "10%")["variants"]
    allowed = [row for row in rows if row["step_ms"] <= 1.1 * rows[0]["step_ms"]]
    assert 1 < len(allowed) < len(rows)
    assert min(allowed, key=lambda row: row["energy_j"])["chosen"]


def test_a_clock_schedule_saves_energy_for_little_time():
    assert ratio(GPT2, "--clock-schedule") < 1.04
    assert ratio(GPT2, "--clock-schedule", field="energy_j") < 0.98


IN_GRAPHS = (DECODING, "--apply", "cuda-graphs")
# A job that each example design is for, what it should change there, and between which ratios.
EFFECTS = {
    "analog": (IN_GRAPHS, "energy_j", 0.1, 0.5),
    "coherent": ((UPLOADS,), "step_ms", 0.6, 0.85),
    "compression": (IN_GRAPHS, "step_ms", 1 / 1.3, 0.9),
    "event-driven": ((PRODUCTS,), "step_ms", 0.1, 0.5),
    "fast-hbm": (IN_GRAPHS, "step_ms", 0.5, 0.6),
    "four-bit": ((DECODING, "--batch-scale", 256, "--apply", "int4-weights"), "step_ms", 0, 0.25),
    "gating": ((GPT2,), "energy_j", 0.9, 0.98),
    "large-l2": ((GPT2,), "step_ms", 0.85, 0.97),
    "liquid": ((PRODUCTS,), "step_ms", 0.85, 0.95),
    "microfluidic": ((PRODUCTS,), "step_ms", 0.85, 0.95),
    "more-sms": ((PRODUCTS,), "step_ms", 132 / 198, 0.8),
    "no-sparsity": ((PRODUCTS, "--apply", "sparse-2-4"), "step_ms", 0.6, 0.75),
    "photonic": ((GPT2, "--gpus", 8), "step_ms", 0.9, 0.995),
    "prefetch": (IN_GRAPHS, "step_ms", 0.9, 0.98),
    "reuse-l2": ((GPT2,), "step_ms", 0.9, 0.97),
}


@pytest.mark.parametrize("path", sorted((EXAMPLES / "hardware").iterdir()), ids=lambda p: p.stem)
def test_each_example_has_its_effect_and_is_modelled(path):
    job, field, least, most = EFFECTS[path.stem]
    result = whatif(*job, "--on", path)
    assert result["basis"] == "modelled"
    assert least < result["after"][field] / whatif(*job)["after"][field] < most


def test_a_loop_over_more_than_the_cache_defeats_lru_but_not_reuse():
    size = 8 << 20
    ops = [["sum", [[i * size, size]], []] for i in range(8)]
    events = step(1, 0, 100), op("aten::sum", 1, 9, [[size // 4]]), call(2, 5), kernel(10, 80)
    text = trace(*events, tensorAccesses={"ops": ops})
    result = whatif(text, "--set", "l2_policy=reuse")
    assert result["cache_before"]["hbm_bytes"] == approx(8 * size)
    assert result["cache_after"]["hbm_bytes"] == approx((64 - 35) << 20, rel=0.05)  # 35 MiB stay
    assert whatif(text, "--set", "l2_mib=200")["cache_after"]["hit_fraction"] == 1


@pytest.mark.parametrize(
    ("flags", "clue"),
    [
        (["--set", "l2_mb=9"], "Did you mean 'l2_mib'"),
        (["--set", "cooling=ice"], "air or liquid"),
        (["--on", "H2000"], "Did you mean 'H200'"),
        (["--power-limit", "20"], "at rest"),
        (["--sweep", "sms=1:9:999"], "up to 64"),
    ],
)
def test_bad_hardware_is_refused(flags, clue):
    assert clue in refusal("whatif", BERT, *flags)


def test_a_description_can_build_on_the_catalogue(tmp_path):
    (tmp_path / "gpu.toml").write_text('base = "H200"\nname = "mine"')
    mine, listed = (whatif(GPT2, "--on", gpu)["after"] for gpu in (tmp_path / "gpu.toml", "H200"))
    assert json.dumps(mine).replace("mine", "H200") == json.dumps(listed)


@pytest.mark.parametrize(
    "counts", sorted((ROOT / "bench/hardware/traffic").glob("*.csv")), ids=lambda path: path.stem
)
def test_the_cache_moves_what_ncu_counted(counts):
    counted = sum(float(line.rpartition(",")[2]) for line in counts.read_text().splitlines()[1:])
    result = whatif(counts.with_suffix(""), "--set", "l2_policy=lru")
    assert result["cache_after"]["hbm_bytes"] == approx(counted, rel=0.2)
