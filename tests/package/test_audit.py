"""Audits leave no trace in the job, and a fix that fails one falls back aloud."""

import random
import re
import sys
import threading
import types

import numpy as np
import pytest
import torch
from devices import DEVICE
from hooks.appliers import _progress
from hooks.appliers._applier import ModelApplier
from hooks.appliers._table import ORDER
from hooks.audit import schedule
from hooks.core import state
from torch import nn
from torch.utils.checkpoint import checkpoint

CALLS = 0


@pytest.fixture
def faulty(monkeypatch):
    """Makes a fix out of a function of the call and its argument."""

    def make(run):
        class Faulty(ModelApplier):
            FIX, lines = "faulty", ""

            def run(self, call, x):
                return run(call, x)

        module = types.SimpleNamespace(APPLIER=Faulty, __spec__=None)
        monkeypatch.setitem(sys.modules, "hooks.appliers.faulty", module)
        monkeypatch.setitem(ORDER, "faulty", ORDER["channels-last"])
        return "faulty"

    return make


def train(model, steps=20, loss_of=lambda out: out.square().mean()):
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), 0.1)
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(model(torch.randn(16, 8, device=DEVICE) + step / 10)).backward()
        optimizer.step()
    return model.state_dict()


class Busy(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
        self.generator, self.kept = np.random.default_rng(0), []
        self[0].register_full_backward_hook(lambda _, __, sent: self.kept.append(sent[0].sum()))

    def forward(self, x):
        global CALLS
        CALLS += 1
        print("called")
        self.kept.append(x.mul_(2).detach().mean())
        return super().forward(x) * (random.random() + self.generator.random())


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_an_audit_has_no_side_effect(apply, faulty, capsys):
    def job():
        global CALLS
        CALLS = 0
        random.seed(0)
        weights = train(model := Busy())
        return weights, model.kept, CALLS, capsys.readouterr().out.count("called"), torch.rand(1)

    apply.compare(faulty(lambda call, x: call(x)), job, rtol=0, atol=0)
    assert apply.holds("faulty")


@pytest.mark.parametrize(
    ("run", "evidence"),
    [
        (lambda call, x: 1.1 * call(x), r"the \w+ is off by 10%"),
        (lambda call, x: (y := call(x)) + (y - y.detach()), r"the gradient is off by 100%"),
        (lambda call, x: call(x).double(), r"the output is not as it is without the fix"),
        (lambda call, x: (call(x), call(x))[0], r"BatchNorm1d\.\w+|running_\w+|num_batches"),
        (lambda call, x: call(x.T), r"RuntimeError: .*mat1 and mat2"),
    ],
)
def test_a_wrong_fix_is_never_in_force(run, evidence, apply, faulty):
    apply.compare(faulty(run), lambda: train(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))))
    assert re.search(
        f"going on without faulty for Sequential, from step 1: ({evidence})", apply.said
    )


def test_a_fix_that_goes_wrong_late_is_caught_at_the_next_audit(apply, faulty):
    apply(faulty(lambda call, x: call(x) * (1 + (x.mean() > 1.45))))
    train(nn.Sequential(nn.Linear(8, 1), nn.Tanh()), steps=30)
    assert "going on without faulty for Sequential, from step 18: " in apply.said


def test_a_call_that_a_fix_breaks_between_audits_is_made_without_it(apply, faulty):
    def run(call, x):
        assert _progress.step() != 10, "out of luck"
        return call(x)

    apply.compare(faulty(run), lambda: train(nn.Linear(8, 1), loss_of=lambda out: out.sin().mean()))
    assert "from step 10: AssertionError: out of luck" in apply.said


def failing_at_the_end_of_step_10(call, x):
    output = call(x)
    assert _progress.step() != 10, "out of luck"
    return output


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_call_that_is_made_again_writes_only_once(apply, faulty):
    class Late(Busy):
        def forward(self, x):
            if CALLS == 9 and not self.notes["has_warmed_up"]:  # a branch that no audit has seen
                self.notes["has_warmed_up"] = True
                self[1].running_var.mul_(3)
                x = x + 1
            return super().forward(x.clone())

    def job():
        global CALLS
        CALLS = 0
        random.seed(0)
        model = Late()
        model.register_forward_hook(lambda *_: setattr(model, "notes", dict(model.notes)))
        model.notes = {"has_warmed_up": False}
        return train(model), model.kept, CALLS, torch.rand(1)

    apply.compare(faulty(failing_at_the_end_of_step_10), job, rtol=0, atol=0)
    assert "from step 10: AssertionError: out of luck" in apply.said


