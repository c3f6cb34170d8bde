"""Which ops would launch kernels on the GPU for an op that PyTorch dispatches, and with what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .log import type_name
from .storages import tensors_in

Call = dict[str, Any]

_FILLS = {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones"}
_FILLS |= {"new_full", "zero_", "scalar_tensor", "eye"}
_DRAWS = {"rand": "uniform_", "randn": "normal_", "randint": "random_", "arange": "arange"}
_RENAMED = {"relu": "clamp_min", "relu_": "clamp_min_", "hardtanh": "clamp", "hardtanh_": "clamp"}
_RENAMED |= {"index_put_": "_index_put_impl_", "_is_all_true": "all", "_is_any_true": "any"}
_RENAMED |= {"_native_batch_norm_legit": "native_batch_norm"}
# These clear their result first.
_SCATTERING = {"embedding_dense_backward", "nll_loss_backward", "nll_loss2d_backward"}
_SCATTERING |= {"max_pool2d_with_indices_backward", "_embedding_bag_backward"}
# These copy what is not contiguous among so many arguments.
_CONTIGUOUS = {"native_layer_norm": 1, "native_layer_norm_backward": 2, "_softmax": 1}
_CONTIGUOUS |= {"_log_softmax": 1, "_softmax_backward_data": 2, "_log_softmax_backward_data": 2}
_MATMULS = {"mm", "addmm", "bmm", "baddbmm", "addmm_", "baddbmm_", "_addmm_activation"}
# Those of bitsandbytes, each with the places of its two matrices.
QUANTISED_MATMULS = {
    "bitsandbytes::gemm_4bit": (0, 1),
    "bitsandbytes::int8_linear_matmul": (0, 1),
    "bitsandbytes::int8_scaled_mm": (0, 1),
    "bitsandbytes::int8_mixed_scaled_mm": (1, 2),
}
_MAX_ROWS_OF_PACKED_MATMUL = 4


def size_bytes(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _concrete(value: Any) -> str:
    if isinstance(value, (list, tuple)) and all(isinstance(v, (bool, int)) for v in value):
        return str(list(value))
    return str(value) if isinstance(value, (bool, int, float)) else ""


def call_of(name: str, args: Sequence[Any], results: Sequence[Any] = (), **more: Any) -> Call:
    """With its arguments in the profiler's four lists."""
    call: Call = {"name": name if ":" in name else f"aten::{name}", "kind": "kernel"}
    columns: list[tuple[Any, str, Any, str]] = []
    for value in args:
        if isinstance(value, torch.Tensor):
            columns.append((value.shape, type_name(value.dtype), value.stride(), ""))
        elif parts := tensors_in(value):
            columns.append(
                ([t.shape for t in parts], "TensorList", [t.stride() for t in parts], "")
            )
        else:
            kind = "" if value is None else "ScalarList" if isinstance(value, list) else "Scalar"
            columns.append(((), kind, (), _concrete(value)))
    for i, key in enumerate(("dims", "types", "strides", "values")):
        call[key] = [column[i] for column in columns]
    operands = tensors_in([*args, *results])
    call["dtype"] = type_name(operands[0].dtype) if operands else ""
    call["bytes"] = sum(map(size_bytes, operands))
    return {**call, **more}


def allows_tf32(library: str) -> bool:
    """`library` is "matmul", "conv" or "rnn"."""
    backends = torch.backends
    setting = backends.cuda.matmul if library == "matmul" else backends.cudnn
    try:
        return getattr(setting, library, setting).fp32_precision == "tf32"
    except AttributeError:  # before PyTorch 2.9
        return bool(setting.allow_tf32)


def is_channels_last(tensor: torch.Tensor) -> bool:
    return tensor.dim() in (4, 5) and tensor.stride(1) == 1 and not tensor.is_contiguous()


def _is_strided(inputs: list[torch.Tensor], result: torch.Tensor) -> bool:
    """Vector loads need operands of one type, which all lie alike and without gaps."""

    def layout(tensor: torch.Tensor) -> list[tuple[int, int]]:
        return [pair for pair in zip(tensor.shape, tensor.stride()) if pair[0] != 1]

    inputs = [tensor for tensor in inputs if tensor.dim() > 0 or tensor.is_meta]
    span = 1 + sum((size - 1) * stride for size, stride in layout(result))
    return (
        span != result.numel()
        or any(layout(tensor) != layout(result) for tensor in inputs)
        or len({tensor.dtype for tensor in inputs if tensor.dtype != torch.bool}) > 1
    )


def copy_of(source: torch.Tensor, to: torch.Tensor) -> Call:
    is_strided = _is_strided([source], to)
    if source.dtype == to.dtype and not is_strided:
        return call_of("copy_", [to, source], kind="copy", bytes=size_bytes(to))
    narrows = source.dtype == torch.float32 and to.dtype in (torch.bfloat16, torch.float16)
    return call_of("copy_", [to, source], is_strided=is_strided or not narrows)


def _made_contiguous(tensor: torch.Tensor) -> Call:
    return copy_of(tensor, torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))


