"""torchvision's transforms, in both versions, for a whole batch with the same distribution.

Each reads its settings at once, draws, and adds a step to the batch's recipe.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from . import pixels
from .dice import Dice, Uniform
from .functions import image_of, with_channels_first
from .recipe import Draws, Recipe
from .values import Arrays, Each, Images, Tensors, Unbatchable

TRIES = 10  # for a box that fits, as in torchvision

Batched = Callable[[Any, Any, Dice], Each]
_BY_NAME: dict[str, Batched] = {}
ROUNDING: set[Batched] = set()  # those that may round a pixel to the level beside PIL's


def batched_for(kind: type) -> Batched | None:
    is_torchvisions = kind.__module__.startswith("torchvision.transforms.")
    return _BY_NAME.get(kind.__name__) if is_torchvisions else None


def _transform(*names: str, rounds: bool = False) -> Callable[[Batched], Batched]:
    def register(batched: Batched) -> Batched:
        _BY_NAME.update(dict.fromkeys(names, batched))
        ROUNDING.update([batched] if rounds else [])
        return batched

    return register


def _first_version() -> Any:
    from torchvision.transforms import transforms

    return transforms


def _require(step: Any, is_met: Any) -> None:
    if not is_met:
        raise Unbatchable(f"{type(step).__name__} has settings or input that only it can handle")


def _then(step: Any, images: Any, act: Any, *settings: Any, draws: Draws | None = None) -> Any:
    _require(step, type(images) in (Images, Tensors) and len(images.recipe.shape) == 3)
    return type(images)(images.recipe.then(act, *settings, draws=draws))


def _frozen(setting: Any) -> Any:
    setting = setting.tolist() if hasattr(setting, "tolist") else setting
    return tuple(setting) if isinstance(setting, list) else setting


def _between(bounds: Any, shares: np.ndarray) -> np.ndarray:
    return bounds[0] + (bounds[1] - bounds[0]) * shares


def _smooths(step: Any, images: Any) -> bool:
    is_bilinear = getattr(step.interpolation, "value", step.interpolation) in ("bilinear", 2)
    return is_bilinear and (type(images) is Images or step.antialias is True)


def _bytes_of(step: Any, images: Any) -> Recipe:
    _require(step, type(images) is Images or (type(images) is Arrays and images.ndim in (2, 3)))
    return images.recipe if type(images) is Images else with_channels_first(images)


@_transform("ToTensor")
def _to_tensor(step: Any, images: Any, _: Dice) -> Each:
    recipe = _bytes_of(step, images)
    is_bytes = recipe.dtype == torch.uint8
    return Tensors(recipe.then(pixels.to_unit, torch.get_default_dtype()) if is_bytes else recipe)


@_transform("PILToTensor", "ToImage")
def _to_bytes(step: Any, images: Any, _: Dice) -> Each:
    return Tensors(_bytes_of(step, images))


@_transform("ToDtype", "ConvertImageDtype")
def _to_dtype(step: Any, images: Any, _: Dice) -> Each:
    _require(step, type(images) is Tensors and images.dtype == torch.uint8)
    _require(step, getattr(step, "scale", True) and step.dtype in (torch.float32, torch.float64))
    return _then(step, images, pixels.to_unit, step.dtype)


@_transform("ToPILImage")
def _to_image(step: Any, images: Any, _: Dice) -> Each:
    if type(images) is Tensors:
        _require(step, images.dtype == torch.uint8)
        images = images.numpy().transpose(1, 2, 0) if images.ndim == 3 else images.numpy()
    return image_of(images[..., 0] if images.shape[2:] == (1,) else images, step.mode)


@_transform("Normalize")
def _normalise(step: Any, images: Any, _: Dice) -> Each:
    moments = (tuple(np.ravel(_frozen(x)).tolist()) for x in (step.mean, step.std))
    _require(step, type(images) is Tensors and images.dtype.is_floating_point)
    _require(step, images.recipe.steps or not step.inplace)  # or it may write to the dataset
    return _then(step, images, pixels.normalise, *moments)


@_transform("Resize", rounds=True)
def _resize(step: Any, images: Any, _: Dice) -> Each:
    _require(step, _smooths(step, images))
    module = _first_version()
    settings = _frozen(step.size), module.InterpolationMode.BILINEAR, step.max_size, True
    return _then(step, images, module.F.resize, *settings)


@_transform("CenterCrop")
def _centre_crop(step: Any, images: Any, _: Dice) -> Each:
    return _then(step, images, _first_version().F.center_crop, _frozen(step.size))


def _pad(images: torch.Tensor, padding: Any, fill: int, mode: str) -> torch.Tensor:
    return _first_version().F.pad(images, np.ravel(padding).tolist(), fill, mode)


@_transform("Pad")
def _padded(step: Any, images: Any, _: Dice, padding: Any = None) -> Each:
    _require(step, type(step.fill) in (int, float))
    return _then(step, images, _pad, _frozen(padding or step.padding), step.fill, step.padding_mode)


@_transform("Grayscale", rounds=True)
def _grey(step: Any, images: Any, _: Dice) -> Each:
    _require(step, type(images) is Images)
    return _then(step, images, pixels.grey, step.num_output_channels)


def _sometimes(step: Any, images: Any, dice: Dice, change: Callable[[Any], Any]) -> Each:
    is_taken = dice.roll(
        lambda: [torch.rand(1).item() < step.p], lambda uniform: uniform(1) < step.p
    )
    before = images.recipe
    with dice.only_where(is_taken):
        changed = change(type(images)(before._replace(steps=(), draws=())))
    after = changed.recipe
    _require(step, type(changed) is type(images) and after[1:3] == before[1:3])
    draws = np.concatenate([is_taken, *after.draws], 1)
    return _then(step, images, pixels.maybe, after.steps, draws=draws)


@_transform("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(step: Any, images: Any, dice: Dice) -> Each:
    axis = 3 if "Horizontal" in type(step).__name__ else 2
    return _sometimes(step, images, dice, lambda x: _then(step, x, torch.flip, (axis,)))


@_transform("RandomGrayscale", rounds=True)
def _random_grey(step: Any, images: Any, dice: Dice) -> Each:
    _require(step, type(images) is Images)
    channels = images.recipe.shape[0]
    return _sometimes(step, images, dice, lambda x: _then(step, x, pixels.grey, channels))


@_transform("RandomApply", rounds=True)
def _random_apply(step: Any, images: Any, dice: Dice) -> Each:
    def change(changed: Any) -> Any:
        for inner in step.transforms:
            batched: Any = batched_for(type(inner))
            _require(inner, batched and not getattr(inner, "_forward_hooks", None))
            changed = batched(inner, changed, dice)
        return changed

    _require(step, type(images) is Images)  # whose source stays the same from step to step
    return _sometimes(step, images, dice, change)


def _blank(images: Any) -> torch.Tensor:
    return torch.empty(images.recipe.shape, device="meta")


@_transform("RandomCrop")
def _crop(step: Any, images: Any, dice: Dice) -> Each:
    _require(step, not step.pad_if_needed)
    if padding := step.padding:
        if ".v2." in type(step).__module__:  # which keeps it as left, right, top and bottom
            padding = [padding[side] for side in (0, 2, 1, 3)]
        images = _padded(step, images, dice, padding)  # type: ignore[call-arg]
    size = _frozen(step.size)
    choices = np.subtract(images.recipe.shape[1:], size) + 1
    corners = dice.roll(
        lambda: _first_version().RandomCrop.get_params(_blank(images), size)[:2],
        lambda uniform: np.floor(uniform(2) * choices),
    )
    return _then(step, images, pixels.crop, size, draws=corners)


def _boxes(step: Any, size: Any, uniform: Uniform, *, is_erased: bool) -> tuple[Draws, Any]:
    """For each image, the first of its tries that fits, and whether any did."""
    areas = math.prod(size) * _between(step.scale, uniform(TRIES))
    ratios = np.exp(_between(np.log(step.ratio), uniform(TRIES)))
    sides = np.sqrt([areas / ratios, areas * ratios][:: -1 if is_erased else 1]).round()
    sides = sides.transpose(1, 2, 0)
    fits = (sides < size if is_erased else (sides > 0) & (sides <= size)).all(2)
    sides = sides[np.arange(len(sides)), fits.argmax(1)]
    corners = np.floor(uniform(2) * (size - sides + 1))
    return np.concatenate([corners, sides], 1), fits.any(1, keepdims=True)


@_transform("RandomResizedCrop", rounds=True)
def _resized_crop(step: Any, images: Any, dice: Dice) -> Each:
    _require(step, _smooths(step, images))
    height, width = size = np.array(images.recipe.shape[1:])

    def for_many(uniform: Uniform) -> Draws:
        boxes, fits = _boxes(step, size, uniform, is_erased=False)
        central = np.minimum(size, np.round([width / min(step.ratio), height * max(step.ratio)]))
        return np.where(fits, boxes, [*(size - central) // 2, *central])

    get_params = _first_version().RandomResizedCrop.get_params
    boxes = dice.roll(lambda: get_params(_blank(images), step.scale, step.ratio), for_many)
    return _then(step, images, pixels.resized_crop, _frozen(step.size), draws=boxes)


@_transform("RandomErasing")
def _erase(step: Any, images: Any, dice: Dice) -> Each:
    values = np.ravel(step.value).tolist()
    _require(step, type(images) is Tensors and len(values) == 1 and type(values[0]) in (int, float))
    _require(step, images.recipe.steps or not step.inplace)
    size = np.array(images.shape[1:])

    def for_one() -> Any:
        blank = _blank(images)
        *box, fill = _first_version().RandomErasing.get_params(
            blank, step.scale, step.ratio, values
        )
        return [0] * 4 if fill is blank else box

    def change(changed: Any) -> Any:
        boxes = dice.roll(for_one, lambda u: np.multiply(*_boxes(step, size, u, is_erased=True)))
        return _then(step, changed, pixels.erase, values[0], draws=boxes)

    return _sometimes(step, images, dice, change)


@_transform("ColorJitter", rounds=True)
def _jitter(step: Any, images: Any, dice: Dice) -> Each:
    _require(step, type(images) is Images)
    ranges, neutrals = (step.brightness, step.contrast, step.saturation, step.hue), (1, 1, 1, 0)

    def for_one() -> Any:
        order, *amounts = _first_version().ColorJitter.get_params(*ranges)
        return [*order.tolist(), *(n if x is None else x for x, n in zip(amounts, neutrals))]

    def for_many(uniform: Uniform) -> Draws:
        bounds = np.transpose([given or (n, n) for given, n in zip(ranges, neutrals)])
        return np.concatenate([uniform(4).argsort(1), _between(bounds, uniform(4))], 1)

    draws = dice.roll(for_one, for_many)
    return _then(step, images, pixels.jitter, step.hue is not None, draws=draws)


def _warped(step: Any, images: Any, draws: Draws) -> Each:
    """The draws are an angle, two shifts, a scale and two shears, as for torchvision's `affine`."""
    is_nearest = getattr(step.interpolation, "value", step.interpolation) in ("nearest", 0)
    _require(step, type(images) is Images and is_nearest and type(step.fill) is int)
    _require(step, step.center is None and not getattr(step, "expand", False))
    angle, shear_x, shear_y = np.radians(draws[:, [0, 4, 5]]).T
    a, c = np.cos(angle - shear_y) / np.cos(shear_y), np.sin(angle - shear_y) / np.cos(shear_y)
    b, d = -a * np.tan(shear_x) - np.sin(angle), -c * np.tan(shear_x) + np.cos(angle)
    inverse = np.moveaxis([[d, -b], [-c, a]] / draws[:, 3], 2, 0)
    centre = np.divide(images.size, 2)[:, None]
    shifts = centre - inverse @ (centre + draws[:, 1:3, None])
    matrices = np.concatenate([inverse, shifts], 2).reshape(-1, 6)
    return _then(step, images, pixels.warp, step.fill, draws=matrices)


