"""Each well-known cause is named first and priced, and a sound job is told of none."""

import json
import subprocess
import sys

import pytest
from loops import BACKWARD, Loop
from pytest import approx
from traces import BINARY, EXAMPLES, FIXTURES, ROOT, report, run

T4 = {"id": 0, "name": "Tesla T4", "numSms": 40}
SOUND_STEP_MS = 8.1


def first_cause(source, *flags):
    found = report(source.text() if isinstance(source, Loop) else source, *flags)["diagnoses"]
    return (found[0]["id"], found[0]["cost_ms"]) if found else None


def training(extra=lambda loop, number: None, steps=8):
    loop = Loop()
    for number in loop.steps(steps):
        loop.passes()
        loop.update()
        loop.call("cudaStreamSynchronize", waits=True)
        extra(loop, number)
    return loop


def pausing(scope, name, in_steps, ms=80):
    def pause(loop, number):
        if number in in_steps:
            with getattr(loop, scope)(name):
                loop.now += 1000 * ms

    return training(pause)


PAUSES = [
    ("slow-steps", "op", "aten::sort"),
    ("recompiling", "range", "_compile.compile_inner (dynamo_timed)"),
    ("garbage-collection", "frame", "<built-in function collect>"),
    ("checkpoint", "frame", "torch/serialization.py(9): save"),
]


def test_a_sound_job_has_no_cause():
    assert first_cause(training()) is None


@pytest.mark.parametrize(("cause", "scope", "name"), PAUSES)
def test_a_rare_pause_counts_in_the_mean_step(cause, scope, name):
    result = report(pausing(scope, name, {2, 6}).text())
    assert result["step"]["real_ms"] == approx(SOUND_STEP_MS + 20, rel=0.03)
    assert [(d["id"], d["cost_ms"]) for d in result["diagnoses"]] == [(cause, approx(20, rel=0.03))]
    assert "2 of 8" in result["diagnoses"][0]["evidence"]
    assert sum(row["step_ms"] for row in result["idle"] if row["cause"] == "sync") < 0.2


@pytest.mark.parametrize(("cause", "scope", "name"), PAUSES[1:])
def test_a_pause_in_most_steps_is_charged_once(cause, scope, name):
    found = report(pausing(scope, name, range(1, 7)).text())["diagnoses"]
    assert [(d["id"], d["cost_ms"]) for d in found] == [(cause, approx(60, rel=0.03))]


@pytest.mark.parametrize(("scope", "name"), [pause[1:] for pause in PAUSES])
def test_what_only_the_first_step_does_is_warm_up(scope, name):
    assert first_cause(pausing(scope, name, {0})) is None


def test_blocking_launches_keep_their_time():
    loop = Loop()
    for _ in loop.steps(3):
        for _ in range(50):
            loop.product(40, waits=True)
            loop.now += 20
    result = report(loop.text())
    assert result["diagnoses"][0]["id"] == "launch-blocking"
    assert result["step"]["real_ms"] > 50 * 0.05


def test_an_optimiser_on_the_cpu_needs_its_copies():
    loop = Loop()
    for _ in loop.steps(3):
        loop.passes()
        loop.copy("DtoH (Device -> Pinned)", 100e6, 50)
        loop.call("cudaStreamSynchronize", waits=True)
        with loop.range("Optimizer.step#CPUAdam.step"):
            loop.now += 90_000
        loop.copy("HtoD (Pinned -> Device)", 100e6, 50)
    result = report(loop.text())
    assert first_cause(loop) == ("cpu-optimizer", approx(94, rel=0.02))
    assert "no-sync" not in [fix["id"] for fix in result["fixes"]]


def free_blocks(loop):
    for _ in range(20):
        loop.call("cudaFree", 200, waits=True)


def fail_and_free_blocks(loop):
    with loop.op("aten::empty"):
        loop.call("cudaMalloc", 10)
        free_blocks(loop)


@pytest.mark.parametrize(
    ("cause", "free"), [("empty-cache", free_blocks), ("allocator-retries", fail_and_free_blocks)]
)
def test_frees_are_told_apart_by_who_asked(cause, free):
    assert first_cause(training(lambda loop, _: free(loop))) == (cause, approx(4, rel=0.05))


