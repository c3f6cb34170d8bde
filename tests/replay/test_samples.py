"""PyTorch's own samples of each op and module, forward and backward.

The CPU takes a slice of them. A GPU takes all, which is best spread over many processes.
"""

import itertools
import warnings

import pytest
import torch
from comparing import DEVICE, outcome_of
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

PARTS = 32 if DEVICE == "cuda" else 1
STRIDE = 1 if DEVICE == "cuda" else 3
SAMPLES = 4 if DEVICE == "cuda" else 2
ROUNDS = 7  # two to learn the ops, three to capture them, and two from the graph and the plan

# Their results hold whatever was in memory.
UNSET = ("empty", "new_empty", "resize")
# These read a tensor's memory above the dispatcher. On a GPU that takes a copy, which settles what
# is owed, but nothing shows such a read to the engine on the CPU.
READ_ON_HOST = ("nn.CTCLoss", "nn.functional.ctc_loss") if DEVICE == "cpu" else ()


def fresh(tensor):
    """At a new address."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def with_gradients(function, inputs, weights=()):
    args, kwargs = tree_map_only(torch.Tensor, fresh, inputs)
    results = function(*args, **kwargs)

    def differentiable(values):
        tensors = (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))
        return [tensor for tensor in tensors if tensor.requires_grad]

    outputs, sources = differentiable(results), differentiable([args, kwargs, list(weights)])
    if not outputs or not sources:
        return results, args
    for source in sources:
        source.grad = None
    torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
    return results, args, [source.grad for source in sources]


def op_jobs(info):
    if info.name.startswith(UNSET) or not info.supports_dtype(torch.float32, DEVICE):
        return
    has_gradient = info.supports_autograd and torch.float32 in info.supported_backward_dtypes(
        DEVICE
    )
    for sample in info.sample_inputs(DEVICE, torch.float32, requires_grad=has_gradient):
        inputs = (sample.input, *sample.args), sample.kwargs
        yield lambda inputs=inputs: with_gradients(info.op, inputs)


def module_jobs(info):
    samples = info.module_inputs_func(
        info, device=DEVICE, dtype=torch.float32, requires_grad=True, training=True
    )
    for sample in samples:
        if sample.forward_input is None:
            continue
        made = sample.constructor_input
        module = info.module_cls(*made.args, **made.kwargs).to(DEVICE)
        inputs = sample.forward_input.args, sample.forward_input.kwargs
        yield lambda module=module, inputs=inputs: with_gradients(
            module, inputs, module.parameters()
        )


def repeatable_outcome(engine, job):
    """None if the job fails eagerly, or does not repeat itself, as with atomic additions."""
    with engine.paused():
        try:
            first, *others = (outcome_of(engine, job) for _ in range(ROUNDS))
        except Exception:
            return None
    return first if all(other == first for other in others) else None


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize(
    ("infos", "jobs_of"), [(op_db, op_jobs), (module_db, module_jobs)], ids=["ops", "modules"]
)
def test_samples_are_replayed_bit_for_bit(engine, infos, jobs_of, part):
    warnings.simplefilter("ignore")
    replayed_before, different = engine.tally().replayed, []
    for info in infos[::STRIDE][part::PARTS]:
        if info.name in READ_ON_HOST:
            continue
        with engine.paused():
            jobs = list(itertools.islice(jobs_of(info), SAMPLES))
        for job in jobs:
            expected = repeatable_outcome(engine, job)
            if expected and any(outcome_of(engine, job) != expected for _ in range(ROUNDS)):
                different.append(info.name)
    assert different == []
    assert engine.tally().replayed > replayed_before
