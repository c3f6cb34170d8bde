"""Language models to generate from and to fine-tune, and the changes that are tried on each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any


def _shape(
    kind: str, layers: int, hidden: int, inner: int, heads: int, kv_heads: int, **rest: Any
) -> dict[str, Any]:
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 16384,
        **rest,
    }


MODELS = {
    "llama-1b": _shape("llama", 16, 2048, 8192, 32, 8, vocab_size=128256, tie_word_embeddings=True),
    "llama-8b": _shape("llama", 32, 4096, 14336, 32, 8, vocab_size=128256),
    "qwen2-0.5b": _shape("qwen2", 24, 896, 4864, 14, 2, tie_word_embeddings=True),
    "pythia-1b": _shape("gpt_neox", 16, 2048, 8192, 8, 8, vocab_size=50304),
    "llama2-7b": _shape("llama", 32, 4096, 11008, 32, 32, vocab_size=32000),
    "qwen3-1.7b": _shape("qwen3", 28, 2048, 6144, 16, 8, tie_word_embeddings=True),
    "mistral-7b": _shape("mistral", 32, 4096, 14336, 32, 8, vocab_size=32768, sliding_window=None),
    "olmo2-1b": _shape("olmo2", 16, 2048, 8192, 16, 16, vocab_size=100352),
    "phi3-mini": _shape("phi3", 32, 3072, 8192, 32, 32, vocab_size=32064),
    "llama-4-layers": _shape("llama", 4, 4096, 11008, 32, 32, vocab_size=32000),
    "gpt2": {"model_type": "gpt2"},
    "tiny": _shape("llama", 3, 64, 128, 4, 2, vocab_size=512),
}


@dataclass(frozen=True)
class Case:
    task: str  # "generate", "lora" or "train"
    model: str
    batch: int
    context: int
    precision: str = "bf16"
    checkpointing: bool = False
    parts: int = 1  # of the batch, whose gradients accumulate
    changes: str = ""  # apart by spaces; `bf16` comes last, as it cannot be undone
    fixes: str = ""  # lists as `--apply` takes them, apart by spaces

    def after(self, change: str) -> Case:
        name, _, times = change.partition("-x")
        if name == "batch":
            return replace(self, batch=round(self.batch * float(times)))
        if name == "context":
            return replace(self, context=round(self.context * float(times)))
        if name == "checkpointing":
            return replace(self, checkpointing=True)
        return self if name == "base" else replace(self, precision=name)


_GROWN = "batch-x0.25 batch-x2 batch-x4 context-x2 context-x4"
_DECODING = "static-cache static-cache,compile static-cache,compile,int4-weights"
_IN_PARTS = "grad-accumulation=2 grad-accumulation=4"
CASES = {
    "generate-llama-1b": Case(
        "generate", "llama-1b", 16, 512, changes="batch-x4 batch-x16 context-x4 context-x16"
    ),
    "generate-llama-8b": Case("generate", "llama-8b", 16, 1024, changes=_GROWN),
    "generate-pythia-1b": Case("generate", "pythia-1b", 8, 512, "fp32", changes=f"{_GROWN} bf16"),
    "lora-llama-1b": Case("lora", "llama-1b", 4, 512, changes="batch-x2 batch-x4 checkpointing"),
    "lora-qwen2-0.5b": Case(
        "lora", "qwen2-0.5b", 4, 512, "fp32", changes="batch-x2 checkpointing amp bf16"
    ),
    # Measured after the rules for memory were written.
    "generate-llama2-7b": Case(
        "generate", "llama2-7b", 16, 2048, changes="batch-x0.25 batch-x2 context-x0.5 context-x2"
    ),
    "generate-qwen3-1.7b": Case(
        "generate", "qwen3-1.7b", 16, 512, "fp32", changes="batch-x4 context-x3 bf16"
    ),
    "generate-phi3-mini": Case(
        "generate", "phi3-mini", 32, 1536, changes="batch-x0.25 batch-x2 context-x0.5 context-x2"
    ),
    "lora-mistral-7b": Case(
        "lora", "mistral-7b", 2, 1024, changes="batch-x0.5 batch-x2 checkpointing"
    ),
    "lora-olmo2-1b": Case(
        "lora", "olmo2-1b", 4, 384, "fp32", changes="batch-x3 checkpointing amp bf16"
    ),
    # For applied.py.
    "generate-one-llama2-7b": Case("generate", "llama2-7b", 1, 128, fixes=_DECODING),
    "generate-one-llama-8b": Case("generate", "llama-8b", 1, 1500, fixes=_DECODING),
    "generate-few-qwen3-1.7b": Case(
        "generate", "qwen3-1.7b", 8, 700, fixes="static-cache static-cache,compile"
    ),
    "train-llama-4-layers": Case(
        "train", "llama-4-layers", 4, 2048, "amp", fixes=f"compile compile,fp8 {_IN_PARTS}"
    ),
    "train-gpt2": Case("train", "gpt2", 16, 512, "amp", fixes=f"pad-matrices {_IN_PARTS}"),
    "train-short-gpt2": Case("train", "gpt2", 4, 64, "amp", fixes="cuda-graphs"),
    # To try the scripts with no GPU.
    "generate-tiny": Case(
        "generate", "tiny", 4, 16, "fp32", changes="batch-x2 context-x2 bf16", fixes="bf16"
    ),
    "train-tiny": Case("train", "tiny", 4, 16, "fp32", fixes="amp grad-accumulation=2"),
    "lora-tiny": Case("lora", "tiny", 4, 16, "fp32", changes="batch-x2 checkpointing amp bf16"),
}