@_transform("RandomRotation", rounds=True)
def _rotate(step: Any, images: Any, dice: Dice) -> Each:
    angles = dice.roll(
        lambda: [_first_version().RandomRotation.get_params(step.degrees)],
        lambda uniform: _between(step.degrees, uniform(1)),
    )
    return _warped(step, images, angles * [-1, 0, 0, 0, 0, 0] + [0, 0, 0, 1, 0, 0])


@_transform("RandomAffine", rounds=True)
def _affine(step: Any, images: Any, dice: Dice) -> Each:
    _require(step, type(images) is Images)

    def for_one() -> Any:
        ranges = step.degrees, step.translate, step.scale, step.shear
        angle, shifts, scale, shears = _first_version().RandomAffine.get_params(
            *ranges, images.size
        )
        return [angle, *shifts, scale, *shears]

    def for_many(uniform: Uniform) -> Draws:
        x, y = np.multiply(step.translate or 0, images.size)
        shears = [*(step.shear or ()), 0, 0, 0, 0]
        bounds = step.degrees, (-x, x), (-y, y), step.scale or (1, 1), shears[:2], shears[2:4]
        draws = _between(np.transpose(bounds), uniform(6))
        draws[:, 1:3] = draws[:, 1:3].round()
        return draws

    return _warped(step, images, dice.roll(for_one, for_many))
