"""Makes a loader's batches in workers, and hands over only those that are still right.

A worker's batch is used if the sampler has chosen its indices, and all that it read is still as it
was. Otherwise the main process makes the batch, as it would alone, and the workers are forked
anew. If that keeps happening, the pauses between forks double.
"""

from __future__ import annotations

import contextlib
import math
import statistics
import time
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ..audit import generators
from ..audit.compare import differences, leaves_of
from ..audit.schedule import Schedule
from . import rows
from .dataset_state import CannotRunAhead, DatasetState
from .forecast import Forecast
from .worker import DEPTH, Seeds, Worker, WorkerResult, seed_generators

TOLERANCE = 1e-5  # a worker has one thread, and so may sum in another order
PAUSE_TO_TELL = 4  # batches
SHORT_PASS = 2  # batches, as of `next(iter(loader))`
MAX_SHORT_PASSES = 3
WEIGHED_BATCHES = 5
HEADROOM = 1.5  # of workers, beyond those that just keep up
TIMED_CHECKS = 32
MIN_COSTLY_CHECK_S = 0.002


class WorkersUnusable(Exception):
    """Workers are of no use to this loader, or give other batches than it does."""


def _stop(workers: list[Worker]) -> None:
    while workers:
        workers.pop().stop()


def _are_same_indices(one: Any, other: Any) -> bool:
    with contextlib.suppress(Exception):  # arrays have no single truth value
        return bool(one == other)
    return rows.digest([one], rows.WHOLE) == rows.digest([other], rows.WHOLE)


class _Pool:
    """Workers that were forked from one state of the dataset."""

    def __init__(self, fetcher: Any, dataset: DatasetState, count: int) -> None:
        self.dataset, self._source = dataset, (fetcher.dataset, fetcher.collate_fn)
        self.workers: list[Worker] = []
        self.stop = weakref.finalize(self, _stop, self.workers)
        self.asked: deque[Worker] = deque()
        self.served = 0
        self.grow_to(count, fetcher)

    def grow_to(self, count: int, fetcher: Any) -> None:
        """While the dataset is still as it was."""
        try:
            while len(self.workers) < count:
                self.workers.append(Worker(fetcher, self.dataset))
        except OSError as error:
            self.stop()
            raise CannotRunAhead(f"no worker can be started: {error}") from None

    def first_change(self, fetcher: Any) -> str:
        is_same = fetcher.dataset is self._source[0] and fetcher.collate_fn is self._source[1]
        return self.dataset.first_change() if is_same else "the loader"

    def ask(self, indices: Any, seeds: Seeds) -> None:
        self.asked.append(worker := min(self.workers, key=lambda worker: worker.load))
        worker.ask(indices, seeds)

    def discard_asked(self) -> None:
        while self.asked:
            self.asked.popleft().take()