def test_a_call_that_has_written_to_a_weight_is_not_made_again(apply, faulty):
    class Decaying(nn.Linear):
        def forward(self, x):
            self.weight.data.mul_(0.9)
            return super().forward(x)

    apply(faulty(failing_at_the_end_of_step_10))
    with pytest.raises(AssertionError, match="out of luck"):
        train(Decaying(8, 1))
    assert "a call failed under it, and cannot be repeated, as it writes to" in apply.said


def test_the_jobs_own_exception_is_raised_once(apply, faulty):
    class Catcher(nn.Linear):
        def forward(self, x):
            caught.append(x)
            if len(caught) == 7:
                raise StopIteration
            return x

    caught, model = [], Catcher(1, 1)
    apply(faulty(lambda call, x: call(x)))
    assert len(list(map(model, torch.ones(9, 1)))) + 1 == len(caught) == 7


def test_no_audit_touches_weights_or_generators_beside_another_thread(apply, faulty):
    is_done = threading.Event()

    def wait():
        is_done.wait()

    def job():
        return train(nn.Sequential(nn.Linear(8, 8), nn.Dropout()), steps=5), torch.rand(1)

    (thread := threading.Thread(target=wait)).start()
    try:
        apply.compare(faulty(lambda call, x: 1.1 * call(x)), job, rtol=0, atol=0)
    finally:
        is_done.set()
        thread.join()
    assert "runs beside another of the job's threads" in apply.said


def test_a_call_that_cannot_be_repeated_goes_without_fixes(apply, tmp_path):
    class Logging(nn.Linear):
        def forward(self, x):
            with (tmp_path / "log").open("a") as file:
                file.write("x")
            return super().forward(x)

    apply.compare("amp", lambda: train(Logging(8, 1), steps=5), rtol=0, atol=0)
    assert (tmp_path / "log").read_text() == "x" * 10
    assert "an audit cannot repeat a call that writes a file" in apply.said


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_script_may_checkpoint_the_model_or_a_part_of_it(reentrant, apply):
    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x).relu(), use_reentrant=reentrant)

    def job():
        model = Net(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)).to(DEVICE)
        for _ in range(4):
            x = torch.randn(2, 3, 8, 8, device=DEVICE, requires_grad=True)
            checkpoint(model, x, use_reentrant=reentrant).sum().backward()
        return [weight.grad for weight in model.parameters()]

    apply.compare("channels-last", job, rtol=0.01, atol=0.05)
    assert apply.holds("channels-last")


def test_rounding_is_judged_against_the_present_loss(apply):
    class Kelvin(nn.Linear):
        def forward(self, x):
            return 288 + 10 * super().forward(x)

    def job():
        model = Kelvin(4, 1, device=DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 5e-4)
        for x in torch.randn(120, 256, 4, device=DEVICE):
            optimizer.zero_grad()
            (loss := (model(x) - 288 - 6 * x.sum(1, keepdim=True)).square().mean()).backward()
            optimizer.step()
        return loss

    apply.compare("amp", job, rtol=0, atol=1e-3)
    assert re.search(r"without amp for Kelvin, from step [2-5]\d: its rounding decides", apply.said)


def test_audits_grow_rare_return_with_each_epoch_and_keep_to_their_budget(apply):
    def audited(calls):
        found = []
        for _ in range(calls):
            if plan.is_due():
                with plan.auditing():
                    found.append(plan.calls)
        return found

    plan = schedule.Schedule()
    assert audited(100) == [1, 2, 3, 5, 8, 12, 18, 27, 41, 62, 93]
    schedule.begin_epoch()
    assert audited(10) == [101]
    state.audit_s = 1e6
    assert audited(1000) == []
    plan.hurry()
    assert audited(10) == [1111]


def test_a_call_goes_on_while_another_thread_is_importing_dynamo(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._dynamo.utils", types.ModuleType("half imported"))
    assert state.compilations() == 0
