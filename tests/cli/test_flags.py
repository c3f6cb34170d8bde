"""A flag is honoured, refused or noted: never passed over in silence."""

import json
import re

import pytest
from pytest import approx
from ranks import write_job
from servers import server
from test_help import COMMANDS
from traces import EXAMPLES, FIXTURES, ask, kernel, refusal, report, run, step, trace, warnings

BERT = EXAMPLES / "bert-infer.json.zst"
MLP = EXAMPLES / "mlp-sync.json.zst"
OPERANDS = {
    "report": ["a"],
    "whatif": ["a"],
    "diff": ["a", "b"],
    "estimate": ["gemm"],
    "plan": ["serve"],
    "attach": ["2147483647"],
}
WHOLE = {"N", "RANK"}
NUMBERS = {*WHOLE, "X", "S", "MS", "W", "J", "MHZ", "GIB", "PERCENT"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_refuses_an_empty_value_and_every_number_a_false_one(command):
    job = ["--", "true"] if command in ("run", "tune", "verify") else []
    listed = re.findall(r"^ {2,10}(--[\w-]+) (\S+)", run(command, "--help").stdout.decode(), re.M)
    for flag, placeholder in listed:
        wrong = [[f"{flag}=", "x"]]
        if placeholder != "FIX,...":
            wrong.append([flag, ""])
        if placeholder in NUMBERS:
            wrong += [[flag, value] for value in ("nan", "inf", "-1", "0x10")]
        if placeholder in WHOLE:
            wrong.append([flag, "1.5"])
        for words in wrong:
            assert flag in refusal(command, *OPERANDS.get(command, []), *words, *job)


def test_a_list_of_fixes_may_be_empty(tmp_path):
    assert ask("whatif", MLP, "--apply", "") == ask("whatif", MLP)
    done = run("run", "--apply", "", "--output", tmp_path / "out", "--", "echo", "ran")
    assert done.stdout == b"ran\n"
    done = run("tune", "--skip", "", "--output", tmp_path / "tuned", "--", "true")
    assert b"--skip" not in done.stderr
    assert (tmp_path / "tuned").is_dir()


def test_a_missing_value_does_not_swallow_the_next_flag():
    assert "--html needs a value" in refusal("report", MLP, "--html", "--json")
    assert "empty" in refusal("report", MLP, "")


def test_the_job_s_own_words_may_be_empty(tmp_path):
    done = run("run", "--output", tmp_path / "out", "--", "printf", "[%s]", "", "--x=")
    assert done.stdout == b"[][--x=]"


def test_a_leading_zero_is_not_octal():
    assert ask("whatif", MLP, "--gpus", "010")["after"]["gpus"] == 10


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--set tdp_w=1", "over its limit of 1 W"),
        ("--set idle_w=5000", "over its limit of 700 W"),
        ("--set cooled_w=10", "Raise cooled_w"),
        ("--set sms=40x", "lowest clock"),
        ("--sweep tdp_w=1:700", "lowest clock"),
        ("--set sms=0.5", "whole number"),
        ("--set sms=1e9", "whole number"),
        ("--set boost_mhz=1.98", "in MHz"),
        ("--set cooling=", "KEY=VALUE"),
        ("--set fp4_tflops=2x", "no fp4_tflops to multiply"),
        ("--pipeline-parallel 1000000", "as many layers"),
        ("--tensor-parallel 100000", "cannot be split"),
        ("--gpus 8 --sharded", "no backward pass"),
        ("--max-slowdown 1%", "is for a --sweep"),
        ("--sweep batch=0:2", "over 0"),
        ("--sweep clock=900:1800:2.5", "FROM:TO:COUNT"),
        ("--cure-rank 1 --levers", "by itself"),
    ],
)
def test_what_cannot_be_or_would_be_ignored_is_refused(flags, cause):
    assert cause in refusal("whatif", BERT, *flags.split())


def test_settings_are_judged_together_and_a_multiple_of_sms_is_rounded():
    settings = "--set", "idle_w=800", "--set", "tdp_w=2000", "--set", "cooled_w=2000"
    assert 700 < ask("whatif", MLP, *settings)["after"]["power_w"] < 2000
    times, count = (ask("whatif", MLP, "--set", f"sms={sms}")["after"] for sms in ("1.3x", 172))
    assert times == count


def test_a_description_is_held_to_the_same_rules(tmp_path):
    (tmp_path / "card.toml").write_text('base = "H100"\ntdp_w = 7')
    for flag in ("--gpu", "--on"):
        assert "lowest clock" in refusal("whatif", MLP, flag, tmp_path / "card.toml")


def test_a_slow_rank_needs_collectives(tmp_path):
    for rank in range(2):
        text = trace(step(1, 0, 99), kernel(1, 90), distributedInfo={"rank": rank})
        (tmp_path / f"{rank}.json").write_text(text)
    assert "no collectives" in refusal("whatif", tmp_path, "--slow-rank", "1=2")


def test_a_sweep_of_the_batch_takes_a_range():
    rows = ask("whatif", MLP, "--sweep", "batch=1:2:3")["variants"]
    assert [row["batches"] for row in rows] == [1, 1.5, 2]
    assert rows[2]["step_ms"] == ask("whatif", MLP, "--batch-scale", 2)["after"]["step_ms"]
    rows = ask("whatif", server("vLLM"), "--kind", "decode", "--sweep", "batch=2:4")["variants"]
    assert [row["name"] for row in rows] == ["2 requests", "3 requests", "4 requests"]


