"""Small jobs that each have one well-known fault, and the same jobs with it mended.

A job is a generator that sets up, yields its step, and then restores what it changed. With no GPU
the sizes shrink, which is enough to rehearse them.
"""

import contextlib
import gc
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

Step = Callable[[], object]
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
HALF = torch.bfloat16 if ON_GPU else torch.float32


@dataclass
class Job:
    cause: str  # the id that a report should give first
    build: Callable[[bool], contextlib.AbstractContextManager[Step]]
    steps: int  # to record, and a whole number of the job's periods
    with_stack: bool


JOBS: dict[str, Job] = {}


def job(cause: str, steps: int = 3, with_stack: bool = False) -> Callable[..., None]:
    def register(build: Callable[[bool], Iterator[Step]]) -> None:
        JOBS[build.__name__] = Job(cause, contextlib.contextmanager(build), steps, with_stack)

    return register


def size(on_gpu: int) -> int:
    return on_gpu if ON_GPU else max(2, on_gpu // 64)


def perceptron(width: int, layers: int, dtype: torch.dtype = HALF) -> nn.Sequential:
    with torch.device(DEVICE):
        parts = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*parts).to(dtype)


def noise(*dims: int, dtype: torch.dtype = HALF) -> torch.Tensor:
    return torch.randn(*dims, device=DEVICE, dtype=dtype)


def training(model: nn.Module, loss: Callable[[], torch.Tensor]) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def usual_training(rows: int = 16384, width: int = 4096, layers: int = 4) -> tuple[nn.Module, Step]:
    model, batch = perceptron(size(width), layers), noise(size(rows), size(width))
    return model, training(model, lambda: model(batch).square().mean())


def every(period: int, step: Step, extra: Step | None) -> Step:
    numbers = itertools.count()

    def both() -> None:
        step()
        if next(numbers) % period == 1 and extra:
            extra()

    return both


@job("launch-blocking")
def launch_blocking(faulty: bool) -> Iterator[Step]:
    """The fault is in the environment, so measure.py gives it a process of its own."""
    yield usual_training(rows=8192, width=1024, layers=12)[1]


@job("anomaly-mode")
def anomaly_mode(faulty: bool) -> Iterator[Step]:
    with torch.autograd.set_detect_anomaly(faulty):
        yield usual_training(rows=8192, width=1024, layers=8)[1]


@job("garbage-collection", with_stack=True)
def garbage_collection(faulty: bool) -> Iterator[Step]:
    train = usual_training()[1]
    yield lambda: (train(), gc.collect() if faulty else None)


@job("checkpoint", steps=8, with_stack=True)
def checkpoint(faulty: bool) -> Iterator[Step]:
    model, train = usual_training()
    with tempfile.TemporaryDirectory() as folder:
        save = (lambda: torch.save(model.state_dict(), f"{folder}/last.pt")) if faulty else None
        yield every(4, train, save)


@job("slow-steps", steps=8)
def slow_steps(faulty: bool) -> Iterator[Step]:
    scores = torch.randn(size(1_500_000))
    yield every(4, usual_training()[1], scores.sort if faulty else None)


class SlowItems(torch.utils.data.Dataset[int]):
    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> int:
        time.sleep(0.1)
        return index


@job("input", steps=8)
def loader_bursts(faulty: bool) -> Iterator[Step]:
    train = usual_training()[1]
    batches = iter(torch.utils.data.DataLoader(SlowItems(), num_workers=2 if faulty else 12))
    yield lambda: (next(batches), train())


@job("cpu-optimizer")
def cpu_optimizer(faulty: bool) -> Iterator[Step]:
    model, train = usual_training(layers=2)
    if not faulty:
        yield train
        return
    batch = noise(size(16384), size(4096))
    pairs = [(p, p.detach().float().cpu()) for p in model.parameters()]
    optimizer = torch.optim.AdamW([master for _, master in pairs], 1e-5)

    def step() -> None:
        model.zero_grad()
        model(batch).square().mean().backward()
        for parameter, master in pairs:
            assert parameter.grad is not None
            master.grad = parameter.grad.float().cpu()
        optimizer.step()
        for parameter, master in pairs:
            parameter.data.copy_(master)

    yield step


@job("fp64")
def fp64(faulty: bool) -> Iterator[Step]:
    dtype = torch.float64 if faulty else torch.float32
    model, batch = perceptron(size(128), 6, dtype), noise(size(524288), size(128), dtype=dtype)
    yield training(model, lambda: model(batch).square().mean())


@job("misaligned")
def misaligned(faulty: bool) -> Iterator[Step]:
    words = size(50304) - (47 if faulty else 0)
    head = nn.Linear(768, words, bias=False, device=DEVICE, dtype=HALF)
    batch = noise(size(8192), 768).requires_grad_()
    targets = torch.randint(500, (len(batch),), device=DEVICE)
    yield training(head, lambda: F.cross_entropy(head(batch), targets))


