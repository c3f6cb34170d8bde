"""The applier of cuda-graphs, held against the same loop with none: on a GPU, or else emulated."""

import copy
import functools

import pytest
import torch
from emulated_graphs import DEVICE
from hooks.appliers import _ledger as ledger
from hooks.appliers import cuda_graphs
from torch import nn
from torch.utils.checkpoint import checkpoint

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


class Net(nn.Module):
    def __init__(self, after=lambda x: x):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Tanh())
        self.unused = nn.Linear(16, 16)
        self.after = after
        self.scale = 1.0

    def forward(self, x):
        hidden = self.after(self.body(x)) * self.scale
        return {"loss": hidden.square().mean(), "other": self.unused(hidden)}


def accumulating(call, optimizer, x):
    for half in x.chunk(2):
        call(half)["loss"].backward()
    optimizer.step()
    optimizer.zero_grad()


def clearing_late(call, optimizer, x):
    loss = call(x)["loss"]
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()


def calling_twice(call, optimizer, x):
    (call(x)["loss"] + call(x.flip(1))["loss"]).backward()
    optimizer.step()
    optimizer.zero_grad()


def train_both_ways(model, loop, steps=12, rtol=None):
    twin = copy.deepcopy(model.to(DEVICE))
    for net, call in ((model, cuda_graphs.wrap(model, model)), (twin, twin)):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(net.parameters(), 0.1, weight_decay=0.1)
        optimizer.net = net
        for optimizer.number in range(steps):
            loop(call, optimizer, torch.randn(8, 16, device=DEVICE))
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=rtol, atol=rtol)


@pytest.mark.parametrize("loop", [accumulating, clearing_late, calling_twice])
def test_graphs_leave_training_as_it_was(loop, replays):
    train_both_ways(Net(), loop)
    assert len(replays) >= 8
    assert len(set(replays)) == (2 if loop is calling_twice else 1)


def test_a_setting_that_a_schedule_moves_is_followed(replays):
    def scheduled(call, optimizer, x):
        optimizer.net.scale = 1 + optimizer.number // 6
        accumulating(call, optimizer, x)

    train_both_ways(Net(), scheduled)
    assert len(set(replays)) == 2


def test_a_layer_that_is_replaced_in_mid_training_is_the_one_that_learns(replays):
    def replacing(call, optimizer, x):
        if optimizer.number == 6:
            optimizer.net.body[0] = layer = nn.Linear(16, 16).to(DEVICE)
            optimizer.add_param_group({"params": layer.parameters()})
        accumulating(call, optimizer, x)

    train_both_ways(Net(), replacing)
    assert len(set(replays)) == 2


def test_a_hidden_state_is_carried_from_step_to_step(replays):
    def recurrent(call, optimizer, x):
        state = getattr(optimizer, "hidden", (torch.zeros(1, 16, device=DEVICE),) * 2)
        out, state = call(x, state)
        optimizer.hidden = tuple(part.detach() for part in state)
        optimizer.zero_grad()
        out.square().mean().backward()
        optimizer.step()

    with torch.backends.mkldnn.flags(enabled=False):
        train_both_ways(nn.LSTM(16, 16), recurrent)
    assert len(replays) >= 8


@needs_gpu
def test_recurrent_dropout_outlives_a_new_seed(replays):
    model = nn.LSTM(16, 16, num_layers=2, dropout=0.5).cuda()
    call = cuda_graphs.wrap(model, model)
    x = torch.randn(8, 4, 16, device=DEVICE)
    for seed in range(8):
        torch.manual_seed(seed)
        call(x)[0].sum().backward()
    assert len(replays) >= 4
    torch.manual_seed(8)
    call(x[:5])[0].sum().backward()  # an eager call, which replaces cuDNN's state
    others = [torch.zeros(2**power, device=DEVICE) for power in range(12, 22) for _ in range(8)]
    results = [call(x)[0].detach() for _ in range(2)]
    assert not torch.equal(*results)
    assert not any(other.any() for other in others)


def clip_through_masks(x):
    x, low = x.clone(), x * 0.1
    mask = x < 0
    x[mask] = low[mask]
    x[x > 0.9] = 0.9
    return x


def add_uploaded_noise(x):
    return x * torch.arange(16.0).to(x.device) + torch.randn(16).mul(0.1).to(x.device)


