"""`generate` gives the same tokens and scores under static-cache, whatever changes meanwhile."""

import pytest
import torch
from devices import DEVICE
from transformers import LlamaConfig, LlamaForCausalLM

CLOSE = {"atol": 1e-3, "rtol": 1e-3}


@pytest.fixture(autouse=True)
def forget_traces():
    torch.compiler.reset()


def new_model():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 99}
    config = LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    config.initializer_range = 0.3
    return LlamaForCausalLM(config).to(DEVICE).eval()


def answer(model, length, **options):
    prompts = torch.randint(3, 99, (2, length), device=DEVICE)
    mask = torch.ones_like(prompts)
    mask[0, :2] = 0
    options |= {"max_new_tokens": 6, "min_new_tokens": 6, "return_dict_in_generate": True}
    return model.generate(prompts, attention_mask=mask, output_logits=True, **options)


def contents(result):
    cache = next(value for value in result.values() if hasattr(value, "layers"))
    return result.sequences, result.logits, [(layer.keys, layer.values) for layer in cache.layers]


def test_answers_and_the_caches_that_are_kept_stay_as_they_were(apply):
    def job():
        model = new_model()
        kept = [contents(answer(model, length)) for length in (9, 5, 510)]
        dropped = [answer(model, length).logits for length in (12, 4)]
        with torch.inference_mode():
            dropped.append(answer(model, 4).logits)
        return kept, dropped, answer(model, 7, do_sample=True).sequences

    apply.compare("static-cache", job, **CLOSE)
    assert apply.holds("static-cache")


def test_a_late_change_to_the_model_is_followed(apply):
    def job():
        model, calls = new_model(), []
        results = [answer(model, 5, num_beams=2).logits for _ in range(3)]
        model.model.layers[1].self_attn.scaling = 2.0
        model.model.norm.register_forward_hook(lambda *given: calls.append(1) or -given[2])
        model.lm_head.weight.data = model.lm_head.weight.data * 2
        return results, answer(model, 5, num_beams=2).logits, len(calls)

    apply.compare("static-cache", job, **CLOSE)
    assert apply.holds("static-cache")


def test_a_change_in_the_middle_of_an_answer_is_followed(apply):
    def job():
        model = new_model()

        def steer(tokens, scores):
            model.model.layers[0].self_attn.scaling = 2.0 if tokens.shape[1] == 8 else 0.5
            return scores

        return [answer(model, 5, logits_processor=[steer]).logits for _ in range(4)]

    apply.compare("static-cache,compile" if DEVICE == "cuda" else "static-cache", job, **CLOSE)
    assert apply.holds("static-cache")


def test_a_model_that_reads_a_value_in_each_token_goes_without(apply):
    def job():
        model = new_model()
        model.model.norm.register_forward_hook(lambda _, __, y: y if y.sum().item() > 0 else -y)
        return answer(model, 5).logits

    apply.compare("static-cache", job)
    assert "going on without static-cache" in apply.said
