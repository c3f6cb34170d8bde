"""The applier of static-cache, held against `generate` with none."""

import copy

import pytest
import torch
import transformers
from emulated_graphs import DEVICE
from hooks.appliers import bf16, static_cache
from hooks.appliers import compile as compile_
from hooks.appliers._graphs import graphed_call
from hooks.core.models import ModelCalls
from hooks.core.patches import Patches

SIZES = {"vocab_size": 60, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.5}
MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **HEADS)),
    "sliding": lambda: transformers.MistralForCausalLM(
        transformers.MistralConfig(sliding_window=8, **SIZES, **HEADS)
    ),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(
            vocab_size=60,
            d_model=16,
            d_kv=8,
            d_ff=16,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
            initializer_factor=4.0,
        )
    ),
}


def answers(model, lengths=(5, 9, 20, 7, 41, 12, 35), **options):
    torch.manual_seed(0)
    for length in lengths:
        prompts = torch.randint(3, 60, (2, length), device=DEVICE)
        mask = torch.ones_like(prompts)
        mask[0, : length % 3] = 0
        limits = {"min_new_tokens": 4, "max_new_tokens": 4, "pad_token_id": 0}
        yield model.generate(prompts, attention_mask=mask, **limits | options).tolist()


@pytest.fixture
def apply(monkeypatch):
    patches, watchers = Patches(), []
    monkeypatch.setattr(static_cache, "lasting", patches)

    def apply(*inner, outer=()):
        static_cache.install(0)
        watchers.append(ModelCalls([*inner, static_cache.wrap, *outer]))

    yield apply
    watchers[0].remove()
    patches.undo()


@pytest.mark.parametrize(
    ("name", "samples"), [("llama", False), ("llama", True), ("sliding", False), ("t5", False)]
)
def test_the_answers_are_the_same_for_any_length_of_prompt(name, samples, apply, replays):
    torch.manual_seed(0)
    model = MODELS[name]().to(DEVICE).eval()
    expected = list(answers(model, do_sample=samples))
    apply()
    assert list(answers(model, do_sample=samples)) == expected
    assert len(replays) >= 15
    assert len(set(replays)) <= 4
    assert list(answers(copy.deepcopy(model), do_sample=samples)) == expected


def test_new_weights_reach_the_very_next_answer_under_bf16(apply, replays):
    torch.manual_seed(0)
    model, other = (MODELS["llama"]().to(DEVICE).eval() for _ in range(2))
    apply(outer=[bf16.wrap])
    list(answers(model))
    model.load_state_dict(other.state_dict())
    assert list(answers(model, (5,))) == list(answers(other, (5,)))
    assert replays


def test_beam_search_runs_as_before_with_a_note(apply, replays, capfd):
    model = MODELS["llama"]().to(DEVICE).eval()
    expected = list(answers(model, (5, 9), num_beams=2))
    apply()
    assert list(answers(model, (5, 9), num_beams=2)) == expected
    assert not replays
    assert capfd.readouterr().err.count("only greedy and sampled decoding") == 1


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_an_answer_ends_where_it_did_though_that_is_seen_a_token_late(apply, replays):
    torch.manual_seed(0)
    model = MODELS["llama"]().to(DEVICE).eval()
    options = {"min_new_tokens": 0, "max_new_tokens": 30, "eos_token_id": list(range(3, 15))}
    expected = list(answers(model, **options))
    apply()
    assert list(answers(model, **options)) == expected
    assert replays


@pytest.mark.parametrize("key_heads", [2, 4])
def test_one_compilation_serves_every_block_and_token(key_heads, apply, replays, monkeypatch):
    torch.compiler.reset()
    graphs, plain = [], torch.compile

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda call, **_: plain(call, backend=backend))
    monkeypatch.setattr(graphed_call, "MOST_CAPTURES", 0)  # an emulated capture is not compiled
    shape = {"num_hidden_layers": 4, "num_key_value_heads": key_heads}
    config = transformers.LlamaConfig(**SIZES | HEADS | shape)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    expected = list(answers(model))
    apply(compile_.wrap)
    assert list(answers(model)) == expected
    assert len(graphs) == 1
    assert ("sdpa_kernel" in graphs[0].code) == (key_heads == 2)
    assert torch.backends.cuda.flash_sdp_enabled()
