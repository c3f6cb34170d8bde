"""CUDA's autocast. PyTorch's own leaves alone any tensor that is not really on a GPU."""

from __future__ import annotations

from typing import Any

import torch

from ..core.messages import quietly
from ..core.patches import APPLIES, lasting
from .storages import Place, fake_of, mapped, tensors_in

_KEY = torch._C.DispatchKey.AutocastCUDA
_KEYS = torch._C.DispatchKeySet(_KEY)

# PyTorch lists the ops that autocast changes. Those that are not named here run in fp32.
_IN_HALF = set(
    """_convolution convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
    conv_transpose3d cudnn_convolution cudnn_convolution_transpose prelu addmm addmv addr addbmm
    baddbmm matmul einsum mm mv bmm linalg_vecdot linear chain_matmul linalg_multi_dot lstm_cell
    gru_cell rnn_tanh_cell rnn_relu_cell _thnn_fused_lstm_cell _thnn_fused_gru_cell
    scaled_dot_product_attention _scaled_dot_product_flash_attention""".split()  # noqa: SIM905
)
_IN_WIDEST = set(
    """addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot
    scatter_add""".split()  # noqa: SIM905
)
_LEFT_ALONE = {"binary_cross_entropy", "_cudnn_rnn"}

_libraries: list[Any] = []  # a library's kernels go with it
_cached: dict[tuple[int, bool], tuple[torch.Tensor, torch.Tensor]] = {}


def _is_eligible(tensor: torch.Tensor) -> bool:
    fake = fake_of(tensor)
    is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
    return is_narrow and fake is not None and fake.place is Place.GPU


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if tensor.dtype == dtype or not _is_eligible(tensor):
        return tensor
    is_weight = tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    if not is_weight or tensor.dtype != torch.float32 or not torch.is_autocast_cache_enabled():
        return tensor.to(dtype)
    key = id(tensor), torch.is_grad_enabled()
    if key not in _cached:
        _cached[key] = tensor, tensor.to(dtype)
    return _cached[key][1]


def _kernel(op: Any, name: str) -> Any:
    takes_dtype = any(argument.name == "dtype" for argument in op._schema.arguments)

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_KEYS):
            dtype = torch.get_autocast_dtype("cuda")
            if name in _IN_WIDEST:
                types = {tensor.dtype for tensor in tensors_in(args) if _is_eligible(tensor)}
                dtype = torch.float32 if torch.float32 in types else dtype
            elif name not in _IN_HALF:
                dtype = torch.float32
            if not takes_dtype:
                args, kwargs = mapped((args, kwargs), lambda tensor: cast(tensor, dtype))
            elif _is_eligible(args[0]) and not any(isinstance(a, torch.dtype) for a in args):
                kwargs["dtype"] = kwargs.get("dtype") or dtype
            return op(*args, **kwargs)

    return run


def enter_thread() -> None:
    """A tensor on a GPU carries this key itself. PyTorch masks it outside of autocast."""
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def install() -> None:
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        name, _, overload = full_name.removeprefix("aten::").partition(".")
        if full_name.startswith("aten::") and name not in _LEFT_ALONE:
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            with quietly():
                library.impl(op, _kernel(op, name), "AutocastCUDA")
    lasting.before(torch, "clear_autocast_cache", _cached.clear, APPLIES)
