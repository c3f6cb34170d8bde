"""`verify` and `tune --patch` on a GPU's own kernels, precisions and graphs."""

import pytest
import torch
from repositories import commit, edited, git, ridgeline, warm_python

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Its products are large enough for the GPU to limit it.
TRAINS = """\
import torch
from torch import nn

model = nn.Sequential(
    nn.Linear(4096, 4096), nn.LayerNorm(4096), nn.ReLU(), nn.Dropout(0.1), nn.Linear(4096, 16)
).cuda()
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-5)
for step in range(10**6):
    x = torch.randn(8192, 4096, device="cuda")
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), x[:, :16].argmax(1))
    loss.backward()
    optimizer.step()
"""
GRAPHS = "for step", 'model.compile(backend="cudagraphs")\nfor step'


@pytest.fixture(scope="module")
def python():
    with warm_python() as words:
        yield words


def test_verify_passes_graphs_and_catches_a_fault_behind_them(tmp_path, python):
    commit(tmp_path, {"job.py": TRAINS})
    words = "verify", "--steps=20", "--no-timing", "--", *python, "job.py"
    for changes, code in ((GRAPHS, 0), ((*GRAPHS, "lr=1e-5", "lr=2e-5"), 1)):
        (tmp_path / "job.py").write_text(edited(TRAINS, *changes))
        answer = ridgeline(tmp_path, *words)
        assert (answer[0], answer[1].get("lines_not_run")) == (code, []), answer


MASKS = """\
import torch

class Masks(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x * torch.bernoulli(torch.full_like(x, 0.5)))

model = Masks(16, 1).cuda()
for x in torch.randn(5, 8, 16, device="cuda"): model(x)
"""


def test_compiled_graphs_draw_the_masks_that_eager_code_does(tmp_path, python):
    commit(tmp_path, {"job.py": MASKS})
    graphs = "for x", 'model.compile(mode="reduce-overhead")\nfor x'
    (tmp_path / "job.py").write_text(edited(MASKS, *graphs))
    answer = ridgeline(tmp_path, "verify", "--no-timing", "--", *python, "job.py")
    assert answer[0] == 0, answer


def test_a_patch_of_mixed_precision_pays_and_passes(tmp_path, python):
    commit(tmp_path, {"job.py": TRAINS})
    others = "compile,cuda-graphs,tf32,bf16,pad-matrices"
    flags = "--mixed", "--patch=speed.patch", "--budget=30", "--trials=2", "--skip", others
    code, result = ridgeline(tmp_path, "tune", *flags, "--", *python, "job.py")
    assert code == 0, result
    patch = result["patch"]
    assert [edit["id"] for edit in patch["edits"]] == ["amp"], patch
    assert (patch["results"]["precision"], patch["gpu"]) == ("bf16", torch.cuda.get_device_name())
    git(tmp_path, "apply", "speed.patch")
