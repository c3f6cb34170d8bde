"""Advice in the terms of the job's framework, and places as fields."""

import gzip
import json

import pytest
from loops import Loop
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
    (launches,) = (cause for cause in causes if cause["id"] == "launches")
    assert "set torch_compile=True" in launches["how"]


FILTER = "transformers/trainer.py(1963): _run_epoch", "aten::is_nonzero"
LOG = "transformers/trainer.py(2298): _maybe_log_save_evaluate", "aten::item"
TOKENS = "transformers/trainer.py(2500): _inner_training_loop", "aten::item"
MASK = "transformers/masking_utils.py(253): _ignore_causal_mask_sdpa", "aten::is_nonzero"
CALLBACK = "train.py(9): on_step_end", "aten::item"


def under_trainer(*places, copy="DtoH (Device -> Pageable)"):
    """The host waits for a copy at each place, and then has many small kernels to launch."""
    loop = Loop()
    for _ in loop.steps(4):
        with loop.frame("transformers/trainer.py(1400): train"):
            with loop.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                pass
            for frame, name in places:
                loop.passes(layers=1)
                with loop.frame(frame), loop.op(name), loop.op("aten::copy_"):
                    loop.launch(f"Memcpy {copy}", 2, "gpu_memcpy", bytes=4)
                    loop.call("cudaStreamSynchronize", waits=True)
                for _ in range(60):
                    loop.product(time=2)
            loop.update()
    return loop.text()


@pytest.mark.parametrize(
    ("places", "advice"),
    [
        ([FILTER], {"logging_nan_inf_filter=False"}),
        ([LOG], {"logging_steps"}),
        ([TOKENS], {"trainer.py(2500)"}),
        ([MASK], {"masking_utils.py(253)"}),
        ([CALLBACK], set()),
        ([MASK, FILTER], {"masking_utils.py(253)", "logging_nan_inf_filter=False"}),
    ],
)
def test_a_flag_is_given_only_for_the_sync_that_it_removes(places, advice):
    job = under_trainer(*places)
    (cause,) = (cause for cause in report(job)["diagnoses"] if cause["id"] == "sync")
    (fix,) = ask("whatif", job, "--apply", "no-sync")["applied"]
    kinds = {"logging_nan_inf_filter=False", "logging_steps", *advice}
    for how in (cause["how"], fix["how"]):
        assert {kind for kind in kinds if kind in how} == advice


@pytest.mark.parametrize(
    ("frame", "is_batch"), [("transformers/trainer.py(3): _prepare_input", True), (MASK[0], False)]
)
def test_the_loaders_flag_is_not_given_for_a_copy_in_the_model(frame, is_batch):
    job = under_trainer((frame, "aten::to"), copy="HtoD (Pageable -> Device)")
    (cause,) = (cause for cause in report(job)["diagnoses"] if cause["id"] == "pageable-copy")
    (fix,) = ask("whatif", job, "--apply", "pinned")["applied"]
    for how in (cause["how"], fix["how"]):
        assert ("dataloader_pin_memory" in how) == is_batch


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
