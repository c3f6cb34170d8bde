"""Works on a batch of images at once, each with draws of its own. Bytes are rounded as by PIL."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .recipe import Step, apply_steps


def _each(column: Tensor) -> Tensor:
    return column.reshape(-1, 1, 1, 1)


def _count_to(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def to_unit(images: Tensor, dtype: torch.dtype) -> Tensor:
    return images.to(dtype).div_(255)


@functools.lru_cache(64)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Kept, since an upload in each call would wait for the GPU."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device).view(-1, 1, 1)


def normalise(images: Tensor, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Tensor:
    centre, scale = (_constant(x, images.dtype, images.device) for x in (mean, deviation))
    return (images - centre).div_(scale)


def maybe(images: Tensor, draws: Tensor, steps: tuple[Step, ...]) -> Tensor:
    """The first draw says whether an image takes the steps, and the rest are theirs."""
    return torch.where(_each(draws[:, 0] > 0), apply_steps(images, draws[:, 1:], steps), images)


def crop(images: Tensor, corners: Tensor, size: tuple[int, int]) -> Tensor:
    windows = images.unfold(2, size[0], 1).unfold(3, size[1], 1)
    top, left = corners.long().unbind(1)
    return windows[_count_to(len(images), images), :, top, left]


def _resampling(start: Tensor, extent: Tensor, length: int, size: int) -> Tensor:
    """For each image, the weights by which `size` pixels are made of a stretch of `length`."""
    start, extent = start[:, None, None], extent[:, None, None]
    places = _count_to(length, start) + 0.5 - start
    centres = (_count_to(size, start)[:, None] + 0.5) * (extent / size)
    weights = (1 - (places - centres).abs() / (extent / size).clamp(min=1)).clamp(min=0)
    weights = weights * ((places > 0) & (places < extent))
    return (weights / weights.sum(2, keepdim=True))[:, None]


def resized_crop(images: Tensor, boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, with antialiasing."""
    top, left, height, width = boxes.unbind(1)
    is_bytes, dtype = images.dtype == torch.uint8, images.dtype
    finish = torch.round if is_bytes else torch.clone
    rows = _resampling(top, height, images.shape[2], size[0])
    columns = _resampling(left, width, images.shape[3], size[1])
    resized = finish(rows @ finish(images.float() @ columns.mT))
    return resized.clamp(0, 255).to(dtype) if is_bytes else resized.to(dtype)


def warp(images: Tensor, matrices: Tensor, fill: int) -> Tensor:
    """By the nearest pixel. A matrix takes a place in the result to its place in the image."""
    count, channels, height, width = images.shape
    y, x = _count_to(height, images)[:, None] + 0.5, _count_to(width, images) + 0.5
    a, b, c, d, e, f = matrices[:, :, None, None].unbind(1)
    columns, rows = (a * x + b * y + c).floor(), (d * x + e * y + f).floor()
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    places = (rows.long() * width + columns.long()) * is_inside
    taken = images.flatten(2).gather(2, places.view(count, 1, -1).expand(-1, channels, -1))
    return taken.view(images.shape).masked_fill(~is_inside[:, None], fill)


def erase(images: Tensor, boxes: Tensor, value: float) -> Tensor:
    top, left, height, width = map(_each, boxes.unbind(1))
    y, x = (
        _count_to(images.shape[2], images)[:, None] - top,
        _count_to(images.shape[3], images) - left,
    )
    return images.masked_fill((y >= 0) & (y < height) & (x >= 0) & (x < width), value)


def _luma(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images.float()
    weights = _constant((19595 / 2**16, 38470 / 2**16, 7471 / 2**16), torch.float32, images.device)
    return ((images * weights).sum(1, keepdim=True) + 0.5).floor()


def grey(images: Tensor, channels: int) -> Tensor:
    return _luma(images).to(torch.uint8).expand(-1, channels, -1, -1)


def _turned_hue(images: Tensor, turn: Tensor) -> Tensor:
    """Through hues and saturations of one byte each."""
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    sixths = torch.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = torch.where(value == red, green - blue, sixths) / chroma.clamp(min=1)
    hue = ((sixths % 6 * (255 / 6)).floor() + (turn * 255).trunc()) % 256
    saturation = (255 * chroma / value.clamp(min=1)).floor() / 255
    phase = (_constant((5, 3, 1), torch.float32, images.device) + hue * (6 / 255)) % 6
    return (value * (1 - saturation * torch.minimum(phase, 4 - phase).clamp(0, 1))).round()


def jitter(images: Tensor, draws: Tensor, turns_hue: bool) -> Tensor:
    """Draws give the order of brightness, contrast, saturation and hue, and then their amounts."""
    order, amounts = draws[:, :4], draws[:, 4:]
    values: Any = images.float()
    # A blend takes one amount, so the three share their passes. The hue is turned in between.
    hue_place = (order == 3).float().argmax(1)
    for is_after_hue in (False, True) if turns_hue else (False,):
        if is_after_hue and images.shape[1] == 3:
            values = _turned_hue(values, _each(amounts[:, 3]))
        for place in range(4) if not turns_hue else range(is_after_hue, 3 + is_after_hue):
            kind = order[:, place]
            is_due = kind < 3
            if turns_hue:
                is_due = hue_place < place if is_after_hue else hue_place > place
            amount = torch.where(is_due, amounts.gather(1, kind[:, None].long())[:, 0], 1)
            luma = _luma(values)
            mean = (luma.mean((1, 2, 3), keepdim=True) + 0.5).floor()
            base = luma * _each(kind == 2) + mean * _each(kind == 1)
            values = (base + _each(amount) * (values - base)).clamp(0, 255).floor()
    return values.to(torch.uint8)
