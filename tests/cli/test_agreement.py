"""The figures and the statements of one report agree with each other."""

import re

import pytest
from loops import Loop
from traces import EXAMPLES, FIXTURES, ROOT, report

RECORDINGS = sorted(
    [
        *ROOT.glob("bench/accuracy/recordings/**/*.base.json.zst"),  # the rest are their variants
        *ROOT.glob("bench/causes/recordings/*.json.zst"),
        *ROOT.glob("bench/llm/recordings/**/*.json.zst"),
        *EXAMPLES.glob("*.json.zst"),
        *FIXTURES.glob("recording-*"),
    ]
)
HOST_TIME = re.compile(r"the (?:host|CPU|driver|main process) \w+ (?:for )?([\d.,]+) (us|ms|s)\b")
MS = {"us": 1e-3, "ms": 1, "s": 1e3}
ROUNDING = 1.006


def assert_figures_agree(result):
    for found in result["diagnoses"] + result["fixes"]:
        for figure, unit in HOST_TIME.findall(found["evidence"]):
            host_ms = float(figure.replace(",", "")) * MS[unit]
            assert host_ms <= ROUNDING * result["step"]["real_ms"], found["evidence"]
    causes = [cause["evidence"] for cause in result["diagnoses"][:1]]
    said = " ".join([result["verdict"]["reason"], *causes])
    counts = [int(n.replace(",", "")) for n in re.findall(r"launch (?:its )?([\d,]+) kernel", said)]
    assert counts == sorted(counts, reverse=True)  # a graph's kernels are not launched one by one


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_host_never_takes_longer_than_the_step(path):
    assert_figures_agree(report(path))


@pytest.mark.parametrize("step_ms", [3.5, 7])
def test_a_launch_bound_host_takes_the_step_that_was_timed(step_ms):
    result = report(EXAMPLES / "bert-infer.json.zst", "--step-ms", step_ms)
    assert_figures_agree(result)
    launches = result["diagnoses"][0]["evidence"]
    assert float(HOST_TIME.search(launches)[1]) == pytest.approx(step_ms, rel=0.05)
    assert f"launch {result['step']['kernels']:.0f} kernels" in launches


def test_a_verdict_says_when_the_first_cause_is_about_something_else():
    loop = Loop()
    for _ in loop.steps(4):
        for _ in range(500):
            loop.product(time=2)
        loop.all_reduce(25_000_000, 10)
    result = report(loop.text())
    assert result["verdict"]["bound"] == "communication"
    idle = result["real_time"]["idle_ms"] / result["step"]["real_ms"]
    assert (
        f"The first cause, {result['diagnoses'][0]['id']}, is about another part of the step: "
        f"the {idle:.0%} in which the GPU is idle."
    ) in result["verdict"]["reason"]
