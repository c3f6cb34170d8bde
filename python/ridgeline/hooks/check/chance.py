"""Takes chance out of a job, so that what is left of a difference is the edit's.

A sound edit may draw other random numbers, as compiled dropout does, or a loader with more workers.
So each source has a stream of its own, and dropout is replaced by the mean of its mask.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..core.draws import keep_bernoulli_whole
from ..core.imports import when_imported
from ..core.patches import Function, lasting
from ..core.state import is_being_traced
from ..trial import seeds

NoteRate = Callable[[float], None]


def pin(note_dropout: NoteRate) -> None:
    seeds.pin()
    torch.backends.cudnn.deterministic = True
    with contextlib.suppress(ImportError):
        from numpy.random import bit_generator

        entropy = itertools.count()  # for generators that are given no seed
        bit_generator.randbits = lambda _bits: next(entropy)

    def apart(plain: Function) -> Function:
        def start(*args: Any, **kwargs: Any) -> None:
            with torch.random.fork_rng(devices=[]):  # persistent workers draw a seed only once
                plain(*args, **kwargs)

        return start

    lasting.add(_BaseDataLoaderIter, "__init__", apart)
    when_imported("torch._inductor.config", lambda config: setattr(config, "fallback_random", True))
    keep_bernoulli_whole()
    _still_dropout(note_dropout)


def _still_dropout(note: NoteRate) -> None:
    def kept(rate: float) -> float:
        if rate and not is_being_traced():
            note(rate)
        return 1 - rate

    def dropout(
        input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        if not training or p == 0:
            return input
        if not torch.jit.is_scripting():
            kept(p)
        return input.mul_(1 - p) if inplace else input * (1 - p)

    plain_attention = functional.scaled_dot_product_attention

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *rest: Any,
        **named: Any,
    ) -> Any:
        result = plain_attention(query, key, value, attn_mask, 0.0, *rest, **named)
        return result * kept(dropout_p) if dropout_p else result

    def recurrent(plain: Function) -> Function:
        def forward(layer: Any, *args: Any, **kwargs: Any) -> Any:
            rate, layer.dropout = layer.dropout, 0.0
            kept(rate * layer.training)
            try:
                return plain(layer, *args, **kwargs)
            finally:
                layer.dropout = rate

        return forward

    # Not as layers, whose copied names would make the compiler take them for PyTorch's own.
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
        setattr(functional, name, dropout)
    functional.scaled_dot_product_attention = attention
    torch.jit._builtins._register_builtin(attention, "aten::scaled_dot_product_attention")
    for kind in (torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU):
        lasting.add(kind, "forward", recurrent)
