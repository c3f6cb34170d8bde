"""Each engine's own parsing and checking of a launch line, on a GPU that is only described.

Each function imports its engine, and returns its version and a check that raises where the engine
would refuse to start.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import typing_extensions
import yaml

# The major compute capability, and the memory in GiB.
GPUS = {"A100-SXM-80": (8, 80), "H100-SXM": (9, 80), "B200": (10, 179)}


@dataclass
class Launch:
    words: list[str]
    variables: dict[str, str]
    case: dict[str, Any]
    model: Path

    @property
    def config(self) -> dict[str, Any]:
        return json.loads((self.model / "config.json").read_text())

    def describe_gpu(self) -> Any:
        major, gib = GPUS[self.case["gpu"]]
        gpu = types.SimpleNamespace(
            name=f"NVIDIA {self.case['gpu']}",
            major=major,
            minor=0,
            total_memory=gib << 30,
            multi_processor_count=132,
        )
        answers = {
            "get_device_properties": gpu,
            "get_device_capability": (major, 0),
            "get_device_name": gpu.name,
            "device_count": 8,
            "current_device": 0,
        }
        for name, answer in answers.items():
            mock.patch.object(torch.cuda, name, return_value=answer).start()
        return gpu


Check = Callable[[Launch], None]


def torchrun(launch: Launch) -> list[str]:
    """Returns the arguments that torchrun would give each rank."""
    from torch.distributed import run

    args = run.parse_args(launch.words[1:])
    config, _, _ = run.config_from_args(args)
    assert config.max_nodes * config.nproc_per_node == launch.case["gpus"]
    assert config.max_nodes == 1 or {"--node-rank", "--master-addr"} <= set(launch.words)
    os.environ.update(WORLD_SIZE=str(launch.case["gpus"]), RANK="0")
    return args.training_script_args


def vllm() -> tuple[str, Check]:
    os.environ["VLLM_CACHE_ROOT"] = os.path.abspath("cache")
    for kernels in (
        "_C_stable_libtorch",
        "vllm_flash_attn._vllm_fa2_C",
        "vllm_flash_attn._vllm_fa3_C",
    ):
        sys.modules[f"vllm.{kernels}"] = types.ModuleType(kernels)
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    # Only now, since on CUDA its modules call their kernels as they are imported.
    current_platform.__class__ = NonNvmlCudaPlatform
    torch.ops._C = mock.MagicMock()
    current_platform.device_count = lambda: 8
    # It would look at a model's class in a new interpreter, which has no GPU described to it.
    registry._run_in_subprocess = lambda function: function()
    command, parser = ServeSubcommand(), FlexibleArgumentParser()
    command.subparser_init(parser.add_subparsers(dest="subparser"))

    def check(launch: Launch) -> None:
        launch.describe_gpu()
        NonNvmlCudaPlatform.get_device_capability.cache_clear()
        args = parser.parse_args([*launch.words[1:], "--skip-tokenizer-init"])
        command.validate(args)
        args.model = args.model_tag
        AsyncEngineArgs.from_cli_args(args).create_engine_config(headless=args.headless)

    return metadata.version("vllm"), check


def sglang() -> tuple[str, Check]:
    from sglang.srt.layers import quantization
    from sglang.srt.runtime_context import override_platform
    from sglang.srt.server_args import prepare_server_args

    # It lists this method only if it finds a GPU as it is imported.
    quantization.QUANTIZATION_METHODS["mxfp4"] = quantization.Mxfp4Config

    def check(launch: Launch) -> None:
        gpu = launch.describe_gpu()
        with override_platform(
            is_cuda=True,
            is_sm90=gpu.major == 9,
            is_hopper_with_cuda_12_3=gpu.major == 9,
            has_flashinfer=True,
            device_sm=10 * gpu.major,
            device_capability=(gpu.major, 0),
        ):
            args = prepare_server_args([*launch.words[2:], "--device", "cuda"])
            args.resolve_once()
            args.check_server_args()

    return metadata.version("sglang"), check


def megatron_model_flags(config: dict[str, Any]) -> list[str]:
    flags = f"""--num-layers {config["num_hidden_layers"]} --hidden-size {config["hidden_size"]}
        --ffn-hidden-size {config["intermediate_size"]} --kv-channels {config["head_dim"]}
        --num-attention-heads {config["num_attention_heads"]} --group-query-attention
        --num-query-groups {config["num_key_value_heads"]} --swiglu --disable-bias-linear
        --max-position-embeddings {config["max_position_embeddings"]} --normalization RMSNorm
        --position-embedding-type rope --untie-embeddings-and-output-weights --mock-data
        --tokenizer-type NullTokenizer --vocab-size {config["vocab_size"]}
        --train-iters 10 --lr 1e-4 --no-rope-fusion"""
    if experts := config.get("num_experts", config.get("num_local_experts")):
        flags += f" --num-experts {experts} --moe-ffn-hidden-size {config['moe_intermediate_size']}"
    return flags.split()


def megatron() -> tuple[str, Check]:
    vars(typing).setdefault("override", typing_extensions.override)  # new in Python 3.12
    from megatron.core import utils
    from megatron.training import argument_utils, arguments

    # Transformer Engine needs a GPU to be imported. It is taken to be a recent one.
    utils.get_te_version = lambda: utils.PkgVersion("2.12.0")

    def check(launch: Launch) -> None:
        launch.describe_gpu()
        _placeholder, *flags = torchrun(launch)
        sys.argv = ["pretrain_gpt.py", *megatron_model_flags(launch.config), *flags]
        args = arguments.parse_args()
        arguments.validate_args(args)
        argument_utils.core_transformer_config_from_args(args)
        assert args.data_parallel_size == launch.case["replicas"]

    return metadata.version("megatron-core"), check


def torchtitan() -> tuple[str, Check]:
    from torch.distributed.pipelining.schedules import get_schedule_class
    from torchtitan.config import ConfigManager
    from torchtitan.distributed import ParallelDims

    Path("CONFIG").write_text('[model]\nname = "llama3"\n')

    def check(launch: Launch) -> None:
        job = ConfigManager().parse_args(torchrun(launch))
        split, training = job.parallelism, job.training
        dims = ParallelDims(
            dp_replicate=split.data_parallel_replicate_degree,
            dp_shard=split.data_parallel_shard_degree,
            cp=split.context_parallel_degree,
            tp=split.tensor_parallel_degree,
            pp=split.pipeline_parallel_degree,
            ep=split.expert_parallel_degree,
            etp=split.expert_tensor_parallel_degree,
            world_size=launch.case["gpus"],
        )
        get_schedule_class(split.pipeline_parallel_schedule)
        # Its trainer asserts these as it starts.
        assert training.seq_len % dims.seq_len_divisor == 0
        at_once = training.local_batch_size * dims.dp_replicate * dims.dp_shard
        assert training.global_batch_size % at_once == 0

    return metadata.version("torchtitan"), check


def nanotron() -> tuple[str, Check]:
    for kernels in "", ".flash_attn_interface", ".layers.rotary", ".ops.triton.layer_norm":
        sys.modules["flash_attn" + kernels] = mock.MagicMock(
            __spec__=mock.Mock(), __version__="2.8"
        )
    import nanotron
    from nanotron import config

    def check(launch: Launch) -> None:
        assert torchrun(launch) == ["--config-file", launch.case["launch_file"]]
        given = yaml.safe_load(launch.case["launch_file_text"])
        split = config.get_config_from_dict(given["parallelism"], config.ParallelismArgs)
        config.get_config_from_dict({"train_steps": 1, **given["tokens"]}, config.TokensArgs)
        assert given["optimizer"].keys() <= config.OptimizerArgs.__dataclass_fields__.keys()
        config.utils_config.cast_str_to_torch_dtype(given["model"]["dtype"])
        assert split.dp * split.tp * split.pp * split.context_parallel_size == launch.case["gpus"]
        assert type(split.pp_engine).__name__ == "OneForwardOneBackwardPipelineEngine"

    return nanotron.__version__, check


def fsdp() -> tuple[str, Check]:
    def check(launch: Launch) -> None:
        assert torchrun(launch) == []

    return torch.__version__, check


def deepspeed() -> tuple[str, Check]:
    from deepspeed.runtime.config import DeepSpeedConfig

    def check(launch: Launch) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("--deepspeed")  # as Transformers' Trainer has it
        path = Path(parser.parse_args(torchrun(launch)).deepspeed)
        path.write_text(launch.case["launch_file_text"])
        ranks = types.SimpleNamespace(get_data_parallel_world_size=lambda: launch.case["gpus"])
        with mock.patch("deepspeed.comm.get_rank", return_value=0):
            config = DeepSpeedConfig(str(path), mpu=ranks)
        assert config.zero_optimization_stage == launch.case["zero"]

    return metadata.version("deepspeed"), check


ENGINES = {
    engine.__name__: engine
    for engine in (vllm, sglang, megatron, torchtitan, nanotron, fsdp, deepspeed)
}
