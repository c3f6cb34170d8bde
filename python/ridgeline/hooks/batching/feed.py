"""One loader's batches, from pass to pass, with their audits."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..audit import generators
from ..audit.compare import differences, leaves_of
from ..audit.schedule import Schedule
from ..core import state
from ..core.cores import serially
from ..loading.deferred import Deferred
from . import graphs, makers
from .frozen import Frozen
from .race import Race
from .values import Unbatchable

AUDITED_ITEMS = 8
TOLERANCE = 1e-5
ROUNDED_TOLERANCE = 0.03  # PIL and PyTorch may round a pixel to neighbouring levels
MAX_AUDITED_FORMS = 16


class WrongBatch(Exception):
    """The message has an audit's evidence."""


def _as_unbatchable(error: Exception) -> Unbatchable:
    """If the error is the dataset's own, making the batch item by item will raise it again."""
    return error if isinstance(error, Unbatchable) else Unbatchable(f"it raises {error!r:.100}")


class Feed:
    def __init__(self) -> None:
        self.race = Race()
        self.has_images = False
        self._maker = makers.Maker(self.race.working)
        self._schedule = Schedule()
        self._audited_forms: set[Hashable] = set()
        self._frozen: Frozen | None = None

    def begin_pass(self, loader: Any) -> Pass:
        """Raises `Unbatchable`."""
        try:
            if not (loader.persistent_workers and self._frozen):
                earlier, self._frozen = self._frozen, None
                makers.check(loader)
                self._frozen = Frozen(loader, earlier) if loader.num_workers else None
        except Exception as error:
            raise _as_unbatchable(error) from None
        return Pass(loader, self._frozen)

    def make(self, of: Pass, indices: Sequence[Any], generator: Any) -> Any:
        """Raises `Unbatchable` or `WrongBatch`."""
        try:
            with serially(), of.frozen.for_sandbox() if of.frozen else contextlib.nullcontext():
                made = self._make(of.source, indices, generator)
        except Exception as error:
            raise _as_unbatchable(error) from None
        self.has_images = made.has_images
        if made.form not in self._audited_forms:
            if len(self._audited_forms) == MAX_AUDITED_FORMS:
                raise Unbatchable("its items are made in too many ways to audit")
            self._schedule.hurry()
        if not state.is_simulated and self._schedule.is_due():
            with self._schedule.auditing(), serially(), of.as_loader_sees():
                self._audit(of, indices)
        self._audited_forms.add(made.form)
        return made.batch

    def _make(self, source: makers.Source, indices: Sequence[Any], generator: Any) -> makers.Made:
        if state.batch_seeding is not None:  # so that a trial can compare the very same batches
            with state.batch_seeding(indices):
                return self._maker.make_as_items(source, indices)
        with self.race.working():
            return self._maker.make(source, indices, generator)

    def _audit(self, of: Pass, indices: Sequence[Any]) -> None:
        some = indices[:AUDITED_ITEMS]
        with generators.rewinding(generators.on_host()):
            start_s = time.perf_counter()
            expected = of.fetcher.fetch(some)
            self.race.note_plain_batch((time.perf_counter() - start_s) * len(indices) / len(some))
        # A trial seeds the fetch above in the same way.
        seeding = state.batch_seeding(some) if state.batch_seeding else contextlib.nullcontext()
        with generators.rewinding(generators.on_host()), seeding:
            made = self._maker.make_as_items(of.source, some)
        found = leaves_of(graphs.parts_of(made.batch), "the batch")
        for name, part in found.items():
            if isinstance(part, Deferred):
                found[name] = part.to(next(iter(state.gpus()), "cpu")).cpu() + 0
        for apart in differences(leaves_of(graphs.parts_of(expected), "the batch"), found):
            part = found.get(apart.name)
            may_round = made.rounds and isinstance(part, torch.Tensor) and part.is_floating_point()
            if apart.share > (ROUNDED_TOLERANCE if may_round else TOLERANCE):
                raise WrongBatch(apart.describe())


class Pass:
    """What one pass over a loader reads."""

    def __init__(self, loader: Any, frozen: Frozen | None) -> None:
        self.frozen = frozen
        dataset = frozen.dataset if frozen else loader.dataset
        self.source = makers.Source(dataset, loader.collate_fn, frozen.copies if frozen else {})

    @property
    def fetcher(self) -> Any:
        """Which makes a batch item by item, inside `as_loader_sees`."""
        dataset, collate_fn, copies = self.source
        return _MapDatasetFetcher(copies.get(id(dataset), dataset), True, collate_fn, False)

    def as_loader_sees(self) -> contextlib.AbstractContextManager[None]:
        return self.frozen.revisited() if self.frozen else contextlib.nullcontext()
