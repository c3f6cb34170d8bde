"""Watches a model's first calls, captures those that keep their shapes, and then replays them."""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ...core import state
from ...core.models import Call
from ...core.parts import is_compiled, replacing_calls
from .. import _ledger as ledger
from . import device, frozen
from .capture import Capture, Pool, is_constant
from .device import CannotCapture
from .masks import with_steady_masks
from .parts import parts_around, unless_checkpointed
from .rewrites import Uploads

FIX = "cuda-graphs"
WARM_UP_CALLS = 3
MOST_CAPTURES = 32  # in all, with those that a changed setting has made useless
MOST_POOLS = 4  # for calls whose backward passes are all still to come
MOST_SIGNATURES = 256
MOST_CALLS_BETWEEN = 300  # a rarer shape, such as an evaluation's, would not repay its capture

_TRAINING_LINES = """\
model = torch.cuda.make_graphed_callables(model, (batch,))
torch.autograd.set_multithreading_enabled(False)"""
_PART_LINES = "model.block = torch.cuda.make_graphed_callables(model.block, (hidden,))"
_INFERENCE_LINES = """\
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): out = model(held)  # once, after warm-up
held.copy_(batch); graph.replay()  # each step"""


class _Thread(threading.local):
    is_warming_up = False


_thread = _Thread()


def _form_of(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor) and device.holds(leaf):
        return leaf.dtype, leaf.device, leaf.requires_grad
    if is_constant(leaf):
        return type(leaf), leaf
    kind = f"tensor on {leaf.device}" if isinstance(leaf, torch.Tensor) else type(leaf).__name__
    raise CannotCapture(f"the model is given a {kind}, which a graph cannot hold")


@dataclass
class _Habits:
    """What the script does with calls of one form, whatever their shapes."""

    calls: int = 0
    given_gradients: set[int] = field(default_factory=set)
    objection: str = ""


