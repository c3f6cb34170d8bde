"""The hooks, in real PyTorch on the CPU, through the command that the package installs."""

import json
import subprocess

import pytest
from jobs import JOBS, PYTHON, calls_in, recording, report, run, run_script

TRAIN = """
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range({steps}):
    for _ in range(4):  # accumulation: one step is four calls of the model
        (loss := model(x).square().mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
print("loss", loss.item())
"""


def test_a_training_loop_is_recorded_and_its_result_is_unchanged(tmp_path):
    done = run_script(tmp_path, "torch.backends.cudnn.enabled = False" + TRAIN.format(steps=70))
    assert done.stderr.count("in this job") == done.stderr.count("cuDNN is off") == 1
    alone = subprocess.run([PYTHON, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith(alone.stdout)
    assert "Warning" not in done.stderr
    assert calls_in(tmp_path, "Optimizer.zero_grad") == 1


def test_an_inference_loop_is_found_and_stopped_and_its_model_still_saves(tmp_path):
    script = """
import pickle
for step in range(100_000):
    with torch.profiler.record_function("turn"): pass
    torch.nn.MSELoss()(model(x), x[:, :1])
    assert b"ridgeline" not in pickle.dumps(model)
    time.sleep(0.005)
print("not stopped")
"""
    done = run_script(tmp_path, script, "--stop")
    assert (done.returncode, "not stopped" in done.stdout) == (0, False)
    assert calls_in(tmp_path, "turn") == 1


def test_a_job_too_short_to_record_is_told_so(tmp_path):
    done = run_script(tmp_path, TRAIN.format(steps=4))
    assert (done.returncode, "ended after 4 steps" in done.stderr) == (0, True)


def test_torchrun_gives_a_file_for_each_rank_and_names_the_slow_one(tmp_path):
    join = """
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(model)
class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            time.sleep(0.1 * torch.distributed.get_rank())
            yield x
batches = iter(torch.utils.data.DataLoader(Samples()))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(60):
    model(next(batches)).square().mean().backward()
    optimizer.step()
"""
    launch = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    leave = "torch.distributed.destroy_process_group()"
    script = join + leave
    done = run(
        tmp_path, "--", "env", "GLOO_SOCKET_IFNAME=lo", *launch, *loopback, "job.py", script=script
    )
    assert done.returncode == 0, done.stderr
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        "live",
        "rank0.json.gz",
        "rank1.json.gz",
    ]
    assert "Rank 1 holds up the rest (input)" in done.stdout
    result = report(tmp_path)
    assert result["stragglers"][0]["step_ms"] < result["step"]["real_ms"] / 2


@pytest.mark.parametrize("script", ["trainer.py", "lightning_module.py"])
def test_frameworks(tmp_path, script):
    assert run(tmp_path, "--", PYTHON, JOBS / script, 60).returncode == 0
    assert calls_in(tmp_path, "enumerate(DataLoader)") == 1


def test_generate_has_a_step_for_each_token(tmp_path):
    script = """
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=24, vocab_size=99))
model.generate(torch.ones(1, 4, dtype=torch.long), min_new_tokens=70, max_new_tokens=70)
"""
    done = run_script(tmp_path, script, "--json")
    assert json.loads(done.stdout)["step"]["count"] == 3


@pytest.mark.slow
def test_a_second_generate_gives_a_prefill_step(tmp_path):
    script = """
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=24, vocab_size=99))
for _ in range(1000):
    model.generate(torch.ones(2, 5, dtype=torch.long), min_new_tokens=30, max_new_tokens=30)
"""
    step = json.loads(run_script(tmp_path, script, "--json", "--stop").stdout)["step"]
    kinds = {kind["name"]: (kind["count"], kind["tokens"]) for kind in step["kinds"]}
    assert kinds == {"prefill": (1, 10), "decode": (3, 2)}
    assert (
        step["kind"],
        step["measured"],
        recording(tmp_path)["ridgeline"]["decodes_per_prompt"],
    ) == (
        "decode",
        True,
        29,
    )


# Only the native class is stood in for: a graph needs a GPU.
EMPTY_GRAPHS = """
import inspect
for name in ("capture_begin", "capture_end", "replay"):  # emptied, underneath our patches
    real = inspect.unwrap(getattr(torch.cuda.CUDAGraph, name))
    real.__code__ = (lambda *_, **__: None).__code__.replace(co_freevars=real.__code__.co_freevars)
graphs = [torch._C._CUDAGraph.__new__(torch.cuda.CUDAGraph) for _ in range(2)]
"""
GRAPHS = f"""{EMPTY_GRAPHS}
for graph, rows in zip(graphs, (3, 5)):
    graph.capture_begin()
    torch.mm(torch.ones(rows, 8), torch.ones(8, 8))
    graph.capture_end()
for _ in range(60):
    graphs[1].replay()
    time.sleep(0.001)
"""


def test_the_capture_of_each_replayed_graph_is_recorded(tmp_path):
    done = run_script(tmp_path, GRAPHS, "--graphs")
    assert done.returncode == 0, done.stderr
    events = recording(tmp_path)["traceEvents"]
    products = [e["args"]["Input Dims"] for e in events if e["name"] == "aten::mm"]
    assert products == [[[5, 8], [8, 8]]]
    assert calls_in(tmp_path, "graph replay") == 1
    assert calls_in(tmp_path, "graph capture") == 0


ROLLS_OUT = f"""{EMPTY_GRAPHS}
def with_graph(trace, _):
    return lambda *inputs: graphs[0].replay() or trace(*inputs)

policy = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(policy.parameters())
act = torch.compile(lambda x: policy(x), backend=with_graph)
for _ in range(200):
    act(torch.ones(2))
    time.sleep(0.002)
for _ in range(200):
    policy(torch.ones(2)).sum().backward()
    optimizer.step()
"""


def test_a_compiled_rollout_is_not_taken_for_the_steps(tmp_path):
    done = run_script(tmp_path, ROLLS_OUT)
    assert done.returncode == 0, done.stderr
    assert any("Optimizer.step" in event["name"] for event in recording(tmp_path)["traceEvents"])