def test_bf16_is_a_fault_only_where_tensor_cores_lack_it():
    loop = Loop(T4)
    for _ in loop.steps(3):
        loop.product(100_000, name="magma_sgemmEx_kernel")
    assert first_cause(loop) == ("emulated-bf16", approx(93, abs=3))
    assert first_cause(loop, "--gpu", "A10") is None


def test_autocast_is_not_offered_for_fp64():
    loop = Loop()
    for _ in loop.steps(3):
        loop.product(1000, "float", "sgemm")
        loop.product(250_000, "double", "dgemm")
    result = report(loop.text(), "--gpu", "RTX4090")
    assert result["diagnoses"][0]["id"] == "fp64"
    assert "amp" not in [fix["id"] for fix in result["fixes"]]


@pytest.mark.parametrize(
    ("gb_s", "expected"), [(25, None), (2, ("slow-pcie", approx(48, rel=0.02)))]
)
def test_a_narrow_link_shows_in_pinned_copies(gb_s, expected):
    loop = training(lambda loop, _: loop.copy("HtoD (Pinned -> Device)", 100e6, gb_s))
    assert first_cause(loop) == expected


def replica(gb_s, passes=1, reduced=(0,), elements=10_000_000, each=1, rank=0):
    loop = Loop(distributedInfo={"rank": rank, "world_size": 2})

    def reduce():
        for _ in range(each):
            loop.all_reduce(elements, gb_s)

    for _ in loop.steps(3):
        for number in range(passes):
            loop.passes(after_each=reduce if number in reduced else lambda: None)
        loop.update()
    return loop


def test_collectives_have_their_own_causes(tmp_path):
    def of_both_ranks(*job, **options):
        for rank in range(2):
            (tmp_path / f"{rank}.json").write_text(replica(*job, **options, rank=rank).text())
        return first_cause(tmp_path)

    assert of_both_ranks(40) is None
    assert of_both_ranks(40, passes=3, reduced={2}) is None
    assert of_both_ranks(40, 3, {0, 1, 2}) == ("accumulation", approx(8.2, rel=0.03))
    assert of_both_ranks(2) == ("slow-network", approx(72, rel=0.02))
    assert of_both_ranks(40, elements=20_000, each=40)[0] == "small-collectives"
    assert "all_reduce" in [row["name"] for row in report(replica(40).text())["ops"]]


def test_one_rank_cannot_tell_a_slow_network_from_a_late_peer():
    result = report(replica(2).text())
    (note,) = (row["message"] for row in result["warnings"] if row["id"] == "possible-cause")
    assert result["diagnoses"] == []
    assert "slow-network" in note


def test_data_parallel_is_not_told_of_hooks_that_it_lacks():
    loop = Loop()
    for _ in loop.steps(3):
        with loop.range("DataParallel.forward"):
            with loop.op("Broadcast"):
                loop.launch("ncclDevKernel_Broadcast", 3000, device=1)
                loop.launch("ncclDevKernel_Broadcast", 3000)
            loop.now += 20_000
            loop.passes()
        with loop.op(BACKWARD):
            loop.all_reduce(10_000_000, 10)
    result = report(loop.text())
    assert result["diagnoses"][0]["id"] == "data-parallel"
    assert "gradient-compression" not in [fix["id"] for fix in result["fixes"]]


def test_gradients_that_are_zeroed_are_then_added_to():
    loop, node = Loop(), "torch::autograd::AccumulateGrad"
    for _ in loop.steps(3):
        with loop.op("aten::zero_"), loop.op("aten::fill_"):
            loop.launch("elementwise_kernel<FillFunctor>", 500)
        loop.passes()
        with (
            loop.op(f"autograd::engine::evaluate_function: {node}"),
            loop.op(node),
            loop.op("aten::add_"),
        ):
            loop.launch("elementwise_kernel<add>", 1000)
    assert first_cause(loop) == ("zeroed-gradients", approx(1.5, rel=0.03))


def test_gpt2s_vocabulary_is_named():
    (found,) = report(EXAMPLES / "gpt2-train.json.zst")["diagnoses"]
    assert "50,257" in found["evidence"]
    assert "50,304" in found["how"]


