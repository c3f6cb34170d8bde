"""Six models whose steps are bound by launches, each with a batch to train on."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

Task = tuple[nn.Module, Tensor, Tensor]  # a classifier, its inputs and their labels


def _task(model: nn.Module, *shape: int) -> Task:
    return model, torch.randn(shape), torch.randint(10, shape[:1])


def mnist() -> Task:
    convolutions = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)
    model = nn.Sequential(*convolutions, nn.Dropout(0.25), nn.Flatten(), *head)
    return _task(model, 64, 1, 28, 28)


class _Splines(nn.Module):
    """A Kolmogorov-Arnold layer, with cubic B-splines on five intervals."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.linspace(-2.2, 2.2, 12).repeat(inputs, 1))
        self.plain = nn.Linear(inputs, outputs, bias=False)
        self.curves = nn.Parameter(torch.randn(outputs, inputs, 8) / inputs)
        self.scales = nn.Parameter(torch.ones(outputs, inputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        at, knots = x[..., None], self.knots
        basis = ((at >= knots[:, :-1]) & (at < knots[:, 1:])).float()
        for degree in (1, 2, 3):
            left, right = knots[:, : -degree - 1], knots[:, degree + 1 :]
            rising = (at - left) / (knots[:, degree:-1] - left)
            falling = (right - at) / (right - knots[:, 1:-degree])
            basis = rising * basis[..., :-1] + falling * basis[..., 1:]
        curves = (self.curves * self.scales).flatten(1)
        return self.plain(F.silu(x)) + F.linear(basis.flatten(1), curves)


def kan() -> Task:
    return _task(nn.Sequential(_Splines(784, 64), _Splines(64, 10)), 64, 784)


class _CausalBlock(nn.Module):
    def __init__(self, inputs: int, dilation: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            weight_norm(nn.Conv1d(width, 25, 7, padding=6 * dilation, dilation=dilation))
            for width in (inputs, 25)
        )
        self.skip = nn.Identity() if inputs == 25 else nn.Conv1d(inputs, 25, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for convolution in self.convolutions:
            y = F.dropout(convolution(y)[..., : x.shape[-1]].contiguous().relu(), 0.05)
        return (y + self.skip(x)).relu()


class _Last(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[..., -1]


def tcn() -> Task:
    blocks = (_CausalBlock(25 if level else 1, 2**level) for level in range(8))
    return _task(nn.Sequential(*blocks, _Last(), nn.Linear(25, 10)), 64, 1, 784)


def resnet18() -> Task:
    import torchvision

    return _task(torchvision.models.resnet18(num_classes=10), 128, 3, 32, 32)


class _DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.heads = heads
        self.register_buffer("is_later", torch.ones(length, length, dtype=torch.bool).triu(1))
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width))
        self.narrow = nn.Sequential(nn.Linear(4 * width, width), nn.Dropout(0.1))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(self.is_later, -torch.inf)
        x = x + self.merge((F.dropout(scores.softmax(-1), 0.1) @ v).transpose(1, 2).flatten(2))
        y = self.widen(x)  # GELU is written out, as in the first GPTs
        return x + self.narrow(0.5 * y * (1 + torch.tanh(0.7979 * (y + 0.044715 * y**3))))


def gpt() -> Task:
    blocks = (_DecoderBlock(192, 6, 128) for _ in range(6))
    head = nn.LayerNorm(192), nn.Linear(192, 80), nn.Flatten(0, 1)
    tokens = torch.randint(80, (64, 128))
    return nn.Sequential(nn.Embedding(80, 192), *blocks, *head), tokens, tokens.roll(-1).flatten()


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens).logits


def bert() -> Task:
    from transformers import BertConfig, BertForSequenceClassification

    tokens = torch.randint(9000, (32, 64))
    return _Logits(BertForSequenceClassification(BertConfig())), tokens, tokens[:, 0] % 2


TASKS: dict[str, Callable[[], Task]] = {
    task.__name__: task for task in (mnist, kan, tcn, resnet18, gpt, bert)
}