@job("deterministic")
def deterministic(faulty: bool) -> Iterator[Step]:
    layers = [part for _ in range(6) for part in (nn.LayerNorm(1024), nn.SiLU())]
    model, batch = nn.Sequential(*layers).to(DEVICE, HALF), noise(size(131072), 1024)
    torch.use_deterministic_algorithms(faulty, warn_only=True)
    yield training(model, lambda: model(batch).square().mean())
    torch.use_deterministic_algorithms(False)


@job("duplicate-indices")
def duplicate_indices(faulty: bool) -> Iterator[Step]:
    table = nn.Embedding(12, 128, device=DEVICE)
    picks = torch.randint(12, (size(400_000),), device=DEVICE)
    yield training(table, lambda: (table.weight[picks] if faulty else table(picks)).square().mean())


@job("unfused-attention")
def math_attention(faulty: bool) -> Iterator[Step]:
    queries = noise(4, 16, size(2048), 64)

    def step() -> None:
        with sdpa_kernel(SDPBackend.MATH) if faulty else contextlib.nullcontext():
            for _ in range(4):
                F.scaled_dot_product_attention(queries, queries, queries)

    yield step


@job("channels-first")
def depthwise_nchw(faulty: bool) -> Iterator[Step]:
    layout = torch.contiguous_format if faulty else torch.channels_last
    layers = [
        part
        for _ in range(4)
        for part in (nn.Conv2d(384, 384, 5, padding=2, groups=384), nn.Conv2d(384, 384, 1))
    ]
    model = nn.Sequential(*layers).to(DEVICE, HALF).to(memory_format=layout)
    batch = noise(size(128), 384, 28, 28).contiguous(memory_format=layout)
    yield training(model, lambda: model(batch).square().mean())


@job("needless-bias")
def needless_bias(faulty: bool) -> Iterator[Step]:
    layers = [
        part
        for _ in range(4)
        for part in (nn.Conv2d(64, 64, 3, padding=1, bias=faulty), nn.BatchNorm2d(64), nn.ReLU())
    ]
    model = nn.Sequential(*layers).to(DEVICE, HALF).to(memory_format=torch.channels_last)
    batch = noise(size(256), 64, 56, 56).contiguous(memory_format=torch.channels_last)
    yield training(model, lambda: model(batch).square().mean())


@job("zeroed-gradients")
def zeroed_gradients(faulty: bool) -> Iterator[Step]:
    model, batch = perceptron(size(12288), 4), noise(size(256), size(12288))
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad(set_to_none=not faulty)
        model(batch).square().mean().backward()
        optimizer.step()

    yield step


@job("sync")
def reads_each_layer(faulty: bool) -> Iterator[Step]:
    model, batch = perceptron(size(2048), 32), noise(size(8192), size(2048))

    def step() -> None:
        hidden = batch
        for layer in model:
            hidden = layer(hidden)
            corner = hidden[0, 0]
            if faulty:
                corner.item()

    with torch.no_grad():
        yield step


NEW_SIZES = itertools.count()


@job("replanning")
def cudnn_benchmark(faulty: bool) -> Iterator[Step]:
    model = nn.Sequential(nn.Conv2d(64, 128, 3), nn.ReLU(), nn.Conv2d(128, 64, 3)).to(DEVICE, HALF)

    def loss() -> torch.Tensor:
        rows, columns = divmod(next(NEW_SIZES), 8)
        return model(noise(size(32), 64, 96 + rows, 96 + columns)).square().mean()

    torch.backends.cudnn.benchmark = faulty
    yield training(model, loss)
    torch.backends.cudnn.benchmark = False


@job("recompiling")
def recompiles(faulty: bool) -> Iterator[Step]:
    torch.compiler.reset()
    model = torch.compile(perceptron(size(4096), 3), backend="aot_eager", dynamic=not faulty)
    with torch.no_grad(), torch._dynamo.config.patch(recompile_limit=100):
        yield lambda: model(noise(size(16384) + 8 * next(NEW_SIZES), size(4096)))


@job("empty-cache")
def empty_cache(faulty: bool) -> Iterator[Step]:
    train = usual_training()[1]
    yield lambda: (train(), torch.cuda.empty_cache() if faulty else None)


@job("allocator-retries")
def allocator_retries(faulty: bool) -> Iterator[Step]:
    """With 4 GiB left, the cached blocks never fit the next step's, which are a little larger."""
    mib = size(1 << 20)
    spare = torch.cuda.mem_get_info()[0] - 4096 * mib if ON_GPU else 1
    ballast = torch.empty(spare, dtype=torch.uint8, device=DEVICE)
    configure = torch._C._accelerator_setAllocatorSettings
    configure(f"expandable_segments:{not faulty}")
    block_mib = itertools.count(64, 2)

    def step() -> None:
        block = next(block_mib)
        for tensor in [noise(block * mib // 2) for _ in range(3400 // block)]:
            tensor.sin_().cos_()

    yield step
    configure("expandable_segments:False")
    del ballast
