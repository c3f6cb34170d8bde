import csv
import io
import json

import pytest
from traces import EXAMPLES, FIXTURES, call, kernel, op, refusal, run, step, trace

GPT2 = EXAMPLES / "gpt2-train.json.zst"


def job(path, *ops, step_us=0):
    """Three steps of (op, kernel, microseconds), which the GPU limits unless a step is given."""
    events, gpu_us = [], 20
    for number in range(3):
        start_us = number * (step_us or 100)
        gpu_us = max(gpu_us, start_us + 20)
        events.append(step(number, start_us, step_us or 100))
        for place, (name, kernel_name, time_us) in enumerate(ops):
            link, at_us = len(events), start_us + 10 * place + 1
            events += [op(name, at_us, 8), call(at_us + 1, 3, link)]
            events.append(kernel(gpu_us, time_us, link, kernel_name))
            gpu_us += time_us + 1
    path.write_text(trace(*events))
    return path


def diff(before, after):
    return json.loads(run("diff", before, after, "--json").stdout)


def test_a_trace_against_itself_reports_nothing():
    result = diff(GPT2, GPT2)
    assert (result["causes"], result["classes"], result["significant"]) == ([], [], False)
    assert run("diff", GPT2, GPT2, "--fail-over", "0").returncode == 0


def test_an_op_is_matched_though_its_kernel_is_renamed(tmp_path):
    before = job(tmp_path / "a", ("aten::mm", "gemm_v1", 5000), ("aten::sum", "reduce", 1000))
    after = job(tmp_path / "b", ("aten::mm", "gemm_v2", 5000), ("aten::sum", "reduce", 2000))
    (cause,) = diff(before, after)["causes"]
    assert (cause["name"], cause["change_ms"]) == ("sum", pytest.approx(1, rel=0.03))
    gates = [run("diff", before, after, "--fail-over", gate).returncode for gate in ("15%", "18%")]
    assert gates == [1, 0]
    assert run("diff", after, before, "--fail-over", "1%").returncode == 0


def test_memory_and_a_budget_are_gates_too(tmp_path):
    small = FIXTURES / "ragged-attention.json.zst"  # 385 MiB and 248 ms
    large = FIXTURES / "recording-format-1-account.json.zst"  # 405 MiB and 13.5 ms
    grown = [run("diff", small, large, "--fail-over-memory", gate) for gate in ("4%", "6%")]
    assert [done.returncode for done in grown] == [1, 0]
    assert b"peak memory is 5% higher" in grown[0].stderr
    assert [run("diff", small, large, "--max-ms", ms).returncode for ms in ("10", "14")] == [1, 0]
    assert b"could pass unseen" in run("diff", GPT2, GPT2, "--fail-over", "1%").stderr
    bare = job(tmp_path / "a", ("aten::mm", "gemm", 5000))
    done = run("diff", bare, bare, "--fail-over-memory", "5%")
    assert (done.returncode, b"no peak memory" in done.stderr) == (2, True)


def test_several_baselines_give_the_median_and_the_noise(tmp_path):
    def timed(ms):
        facts = {"format": 1, "step_ms": ms, "step_ms_low": 0.7 * ms, "step_ms_high": 1.3 * ms}
        (tmp_path / str(ms)).write_text(trace(step(1, 0, 100), ridgeline=facts))
        return tmp_path / str(ms)

    def compared(*runs_ms):
        first, *others = map(timed, runs_ms)
        done = run("diff", first, timed(110), "--json", "--baseline", *others)
        result = json.loads(done.stdout)
        return result["before"]["step_ms"], result["noise_fraction"], result["significant"]

    assert not diff(timed(100), timed(110))["significant"]
    assert compared(99, 101, 100) == (100, pytest.approx(0.0337, rel=0.01), True)
    assert compared(95, 105, 100) == (100, pytest.approx(0.1686, rel=0.01), False)


def test_fused_ops_are_one_cause(tmp_path):
    eager = [(f"aten::{name}", "elementwise_kernel", 2000) for name in ("add", "mul")]
    fused = ("triton_poi_fused_0", "triton_poi_fused_0", 1500)
    (cause,) = diff(job(tmp_path / "a", *eager), job(tmp_path / "b", fused))["causes"]
    assert (cause["before"], cause["after"]) == (["add", "mul"], ["triton_poi_fused_0"])
    assert cause["change_ms"] == pytest.approx(-2.5)


def test_a_slower_host_shows_as_idle_time(tmp_path):
    work = ("aten::mm", "gemm", 1000)
    result = diff(job(tmp_path / "a", work), job(tmp_path / "b", work, step_us=30_000))
    assert [(cause["kind"], cause["name"]) for cause in result["causes"]] == [("idle", "host-work")]


def test_names_stay_text_in_markdown_and_csv(tmp_path):
    name = '=cmd|"x",<b>[a](http://b)`@all'
    before, after = (job(tmp_path / str(us), (name, "k", us)) for us in (1000, 2000))
    row = run("diff", before, after, "--markdown").stdout.decode().splitlines()[-1]
    assert (row.count("|"), set(row) & set("<>[`@"), "://" in row) == (5, set(), False)
    for words in (["diff", before, after, "--csv"], ["report", before, "--csv", "ops"]):
        (cells,) = csv.DictReader(io.StringIO(run(*words).stdout.decode()))
        assert cells["name"] == "'" + name