class RunAhead:
    """One loader's workers, from pass to pass."""

    def __init__(
        self, counts: range, on_served: Callable[[], None], tell: Callable[[str], None]
    ) -> None:
        """It begins with the fewest workers, and adds more while they cannot keep up. `tell` is
        given the reason why batches are being made in the main process."""
        self._count, self._max_count = counts[0], counts[-1]
        self._on_served, self._tell = on_served, tell
        self._needs: deque[float] = deque(maxlen=WEIGHED_BATCHES)  # of workers, by each batch
        self._served_s = 0.0
        self._pool: _Pool | None = None
        self._schedule = Schedule()
        self._forecast: Forecast | None = None
        self._pause = self._pause_left = self._short_passes = self._skipped = 0
        self._batch = SHORT_PASS + 1  # of the pass, counted from 1
        self._keys: Seeds = {}
        self._checks_s: list[float] = []
        self._fetch_s = 0.0

    @property
    def workers(self) -> list[Worker]:
        return self._pool.workers if self._pool else []

    def stop(self) -> None:
        if self._pool:
            self._pool.stop()
        self._pool = None

    def begin_pass(self, fetcher: Any, sampler: Any, batch_size: int) -> None:
        """Just before the sampler gives its first batch."""
        self._short_passes = self._short_passes + 1 if self._batch <= SHORT_PASS else 0
        self._batch, self._skipped, self._forecast = 0, 0, None
        self._keys = {name: zlib.crc32(of.get()) for name, of in generators.on_host().items()}
        try:
            if self._short_passes >= MAX_SHORT_PASSES:
                raise CannotRunAhead("the job takes only a batch or two from each pass")
            self._forecast = Forecast(sampler, batch_size)
        except CannotRunAhead as reason:
            self._tell(str(reason))
        with contextlib.suppress(CannotRunAhead):
            if self._pool and not self._pool.first_change(fetcher):
                self._pool.discard_asked()
                return
        self.stop()  # a change between passes, as by `set_epoch`, is no reason to pause

    def skip(self) -> None:
        """The main process makes the next batch, and the workers wait."""
        self._batch += 1
        self._skipped += 1

    def fetch(self, fetcher: Any, indices: Any, make: Callable[[], Any]) -> Any:
        """`make` makes the batch in this process, and is called at most once. Raises
        `WorkersUnusable` if the workers must be given up."""
        self._batch += 1
        try:
            made = self._take(fetcher, indices)
        except CannotRunAhead as reason:
            self._set_back(str(reason))
            return make()
        if made is None:
            return self._make_and_fork(fetcher, make)
        if self._schedule.is_due():
            self._audit(make, made.batch)
        on_host = generators.on_host()
        for name in made.drawn_from:
            on_host[name].draw()  # so that the next pass has other seeds
        self._on_served()
        self._served_s = time.perf_counter()
        return made.batch

    def _seeds(self, batch: int) -> Seeds:
        return {
            name: zlib.crc32(f"{batch} {name}".encode(), key) for name, key in self._keys.items()
        }

    def _ask_ahead(self, first_batch: int) -> None:
        """The forecast's first indices are those of `first_batch`."""
        if self._pool is None or self._forecast is None:
            return
        self._forecast.extend_to(most := DEPTH * len(self._pool.workers))
        for place in range(len(self._pool.asked), min(most, len(self._forecast.upcoming))):
            self._pool.ask(self._forecast.upcoming[place], self._seeds(first_batch + place))

    def _take(self, fetcher: Any, indices: Any) -> WorkerResult | None:
        if self._forecast is None:
            return None
        if (skipped := self._skipped) and self._pool:
            self._pool.discard_asked()
        self._skipped = 0
        try:
            self._forecast.skip(skipped)
            self._forecast.extend_to(1)
            self._ask_ahead(self._batch)
            upcoming = self._forecast.upcoming
            if not upcoming or not _are_same_indices(upcoming.popleft(), indices):
                raise CannotRunAhead("the sampler's choices depend on what the job does meanwhile")
        except CannotRunAhead as reason:
            self._forecast = None
            self._tell(str(reason))
            return None
        if (pool := self._pool) is None:
            return None
        step_s = time.perf_counter() - self._served_s
        made = pool.asked.popleft().take()
        start_s = time.perf_counter()
        if changed := pool.first_change(fetcher) or pool.dataset.first_difference(made.reads):
            if self._batch == 1 and pool.served:
                self.stop()
                return None
            raise CannotRunAhead(f"{changed} keeps changing")
        self._weigh_check(time.perf_counter() - start_s)
        pool.served += 1
        self._grow(pool, fetcher, HEADROOM * made.making_s / step_s)
        with contextlib.suppress(CannotRunAhead):  # the next batch will tell
            self._ask_ahead(self._batch + 1)
        return made

    def _grow(self, pool: _Pool, fetcher: Any, need: float) -> None:
        """A fork holds the job up for tens of ms, so one worker first shows their use."""
        self._needs.append(need)
        if len(self._needs) == WEIGHED_BATCHES:
            wanted = math.ceil(statistics.median(self._needs))
            self._count = max(self._count, min(wanted, self._max_count))
            pool.grow_to(self._count, fetcher)

    def _make_and_fork(self, fetcher: Any, make: Callable[[], Any]) -> Any:
        """Workers start only after a batch that has changed nothing, so lazy set-up is done."""
        if self._forecast is None or not self._forecast.upcoming:
            return make()
        if self._pause_left:
            self._pause_left -= 1
            return make()
        try:
            dataset = DatasetState(fetcher)
        except CannotRunAhead as reason:
            raise WorkersUnusable(str(reason)) from None
        with self._timing_fetch():
            batch = make()
        try:
            if written := dataset.first_change():
                raise CannotRunAhead(f"making a batch changes {written}")
            self._pool = _Pool(fetcher, dataset, self._count)
            self._schedule.hurry()
            self._ask_ahead(self._batch + 1)
        except CannotRunAhead as reason:
            self._set_back(str(reason))
        return batch

    def _set_back(self, reason: str) -> None:
        has_paid = self._pool is not None and self._pool.served > 2 * DEPTH * self._count
        self.stop()
        self._pause_left = self._pause = 0 if has_paid else self._pause
        self._pause = 2 * self._pause or 1
        if self._pause >= PAUSE_TO_TELL:
            self._tell(reason)

    def _audit(self, make: Callable[[], Any], batch: Any) -> None:
        with self._schedule.auditing(), generators.rewinding(generators.on_host()):
            seed_generators(self._seeds(self._batch))
            with self._timing_fetch():
                own = make()
            found = differences(leaves_of(own, "the batch"), leaves_of(batch, "the batch"))
        if found and max(found).share > TOLERANCE:
            raise WorkersUnusable(f"in a worker {max(found).describe()}")

    @contextlib.contextmanager
    def _timing_fetch(self) -> Iterator[None]:
        start_s = time.perf_counter()
        yield
        self._fetch_s = time.perf_counter() - start_s

    def _weigh_check(self, check_s: float) -> None:
        self._checks_s.append(check_s)
        if len(self._checks_s) == TIMED_CHECKS:
            usual_s, self._checks_s = statistics.median(self._checks_s), []
            if usual_s > max(MIN_COSTLY_CHECK_S, self._fetch_s):
                raise WorkersUnusable(
                    "checking that a batch is up to date takes as long as making it"
                )
