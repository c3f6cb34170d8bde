"""Jobs for measuring predictions. Each variant is one fix away from its parent."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy
import PIL.Image
import torch
from torch import Tensor, nn
from torchvision import transforms

import models

Step = Callable[[], object]


@dataclass(frozen=True)
class Options:
    batch: int
    precision: str = "fp32"
    attention: str = "eager"
    linear: str = "dense"
    feed: str = "resident"
    fused_optimizer: bool = False
    channels_last: bool = False
    compile: bool = False
    graphs: bool = False
    sync: bool = False
    empty_cache: bool = False


FIXES: dict[str, dict[str, Any]] = {
    "tf32": {"precision": "tf32"},
    "amp": {"precision": "amp"},
    "bf16": {"precision": "bf16"},
    "fp8": {"linear": "fp8"},
    "int4-weights": {"linear": "int4"},
    "sparse-2-4": {"linear": "sparse"},
    "fused-attention": {"attention": "sdpa"},
    "fused-optimizer": {"fused_optimizer": True},
    "channels-last": {"channels_last": True},
    "compile": {"compile": True},
    "cuda-graphs": {"graphs": True},
    "no-sync": {"sync": False},
    "pinned": {"feed": "pinned"},
    "prefetch": {"feed": "prefetch"},
    "workers": {"feed": "loader8"},
    "memory-pool": {"empty_cache": False},
}


@dataclass(frozen=True)
class Job:
    build: models.Builder
    base: Options
    chains: str  # chains of fixes, apart by spaces; every prefix of one is a variant

    def variants(self) -> list[str]:
        chains = [chain.split("+") for chain in self.chains.split()]
        prefixes = ["+".join(chain[: i + 1]) for chain in chains for i in range(len(chain))]
        return list(dict.fromkeys(["base", *prefixes]))

    def options(self, variant: str) -> Options:
        options = self.base
        for fix in [] if variant == "base" else variant.split("+"):
            if fix.startswith("batch-x"):
                options = replace(options, batch=options.batch * int(fix.removeprefix("batch-x")))
            else:
                options = replace(options, **FIXES[fix])
        return options


# A job whose name ends in -train runs a backward pass and AdamW.
JOBS = {
    "vit-train": Job(
        models.vision("timm:vit_small_patch16_224", train=True),
        Options(64),
        "tf32 amp+fused-attention+compile amp+fused-attention+cuda-graphs amp+batch-x2 bf16",
    ),
    "distilbert-infer": Job(
        models.distilbert,
        Options(32),
        "tf32 amp fused-attention bf16+fused-attention+compile bf16+compile",
    ),
    "mobilenet-train": Job(
        models.vision("mobilenet_v2", train=True),
        Options(64),
        "amp+channels-last+cuda-graphs channels-last fused-optimizer compile",
    ),
    "vgg-infer": Job(
        models.vision("vgg16_bn", train=False),
        Options(32, feed="pageable"),
        "pinned+prefetch pinned+bf16+channels-last+compile",
    ),
    "resnet34-infer": Job(
        models.vision("resnet34", train=False),
        Options(2),
        "amp cuda-graphs compile batch-x64+channels-last",
    ),
    "dlrm-train": Job(
        models.recommender,
        Options(4096, feed="pageable", sync=True),
        "no-sync+pinned tf32 fused-optimizer batch-x8 compile",
    ),
    "ffn-wide-infer": Job(
        models.feed_forward(3072, 8192, 4),
        Options(4096, precision="bf16"),
        "fp8 sparse-2-4",
    ),
    "ffn-decode-infer": Job(
        models.feed_forward(8192, 28672, 3),
        Options(1, precision="bf16"),
        "int4-weights batch-x16+fp8 batch-x16+int4-weights",
    ),
    "alexnet-train": Job(
        models.vision("alexnet", train=True),
        Options(128, empty_cache=True),
        "memory-pool+fused-optimizer memory-pool+amp",
    ),
    "llama-train": Job(
        models.llama,
        Options(4),
        "tf32 amp+fused-attention+fused-optimizer+compile amp+batch-x2",
    ),
    "convnext-train": Job(
        models.vision("convnext_tiny", train=True),
        Options(32),
        "tf32 amp+channels-last+compile amp+cuda-graphs",
    ),
    "t5-train": Job(models.t5, Options(16, sync=True), "tf32 amp no-sync fused-optimizer"),
    "lstm-train": Job(models.lstm, Options(64), "tf32 fused-optimizer batch-x4"),
    "generate-infer": Job(models.generation, Options(2), "bf16+fused-attention batch-x32"),
    "efficientnet-infer": Job(
        models.vision("efficientnet_b0", train=False),
        Options(16),
        "cuda-graphs compile batch-x8+bf16+channels-last",
    ),
    "squeezenet-train": Job(
        models.vision("squeezenet1_1", train=True), Options(64, feed="loader0"), "workers"
    ),
}


class Photos(torch.utils.data.Dataset):
    """Decodes and crops a JPEG for each item, as an image folder does."""

    def __init__(self) -> None:
        noise = numpy.random.default_rng(0).integers(0, 255, (40, 60, 3), "uint8")
        encoded = io.BytesIO()
        PIL.Image.fromarray(noise).resize((600, 400)).save(encoded, "JPEG")
        self.jpeg = encoded.getvalue()
        self.crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.crop(PIL.Image.open(io.BytesIO(self.jpeg))), index % 1000


def prefetcher(host: list[Tensor]) -> Callable[[], list[Tensor]]:
    """Copies the next batch on a side stream while this one is in use."""
    side = torch.cuda.Stream()
    upcoming = [t.cuda() for t in host]

    def feed() -> list[Tensor]:
        main = torch.cuda.current_stream()
        main.wait_stream(side)
        ready = upcoming[:]
        side.wait_stream(main)
        with torch.cuda.stream(side):
            upcoming[:] = [t.cuda(non_blocking=True) for t in host]
        for tensor in ready:
            tensor.record_stream(main)
        return ready

    return feed


def make_feed(batch: list[Tensor], options: Options) -> Callable[[], list[Tensor]]:
    if options.feed == "resident":
        return lambda: batch
    if options.feed.startswith("loader"):
        workers = int(options.feed.removeprefix("loader"))
        loader = torch.utils.data.DataLoader(
            Photos(), options.batch, num_workers=workers, pin_memory=True
        )
        batches = iter(loader)
        return lambda: [t.cuda(non_blocking=True) for t in next(batches)]
    pinned = options.feed != "pageable"
    host = [t.cpu().pin_memory() if pinned else t.cpu() for t in batch]
    if options.feed == "prefetch":
        return prefetcher(host)
    return lambda: [t.cuda(non_blocking=pinned) for t in host]


def convert(model: models.Model, options: Options) -> None:
    if options.precision == "tf32":
        torch.set_float32_matmul_precision("high")
    if options.precision == "bf16":
        model.module.bfloat16()
        model.batch = [t.bfloat16() if t.is_floating_point() else t for t in model.batch]
    if options.channels_last:
        layout = torch.channels_last
        model.module.to(memory_format=layout)
        model.batch = [t.to(memory_format=layout) if t.dim() == 4 else t for t in model.batch]
    swaps = {"fp8": models.Fp8Linear, "int4": models.Int4Linear, "sparse": models.sparse_linear}
    for name, part in list(model.module.named_children()):
        if options.linear in swaps and isinstance(part, nn.Linear):
            setattr(model.module, name, swaps[options.linear](part))


def captured(step: Step) -> Step:
    torch.cuda.synchronize()  # a side stream does not wait for the model to be initialised
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # the graph reads the tensors that `step` holds


def make_step(name: str, variant: str) -> Step:
    options, train = JOBS[name].options(variant), name.endswith("-train")
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = JOBS[name].build(options.batch, options.attention)
    model.module.cuda().train(train)
    convert(model, options)
    torch.cuda.reset_peak_memory_stats()  # forgets the weights as they were before converting
    if train:
        fused = options.fused_optimizer or None
        parameters = model.module.parameters()
        optimizer = torch.optim.AdamW(parameters, 1e-5, capturable=options.graphs, fused=fused)
    module = torch.compile(model.module) if options.compile else model.module
    feed = make_feed(model.batch, options)

    def step() -> object:
        autocast = options.precision == "amp"
        cast = torch.autocast("cuda", torch.bfloat16) if autocast else contextlib.nullcontext()
        with torch.set_grad_enabled(train), cast:
            result = model.run(module, *feed())
        if train:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()
        if options.empty_cache:
            torch.cuda.empty_cache()
        return result.item() if options.sync else None

    return captured(step) if options.graphs else step
