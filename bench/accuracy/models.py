"""The models behind the accuracy jobs. Each builder gives a model, a batch and how to run them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torchvision
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Model:
    module: nn.Module
    batch: list[Tensor]
    run: Callable[..., Tensor]


Builder = Callable[[int, str], Model]  # batch size, attention implementation


def tokens(batch: int, length: int, vocabulary: int) -> Tensor:
    return torch.randint(0, vocabulary, (batch, length))


def classify(module: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(module(inputs), labels)


def infer(module: nn.Module, inputs: Tensor) -> Any:
    return module(inputs)


def vision(name: str, *, train: bool) -> Builder:
    def build(batch: int, attention: str) -> Model:
        if name.startswith("timm:"):
            module = timm.create_model(name.removeprefix("timm:"))
            for part in module.modules():
                if hasattr(part, "fused_attn"):
                    part.fused_attn = attention == "sdpa"
        else:
            module = torchvision.models.get_model(name)
        images = torch.randn(batch, 3, 224, 224)
        if not train:
            return Model(module, [images], infer)
        return Model(module, [images, torch.randint(0, 1000, (batch,))], classify)

    return build


def llama_config(attention: str, *, use_cache: bool) -> Any:
    return hf.LlamaConfig(
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=6,
        num_attention_heads=16,
        use_cache=use_cache,
        attn_implementation=attention,
    )


def llama(batch: int, attention: str) -> Model:
    module = hf.LlamaForCausalLM(llama_config(attention, use_cache=False))
    return Model(module, [tokens(batch, 768, 32000)], lambda m, x: m(x, labels=x).loss)


def generation(batch: int, attention: str) -> Model:
    def run(module: Any, prompt: Tensor) -> Any:
        return module.generate(prompt, min_new_tokens=4, max_new_tokens=4, pad_token_id=0)

    module = hf.LlamaForCausalLM(llama_config(attention, use_cache=True))
    return Model(module, [tokens(batch, 128, 32000)], run)


def distilbert(batch: int, attention: str) -> Model:
    module = hf.DistilBertModel(hf.DistilBertConfig(attn_implementation=attention))
    return Model(module, [tokens(batch, 384, 30522)], lambda m, x: m(x).last_hidden_state)


def t5(batch: int, attention: str) -> Model:
    config = hf.T5Config(
        num_layers=3, decoder_start_token_id=0, use_cache=False, attn_implementation=attention
    )
    inputs = [tokens(batch, 256, 32000), tokens(batch, 128, 32000)]
    return Model(hf.T5ForConditionalGeneration(config), inputs, lambda m, x, y: m(x, labels=y).loss)


class Recommender(nn.Module):
    """Embedding bags and a dense tower, crossed pairwise, as in DLRM."""

    def __init__(self, tables: int = 16, width: int = 64) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(50_000, width, mode="sum") for _ in range(tables))
        self.bottom = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, width))
        crossed = (tables + 1) ** 2 + width
        self.top = nn.Sequential(
            nn.Linear(crossed, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 1)
        )

    def forward(self, dense: Tensor, sparse: Tensor) -> Any:
        tower = self.bottom(dense)
        pooled = [bag(sparse[i]).to(tower.dtype) for i, bag in enumerate(self.bags)]
        features = torch.stack([tower, *pooled], 1)
        pairs = features @ features.transpose(1, 2)
        return self.top(torch.cat([tower, pairs.flatten(1)], 1)).squeeze(1)


def recommender(batch: int, _attention: str) -> Model:
    def run(module: nn.Module, dense: Tensor, sparse: Tensor, clicked: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(module(dense, sparse), clicked)

    inputs = [torch.randn(batch, 256), torch.randint(0, 50_000, (16, batch, 8)), torch.rand(batch)]
    return Model(Recommender(), inputs, run)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10_000, 512)
        self.lstm = nn.LSTM(512, 1024, 2, batch_first=True)
        self.head = nn.Linear(1024, 10_000)

    def forward(self, words: Tensor) -> Any:
        return self.head(self.lstm(self.embed(words))[0]).flatten(0, 1)


def lstm(batch: int, _attention: str) -> Model:
    words = tokens(batch, 48, 10_000)
    return Model(Tagger(), [words, words.flatten().clone()], classify)


def feed_forward(width: int, hidden: int, blocks: int) -> Builder:
    def build(batch: int, _attention: str) -> Model:
        layers: list[nn.Module] = []
        for _ in range(blocks):
            up, down = nn.Linear(width, hidden, bias=False), nn.Linear(hidden, width, bias=False)
            layers += [nn.RMSNorm(width), up, nn.SiLU(), down]
        return Model(nn.Sequential(*layers), [torch.randn(batch, width)], infer)

    return build


class Fp8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = linear.weight.detach().to(torch.float8_e4m3fn)
        self.scale = torch.ones((), device=self.weight.device)

    def forward(self, x: Tensor) -> Any:
        quantised = x.to(torch.float8_e4m3fn)
        return torch._scaled_mm(
            quantised, self.weight.t(), self.scale, self.scale, out_dtype=torch.bfloat16
        )


class Int4Linear(nn.Module):
    """PyTorch's int4 kernel on random weights: only its speed matters here."""

    GROUP = 128

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        rows, columns = linear.weight.shape
        device = linear.weight.device
        nibbles = torch.randint(0, 256, (rows, columns // 2), dtype=torch.uint8, device=device)
        self.weight = torch._convert_weight_to_int4pack(nibbles, 8)
        self.scales = torch.randn(columns // self.GROUP, rows, 2, device=device).bfloat16() / 100

    def forward(self, x: Tensor) -> Any:
        return torch._weight_int4pack_mm(x, self.weight, self.GROUP, self.scales)


def sparse_linear(linear: nn.Linear) -> nn.Module:
    pattern = torch.tensor([0, 1, 1, 0], device=linear.weight.device)
    pruned = linear.weight.detach() * pattern.tile(linear.out_features, linear.in_features // 4)
    linear.weight = nn.Parameter(torch.sparse.to_sparse_semi_structured(pruned), False)
    return linear
