"""Recognises a dataset that is one array, with transforms that work on whole batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset, default_collate

DETERMINISTIC = ("CenterCrop", "Grayscale", "Normalize", "Pad", "Resize", "ToTensor")
RANDOM = ("RandomCrop", "RandomHorizontalFlip", "RandomVerticalFlip")


@dataclass
class ArrayDataset:
    dataset: Any  # a TensorDataset, or one of torchvision's
    subsets: list[Any]  # the indices of each Subset around it, from the outside
    transforms: list[Any]


def _steps_of(transform: Any) -> list[Any]:
    if type(transform).__name__ != "Compose":
        return [transform]
    return [step for inner in transform.transforms for step in _steps_of(inner)]


def _is_known(step: Any) -> bool:
    is_torchvisions = type(step).__module__ == "torchvision.transforms.transforms"
    is_smooth = getattr(getattr(step, "interpolation", None), "value", "bilinear") == "bilinear"
    is_plain = is_smooth and not getattr(step, "pad_if_needed", False)
    is_plain = is_plain and not getattr(step, "_forward_hooks", None)
    return is_torchvisions and is_plain and type(step).__name__ in DETERMINISTIC + RANDOM


def labels_of(dataset: Any) -> Any:
    return getattr(dataset, "targets", getattr(dataset, "labels", None))


def array_dataset_of(loader: Any) -> ArrayDataset | None:
    if loader.batch_sampler is None or loader.collate_fn is not default_collate:
        return None
    dataset, subsets = loader.dataset, []
    while type(dataset) is Subset:
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    if type(dataset) is TensorDataset:
        is_plain = all(type(x) is torch.Tensor and not x.requires_grad for x in dataset.tensors)
        return ArrayDataset(dataset, subsets, []) if is_plain else None

    reader = getattr(type(dataset), "__getitem__", None)
    if not getattr(reader, "__module__", "").startswith("torchvision.datasets."):
        return None
    if hasattr(dataset, "__getitems__"):
        return None
    images: Any = getattr(dataset, "data", None)
    steps = _steps_of(getattr(dataset, "transform", None))
    is_array = str(getattr(images, "dtype", "")).endswith("uint8")
    if not is_array or labels_of(dataset) is None:
        return None
    ends_in_tensor = any(type(step).__name__ == "ToTensor" for step in steps)
    is_known = ends_in_tensor and all(map(_is_known, steps)) and dataset.target_transform is None
    return ArrayDataset(dataset, subsets, steps) if is_known else None
