"""Under `run` a job does what it does alone. Each script checks that itself."""

import subprocess

import pytest
from jobs import PYTHON, calls_in, report, run, run_script, torch_release

TRAIN = """
def train(model, steps, after=lambda step: None, call=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(steps):
        (call or model)(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        after(step)
"""


def test_the_jobs_own_profiler_wins_even_in_the_middle_of_ours(tmp_path):
    script = """
products = []
def profile_once(step):
    if torch.autograd._profiler_enabled() and not products:
        with torch.profiler.profile() as own:
            model(x)
        products.append(sum(event.name == "aten::addmm" for event in own.events()))
train(model, 70, profile_once)
assert products == [2]
"""
    assert "profiler of its own" in run_script(tmp_path, TRAIN + script).stderr


def test_a_profiler_that_waits_on_its_schedule_is_not_disturbed(tmp_path):
    script = """
traces = []
plan = torch.profiler.schedule(wait=10, warmup=2, active=3)
with torch.profiler.profile(schedule=plan, on_trace_ready=traces.append) as own:
    train(model, 60, lambda _: own.step())
assert len(traces) == 4
"""
    assert "profiler of its own" in run_script(tmp_path, TRAIN + script).stderr
    result = report(tmp_path)
    assert result["step"]["timed"] > 20 and result["warnings"][0]["id"] == "own-profiler"


def test_stop_ends_a_job_that_cannot_be_recorded_even_if_it_catches_that(tmp_path):
    script = """
torch.profiler.profile()
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for step in range(1000):
    print("step", step)
    try:
        model(x).sum().backward()
        optimizer.step()
    except BaseException:
        pass
"""
    done = run(tmp_path, "--stop", "--", PYTHON, "job.py", script=script)
    assert (done.returncode, done.stdout) == (1, "step 0\nstep 1\n")
    assert "so the job is ended: the job is running a profiler of its own" in done.stderr


def test_a_forked_child_ends_as_it_would_alone_during_and_after_the_profile(tmp_path):
    script = """
import ctypes, gc, os, signal, sys
forked = []
def fork(step):
    if step == 69 or (torch.autograd._profiler_enabled() and not forked):
        forked.append(step)
        gc.freeze()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            ctypes.CDLL(None).printf(b"buffered ")
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
train(model, 70, fork)
"""
    assert run_script(tmp_path, TRAIN + script).stdout.startswith("buffered buffered ")
    assert calls_in(tmp_path, "Optimizer.step") == 1


def test_a_pool_of_threads_is_recorded_from_one_of_them(tmp_path):
    script = """
from concurrent.futures import ThreadPoolExecutor
def answer(_):
    time.sleep(0.001)
    with torch.no_grad():
        return model(x).sum().item()
with ThreadPoolExecutor(4) as pool:
    while True:
        assert len(set(pool.map(answer, range(100)))) == 1
"""
    run_script(tmp_path, script, "--stop")
    assert report(tmp_path)["step"]["measured"]


def test_whole_graphs_stay_compiled_and_may_branch(tmp_path):
    script = """
runs = []
def backend(graph, _):
    return lambda *inputs: (runs.append(1), graph(*inputs))[1]
def gated(x):
    return torch.cond(x.mean() > 0, lambda h: h.tanh(), lambda h: h.sin(), (model(x),))
if torch.__version__.startswith("2.4."):  # which has no backward pass for cond
    def gated(x):
        return model(x) * torch.cond(x.mean() > 0, lambda h: h.tanh(), lambda h: h.sin(), (x,))
train(model, 50, call=torch.compile(gated, backend=backend, fullgraph=True))
assert len(runs) == 50
assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
"""
    run_script(tmp_path, TRAIN + script, "--tensors")
    assert calls_in(tmp_path, "Optimizer.step") == 1


def test_steps_are_found_under_a_compiled_optimizer(tmp_path):
    script = """
optimizer = torch.optim.Adam(model.parameters())
update = torch.compile(lambda: optimizer.step(), backend="eager")
for step in range(60):
    for _ in range(2):
        with torch.profiler.record_function("part"): pass
        model(x).sum().backward()
    update()
"""
    run_script(tmp_path, script)
    assert calls_in(tmp_path, "part") == 2


WHOLE_STEP = """
optimizer = torch.optim.Adam(model.parameters())
def step(x):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
WHOLE_GRAPH = """
weights = {name: weight.detach() for name, weight in model.named_parameters()}
def loss(weights, x):
    return torch.func.functional_call(model, weights, x).square().mean()
def step(x):
    for name, gradient in torch.func.grad(loss)(weights, x).items():
        weights[name].sub_(0.05 * gradient)
"""


@pytest.mark.parametrize(
    ("step", "eager_steps", "is_whole"),
    [(WHOLE_STEP, 0, False), (WHOLE_STEP, 3, False), (WHOLE_GRAPH, 0, True)],
    ids=["from the start", "after a warm-up", "as one graph"],
)
def test_a_step_that_is_one_compiled_function_is_recorded(tmp_path, step, eager_steps, is_whole):
    if is_whole and torch_release() < (2, 5):
        pytest.skip("this PyTorch cannot compile functional_call")
    script = f"""
prepare = torch.compile(lambda x: x * 2, backend="eager")
batches = [prepare(x) for _ in range(80)]
compiled = torch.compile(step, backend="aot_eager", fullgraph={is_whole})
graphs = []
for number, batch in enumerate(batches):
    with torch.profiler.record_function("turn"):
        pass
    (step if number < {eager_steps} else compiled)(batch)
    graphs.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
