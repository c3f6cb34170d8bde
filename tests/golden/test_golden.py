"""Whole reports. After a change that is meant, run scripts/update and read the diff."""

import json
import re

import pytest
from cases import CASES, EXPECTED, FIXES, outputs, write_inputs
from traces import ROOT, leaves, refusal


def approximately(number):
    return pytest.approx(float(number), rel=1e-6, abs=1e-9)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_the_output_is_the_golden_one(name, inputs):
    (text_file, text), (json_file, fields) = outputs(name, inputs).items()
    assert text == (EXPECTED / text_file).read_text()
    # Maths libraries round differently.
    near = json.loads((EXPECTED / json_file).read_text(), parse_float=approximately)
    got, expected = leaves(json.loads(fields)), leaves(near)
    assert list(got) == list(expected)
    assert got == expected


def test_every_fix_has_a_case():
    listed = re.search(r"The fixes are (.*)\.", refusal("whatif", "-", "--apply", "x"))
    assert set(listed[1].split(", ")) == set(FIXES)


@pytest.mark.parametrize("fix", FIXES)
def test_the_case_of_a_fix_exercises_it(fix):
    result = json.loads((EXPECTED / f"fix-{fix}.json").read_text())
    assert [applied["id"] for applied in result["applied"]][-1] == fix
    assert result["after"]["step_ms"] != result["before"]["step_ms"]


def test_a_fix_is_called_validated_only_if_a_recording_measures_it():
    truths = (ROOT / "bench/accuracy/recordings").glob("*/truth.jsonl")
    rows = [json.loads(line) for truth in truths for line in truth.read_text().splitlines()]
    measured = {row["variant"].rpartition("+")[2] for row in rows}
    for truth in (ROOT / "bench/llm/recordings").glob("applied/*/truth.json"):
        measured |= set(re.findall(r"[\w-]+", " ".join(json.loads(truth.read_text()))))
    measured.remove("static-cache")  # of which only the GPU's time is measured
    results = [json.loads(file.read_text()) for file in EXPECTED.glob("fix-*.json")]
    fixes = [fix for result in results for fix in result["applied"]]
    assert {fix["id"] for fix in fixes if fix["basis"] == "validated"} == measured & set(FIXES)
