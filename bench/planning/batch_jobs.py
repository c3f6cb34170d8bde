"""Four jobs whose memory follows their batch. They need no files and no network.

usage: batch_jobs.py JOB --batch N
"""

from __future__ import annotations

import argparse

import torch
from torch.nn.functional import cross_entropy

STEPS = 4


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(30_000, (batch, length), device="cuda")


def convnet(batch: int) -> None:
    import torchvision

    with torch.device("cuda"):
        model = torchvision.models.resnet101()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for _ in range(STEPS):
        pictures = torch.randn(batch, 3, 224, 224, device="cuda")
        cross_entropy(model(pictures), torch.randint(1000, (batch,), device="cuda")).backward()
        optimizer.step()
        optimizer.zero_grad()


def language_model(batch: int) -> None:
    """Under autocast, with a vocabulary whose logits take most of the memory."""
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(n_layer=6, vocab_size=128_256, use_cache=False))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        ids = tokens(batch, 512)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def llama() -> torch.nn.Module:
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=4,
    )
    with torch.device("cuda"):
        model: torch.nn.Module = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model


def lora(batch: int) -> None:
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(llama(), LoraConfig(r=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW(w for w in model.parameters() if w.requires_grad)
    for _ in range(STEPS):
        ids = tokens(batch, 1024)
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def inference(batch: int) -> None:
    """Scores each token of a text."""
    model = llama().eval()
    for _ in range(2 * STEPS):  # its steps are known only from the third call
        ids = tokens(batch, 1024)
        with torch.no_grad():
            model(ids, labels=ids).loss.item()


JOBS = {job.__name__: job for job in (convnet, language_model, lora, inference)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--batch", type=int, required=True)
    options = parser.parse_args()
    JOBS[options.job](options.batch)