@pytest.mark.parametrize(
    "after", [clip_through_masks, pytest.param(add_uploaded_noise, marks=needs_gpu)]
)
def test_masks_and_uploads_inside_a_model_are_captured(after, replays):
    train_both_ways(Net(after), accumulating)
    assert len(replays) >= 8


class Counting(Net):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x / self.calls)


def hooked():
    model = Net()
    model.body.register_forward_hook(lambda _, __, out: out * 2)
    return model


def penalising(call, optimizer, x):
    loss = call(x.requires_grad_())["loss"]
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    gradient.square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize(
    ("make", "loop", "reason"),
    [
        (lambda: Net(lambda x: x / x.max().item()), accumulating, "synchronizing"),
        (lambda: Net(lambda x: x * x[x > 0].mean()), accumulating, "_Selection"),
        (Counting, accumulating, "keeps state"),
        (hooked, accumulating, "hooks"),
        (Net, penalising, "more than once"),
    ],
)
def test_what_a_graph_would_get_wrong_is_left_eager(make, loop, reason, replays):
    train_both_ways(make(), loop)
    assert not replays
    assert reason in ledger._failures["cuda-graphs"]


class Branching(nn.Module):
    def __init__(self, through=lambda block, x: block(x)):
        super().__init__()
        self.blocks = nn.ModuleList(Net() for _ in range(2))
        self.through = through

    def forward(self, x):
        for block in self.blocks:
            x = self.through(block, x if x.sum().item() > 0 else -x)["other"]
        return {"loss": x.square().mean()}


def test_the_parts_around_a_sync_are_captured(replays):
    model = Branching()
    train_both_ways(model, accumulating)
    assert len(set(replays)) == 2
    assert ledger.is_applied("cuda-graphs")
    assert not any("_compiled_call_impl" in vars(part) for part in model.modules())


def test_a_part_that_is_recomputed_stays_eager(replays):
    through = functools.partial(checkpoint, use_reentrant=False)
    train_both_ways(Branching(through), accumulating)
    assert not replays


@pytest.mark.parametrize("is_given", [False, True])
def test_a_mask_is_made_in_the_capture_only_if_it_was_in_the_warm_up(is_given, replays):
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    model = BertModel(BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)).to(DEVICE).eval()
    layer, has_mask = model.encoder.layer[0], []

    def noting(states, mask, *args, **kwargs):
        has_mask.append(mask is not None)
        return type(layer).forward(layer, states, mask, *args, **kwargs)

    layer.forward = noting
    call, ids = cuda_graphs.wrap(model, model), torch.randint(1, 50, (2, 8), device=DEVICE)
    with torch.no_grad():
        for _ in range(6):
            result = call(ids, attention_mask=torch.ones_like(ids) if is_given else None)
        assert replays
        assert set(has_mask) == {is_given}
        torch.testing.assert_close(result.last_hidden_state, model(ids).last_hidden_state)


def test_lengths_are_padded_to_a_few(replays):
    from transformers import LlamaConfig, LlamaForCausalLM

    def texts(call, optimizer, _):
        tokens = torch.randint(1, 50, (2, 17 + 7 * optimizer.number % 31), device=DEVICE)
        out = call(input_ids=tokens, attention_mask=torch.ones_like(tokens), labels=tokens)
        assert out.logits.shape[:2] == tokens.shape
        out.loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=1, attn_implementation="eager", **sizes)
    train_both_ways(LlamaForCausalLM(config), texts, steps=16, rtol=1e-4)
    assert (len(set(replays)), len(replays) > 8) == (2, True)


@torch.no_grad()
def test_a_cache_that_the_script_keeps_holds_no_padding(replays):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)).to(DEVICE)
    call = cuda_graphs.wrap(model.eval(), model)
    for length in range(3, 9):
        tokens = torch.ones(1, length, dtype=torch.long, device=DEVICE)
        assert call(tokens, attention_mask=tokens)[1].get_seq_length() == length
    assert not replays


@torch.no_grad()
def test_a_replay_leaves_earlier_outputs_alone(replays):
    model = Net().to(DEVICE).eval()
    call, inputs = cuda_graphs.wrap(model, model), torch.randn(8, 4, 16, device=DEVICE)
    torch.testing.assert_close([call(x) for x in inputs], [model(x) for x in inputs])
    assert len(replays) == 5
