"""Makes a tensor on `meta` pass for one on the GPU, to Python."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.patches import APPLIES, Function, lasting
from . import cuda, transfers, values
from .device import device
from .log import log
from .storages import Place, fake_of, is_plain, make_fake, mapped, place_named

_Base = torch._C.TensorBase
_TO_ARGUMENTS = ("device", "dtype", "non_blocking", "copy")


def place_of(tensor: Tensor) -> Place | None:
    """None for a real tensor, and for any while the device is off."""
    fake = fake_of(tensor) if device.is_on() else None
    return None if fake is None else fake.place


def _device_of(place: Place) -> torch.device:
    if place is Place.GPU:
        return torch.device("cuda", cuda.current_device())
    return torch.device("cpu" if place is Place.HOST else "meta")


def _answer(name: str, answer: Callable[[Place], Any]) -> None:
    plain = getattr(_Base, name).__get__

    def get(tensor: Tensor) -> Any:
        place = place_of(tensor)
        return plain(tensor) if place is None else answer(place)

    setattr(Tensor, name, property(get))


def _for_fakes(name: str, method: Function) -> None:
    """`method` is also given the plain one, first."""
    plain = getattr(Tensor, name)

    def call(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if place_of(tensor) is None:
            return plain(tensor, *args, **kwargs)
        return method(plain, tensor, *args, **kwargs)

    call.__name__ = name
    setattr(Tensor, name, call)


def _to(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    first = args[0] if args else kwargs.pop("other", kwargs.get("device"))
    if isinstance(first, Tensor):
        args, first = (first.device, first.dtype, *args[1:]), first.device
    is_ours = isinstance(first, torch.device) and first.type == "meta" and first.index
    if not device.is_on() or is_ours:
        return _Base.to(tensor, *args, **kwargs)
    if first is not None and not isinstance(first, torch.dtype):
        kwargs, args = {**kwargs, **dict(zip(_TO_ARGUMENTS, args))}, ()
        wanted = place_named(first)
        if wanted is Place.GPU:
            cuda.check_device(first)
        if wanted is (place_of(tensor) or Place.HOST):
            kwargs["device"] = None
        else:
            kwargs["device"] = "cpu" if wanted is Place.HOST else torch.device("meta", int(wanted))
    with log.inside("aten::to"):
        return _Base.to(tensor, *args, **kwargs)


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    return tensor.to("cuda" if device is None else device, non_blocking=non_blocking, **kwargs)


def _type(tensor: Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if dtype is None:
        name = _Base.type(tensor)
        if (place := place_of(tensor)) in (None, Place.META):
            return name
        return name.replace("meta.", "cuda." if place is Place.GPU else "")
    if isinstance(dtype, torch.dtype):
        return tensor.to(dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    kind = getattr(torch, name.rpartition(".")[2])
    wanted = torch.get_default_dtype() if kind is Tensor else kind.dtype
    return tensor.to("cuda" if ".cuda." in name else "cpu", wanted, non_blocking)


def _set_data(tensor: Tensor, data: Tensor) -> None:
    """PyTorch lets a tensor's data move between the CPU and a GPU, but not to `meta`."""
    if (fake_of(tensor) is None) == (fake_of(data) is None):
        _Base.data.__set__(tensor, data)
        return
    with torch._C.DisableTorchFunction():
        has_gradient = tensor.is_leaf and tensor.grad is not None
        torch._C._swap_tensor_impl(tensor, data.detach().requires_grad_(tensor.requires_grad))
        if has_gradient:
            tensor.grad = torch.zeros_like(tensor)


def _can_take_data(input: Tensor, from_: Tensor) -> bool:  # Dynamo checks these names
    return is_plain(type(input)) and is_plain(type(from_))


def _on_host(tensor: Tensor) -> Tensor:
    """A real tensor, for what needs its memory."""
    if place_of(tensor) is Place.META:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    tensor = tensor.detach().cpu()
    with device.off():
        return values.real(tensor)


def _numpy(plain: Function, tensor: Tensor, *, force: bool = False) -> Any:
    if place_of(tensor) is Place.GPU and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    return plain(_on_host(tensor))


def _repr(plain: Function, tensor: Tensor, **_: Any) -> str:
    if place_of(tensor) is Place.META or tensor.numel() > 1000:
        return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)})"
    return plain(_on_host(tensor))


