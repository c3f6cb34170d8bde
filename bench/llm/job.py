"""One of cases.py as a user would run it, with random weights.

With --measure FOLDER it runs until `ridgeline run` has left a recording there. It then times each
change in the same process, as hosts differ between processes, and writes FOLDER/truth.json.
With --time FIXES it prints one such timing for applied.py, which puts the hooks on its path.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from cases import CASES, MODELS, Case

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NEW_TOKENS = 24
UNTIMED_TOKENS = 2  # the host may reach these before the GPU is through the prompt
CALLS_TO_SETTLE = 10  # by which all is compiled and captured


def build(case: Case) -> Any:
    config = transformers.AutoConfig.for_model(**MODELS[case.model])
    dtype = torch.bfloat16 if case.precision == "bf16" else torch.float32
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    if case.task == "generate":
        return model.eval()
    if case.task == "train":
        return model.train()
    import peft

    adapters = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, adapters).train()


def generation(model: Any, prompts: torch.Tensor) -> Callable[[], float]:
    def generate() -> float:
        times_s: list[float] = []

        def clock(_tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times_s.append(time.perf_counter())
            return scores

        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        mask = torch.ones_like(prompts)
        model.generate(
            prompts, attention_mask=mask, pad_token_id=0, logits_processor=[clock], **lengths
        )
        return (times_s[-1] - times_s[UNTIMED_TOKENS]) / (NEW_TOKENS - 1 - UNTIMED_TOKENS)

    return generate


def fine_tuning(model: Any, tokens: torch.Tensor, case: Case) -> Callable[[], float]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=case.task == "train" or None)
    if case.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    elif model.is_gradient_checkpointing:
        model.gradient_checkpointing_disable()

    def train() -> float:
        start_s = time.perf_counter()
        for part in tokens.chunk(case.parts):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=case.precision == "amp"):
                loss = model(part, labels=part, use_cache=False).loss / case.parts
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        return time.perf_counter() - start_s

    return train


def prepare(model: Any, case: Case) -> Callable[[], float]:
    """Each call of the result returns the seconds of a step, or of a token."""
    tokens = torch.randint(3, model.config.vocab_size, (case.batch, case.context), device=DEVICE)
    return (
        generation(model, tokens) if case.task == "generate" else fine_tuning(model, tokens, case)
    )


def measure(model: Any, case: Case, change: str) -> dict[str, Any]:
    if change == "bf16":
        model.bfloat16()
    work = prepare(model, case.after(change))
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    work()
    return timing(work, 3 if case.task == "generate" else 7)


def measure_applied(case: Case, fixes: str) -> dict[str, Any]:
    from hooks.appliers import _ledger as ledger
    from hooks.attach import attach
    from hooks.core.settings import Settings

    name, _, parts = fixes.partition("=")
    if name == "grad-accumulation":  # an edit to the script
        case = replace(case, parts=int(parts))
    elif name != "base":
        attach(str, Settings(apply=fixes, records=False))
    work = prepare(build(case), case)
    for _ in range(CALLS_TO_SETTLE):
        work()
    if not all(map(ledger.is_applied, ledger.asked)):
        ledger.announce()
        raise SystemExit(f"{fixes} cannot be timed, as not all of it was applied.")
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    return timing(work, 15)


def timing(work: Callable[[], float], calls: int) -> dict[str, Any]:
    times_s = sorted(work() for _ in range(calls))
    return {
        "step_ms": round(1e3 * times_s[len(times_s) // 2], 3),
        "step_ms_range": [round(1e3 * times_s[0], 3), round(1e3 * times_s[-1], 3)],
        "peak_mib": round(torch.cuda.max_memory_allocated() / 2**20, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--parts", type=int, default=1)
    parser.add_argument("--calls", type=int, default=1000, help="of `generate`, or steps")
    parser.add_argument("--measure", type=Path, metavar="FOLDER")
    parser.add_argument("--time", metavar="FIXES", help="or base")
    args = parser.parse_args()
    case = replace(CASES[args.case], batch=args.batch or CASES[args.case].batch, parts=args.parts)
    if args.time:
        print(json.dumps(measure_applied(case, args.time)))
        return
    model = build(case)
    work = prepare(model, case)
    for _ in range(args.calls):
        work()
        if args.measure and any(args.measure.glob("*.json.gz")):
            break
    del work
    print(f"Ran to the end, at a peak of {torch.cuda.max_memory_allocated() / 2**20:.0f} MiB.")
    if args.measure:
        truth = {name: measure(model, case, name) for name in ["base", *case.changes.split()]}
        (args.measure / "truth.json").write_text(json.dumps(truth) + "\n")


if __name__ == "__main__":
    main()
