"""Holds a generating job to the untouched job's tokens, and compares what it would have chosen.

Sampled text parts ways at the first difference, after which nothing could be compared.
"""

from __future__ import annotations

import os
from typing import Any

import torch

from ..core import state
from ..core.models import Call

MAX_TOKENS = 48
MIN_DECODES = 2
COMPARED_ROWS = 2
CERTAIN = 1e4  # a logit that fp16 can hold


class NextTokens:
    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []
        self._untouched: list[dict[str, Any]] | None = None
        self._is_watching = True
        self.distances: list[float] = []  # the total variation, for each token

    @property
    def generates(self) -> bool:
        return sum(call["is_decode"] for call in self._calls) >= MIN_DECODES

    def watch(self, _model: torch.nn.Module, call: Call) -> Call:
        def watched(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            if self._is_watching and kwargs.get("use_cache") and not state.has_made_optimizer:
                tokens = kwargs.get("decoder_input_ids", kwargs.get("input_ids"))
                logits = getattr(result, "logits", None)
                if tokens is not None and logits is not None and logits.dim() == 3:
                    self._note(tokens, logits[:, -1])
            return result

        return watched

    def stop(self) -> None:
        self._is_watching = False
        if self.generates and self._untouched == []:
            torch.save(self._calls, _path())
        self._untouched = []

    def _note(self, tokens: torch.Tensor, logits: torch.Tensor) -> None:
        if self._untouched is None:
            exists = os.path.exists(_path())
            self._untouched = torch.load(_path(), weights_only=True) if exists else []
        place = len(self._calls)
        call = {
            "is_decode": tokens.shape[1] == 1,
            "tokens": tokens[:, -1].tolist(),
            "odds": logits[:COMPARED_ROWS].float().softmax(-1).cpu(),
        }
        self._calls.append(call)
        self._is_watching = len(self._calls) < MAX_TOKENS
        expected, *following = self._untouched[place : place + 2] or [{}]
        if len(self.distances) < place or expected.get("tokens") != call["tokens"]:
            return  # as when one run has ended its answer, and the other has not
        self.distances.append((call["odds"] - expected["odds"]).abs().sum(-1).mean().item() / 2)
        if following and following[0]["is_decode"] and len(following[0]["tokens"]) == len(logits):
            logits.scatter_(1, tokens.new_tensor(following[0]["tokens"])[:, None], CERTAIN)


def _path() -> str:
    return os.path.join(os.environ["RIDGELINE_UNTOUCHED"], f"tokens-{state.rank()}.pt")
