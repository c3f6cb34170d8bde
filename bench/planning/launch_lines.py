"""Passes each kind of launch line that `plan` prints to its engine's own parser and checks.

usage: launch_lines.py ENGINE

Run it with a Python that has Transformers, and the release of the engine that the lines name.
It needs no GPU and no weights. It fails if the engine refuses any line that `plan` offers, or takes
one that `plan` says it refuses. TensorRT-LLM cannot be imported without a GPU, and is not checked.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import engine_checks
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RIDGELINE", str(ROOT / "build/release/ridgeline"))

SERVE = "serve --model llama3-8b --gpu H100 --input-len 1024 --output-len 256 --rate 8"
SERVERS = [
    "",
    "--model llama3-70b --weights fp8",
    "--model llama3-405b --gpus 16 --rate 0.1",
    "--model deepseek-v3 --rate 200",
    "--model deepseek-v3 --gpus 16 --tensor-parallel 1 --expert-parallel 16 --rate 1",
    "--model deepseek-v3 --gpu A100-SXM-80",
    "--model gpt-oss-120b",
    "--max-batch-tokens 512",
    "--input-len 200000 --rate 0.01",
    "--prefix-len 512 --weights fp16",
    "--model llama3-405b --draft-tokens 3 --draft-model llama3-1b",
    "--model llama3-70b --prefill-gpus auto",
]
# One for each that `plan` rules out, to show that the checks bite.
REJECTED = {
    "vllm": "--gpus 3 --tensor-parallel 3",
    "sglang": "--gpus 2 --tensor-parallel 1 --pipeline-parallel 2 --draft-tokens 3",
    "megatron": "--gpus 3 --tensor-parallel 3",
}
TRAIN = "train --model llama3-8b --gpu H100 --gpus 16 --seq-len 8192 --batch 256"
SPLIT = ["", "--gpus 8", "--model llama3-70b --gpus 64", "--gpu A100-SXM-80 --gpus 32"]
TRAINERS = {
    "megatron": [
        *SPLIT,
        "--model llama3-70b --gpus 32 --dtype fp8 --recompute selective",
        "--model llama3-405b --gpus 512 --batch 1024",
        "--model qwen3-30b-a3b --gpus 32",
        "--gpu B200 --dtype fp4",
        "--dtype fp16",
        "--zero 2",
        "--zero 3 --shard-gpus 8",
        "--zero 1 --shard-gpus 8",
        "--weights bf16 --gpus 1",
        "--optimizer adam8bit",
        "--offload optimizer",
    ],
    "torchtitan": [
        *SPLIT,
        "--dtype fp8 --compile no",
        "--model qwen3-30b-a3b --gpus 32",
        "--weights bf16",
        "--offload all",
        "--zero 2 --recompute selective",
    ],
    "nanotron": [*SPLIT, "--weights bf16", "--pipeline-parallel 4"],
    "fsdp": [*SPLIT, "--gpus 1 --offload all"],
    "deepspeed": [
        *SPLIT,
        "--dtype fp16",
        "--weights bf16",
        "--optimizer adam8bit",
        "--gpus 1 --offload optimizer",
        "--model llama3-70b --gpus 4 --offload all",
    ],
}


def write_checkpoints(folder: Path) -> None:
    """A folder for each name in models/, with the whole config that Transformers makes of it."""
    for path in ROOT.glob("models/*.json"):
        keys = json.loads(path.read_text())
        kind = keys.pop("model_type")
        if kind.startswith(("llama", "deepseek", "qwen", "gpt_oss")):
            keys["architectures"] = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[kind]]
            if keys.get("quantization_config") == {"quant_method": "fp8"}:
                keys["quantization_config"] |= {
                    "activation_scheme": "dynamic",
                    "weight_block_size": [128, 128],
                }
            config = transformers.AutoConfig.for_model(kind, dtype="bfloat16", **keys)
            config.save_pretrained(folder / path.stem)


def cases_of(engine: str, folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Every case of every question, with its model's folder."""
    for changes in [*TRAINERS.get(engine, SERVERS), REJECTED.get(engine, "")]:
        kind, *words = f"{TRAIN if engine in TRAINERS else SERVE} {changes}".split()
        flags = dict(zip(words[::2], words[1::2], strict=True)) | {"--engine": engine}
        model = folder / flags["--model"]
        flags["--model"] = str(model)
        command = [BINARY, "plan", kind, *(word for flag in flags.items() for word in flag)]
        done = subprocess.run([*command, "--json"], cwd=folder, stdout=subprocess.PIPE)
        plan = json.loads(done.stdout)
        for case in plan["cases"] or plan["ruled_out"]:
            yield case, model


def launches_of(case: dict[str, Any], model: Path) -> Iterator[engine_checks.Launch]:
    """The line in each role, and on a second node if it differs there."""
    line, _, comment = case["launch"].partition("  # ")
    roles = ["kv_producer", "kv_consumer"] if "kv_role" in line else ["prefill", "decode"]
    for role in roles if "ROLE" in line else [""]:
        for rank in ["0", "1"] if "--headless" in comment else ["0"]:
            filled = line
            blanks = {"ROLE": role, "RANK": rank, "HOST": "127.0.0.1", "DRAFT": str(model)}
            for word, value in blanks.items():
                filled = filled.replace(word, value)
            words = shlex.split(filled.replace("=CORES", "=8"))
            variables = {}
            while "=" in words[0]:
                name, value = words.pop(0).split("=")
                variables[name] = value
            if rank != "0":
                words.append("--headless")
            yield engine_checks.Launch(words, variables, case, model)


def objection(check: engine_checks.Check, launch: engine_checks.Launch) -> str:
    with mock.patch.dict(os.environ, launch.variables), contextlib.redirect_stdout(None):
        try:
            check(launch)
        except (Exception, SystemExit) as error:
            return "".join(traceback.format_exception(error, limit=-2))
        finally:
            mock.patch.stopall()
    return ""


def main() -> bool:
    if len(sys.argv) != 2 or sys.argv[1] not in engine_checks.ENGINES:
        sys.exit(f"{__doc__}\nENGINE is one of {', '.join(engine_checks.ENGINES)}.")
    engine = sys.argv[1]
    passed, kinds = [], set()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_checkpoints(Path(folder))
        version, check = engine_checks.ENGINES[engine]()
        for case, model in cases_of(engine, Path(folder)):
            if not version.startswith(case["engine_version"]):
                sys.exit(f"The lines are for {engine} {case['engine_version']}, not {version}.")
            is_rejected = (case["obstacle"] or "").startswith(engine)
            text = case["launch"] + (case["launch_file_text"] or "")
            kind = (is_rejected, case["gpu"], *(w for w in text.split() if not w.isdigit()))
            if kind in kinds:
                continue
            kinds.add(kind)
            for launch in launches_of(case, model):
                said = objection(check, launch)
                passed.append(bool(said) == is_rejected)
                verdict = "FAIL" if not passed[-1] else "refused" if said else "taken"
                print(f"{verdict:8}{model.name} on {case['gpus']} x {case['gpu']}", case["layout"])
                sys.stdout.flush()
                if said or is_rejected:
                    print(shlex.join(launch.words), case["obstacle"], said, sep="\n")
    print(f"{engine} {version}: {sum(passed)} of {len(passed)} lines as planned")
    return bool(passed) and all(passed)


if __name__ == "__main__":
    sys.exit(not main())
