"""torchvision's transforms on whole batches, with a draw of its own for each image."""

from __future__ import annotations

from typing import Any

import torch

from ..core.datasets import DETERMINISTIC


def _padded(crop: Any, images: torch.Tensor) -> torch.Tensor:
    from torchvision.transforms.functional import pad

    if crop.padding is None:
        return images
    padding = crop.padding if isinstance(crop.padding, int) else list(crop.padding)
    return pad(images, padding, crop.fill, crop.padding_mode)


def _crop(crop: Any, images: torch.Tensor, corners: torch.Tensor) -> torch.Tensor:
    images, (height, width) = _padded(crop, images), crop.size
    windows = images.unfold(2, height, 1).unfold(3, width, 1)
    return windows[
        torch.arange(len(corners), device=corners.device), :, corners[:, 0], corners[:, 1]
    ]


class BatchTransform:
    def __init__(self, steps: list[Any], image: torch.Tensor) -> None:
        """`image` is a batch of one, which shows the sizes along the way."""
        self._steps = steps
        self._moments: dict[Any, list[torch.Tensor]] = {}
        self._corners: dict[int, list[int]] = {}  # how many each crop can choose from, each way
        for place, step in enumerate(steps):
            if type(step).__name__ == "RandomCrop":
                full = _padded(step, image).shape[2:]
                self._corners[place] = [size - kept + 1 for size, kept in zip(full, step.size)]
            none = torch.zeros(1, 2, dtype=torch.long, device=image.device)
            image = self._apply(step, image, none)
        self.shape, self.dtype = image.shape[1:], image.dtype
        self.is_random = any(type(step).__name__ not in DETERMINISTIC for step in steps)

    def draw(self, count: int, generator: torch.Generator | None) -> torch.Tensor:
        """Two numbers for each image and step. For one image they are torchvision's own."""
        draws = torch.zeros(len(self._steps), count, 2, dtype=torch.long)
        for place, step in enumerate(self._steps):
            if max(corners := self._corners.get(place, [1])) > 1:
                draws[place] = torch.stack(
                    [torch.randint(n, (count,), generator=generator) for n in corners], 1
                )
            elif type(step).__name__.endswith("Flip"):
                draws[place, :, 0] = torch.rand(count, generator=generator) < step.p
        return draws

    def __call__(self, images: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        for place, step in enumerate(self._steps):
            images = self._apply(step, images, draws[place] if self.is_random else draws)
        return images.contiguous()

    def _normalised(self, step: Any, images: torch.Tensor) -> torch.Tensor:
        """torchvision's own uploads its constants and waits for the GPU in each call."""
        if (key := (step, images.device, images.dtype)) not in self._moments:
            self._moments[key] = [
                torch.as_tensor(values, dtype=images.dtype).to(images.device).view(-1, 1, 1)
                for values in (step.mean, step.std)
            ]
        mean, deviation = self._moments[key]
        return (images - mean).div_(deviation)

    def _apply(self, step: Any, images: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        name = type(step).__name__
        if name == "ToTensor":
            return images / 255
        if name == "Normalize":
            return self._normalised(step, images)
        if name in DETERMINISTIC:
            return step(images)
        if name == "RandomCrop":
            return _crop(step, images, drawn)
        flipped = images.flip(3 if name == "RandomHorizontalFlip" else 2)
        return torch.where(drawn[:, 0, None, None, None] > 0, flipped, images)
