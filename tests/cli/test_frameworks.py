"""Advice in the terms of the job's framework, and places as fields."""

import gzip
import json

import pytest
from traces import FIXTURES, ask, event, example, report


def in_frame(name):
    """A real trace, whose main thread has been in a function of that file."""
    job = json.loads(example("mlp-sync"))
    ops = [one for one in job["traceEvents"] if one.get("cat") == "cpu_op"]
    first = min(ops, key=lambda one: one["ts"])
    length = max(one["ts"] + one["dur"] for one in ops) - first["ts"] + 2
    thread = {"pid": first["pid"], "tid": first["tid"]}
    job["traceEvents"].append(event("python_function", name, first["ts"] - 1, length, **thread))
    return json.dumps(job)


@pytest.mark.parametrize(
    ("file", "how"),
    [
        ("transformers/trainer.py", "TrainingArguments(bf16=True)"),
        ("lightning/pytorch/loops/fit_loop.py", 'Trainer(precision="bf16-mixed")'),
        ("accelerate/accelerator.py", 'Accelerator(mixed_precision="bf16")'),
        ("trainer.py", "with torch.autocast("),
    ],
)
def test_a_fix_is_given_as_the_frameworks_argument(file, how):
    result = ask("whatif", in_frame(f"{file}(7): run"), "--apply", "amp")
    assert result["applied"][0]["how"].startswith(how)


def test_a_place_has_its_file_and_line():
    result = report(in_frame("my runs (2)/train.py(7): main"))
    places = [
        one for one in result["fixes"] + result["diagnoses"] if "train.py" in (one["place"] or "")
    ]
    assert {(one["file"], one["line"]) for one in places} == {("my runs (2)/train.py", 7)}


def test_a_cause_is_given_a_sentence_in_the_frameworks_terms():
    causes = report(in_frame("transformers/trainer.py(7): run"))["diagnoses"]
    (sync,) = (cause for cause in causes if cause["id"] == "sync")
    assert sync["how"].startswith("Set logging_nan_inf_filter=False")


def test_a_fixs_amount_is_kept():
    job = in_frame("transformers/trainer.py(7): run")
    (fix,) = ask("whatif", job, "--apply", "grad-accumulation=4")["applied"]
    assert fix["how"].startswith("# multiply gradient_accumulation_steps by 4,")


def test_a_crash_under_a_framework_gets_its_settings():
    crash = json.loads(gzip.decompress((FIXTURES / "out-of-memory-format-1.json.gz").read_bytes()))
    crash["outOfMemory"]["files"] = ["accelerate/accelerator.py", "transformers/trainer.py"]
    accumulation, checkpointing = report(json.dumps(crash))["out_of_memory"]["remedies"]
    assert accumulation["how"].startswith("# multiply gradient_accumulation_steps by 4,")
    assert checkpointing["how"] == "TrainingArguments(gradient_checkpointing=True)"
