"""Allocator events and crashes, from real PyTorch on the CPU."""

import json

import pytest
from jobs import PYTHON, recording, report, run, run_script

# The CPU has no such limit, so a hook counts the live results, and fails as CUDA's allocator does.
FULL_CARD = """
import sys
from torch.multiprocessing.reductions import StorageWeakRef
def block():
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
model = torch.nn.Sequential(*(block() for _ in range(12)))
live = []
def allocate(module, given, result):
    live[:] = [(ref, size) for ref, size in live if not ref.expired()]
    if sum(size for _, size in live) + result.nbytes > 34 * 2**20:
        raise torch.OutOfMemoryError(
            "out of memory. Tried to allocate 4.00 MiB. GPU 0 has a total capacity of 42.00 MiB")
    live.append((StorageWeakRef(result.untyped_storage()), result.nbytes))
for part in model.modules():
    if not list(part.children()):
        part.register_forward_hook(allocate)
optimizer = torch.optim.AdamW(model.parameters())
parts = int(sys.argv[1])
for step in range(int(sys.argv[2])):
    for part in torch.randn(16, 128, 64).chunk(parts):
        model(part).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_the_allocators_events_are_told_apart_and_traced_to_their_line(tmp_path):
    script = """
model = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 512))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def forward():
    return model(torch.randn(64, 512))
for step in range(30):
    forward().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
    run_script(tmp_path, script, "--memory", "--stop")
    memory = report(tmp_path)["memory"]
    assert memory["basis"] == "allocator"
    assert memory["at_peak"]["gradients_mib"] == pytest.approx(8, rel=0.01)
    kept = max(point["activations_mib"] for point in memory["curve"])
    assert 1 <= kept < 2  # two results of 0.5 MiB, and a gradient of one
    assert memory["largest"][0]["each_mib"] == 4


def test_a_job_that_dies_is_explained_and_runs_with_each_change_offered(tmp_path):
    def job(*flags, parts=1, output="out"):
        words = *flags, "--", PYTHON, "job.py", parts, 2
        return run(tmp_path, *words, script=FULL_CARD, output=output)

    done = job("--json")
    crash = json.loads(done.stdout)["out_of_memory"]
    assert (done.returncode, crash["phase"], crash["capacity_mib"]) == (1, "forward", 42)
    assert crash["held"]["weights_mib"] == pytest.approx(1.51, rel=0.01)
    assert crash["held"]["activations_mib"] == pytest.approx(34, rel=0.1)
    assert "job.py(" in crash["source"]
    assert [remedy["id"] for remedy in crash["remedies"]][:2] == [
        "grad-accumulation=4",
        "checkpointing",
    ]
    assert job(parts=4, output="parts").returncode == 0
    assert job("--apply", "checkpointing", output="again").returncode == 0


@pytest.mark.parametrize("place", ["model.layers[1].mlp", "lm_head"])
def test_a_language_model_needs_room_for_logits_that_it_never_reached(tmp_path, place):
    script = f"""
from transformers import LlamaConfig, LlamaForCausalLM
model = LlamaForCausalLM(LlamaConfig(vocab_size=2**15, hidden_size=8, intermediate_size=16,
                                     num_hidden_layers=4, num_attention_heads=1))
def fail(*_):
    raise torch.OutOfMemoryError("Tried to allocate 1.00 KiB; a total capacity of 64.00 MiB")
model.{place}.register_forward_hook(fail)
optimizer = torch.optim.AdamW(model.parameters())
model(tokens := torch.ones(8, 32, dtype=torch.long), labels=tokens)
"""
    done = run(tmp_path, "--json", "--", PYTHON, "job.py", script=script)
    crash = json.loads(done.stdout)["out_of_memory"]
    # Three tensors of 32 MiB, beside 2 MiB of weights with their gradients and moments.
    assert crash["needed_mib"] == pytest.approx(96 + 8, rel=0.03)
    assert [remedy["id"] for remedy in crash["remedies"]] == ["grad-accumulation=2"]
    assert (
        "transformers/models/llama/modeling_llama.py" in recording(tmp_path)["outOfMemory"]["files"]
    )