class GraphedCall:
    def __init__(self, model: torch.nn.Module, call: Call, fix: str = FIX, lines: str = "") -> None:
        """With `lines`, which do the same in a script, it is captured whole or not at all."""
        self._model, self._call = model, call
        self._call_for_graph = with_steady_masks(call) if fix == FIX else call
        self._fix, self._lines = fix, lines
        self._habits: dict[Any, _Habits] = defaultdict(_Habits)
        self._calls = 0
        self._last_calls: dict[Any, int] = {}  # for each signature that is not captured
        self._uploads: dict[Any, Uploads] = {}
        self._needs_rewrites = False
        self._pools = [Pool() for _ in range(MOST_POOLS)]
        self._captures: dict[Any, Capture] = {}
        self._captures_made = self._first_times = 0
        self._lock = threading.RLock()
        self._eager_modes: dict[Any, dict[torch.nn.Module, Call]] = {}  # with their graphed parts

    def is_on(self) -> bool:
        # A model inside a method that is graphed as a whole needs no graphs of its own.
        return not (
            self._mode() in self._eager_modes or _thread.is_warming_up or state.is_capturing()
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.is_on():
            return self._call_in_parts(args, kwargs)
        leaves, structure = tree_flatten((args, kwargs))
        with self._lock:
            self._calls += 1
            try:
                form = self._mode(), torch.is_autocast_enabled(), *kwargs, *map(_form_of, leaves)
                shapes = tuple((x.shape, x.stride()) for x in leaves if torch.is_tensor(x))
                capture = self._capture_for((form, shapes), (leaves, structure))
            except Exception as error:
                self._give_up(error)
                return self._call_in_parts(args, kwargs)
            if capture is not None:
                return capture.replay(leaves)
            return self._warm_up((form, shapes), args, kwargs)

    def _note_first_time(self) -> None:
        """Past a limit, calls that run eagerly are simply how this job runs."""
        self._first_times += 1
        state.first_time_calls += self._first_times <= 2 * MOST_CAPTURES

    def _mode(self) -> tuple[bool, ...]:
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), self._model.training

    def _call_in_parts(self, args: Any, kwargs: Any) -> Any:
        with replacing_calls(self._eager_modes.get(self._mode(), {})):
            return self._call(*args, **kwargs)

    def _give_up(self, error: Exception) -> None:
        """An evaluation that cannot be captured must not cost training its graphs."""
        self._eager_modes[self._mode()] = {}
        if self._captures:
            ledger.stood_down(self._fix, ledger.first_line(error))
            return
        ledger.failed(self._fix, error, self._model)
        if self._lines or state.is_distributed():
            return
        if not (ledger.is_applied("compile") or is_compiled(self._model)):
            self._eager_modes[self._mode()] = {
                part: unless_checkpointed(
                    GraphedCall(part, part._call_impl, lines=_PART_LINES), part._call_impl
                )
                for part in parts_around(self._model, error)
            }

    def _capture_for(self, signature: Any, arguments: tuple[list[Any], Any]) -> Capture | None:
        pool = next((pool for pool in self._pools if pool.is_free()), None)
        capture = self._captures.get((signature, pool))
        if capture is not None and capture.assumptions.hold():
            return capture
        if capture is not None:
            del self._captures[signature, pool]
            self._last_calls.pop(signature, None)
            self._uploads.pop(signature, None)
        habits = self._habits[signature[0]]
        if habits.objection:
            raise CannotCapture(habits.objection)
        since = self._calls - self._last_calls.get(signature, -MOST_CALLS_BETWEEN)
        is_warm = habits.calls >= WARM_UP_CALLS and since < MOST_CALLS_BETWEEN
        if pool is None or not is_warm or self._captures_made >= MOST_CAPTURES:
            return None
        if self._needs_rewrites and signature not in self._uploads:
            return None
        return self._capture(signature, arguments, pool)

    def _capture(self, signature: Any, arguments: Any, pool: Pool) -> Capture | None:
        given = self._habits[signature[0]].given_gradients
        if given and state.is_distributed():
            raise CannotCapture("a distributed backward pass cannot be captured from outside")
        if frozen.has_users_hooks(self._model):
            raise CannotCapture("a graph would not run the hooks on the model's layers")
        lines = self._lines or (_TRAINING_LINES if given else _INFERENCE_LINES)
        ledger.applied(self._fix, lines, self._model)
        uploads = self._uploads.pop(signature, None)
        try:
            capture = Capture(self._model, self._call_for_graph, arguments, given, pool, uploads)
        except (RuntimeError, CannotCapture):
            if self._needs_rewrites:
                raise
            self._needs_rewrites = True
            return None
        self._captures_made += 1
        self._note_first_time()
        self._captures[signature, pool] = capture
        return capture

    def _warm_up(self, signature: Any, args: Any, kwargs: Any) -> Any:
        if len(self._last_calls) > MOST_SIGNATURES:
            self._last_calls.clear()
            self._uploads.clear()
        habits = self._habits[signature[0]]
        # A rare shape that comes back, such as an epoch's last batch, is part of the steady job.
        if signature not in self._last_calls or habits.calls < WARM_UP_CALLS:
            self._note_first_time()
        self._last_calls[signature] = self._calls
        habits.calls += 1
        is_watched = 1 < habits.calls <= WARM_UP_CALLS  # the first call may fill caches
        before = frozen.python_state(self._model) if is_watched else None
        _thread.is_warming_up = True
        try:
            if self._needs_rewrites and self._captures_made < MOST_CAPTURES:
                with Uploads() as self._uploads[signature]:
                    result = self._call_for_graph(*args, **kwargs)
            else:
                result = self._call_for_graph(*args, **kwargs)
        finally:
            _thread.is_warming_up = False
        if is_watched and frozen.python_state(self._model) != before:
            habits.objection = "the model keeps state, or draws random numbers, in Python"
        return _watch_gradients(result, habits) if habits.calls <= WARM_UP_CALLS else result


def _watch_gradients(result: Any, habits: _Habits) -> Any:
    """Learns which outputs the script differentiates: the loss, say, but not the logits."""
    if not torch.is_grad_enabled():
        return result
    tasks: set[int] = set()

    def note(number: int) -> None:
        habits.given_gradients.add(number)
        tasks.add(torch._C._current_graph_task_id())
        if len(tasks) > 1 or torch.is_grad_enabled():
            habits.objection = "the script goes backward through one call more than once"

    leaves, structure = tree_flatten(result)
    tensors = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for number, place in enumerate(tensors):
        if leaves[place].requires_grad:
            leaves[place] = leaves[place].clone()
            leaves[place].register_hook(lambda _, number=number: note(number))
    return tree_unflatten(leaves, structure)
