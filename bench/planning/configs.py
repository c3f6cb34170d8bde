"""Holds the reading of configs against the models that Transformers builds from them.

usage: configs.py [MODEL_TYPE ...]

It takes each causal model's default config, and those in models/. It fails if ridgeline's count of
parameters is over 1.5% off, with a warning or without: biases, norms and learned positions
are not counted. It needs PyTorch and Transformers, and no GPU.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "build/release/ridgeline"


def configs() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for kind in sys.argv[1:] or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        yield kind, kind, {}
    for path in [] if sys.argv[1:] else sorted(ROOT.glob("models/*.json")):
        keys = json.loads(path.read_text())
        keys.pop("quantization_config", None)
        yield path.stem, keys.pop("model_type"), keys


def judge(kind: str, keys: dict[str, Any]) -> tuple[str, str]:
    try:
        config = transformers.AutoConfig.for_model(kind, **keys).get_text_config()
        with torch.device("meta"):
            true = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    except Exception as error:  # some default configs are not whole
        return "not built", type(error).__name__
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        given = json.dumps({"model_type": kind, **keys})
        file.write(given if keys else config.to_json_string(use_diff=False))
        file.flush()
        command = [str(BINARY), "estimate", "transformer", "--model", file.name, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return "refused", ""
    off = json.loads(done.stdout)["cases"][0]["parameters"] / true - 1
    verdict = "MISREAD" if abs(off) > 0.015 else "warned" if done.stderr else "right"
    return verdict, f"{true / 1e9:.2f}B {off:+.2%}"


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    verdicts: Counter[str] = Counter()
    for name, kind, keys in configs():
        verdict, figures = judge(kind, keys)
        verdicts[verdict] += 1
        print(f"{name:28}{verdict:11}{figures}", flush=True)
    print(dict(verdicts))
    sys.exit(verdicts["MISREAD"] > 0)
