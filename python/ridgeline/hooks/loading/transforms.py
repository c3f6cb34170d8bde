"""torchvision's transforms on whole batches, with a draw of its own for each picture."""

from __future__ import annotations

from typing import Any

import torch

from ..core.datasets import DETERMINISTIC


def _padded(crop: Any, pictures: torch.Tensor) -> torch.Tensor:
    from torchvision.transforms.functional import pad

    if crop.padding is None:
        return pictures
    padding = crop.padding if isinstance(crop.padding, int) else list(crop.padding)
    return pad(pictures, padding, crop.fill, crop.padding_mode)


def _crop(crop: Any, pictures: torch.Tensor, corners: torch.Tensor) -> torch.Tensor:
    pictures, (height, width) = _padded(crop, pictures), crop.size
    count, channels, _, full_width = pictures.shape
    rows = corners[:, :1] + torch.arange(height, device=corners.device)
    columns = corners[:, 1:] + torch.arange(width, device=corners.device)
    pictures = pictures.gather(2, rows[:, None, :, None].expand(count, channels, -1, full_width))
    return pictures.gather(3, columns[:, None, None, :].expand(count, channels, height, -1))


class BatchTransform:
    def __init__(self, steps: list[Any], picture: torch.Tensor) -> None:
        """`picture` is a batch of one, which shows the sizes along the way."""
        self._steps = steps
        self._corners: dict[int, list[int]] = {}  # how many each crop can choose from, each way
        for place, step in enumerate(steps):
            if type(step).__name__ == "RandomCrop":
                full = _padded(step, picture).shape[2:]
                self._corners[place] = [size - kept + 1 for size, kept in zip(full, step.size)]
            none = torch.zeros(1, 2, dtype=torch.long, device=picture.device)
            picture = self._apply(step, picture, none)
        self.shape, self.dtype = picture.shape[1:], picture.dtype
        self.is_random = any(type(step).__name__ not in DETERMINISTIC for step in steps)

    def draw(self, count: int, generator: torch.Generator | None) -> torch.Tensor:
        """Two numbers for each picture and step. For one picture they are torchvision's own."""
        draws = torch.zeros(len(self._steps), count, 2, dtype=torch.long)
        for place, step in enumerate(self._steps):
            if max(corners := self._corners.get(place, [1])) > 1:
                draws[place] = torch.stack(
                    [torch.randint(n, (count,), generator=generator) for n in corners], 1
                )
            elif type(step).__name__.endswith("Flip"):
                draws[place, :, 0] = torch.rand(count, generator=generator) < step.p
        return draws

    def __call__(self, pictures: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        for step, drawn in zip(self._steps, draws):
            pictures = self._apply(step, pictures, drawn)
        return pictures.contiguous()

    @staticmethod
    def _apply(step: Any, pictures: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        name = type(step).__name__
        if name == "ToTensor":
            return pictures.to(torch.get_default_dtype()).div_(255)
        if name in DETERMINISTIC:
            return step(pictures)
        if name == "RandomCrop":
            return _crop(step, pictures, drawn)
        flipped = pictures.flip(3 if name == "RandomHorizontalFlip" else 2)
        return torch.where(drawn[:, 0, None, None, None] > 0, flipped, pictures)
