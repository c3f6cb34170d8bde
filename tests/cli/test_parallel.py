"""`estimate`, `plan` and `whatif` share one model of what more GPUs cost."""

import json

import pytest
from pytest import approx
from traces import EXAMPLES, ask, run


def best(question):
    done = run(*question.split(), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["cases"][0]


LLAMA = "--model llama3-8b --gpu H100 --seq-len 2048 --batch 64 --microbatch 2"


@pytest.mark.parametrize(
    ("engine", "gpus", "tensor", "stages", "recompute", "is_sharded"),
    [
        ("", 16, 4, 1, "none", False),
        ("", 8, 2, "4 --chunks 2", "none", False),
        ("fsdp", 32, 1, 1, "layers", True),
        ("torchtitan", 8, 2, 1, "selective", True),
        ("nanotron", 16, 8, 2, "none", False),
    ],
)
def test_an_estimate_of_training_is_the_plan_of_its_layout(
    engine, gpus, tensor, stages, recompute, is_sharded
):
    layout = f"--gpus {gpus} --tensor-parallel {tensor} --pipeline-parallel {stages}"
    question = f"{LLAMA} {layout} --recompute {recompute} {engine and '--engine'} {engine}"
    estimate = best(f"estimate transformer {question} --sharded {'yes' if is_sharded else 'no'}")
    plan = best(f"plan train {question} --zero {3 if is_sharded else 0}")
    assert estimate["engine"] == plan["engine"] == (engine or "megatron")
    assert [estimate[key] for key in ("predicted_us", "memory_gib", "power_w")] == approx(
        [1e3 * plan["step_ms"], plan["memory_gib"], plan["power_w"]]
    )


@pytest.mark.parametrize("layout", ["2", "1 --pipeline-parallel 2", "2 --engine sglang"])
def test_an_estimate_of_decoding_is_a_lone_client_s_time_for_a_token(layout):
    question = f"--model llama3-8b --gpu H100 --gpus 2 --tensor-parallel {layout}"
    estimate = best(f"estimate transformer {question} --mode decode --seq-len 1088")
    plan = best(f"plan serve {question} --concurrency 1 --input-len 1024 --output-len 128")
    assert estimate["engine"] == plan["engine"]
    assert estimate["predicted_us"] == approx(1e3 * plan["tpot_ms"], rel=0.001)


def test_both_name_their_engine_on_the_screen():
    for command in ("estimate transformer", "plan train"):
        assert b" in megatron" in run(*f"{command} {LLAMA} --gpus 8".split()).stdout
    eager = "estimate transformer --model gpt2 --mode decode --launch eager"
    assert best(eager)["engine"] == "pytorch"


@pytest.mark.parametrize(
    ("gpus", "sharded", "stages", "microbatches"),
    [(8, False, 1, 1), (256, False, 1, 1), (64, True, 1, 1), (4, False, 4, 9), (16, False, 2, 8)],
)
def test_more_gpus_slow_a_recorded_gpt2_as_they_do_a_planned_one(
    gpus, sharded, stages, microbatches
):
    def recorded_ms(*layout):
        flags = (
            "--apply",
            "bf16,pad-matrices",
            "--batch-scale",
            4,
            "--microbatches",
            microbatches,
            *layout,
        )
        return ask("whatif", EXAMPLES / "gpt2-train.json.zst", *flags)["after"]["step_ms"]

    def planned_ms(count, stages=1, zero=0):
        return best(
            "plan train --model gpt2 --gpu H100 --engine fsdp --weights bf16 --seq-len 512 "
            f"--microbatch 32 --batch {32 * microbatches * count // stages} --recompute none "
            f"--gpus {count} --tensor-parallel 1 --pipeline-parallel {stages} "
            f"--chunks 1 --zero {zero}"
        )["step_ms"]

    # The last stage sets a pipeline's pace, and the recorded loss takes longer than the planned.
    spread = "--gpus", gpus, "--pipeline-parallel", stages, *["--sharded"] * sharded
    assert recorded_ms(*spread) / recorded_ms("--gpus", 1) == approx(
        planned_ms(gpus, stages, 3 * sharded) / planned_ms(1), rel=0.02 if stages == 1 else 0.2
    )
