"""`--json --brief`, and errors under `--json`."""

import json

import pytest
from traces import EXAMPLES, kernel, leaves, run, trace

GPT2, BERT = EXAMPLES / "gpt2-train.json.zst", EXAMPLES / "bert-infer.json.zst"
SERVE = (
    "plan serve --model llama3-8b --gpu H100 --gpus 1 --concurrency 8 --input-len 99 --output-len 9"
)


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["report", BERT], ["/step/real_ms", "/verdict/bound", "/fixes/0/how"]),
        (["report", EXAMPLES / "ranks"], ["/stragglers/0/rank"]),
        (["whatif", BERT, "--apply", "amp"], ["/before/step_ms", "/after/step_ms_range/1"]),
        (["diff", BERT, EXAMPLES / "mlp-sync.json.zst"], ["/significant", "/causes/0/name"]),
        (SERVE.split(), ["/cases/0/gpu"]),
        (
            ["estimate", "gemm", "--gpu", "H100", "--m", 64, "--n", 64, "--k", 64],
            ["/cases/0/predicted_us"],
        ),
        (["gpus"], ["/gpus/0/name"]),
    ],
)
def test_a_brief_answer_is_a_part_of_the_whole(words, answer):
    text = run(*words, "--json", "--brief").stdout
    brief, whole = json.loads(text), json.loads(run(*words, "--json").stdout)
    omitted = {name.partition("[")[0] for name in brief.pop("omitted")}
    assert len(text) <= 4000
    assert set(answer) <= set(leaves(brief))
    assert {name for name, value in whole.items() if value not in (None, [])} == {*brief, *omitted}
    whole = leaves(whole)
    for path, value in leaves(brief).items():
        is_figure = isinstance(value, float | int) and not isinstance(value, bool)
        assert value == {} or whole[path] == (
            pytest.approx(value, rel=1e-3) if is_figure else value
        )


def test_long_text_is_cut_to_fit():
    job = trace(*(kernel(10 * i, 5, i, name="é\x01" * 9000 + str(i)) for i in range(9)))
    for words in (["-"], ["é\x01" * 9000]):
        text = run("report", *words, "--json", "--brief", stdin=job).stdout
        assert (len(text) <= 4000, json.loads(text)["schema"]) == (True, 1)


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        ("report absent.json --json", 2, "absent.json: "),
        ("report --json --topp 1 x", 2, "--top"),
        ("tune --json", 2, "then the job"),
        ("run --json -- false", 1, "nothing was recorded"),
    ],
)
def test_an_error_is_json(tmp_path, words, code, error):
    done = run(*words.split(), cwd=tmp_path)
    assert (done.returncode, error in json.loads(done.stdout)["error"]) == (code, True)


def test_the_jobs_own_flags_and_help_ask_for_no_json(tmp_path):
    assert run("run", "--", "false", "--json", cwd=tmp_path).stdout == b""
    assert b'"error"' not in run("report", "--json", "--help").stdout
    assert b"requires --json" in run("gpus", "--brief").stderr
