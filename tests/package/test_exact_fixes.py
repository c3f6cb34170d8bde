"""The fused optimiser, fused attention and channels-last, held against the untouched job."""

import pytest
import torch
import transformers
from devices import DEVICE
from torch import nn

OPTIMIZERS = [
    (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    (torch.optim.SGD, {}),
    (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
    (torch.optim.AdamW, {"maximize": True}),
]


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_a_fused_update_leaves_the_optimisers_state_as_it_is_alone(kind, settings, apply):
    def job():
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).to(DEVICE)
        optimizer = kind(model.parameters(), 0.01, **settings)
        for step in range(16):
            model[0].requires_grad_(step > 5)
            optimizer.zero_grad()
            model(torch.randn(4, 8, device=DEVICE)).sin().sum().backward()
            if step == 9:  # as a hand-made gradient may lie
                model[2].weight.grad = model[2].weight.grad.T.contiguous().T
            version = model[2].bias._version
            optimizer.step()
            assert model[2].bias._version > version
        return model.state_dict(), optimizer.state_dict()["state"], optimizer.defaults["fused"] or 0

    apply.compare("fused-optimizer", job)
    assert apply.holds("fused-optimizer")


def language_model(name, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 48}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(name, **sizes, **heads, **settings)
    make = transformers.AutoModelForCausalLM.from_config
    return make(config, attn_implementation="eager").to(DEVICE)


def tokens():
    return torch.randint(3, 48, (2, 6), device=DEVICE)


def test_attention_maps_and_generated_tokens_are_as_they_were(apply):
    def job():
        model = language_model("llama", initializer_range=0.3).eval()
        answer = model.generate(tokens(), max_new_tokens=8, do_sample=False)
        with torch.no_grad():
            maps = model(tokens(), output_attentions=True).attentions
        assert model.config._attn_implementation == "eager"
        return answer, maps

    assert len(apply.compare("fused-attention", job)[1]) == 2
    assert apply.holds("fused-attention")


def test_a_soft_cap_is_kept(apply):
    def job():
        model = language_model("gemma2")
        model._supports_sdpa = True  # as some releases claim
        return model(tokens()).logits

    apply.compare("fused-attention", job, rtol=0, atol=0)
    assert not apply.has("fused-attention")


@pytest.mark.parametrize(
    "fixes", ["fused-attention,checkpointing", "fused-attention,no-checkpointing"]
)
def test_a_language_model_learns_the_same_with_or_without_checkpoints(fixes, apply):
    def job():
        model = language_model("llama").train()
        if "no-" in fixes:
            model.gradient_checkpointing_enable()
        for _ in range(3):
            model(batch := tokens(), labels=batch).loss.backward()
        return [weight.grad for weight in model.parameters()]

    apply.compare(fixes, job)
    assert apply.holds(*fixes.split(","))


@pytest.mark.parametrize(
    ("flatten", "holds"), [(torch.flatten, True), (lambda x: x.view(-1), False)]
)
def test_channels_last_keeps_the_weights_layout_and_yields_to_a_view(flatten, holds, apply):
    class Net(nn.Conv2d):
        def forward(self, x):
            return flatten(super().forward(x))

    def job():
        model = Net(3, 4, 3, device=DEVICE)
        model(torch.randn(2, 3, 8, 8, device=DEVICE)).sum().backward()
        return model.weight.view(4, -1), model.weight.grad.view(4, -1)

    apply.compare("channels-last", job, rtol=0.01, atol=0.02)
    assert apply.holds("channels-last") == holds