def _convolution(args: Sequence[Any], result: torch.Tensor) -> Iterator[Call]:
    source, weight, bias, stride, padding, dilation, is_transposed, _, groups = args
    tf32 = allows_tf32("conv")
    if is_transposed:
        settings = [padding, None, stride, dilation, groups]
        yield call_of("cudnn_convolution_transpose", [source, weight, *settings], allows_tf32=tf32)
    elif 1 < groups == source.shape[1] and not is_channels_last(result):
        yield call_of("_conv_depthwise2d", [source, weight, None, bias, stride, padding, dilation])
        return
    else:
        settings = [padding, stride, dilation, groups]
        yield call_of("cudnn_convolution", [source, weight, *settings], allows_tf32=tf32)
    if bias is not None:
        spread = bias.view(1, -1, *[1] * (result.dim() - 2))
        yield call_of("add_", [result, spread], is_strided=True)


def _convolution_backward(args: Sequence[Any]) -> Iterator[Call]:
    gradient, wanted = args[0], args[10]
    if wanted[0] or wanted[1]:
        yield call_of("convolution_backward", args, allows_tf32=allows_tf32("conv"))
    if wanted[2]:
        yield call_of("sum", [gradient, [0, *range(2, gradient.dim())]])


def unpacked_weight(name: str, args: Sequence[Any]) -> torch.Tensor | None:
    """For more than a few rows, bitsandbytes unpacks a 4-bit weight, and calls cuBLAS."""
    if (
        name != "bitsandbytes::gemm_4bit"
        or args[0].shape[:-1].numel() <= _MAX_ROWS_OF_PACKED_MATMUL
    ):
        return None
    return args[0].new_empty(args[2])


def _quantised_matmul(name: str, args: Sequence[Any], result: torch.Tensor) -> Iterator[Call]:
    source, packed = (args[place] for place in QUANTISED_MATMULS[name])
    rows = source.new_empty(source.shape[:-1].numel(), source.shape[-1])
    if (weight := unpacked_weight(name, args)) is not None:
        yield call_of("bitsandbytes::dequantize_4bit", [packed], [weight])
        yield call_of("mm", [rows, weight.t()], allows_tf32=allows_tf32("matmul"))
    elif "int8" in name:
        yield call_of("_int_mm", [rows, packed.t()])
        if "scaled" in name:
            sums = torch.empty_like(result, dtype=torch.int32)
            yield call_of("bitsandbytes::int8_mm_dequant", [sums], [result])
    else:
        yield call_of(name, args, [result])


def _batch_norm(name: str, args: Sequence[Any]) -> Call:
    """cuDNN's takes no bf16."""
    is_backward = name.endswith("backward")
    if args[0].dtype == torch.bfloat16 or args[0].dim() < 3 or args[1 + is_backward] is None:
        return call_of(name, args)
    return call_of("cudnn_batch_norm_backward" if is_backward else "cudnn_batch_norm", args)


def calls_for(
    name: str, args: Sequence[Any], results: list[Any], *, is_pointwise: bool
) -> Iterator[Call]:
    """`args` has every argument in the schema's order, and `results` every tensor written."""
    name = _RENAMED.get(name, name)
    if "empty" in name or (results and not any(tensor.numel() for tensor in results)):
        return
    if name in _FILLS or name in _SCATTERING:
        yield call_of("fill_", results[:1])
    for tensor in args[: _CONTIGUOUS.get(name, 0)]:
        if not tensor.is_contiguous():
            yield _made_contiguous(tensor)
    if name in _FILLS:
        return
    if (draw := _DRAWS.get(name.removesuffix("_like"))) is not None:
        yield call_of(draw, results)
    elif name in ("clone", "_to_copy", "copy_"):
        yield copy_of(args[name == "copy_"], results[0])
    elif name == "convolution":
        yield from _convolution(args, results[0])
    elif name == "convolution_backward":
        yield from _convolution_backward(args)
    elif name.startswith("native_batch_norm"):
        yield _batch_norm(name, args)
    elif name == "embedding":
        yield call_of("index_select", [args[0], 0, args[1]])
    elif name in _MATMULS:
        for matrix in tensors_in(args)[-2:]:
            if 1 not in matrix.stride()[-2:] and 1 not in matrix.shape[-2:]:
                yield _made_contiguous(matrix)
        yield call_of(name, args, allows_tf32=allows_tf32("matmul"))
    elif name in QUANTISED_MATMULS:
        yield from _quantised_matmul(name, args, results[0])
    elif name == "_embedding_bag_backward":
        yield call_of("_embedding_bag_dense_backward", [*args[:2], *args[3:7]])
    elif name == "_grouped_mm":
        yield call_of(name, args[:3])
    elif name == "index":  # it reads only what it picks
        yield call_of(name, args, bytes=2 * size_bytes(results[0]), is_strided=True)
    else:
        is_strided = is_pointwise and _is_strided(tensors_in(args), results[0])
        if name == "cat":
            is_strided = not all(part.is_contiguous() for part in args[0])
        yield call_of(name, args, results, is_strided=is_strided)