assert graphs[5] == graphs[-1]
"""
    run_script(tmp_path, step + script)
    assert calls_in(tmp_path, "turn") == 1


def test_an_audit_is_no_part_of_a_step(tmp_path):
    script = """
from _ridgeline_hooks.core import state
twin = torch.optim.SGD(model.parameters(), 0)
def audit(step):
    with state.dry_run():
        model(x).sum().backward()
        twin.step()
    state.audit_s += 100
    clock.append(100)
clock, plain = [], time.perf_counter
time.perf_counter = lambda: plain() + sum(clock)
train(model, 70, audit)
"""
    run_script(tmp_path, TRAIN + script)
    step = report(tmp_path)["step"]
    assert (step["backward_passes"], step["updates"]) == (1, 1)
    assert step["real_ms"] < 10_000  # by the job's clock, each audit took 100 s


def test_an_update_of_each_group_in_turn_is_one_step(tmp_path):
    script = """
optimizer = torch.optim.AdamW([{"params": [weight]} for weight in model.parameters()])
groups = optimizer.param_groups
for step in range(60):
    with torch.profiler.record_function("turn"):
        model(x).sum().backward()
    for group in groups:  # as DeepSpeed's ZeRO does
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups
"""
    run_script(tmp_path, script)
    assert calls_in(tmp_path, "turn") == 1


def test_a_model_may_override_the_methods_by_which_it_is_read(tmp_path):
    script = """
class Listing(nn.Linear):
    def parameters(self):
        return [self.weight, self.bias]
class Sealed(nn.Linear):
    def named_modules(self, *_, **__):
        raise NotImplementedError
sealed = Sealed(8, 8)
print(sealed(x).shape == sealed(x).shape)
train(listing := Listing(8, 8), 30)
copy.deepcopy(listing)(x)
"""
    done = run_script(tmp_path, TRAIN + script, "--apply", "auto")
    assert (done.returncode, done.stdout.split()[0]) == (0, "True"), done.stderr
    assert done.stderr.count("is left alone") == done.stderr.count("Sealed is left alone") == 1


def test_a_copy_runs_its_own_weights_and_a_saved_model_needs_nothing_of_ours(tmp_path):
    script = """
import contextlib
from safetensors.torch import save_file
WEIGHTS_ONLY = hasattr(torch.serialization, "safe_globals")
recurrent = nn.LSTM(8, 8)
normed = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
convolution = nn.Conv2d(2, 2, 2)
train(recurrent, 5, call=lambda x: recurrent(x)[0])
train(normed, 5)
train(convolution, 5, call=lambda x: convolution(x.view(1, 2, 4, 4)))
for original in recurrent, normed:
    twin = copy.deepcopy(original)
    for weight in twin.parameters():
        weight.data.fill_(0.5)
    assert not torch.allclose(twin(x)[0], original(x)[0])
torch.save(recurrent, "model.pt")
torch.save(convolution, "plain.pt")
with torch.serialization.safe_globals([nn.Conv2d]) if WEIGHTS_ONLY else contextlib.nullcontext():
    torch.load("plain.pt", weights_only=WEIGHTS_ONLY)
save_file(convolution.state_dict(), "weights.safetensors")
for strict in (True, False):
    torch.export.export(convolution, (x.view(1, 2, 4, 4),), strict=strict)
"""
    run_script(tmp_path, TRAIN + script, "--apply", "amp,channels-last")
    load = "import torch; torch.load('model.pt', weights_only=False)(torch.ones(1, 8))"
    subprocess.run([PYTHON, "-E", "-c", load], cwd=tmp_path, check=True)


def test_amp_stands_down_for_an_lstm_on_a_cpu_with_no_bf16(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    script = """
recurrent = nn.LSTM(8, 8)
expected = recurrent.forward(x)[0]
assert torch.allclose(recurrent(x)[0], expected, atol=0.02)
"""
    run_script(tmp_path, TRAIN + script, "--apply", "amp")


def test_bf16_leaves_the_weights_as_the_script_has_them(tmp_path):
    script = """
model.eval().requires_grad_(False)
seen, weights = [], copy.deepcopy(model.state_dict())
model[0].register_forward_hook(lambda _, __, out: seen.append(out.dtype))
before = model(x)
assert (seen, before.dtype) == ([torch.bfloat16], torch.float32)
assert all(torch.equal(weights[name], now) for name, now in model.state_dict().items())
model.load_state_dict({name: 2 * weight for name, weight in weights.items()})
assert not torch.allclose(model(x), before)
"""
    run_script(tmp_path, script, "--apply", "bf16")


def test_ranks_audit_at_their_own_times_and_end_with_the_same_weights(tmp_path):
    script = """
import torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
layers = nn.Sequential(nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.Conv2d(4, 1, 2))
model = nn.parallel.DistributedDataParallel(layers)
x = torch.randn(4, 2, 4, 4) + rank
def hook_one_rank(step):
    if rank == 1 and step == 9:
        layers[0].register_forward_hook(lambda *_: None)
train(model, 14, hook_one_rank)
weights = nn.utils.parameters_to_vector(model.parameters()).detach()
with open(f"weights{rank}", "w") as file:
    print(weights.tolist(), file=file)
time.sleep(0.5)  # Gloo's threads abort a process that exits before they have let go of a tensor
dist.destroy_process_group()
"""
    launch = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "job.py"]
    words = ["--apply", "channels-last", "--", "env", "GLOO_SOCKET_IFNAME=lo", *launch]
    done = run(tmp_path, *words, script=TRAIN + script)
    assert (done.returncode, done.stderr.count("applied channels-last")) == (0, 2), done.stderr
    assert "without channels-last" not in done.stderr
    assert (tmp_path / "weights0").read_text() == (tmp_path / "weights1").read_text()