def test_csv_gives_numbers_as_numbers():
    rows = list(csv.DictReader(io.StringIO(run("report", GPT2, "--csv", "fixes").stdout.decode())))
    assert rows[0]["id"] == "compile"
    assert float(rows[0]["step_ms_range.low"]) < float(rows[0]["step_ms"])


def test_refusals(tmp_path):
    copy = job(tmp_path / "a", ("aten::mm", "gemm", 1000))
    assert "percentage" in refusal("diff", GPT2, GPT2, "--fail-over", "five")
    assert "Did you mean 'kernels'" in refusal("report", GPT2, "--csv", "kernel")
    assert str(copy) in refusal("diff", GPT2, copy, "--html", copy)
    assert copy.read_text().startswith('{"traceEvents"')


@pytest.mark.parametrize(("after_ms", "is_significant"), [(54, True), (130, False)])
def test_a_stall_in_one_timing_hides_no_large_change(tmp_path, after_ms, is_significant):
    for name, (low, ms, high) in {"a": (134, 202, 448), "b": (36, after_ms, 2 * after_ms)}.items():
        facts = {"format": 1, "step_ms": ms, "step_ms_low": low, "step_ms_high": high}
        (tmp_path / name).write_text(trace(step(1, 0, 100), ridgeline=facts))
    assert diff(tmp_path / "a", tmp_path / "b")["significant"] == is_significant


def test_a_cut_file_is_named_as_the_cause(tmp_path):
    (tmp_path / "cut").write_bytes(GPT2.read_bytes()[:60_000])
    assert "cut short" in refusal("diff", GPT2, tmp_path / "cut")


def test_a_name_is_a_code_span_in_markdown(tmp_path):
    before, after = (job(tmp_path / str(us), ("aten::copy_", "k", us)) for us in (1000, 2000))
    assert run("diff", before, after, "--markdown").stdout.endswith(b"| `copy_` |\n")


def products(path, ms):
    return job(path, *[("aten::mm", "gemm", 200 * ms)] * 5)


@pytest.mark.parametrize("gate", ["--fail-over=5%", "--max-ms=20"])
@pytest.mark.parametrize("damage", ["cut", "garbled"])
def test_no_gate_passes_on_a_damaged_trace(tmp_path, gate, damage):
    sound, damaged = products(tmp_path / "a", 10), products(tmp_path / "b", 30)
    text = damaged.read_text()
    damaged.write_text(
        text[: len(text) // 8] if damage == "cut" else text.replace('"cat": "kernel"', "\0\0", 12)
    )
    for pair in [(sound, damaged), (damaged, sound), (sound, sound, "--baseline", damaged)]:
        done = run("diff", gate, *pair)
        assert (done.returncode, f"checked. {damaged}" in done.stderr.decode()) == (2, True)
    done = run("diff", sound, damaged)
    assert (done.returncode, b"cannot be compared" in done.stdout) == (0, True)


@pytest.mark.parametrize("kept", [0, 0.001, 0.2])
def test_no_gate_passes_on_a_damaged_rank(tmp_path, kept):
    (tmp_path / "notes.json").write_text("{}")
    first, second = (products(tmp_path / f"rank{rank}.json", 10) for rank in range(2))
    assert run("diff", first, tmp_path, "--fail-over", "5%").returncode == 0
    second.write_text(second.read_text()[: int(kept * second.stat().st_size)])
    assert run("diff", first, tmp_path, "--fail-over", "5%").returncode == 2


def test_no_gate_holds_a_whole_trace_against_one_step(tmp_path):
    (tmp_path / "whole").write_text(trace(call(0, 3), kernel(10, 90_000)))
    done = run("diff", tmp_path / "whole", products(tmp_path / "b", 30), "--fail-over", "5%")
    assert (done.returncode, b"has no steps" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("baselines_ms", "after_ms", "code"),
    [
        ([10, 10.1, 40], 30, 1),
        ([40, 10, 10.1], 30, 1),
        ([10, 10.1, 12], 13, 1),
        ([10, 10.1, 9.9, 40, 41], 11, 1),
        ([10, 10.1, 40], 10.05, 0),
        ([10, 40], 30, 2),
        ([10, 40, 41], 30, 2),
    ],
)
def test_odd_baselines_do_not_turn_the_gate_off(tmp_path, baselines_ms, after_ms, code):
    before, *others, after = (products(tmp_path / str(ms), ms) for ms in [*baselines_ms, after_ms])
    page = "--html", tmp_path / "page.html"
    done = run("diff", before, after, *page, "--fail-over", "5%", "--baseline", *others)
    assert (done.returncode, b"outlier" in done.stderr) == (code, code != 2)


def test_a_pattern_of_baselines_may_take_in_both_sides(tmp_path):
    runs = [products(tmp_path / str(ms), ms) for ms in (10, 30)]
    assert run("diff", *runs, "--fail-over", "5%", "--baseline", *runs).returncode == 1


def test_a_budget_of_nothing_is_refused_in_few_words():
    assert refusal("diff", GPT2, GPT2, "--max-ms", 0).endswith("--max-ms takes a positive number.")
