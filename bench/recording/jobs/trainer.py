"""A Hugging Face Trainer script. Prints its step, timed plainly over its last third."""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import torch
import transformers as hf
from timing import LastThird

STEPS = int(sys.argv[1])
BIG = torch.cuda.is_available()
config = hf.GPT2Config(n_layer=6) if BIG else hf.GPT2Config(n_layer=1, n_embd=24, vocab_size=99)
tokens = torch.randint(0, config.vocab_size, (512 if BIG else 8,))
timer = LastThird(STEPS)


class Timer(hf.TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        timer.step()


with tempfile.TemporaryDirectory() as folder:
    arguments = hf.TrainingArguments(
        folder, max_steps=STEPS, save_strategy="no", report_to=[], disable_tqdm=True
    )
    data = [{"input_ids": tokens, "labels": tokens}] * (8 * STEPS)
    hf.Trainer(
        hf.GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=[Timer()]
    ).train()
