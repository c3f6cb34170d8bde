"""Foretells the indices that a sampler will give, with no effect on the job.

The job's own sampler still chooses each batch, at the time that it would alone. So a wrong forecast
costs time, and nothing else.
"""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any

from torch.utils.data import Sampler

from ..audit import generators
from ..audit.effects import Irreversible, contained
from ..audit.reach import Reach, is_bulky
from ..audit.snapshot import Snapshot
from .dataset_state import CannotRunAhead

INDICES_AT_ONCE = 2**16
MAX_BYTES = 2**28  # in an array that must be copied, since the sampler might shuffle it


def stock_parts(sampler: Any) -> list[Any] | None:
    """The sampler and those inside it, if all are PyTorch's own, which write to no dataset."""
    if not isinstance(sampler, Sampler) or not type(sampler).__module__.startswith("torch."):
        return None
    inner = stock_parts(sampler.sampler) if hasattr(sampler, "sampler") else []
    return None if inner is None else [sampler, *inner]


def _reach_of(sampler: Any) -> Reach:
    if parts := stock_parts(sampler):
        datasets = [vars(part).get(name) for part in parts for name in ("data_source", "dataset")]
        return Reach({"the sampler": sampler}, is_bulky, skipped=datasets)

    def is_large(value: Any) -> bool:
        return (
            hasattr(type(value), "nbytes") and hasattr(value, "shape") and value.nbytes > MAX_BYTES
        )

    reach = Reach({"the sampler": sampler}, is_large)
    if unseen := reach.opaque + [name for name, _ in reach.large.values()]:
        raise CannotRunAhead(f"the sampler uses {unseen[0]}, whose state cannot be saved")
    return reach


class Forecast:
    """For one pass. It must be made just before the sampler gives its first batch."""

    def __init__(self, sampler: Any, batch_size: int) -> None:
        self._sampler = sampler
        self._batches_at_once = max(64, INDICES_AT_ONCE // batch_size)
        self._cells = _reach_of(sampler).cells
        self._iterator: Any = None
        self._its_state = self._save()
        self._has_ended = False
        self.upcoming: deque[Any] = deque()

    def skip(self, count: int) -> None:
        self.extend_to(count)
        while count and self.upcoming:
            self.upcoming.popleft()
            count -= 1
            self.extend_to(min(1, count))

    def extend_to(self, count: int) -> None:
        """Or to the end of the pass. A second iterator runs in a state of its own."""
        if len(self.upcoming) >= count or self._has_ended:
            return
        jobs_state = self._save()
        try:
            for part in self._its_state:
                part.restore()
            with contained():
                if self._iterator is None:
                    self._iterator = iter(self._sampler)
                more = [
                    batch.copy() if type(batch) is list else batch  # a sampler may reuse its list
                    for batch in itertools.islice(self._iterator, self._batches_at_once)
                ]
            self._its_state = self._save()
        except Irreversible as deed:
            raise CannotRunAhead(f"the sampler {deed}") from None
        except Exception as error:
            raise CannotRunAhead(f"the sampler cannot be run ahead: {error!r:.200}") from None
        finally:
            for part in jobs_state:
                part.restore()
        self._has_ended = len(more) < self._batches_at_once
        self.upcoming.extend(more)

    def _save(self) -> tuple[Snapshot, generators.States]:
        return Snapshot(self._cells), generators.States(generators.on_host())
