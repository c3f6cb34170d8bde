"""The check of a job that generates: its odds for each token, on the untouched job's own text."""

import copy

import pytest
import torch
import transformers
from hooks.core import state
from hooks.core.models import ModelCalls
from hooks.trial.tokens import NextTokens


def trial(model, seed):
    """The text that is sampled, and its distances from the untouched job's odds."""
    tokens = NextTokens()
    calls = ModelCalls([tokens.watch])
    torch.manual_seed(seed)
    prompt = torch.tensor([[5, 6, 7]])
    lengths = {"min_new_tokens": 12, "max_new_tokens": 12}
    text = copy.deepcopy(model).generate(prompt, do_sample=True, pad_token_id=0, **lengths)
    calls.remove()
    tokens.stop()
    return text[0, :-1].tolist(), tokens.distances


@torch.no_grad()
def test_sampled_text_is_held_together_so_that_every_token_is_compared(tmp_path, monkeypatch):
    monkeypatch.setenv("RIDGELINE_UNTOUCHED", str(tmp_path))
    monkeypatch.setattr(state, "has_made_optimizer", False)
    torch.manual_seed(0)
    sizes = {"vocab_size": 60, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, initializer_range=0.5)
    model = transformers.LlamaForCausalLM(config).eval()
    text, _ = trial(model, seed=1)
    assert trial(model, seed=2) == (text, [pytest.approx(0, abs=1e-6)] * 12)

    model.lm_head.weight.copy_(model.lm_head.weight.flip(0))
    broken_text, distances = trial(model, seed=2)
    assert broken_text == text
    assert sum(distances) / 12 > 0.8