@pytest.mark.parametrize(
    ("row", "causes"),
    [
        ("99, 1900, Not Active, Not Active, 4, 4, 16, 16", []),
        ("0, 210, Not Active, Not Active, 1, 4, 16, 16", []),
        ("99, 800, Active, Active, 4, 4, 16, 16", ["overheating"]),
        ("99, 345, Not Active, Active, 4, 4, 16, 16", ["hardware-slowdown"]),
        ("99, 1900, Not Active, Not Active, 4, 4, 1, 16", ["slow-pcie"]),
    ],
)
def test_a_log_shows_faults_of_the_card(row, causes):
    reasons = [f"clocks_event_reasons.hw_{name}slowdown" for name in ("thermal_", "")]
    link = [f"pcie.link.{part}.{end}" for part in ("gen", "width") for end in ("current", "max")]
    header = ", ".join(["utilization.gpu [%]", "clocks.current.sm [MHz]", *reasons, *link])
    assert [found["id"] for found in report(header + f"\n{row}" * 5)["diagnoses"]] == causes


def test_run_notes_a_variable_that_slows_the_job(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    done = run("run", "--output", tmp_path / "out", "--", "true")
    assert b"CUDA_LAUNCH_BLOCKING=1 is set" in done.stderr


def test_no_report_contradicts_itself():
    paths = [*EXAMPLES.glob("*.zst"), *FIXTURES.glob("encoder-*"), *FIXTURES.glob("jax.*")]
    paths += FIXTURES.glob("op-log-*")
    command = [sys.executable, ROOT / "bench/causes/consistency.py", BINARY, *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("loading_us", "bound"), [(7000, "input"), (2500, "launch")])
def test_the_verdict_follows_the_dearest_of_several_causes(loading_us, bound):
    loop = Loop()
    for _ in loop.steps(3):
        with loop.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            loop.now += loading_us
        for number in range(150):
            loop.product(5)
            loop.now += 5000 if number == 70 else 40
    result = report(loop.text())
    costs_ms = {found["id"]: found["cost_ms"] for found in result["diagnoses"]}
    assert costs_ms["input"] < result["real_time"]["idle_ms"] / 2
    assert result["verdict"]["bound"] == bound


@pytest.mark.parametrize(("loading_us", "evidence"), [(800, "keep up"), (30_000, "more slowly")])
def test_receiving_a_batch_that_is_ready_is_no_wait_for_workers(loading_us, evidence):
    loop = Loop()
    for _ in loop.steps(3):
        with loop.range("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
            loop.now += loading_us
        loop.passes()
    (found,) = (cause for cause in report(loop.text())["diagnoses"] if cause["id"] == "input")
    assert evidence in found["evidence"]


def test_a_pageable_copy_costs_its_slowness_too():
    loop = Loop()
    for _ in loop.steps(3):
        with loop.op("aten::copy_"):
            name = "Memcpy HtoD (Pageable -> Device)"
            loop.launch(name, 10_000, "gpu_memcpy", waits=True, bytes=100e6)
            loop.call("cudaStreamSynchronize", waits=True)
        loop.passes()
    assert first_cause(loop) == ("pageable-copy", approx(8, rel=0.05))


RECORDINGS = ROOT / "bench/causes/recordings"
TRUTH = json.loads((RECORDINGS / "truth.json").read_text())
# These two took another time under the profiler than they did when they were timed.
WIDE_ERRORS = {"anomaly_mode": 0.6, "garbage_collection": 0.45}


@pytest.mark.parametrize("name", TRUTH)
def test_a_real_fault_is_named_first_and_priced_until_it_is_mended(name):
    truth = TRUTH[name]
    saved_ms = approx(truth["faulty_ms"] - truth["mended_ms"], rel=WIDE_ERRORS.get(name, 0.25))
    assert first_cause(RECORDINGS / f"{name}.json.zst") == (truth["cause"], saved_ms)
    mended = report(RECORDINGS / f"{name}-mended.json.zst")["diagnoses"]
    assert {found["id"] for found in mended} <= {"launches"}


def test_fused_sgd_with_no_momentum_stays_under_its_roof():
    ops = report(RECORDINGS / "zeroed_gradients.json.zst")["ops"]
    assert 0.7 < next(op for op in ops if "sgd" in op["name"])["roof_fraction"] < 1
