"""Graphs of compiled code. On a CPU, a stand-in for the graph works on the captured addresses."""

import ctypes

import pytest
import torch
import torch.nn.functional as F
from comparing import bits, needs_gpu
from hooks.replay.captures import Captures
from hooks.replay.compiled import CompiledGraphs
from torch import nn


def at_same_address(tensor):
    """It is no user of the tensor's storage, as a graph is none."""
    memory = (ctypes.c_float * len(tensor)).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=torch.float32)


class OnAddresses:
    def __init__(self, function):
        self._function, self.launches = function, 0
        self.captures = Captures(self._record, (), lambda: True)

    def __call__(self, *inputs):
        with torch.no_grad():
            return self.captures.launch(self._note, list(inputs), 0) or self._function(*inputs)

    def _note(self, inputs):
        outputs = self._function(*inputs)
        self._noted = [list(map(at_same_address, tensors)) for tensors in (inputs, outputs)]
        return outputs

    def _record(self, work):
        work()
        inputs, outputs = self._noted

        def launch():
            self.launches += 1
            for place, value in zip(outputs, self._function(*inputs), strict=True):
                place.copy_(value)

        return launch


@pytest.mark.parametrize("outputs", [1, 9])
@pytest.mark.parametrize("kept_for", [0, 1, 2, 100])
@pytest.mark.parametrize("keep", [torch.Tensor.detach, torch.Tensor.untyped_storage])
def test_what_the_job_holds_is_never_overwritten(outputs, kept_for, keep):
    weight = nn.Parameter(torch.ones(4))
    function = OnAddresses(lambda w, x: [w * x + place for place in range(outputs)])
    held = {}
    for step in range(40):
        held[step] = list(map(keep, function(weight, torch.full([4], float(step)))))
        for made_at, values in held.items():
            tensors = [torch.empty(0).set_(value) for value in values]
            assert [tensor[0].item() for tensor in tensors] == [*range(made_at, made_at + outputs)]
        del tensors, values
        held.pop(step - kept_for, None)
    assert function.launches > 25 or (kept_for, outputs) == (100, 9)


def test_outputs_share_with_inputs_and_each_other_as_the_functions_do():
    def function(w, x):
        twice = w * x
        return w, w[1:], twice, twice, twice[2:]

    weight, graphed = nn.Parameter(torch.arange(4.0)), OnAddresses(function)
    for step in range(8):
        same, rest, first, second, part = graphed(weight, torch.full([4], float(step)))
        assert same is weight
        assert rest.data_ptr() == weight[1:].data_ptr()
        assert first is second
        assert part.data_ptr() == first[2:].data_ptr()
        assert part.tolist() == [2 * step, 3 * step]
        del first, second, part
    assert graphed.launches == 6


def test_a_block_that_serves_many_layers_has_a_graph_for_each():
    weights = [nn.Parameter(torch.full([4], float(layer))) for layer in range(6)]
    block = OnAddresses(lambda w, x: [w + x])
    for step in range(10):
        x = torch.full([4], float(step))
        for weight in weights:
            (x,) = block(weight, x)
        assert x[0] == step + 15
    assert (block.captures.count, block.launches) == (6, 6 * 8)


@pytest.fixture
def graphs(engine):
    graphs = CompiledGraphs(engine, lambda: None)
    yield graphs
    graphs.stop()
    torch.compiler.reset()


def launched_share(graphs, job):
    """Checks that the job ends bit for bit as its compiled code does alone."""

    def outcome(is_paused):
        graphs.is_paused = is_paused
        torch.manual_seed(0)
        return bits(job())

    outcome(is_paused=True)  # in which kernels are tuned, and sizes become dynamic
    expected = outcome(is_paused=True)
    assert outcome(is_paused=False) == expected
    print(graphs.summary())
    return graphs.launches / graphs.calls


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.Flatten(), nn.Dropout())
        self.shifts = nn.ParameterList(torch.zeros(48) for _ in range(2))
        self.head = nn.Linear(48, 4)

    def forward(self, x):
        return self.head(self.stem(x) + (self.shifts[0] + self.shifts[1]))


def plain(model, x, _kept):
    model.zero_grad()
    model(x).square().mean().backward()


def keeps_outputs(model, x, kept):
    model.zero_grad()
    output = model(x)
    output.square().mean().backward()
    kept += output.detach(), model.head.bias.grad


def accumulates(model, x, _kept):
    model.zero_grad(set_to_none=False)
    for part in (x, -x):
        model(part).square().mean().backward()


def calls_twice(model, x, kept):
    model.zero_grad()
    loss = (model(x) - model(x.flip(0))).square().mean()
    loss.backward()
    with torch.inference_mode():
        kept.append(model(x))


@needs_gpu
@pytest.mark.parametrize("sizes", [(16,), (16, 16, 10)])
@pytest.mark.parametrize("habit", [plain, keeps_outputs, accumulates, calls_twice])
def test_compiled_training_keeps_every_bit(graphs, habit, sizes):
    def job():
        model, kept = Net().cuda(), []
        model.compile()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(90):
            habit(model, torch.randn(sizes[step % len(sizes)], 4, 8, device="cuda"), kept)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
        return model.state_dict(), kept, torch.rand(3, device="cuda")

    assert launched_share(graphs, job) > 0.6


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_drops_out_the_same_weights(graphs, dtype):
    attend = torch.compile(lambda x: F.scaled_dot_product_attention(x, x, x + 1, dropout_p=0.5))

    def job():
        x = torch.randn(1, 2, 16, 32, device="cuda", dtype=dtype, requires_grad=True)
        return [torch.autograd.grad(attend(x).square().sum(), x) for _ in range(30)]

    assert launched_share(graphs, job) > 0.6 or dtype == torch.float32


@needs_gpu
def test_a_custom_op_is_called_each_time(graphs):
    calls = []

    @torch.library.custom_op("ridgeline_tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(1)
        return x + len(calls)

    counted.register_fake(torch.empty_like)
    function = torch.compile(lambda x: counted(x * 2) * 3)
    assert [function(torch.zeros(1).cuda()).item() for _ in range(9)] == [*range(3, 30, 3)]


@needs_gpu
def test_a_function_that_waits_for_the_gpu_is_left_as_it_is(graphs):
    function = torch.compile(lambda x: torch.linalg.inv(x + 1) * 2)
    matrices = torch.randn(9, 3, 3, device="cuda")
    assert launched_share(graphs, lambda: [function(matrix) for matrix in matrices]) == 0


@needs_gpu
def test_graphs_end_when_another_stream_is_given_their_memory(graphs):
    function = torch.compile(lambda x: x.sin() + 1)
    for _ in range(4):
        function(torch.ones(4, device="cuda"))
    function(torch.ones(4, device="cuda")).record_stream(torch.cuda.Stream())
    assert "another stream" in graphs.stopped
