"""Tells a prompt's forward pass from a token's, in Transformers' `generate`."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from .clock import job_seconds, synchronized_job_seconds

# With fewer, no token is both begun and ended by another, so none could be timed.
MIN_DECODES = 2
MAX_PROMPTS = 64


class Passes:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.decodes = 0  # since the last prompt
        self.decodes_per_prompt = 0
        self.in_model_s = 0.0  # the host's time in all calls
        self.is_prompt = False
        self.first_token_s: deque[float] = deque(maxlen=MAX_PROMPTS)
        self._called_s = 0.0

    def note(self, arguments: dict[str, Any]) -> None:
        """Call with the keywords of each call of the model."""
        tokens = arguments.get("input_ids")
        tokens = arguments.get("inputs_embeds") if tokens is None else tokens
        if self.is_prompt:
            self.first_token_s.append(synchronized_job_seconds() - self._called_s)
        self._called_s = job_seconds()
        self.is_prompt = False
        if not arguments.get("use_cache") or not isinstance(tokens, torch.Tensor):
            return
        if tokens.shape[1:2] == (1,):
            self.decodes += 1
            return
        if self.decodes >= MIN_DECODES:
            self.is_prompt, self.decodes_per_prompt = True, self.decodes
        self.decodes = 0

    @property
    def generates(self) -> bool:
        return max(self.decodes, self.decodes_per_prompt) >= MIN_DECODES


passes = Passes()