def test_csv_lists_what_by_names():
    assert (
        run("report", MLP, "--by", "kernel", "--csv").stdout
        == run("report", MLP, "--csv", "kernels").stdout
    )


def test_a_flag_that_had_nothing_to_act_on_gets_a_note():
    assert "unused-flag" in warnings(report(MLP, "--price", "H100=2"))
    assert "unused-flag" in warnings(report(EXAMPLES / "faults.csv", "--step-ms", 5))
    assert "unused-flag" in warnings(ask("whatif", MLP, "--price", "H200=2"))
    assert "unused-flag" not in warnings(ask("whatif", MLP, "--price", "H200=2", "--on", "H200"))


def test_recipes_refuses_flags_that_it_would_ignore():
    assert "--once needs" in refusal("recipes", "--once")
    assert "excludes" in refusal("recipes", "tiling", "--source", "--json")


def test_a_file_of_prices_may_have_comments_and_its_faults_name_the_line(tmp_path):
    prices = tmp_path / "year=2026.txt"
    prices.write_text("# an hour\nH100=3.6  # on demand\n")
    after = ask("whatif", MLP, "--price", prices)["after"]
    assert after["cost_per_million_steps"] == approx(after["step_ms"])
    prices.write_text("H100=3.6\nH200=3,6\n")
    assert f"{prices}: line 2" in refusal("whatif", MLP, "--price", prices)


def described(tmp_path, old, new):
    path = tmp_path / "card.toml"
    path.write_text((FIXTURES / "gpu-format-1.toml").read_text().replace(old, new))
    return "estimate", "gemm", "--m", 8192, "--n", 8192, "--k", 8192, "--json", "--gpu", path


@pytest.mark.parametrize(
    ("spelt", "plain"),
    [("sm_90a", "9.0"), ("SM86", "8.6"), ("compute_100", "10.0"), ("GFX942:xnack-", "gfx942")],
)
def test_an_architecture_may_be_spelt_as_compilers_do(tmp_path, spelt, plain):
    one, other = (run(*described(tmp_path, '"9.0"', f'"{name}"')) for name in (spelt, plain))
    assert (one.returncode, one.stdout) == (0, other.stdout)


@pytest.mark.parametrize("name", ["Hopper", "90", "9,0", "sm_", "nan"])
def test_any_other_architecture_is_refused(tmp_path, name):
    assert "compute capability" in refusal(*described(tmp_path, '"9.0"', f'"{name}"'))


@pytest.mark.parametrize("line", ["sms = 13,2", "sms = \u201c132\u201d", "sms: 132", 'sms = "132'])
def test_faulty_toml_is_refused_with_its_line(tmp_path, line):
    number = (FIXTURES / "gpu-format-1.toml").read_text().splitlines().index("sms = 132") + 1
    said = refusal(*described(tmp_path, "sms = 132", line))
    assert f"line {number} is not valid TOML: {line}" in said


def test_a_folder_with_no_files_stands_for_its_subfolders(tmp_path):
    write_job(tmp_path, ranks=2)
    flat = report(tmp_path)["totals"]
    for number, path in enumerate(sorted(tmp_path.iterdir())):
        (tmp_path / f"node{number}").mkdir()
        path.rename(tmp_path / f"node{number}/trace.json")
    (tmp_path / "ring").symlink_to(tmp_path)
    assert report(tmp_path)["totals"] == flat
    (tmp_path / "notes.txt").write_text("hello")
    assert "Subfolders are read only if" in refusal("report", tmp_path)


@pytest.mark.parametrize("flag", ["--tensor-parallel", "--pipeline-parallel"])
def test_a_trace_is_split_no_further_than_its_model(flag):
    """GPT-2 has 12 heads and 12 blocks."""
    gpt2 = EXAMPLES / "gpt2-train.json.zst"
    assert run("whatif", gpt2, flag, 12).returncode == 0
    assert "has 12" in refusal("whatif", gpt2, flag, 13)


@pytest.mark.parametrize(
    "question",
    [
        ["whatif", EXAMPLES / "gpt2-train.json.zst"],
        "estimate transformer --model llama3-8b",
        "plan train --model llama3-8b --gpu H100 --gpus 8 --seq-len 1024 --batch 8",
        "plan serve --model llama3-8b --gpu H100 --concurrency 8 --input-len 1024 --output-len 8",
    ],
)
def test_a_power_limit_that_no_clock_keeps_to_is_refused(question):
    words = question.split() if isinstance(question, str) else question
    assert "even at the lowest clock" in refusal(*words, "--power-limit", 135)
    assert run(*words, "--power-limit", 300).returncode == 0


def test_no_row_of_a_search_passes_for_keeping_to_a_limit_that_it_misses():
    def answer(*words):
        return json.loads(run(*words, "--json").stdout)

    gpt2 = EXAMPLES / "gpt2-train.json.zst"
    assert "lowest clock" in refusal("whatif", gpt2, "--sweep", "power-limit=135:700")
    rows = answer("whatif", gpt2, "--on", "all", "--power-limit", 300)["variants"]
    missed = [row for row in rows if row["power_w"] > 303]
    assert missed and all(row["obstacle"] for row in missed)
    question = "plan train --model gpt2 --gpus 1 --seq-len 1024 --batch 8 --power-limit 300"
    plan = answer(*question.split())
    left_out = [note["message"] for note in plan["warnings"] if note["id"] == "power-limit"]
    assert left_out and not any(f" {case['gpu']}:" in "".join(left_out) for case in plan["cases"])