def _deepcopy(plain: Function, tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    if type(tensor) is not Tensor or not tensor.is_leaf:
        return plain(tensor, memo)
    if id(tensor) not in memo:
        memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    return memo[id(tensor)]


def _reduce(plain: Function, tensor: Tensor, protocol: int) -> Any:
    with device.off():
        return plain(tensor, protocol)


def _address(_plain: Function, tensor: Tensor) -> int:
    return _storage_address(tensor.untyped_storage()) + tensor.storage_offset() * tensor.itemsize


def _storage_address(storage: torch.UntypedStorage) -> int:
    """Libraries tell shared weights by it. It is past the end of any real memory."""
    fake = storage.__dict__.get("_fake")
    if fake is None or fake.place is Place.META:
        return torch._C.StorageBase.data_ptr(storage)
    return (1 << 62) + (fake.number << 38)


def _resize_storage(storage: torch.UntypedStorage, size_bytes: int) -> Any:
    """As FSDP frees its weights."""
    if (fake := storage.__dict__.get("_fake")) is not None:
        fake.values = None
        fake.resize(size_bytes)
    return torch._C.StorageBase.resize_(storage, size_bytes)


def _reading(op: str) -> Function:
    def read(plain: Function, tensor: Tensor) -> Any:
        with log.inside(op):
            return plain(tensor)

    return read


def _from_data(plain: Function) -> Function:
    """For `meta`, PyTorch would not even look at the data."""

    def make(data: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not device.is_on():
            return plain(data, *args, **kwargs)
        kwargs.update(zip(("dtype", "device"), args))
        default = getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None)
        wanted = kwargs.pop("device", None)
        wanted = default if wanted is None else wanted
        needs_gradient = kwargs.pop("requires_grad", False)
        is_pinned = kwargs.pop("pin_memory", False)
        if isinstance(data, Tensor):
            made = data.detach().clone() if plain.__name__ == "tensor" else data
            made = made.to(device=wanted, dtype=kwargs.get("dtype"))
        else:
            try:
                made = plain(data, device="cpu", **kwargs)
            except RuntimeError:  # a list of fake tensors
                made = plain(mapped(data, Tensor.item), device="cpu", **kwargs)
            made = made if wanted is None else made.to(wanted)
        if is_pinned:
            transfers.pin(made)
        return made.requires_grad_() if needs_gradient else made

    return make


def _new_tensor(_plain: Function, tensor: Tensor, data: Any, **kwargs: Any) -> Tensor:
    given = {key: value for key, value in kwargs.items() if value is not None}
    return torch.tensor(data, **{"dtype": tensor.dtype, "device": tensor.device, **given})


def _make_wrapper_subclass(*args: Any, **kwargs: Any) -> Tensor:
    """Such as a DTensor, which asks for the device of the tensor in it."""
    place = place_named(kwargs.get("device") or "cpu")
    if place is Place.HOST or not device.is_on():
        return _Base._make_wrapper_subclass(*args, **kwargs)
    made = _Base._make_wrapper_subclass(*args, **{**kwargs, "device": "meta"})
    with torch._C.DisableTorchFunction():
        make_fake(made.untyped_storage(), place)
    return made


def _grouping(plain: Function) -> Function:
    """Optimisers and clipping choose their kernels by the device in each group's key."""

    def group(*args: Any, **kwargs: Any) -> dict[Any, Any]:
        groups = plain(*args, **kwargs)
        return {(lists[0][0][0].device, key[1]): lists for key, lists in groups.items()}

    return group


def _pin_memory(tensor: Tensor, *_: Any) -> Tensor:
    return tensor if transfers.is_pinned(tensor) else transfers.pin(tensor.clone())


def install() -> None:
    _answer("device", _device_of)
    _answer("is_cuda", lambda place: place is Place.GPU)
    _answer("is_cpu", lambda place: place is Place.HOST)
    _answer("is_meta", lambda place: place is Place.META)
    methods: dict[str, Function] = {
        "get_device": lambda _, tensor: tensor.device.index if tensor.is_cuda else -1,
        "cpu": lambda _, tensor, **kwargs: tensor.to("cpu", **kwargs),
        "tolist": lambda plain, tensor: plain(_on_host(tensor)),
        "numpy": _numpy,
        "new_tensor": _new_tensor,
        "data_ptr": _address,
        "record_stream": lambda *_: None,
        "share_memory_": lambda _, tensor: tensor,
        "item": _reading("aten::item"),
        "__bool__": _reading("aten::is_nonzero"),
        "__repr__": _repr,
        "__deepcopy__": _deepcopy,
        "__reduce_ex__": _reduce,
    }
    for name, method in methods.items():
        _for_fakes(name, method)
    Tensor.to, Tensor.cuda, Tensor.type = _to, _cuda, _type
    Tensor.type_as = lambda tensor, other: tensor.to(other)
    Tensor.pin_memory, Tensor.is_pinned = (
        _pin_memory,
        lambda tensor, *_: transfers.is_pinned(tensor),
    )
    Tensor.data = property(_Base.data.__get__, _set_data)
    Tensor._make_wrapper_subclass = staticmethod(_make_wrapper_subclass)
    torch.UntypedStorage.data_ptr = _storage_address
    torch.UntypedStorage.resize_ = _resize_storage
    torch._has_compatible_shallow_copy_type = _can_take_data
    # A lazy module's weights allow only the methods in this list.
    allowed = torch.nn.parameter.UninitializedTensorMixin._allowed_methods
    allowed += [Tensor.to, Tensor.cuda, Tensor.cpu]
    lasting.add(torch._C, "_group_tensors_by_device_and_dtype", _grouping, APPLIES)
    for name in ("tensor", "as_tensor", "asarray"):
        lasting.add(torch, name, _from_data, APPLIES)
