"""Padded batches, held against the untouched job."""

import pytest
import torch
import transformers
from devices import DEVICE
from hooks.appliers import _ledger as ledger

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 48}
QUIET = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "pad_token_id": 1}
LENGTHS = 5, 9, 7, 30, 64, 70, 129, 12, 128


def model_of(head, name, **settings):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 131}
    config = transformers.AutoConfig.for_model(name, **SIZES, **QUIET, **heads, **settings)
    return getattr(transformers, f"AutoModel{head}").from_config(config).to(DEVICE)


def batches():
    for length in LENGTHS:
        ids = torch.randint(3, 48, (2, length), device=DEVICE)
        ids[0, -2:] = 1
        yield {"input_ids": ids, "attention_mask": (ids != 1).long()}


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("ForCausalLM", "llama"),
        ("ForSequenceClassification", "llama"),
        ("ForMaskedLM", "roberta"),
        ("ForSequenceClassification", "bert"),
    ],
)
def test_training_gives_the_same_outputs_and_gradients(head, name, apply):
    def job():
        model, outputs = model_of(head, name), []
        for batch in batches():
            ids = batch["input_ids"]
            output = model(**batch, labels=ids[:, 0] % 2 if "Sequence" in head else ids)
            output.loss.backward()
            outputs.append((output.loss, output.logits.view(-1)))
            if cache := output.get("past_key_values"):
                assert cache.get_seq_length() == ids.shape[1]
        return outputs, [weight.grad for weight in model.parameters()]

    apply.compare("pad-lengths", job, atol=1e-4, rtol=1e-3)
    assert apply.holds("pad-lengths")


def test_a_hook_that_keeps_activations_is_given_the_jobs_own_lengths(apply):
    def job():
        model, kept = model_of("", "bert").eval(), []
        model.embeddings.register_forward_hook(lambda *call: kept.append(call[2].detach()))
        return [model(**batch).last_hidden_state for batch in batches()], kept

    apply.compare("pad-lengths", job)
    assert "going on without pad-lengths" in apply.said


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("convbert", {"embedding_size": 16}),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}),
    ],
)
def test_a_model_that_sees_its_padding_is_left_alone(name, settings, apply):
    def job():
        model = model_of("", name, **settings).eval()
        with torch.no_grad():
            return [model(**batch).last_hidden_state for batch in batches()]

    apply.compare("pad-lengths", job)
    assert "depend on" in ledger.reason_against("pad-lengths")
