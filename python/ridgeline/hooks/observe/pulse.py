"""Tells `run` where this process is, so that it can see a hang from outside.

The job's thread only counts its steps. A pulse that stops says something too: the process holds the
GIL, is stopped or is dead. src/capture/record/pulses.h has the other end.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import json
import linecache
import math
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections import defaultdict
from typing import Any

import torch.distributed as dist

from ..core import state
from ..core.messages import warn
from ..core.patches import lasting
from ..core.spool import own_stem, save
from . import arrival, collectives, waits
from .frames import frame_at, phase_of, places_in
from .loaders import Loaders
from .run_profile import RunProfile
from .stacks import Stack, codes, reading_frames, stack_of
from .step_log import StepLog

BEAT_S = 0.5
# Each beat takes the GIL from a job that moves. `run` takes 2 s without news for a standstill.
MOVING_BEAT_S = 1.0
STILL_BEATS_TO_DUMP = 3
MAX_FRAMES = 100
PR_SET_PTRACER = 0x59616D61
LOST_PEER = re.compile(r"gloo|nccl|connection (closed|reset)|timed out", re.IGNORECASE)


class Pulse:
    """Of one process. It lasts from its first step, or from when it is known to be a rank."""

    def __init__(self, watcher: int, expected: arrival.Place | None) -> None:
        self.pid, self._stem = os.getpid(), own_stem()
        self.thread = threading.get_ident()
        self.steps = 0
        self.counts_steps = False
        self.request: dict[str, Any] | None = None  # from `attach`
        self.log: StepLog | None = None
        self.loaders: Loaders | None = None
        self.run_profile: RunProfile | None = None
        self._step_s = self._longest_step_s = 0.0
        self._stepped_at_s = math.inf
        self._paced_from = 0, 0.0  # a count of steps, and when the last of them ended
        self._phases_s: dict[str, float] = defaultdict(float)
        self._seen: dict[str, Any] = {}
        self._beats = self._still_beats = self._progress = 0
        self._beat_at_s = time.perf_counter()
        self._calls: dict[str, Any] = {}
        self._ending: dict[str, Any] = {}
        self._is_over = False
        self._lock = threading.Lock()
        rank, world_size = expected or (0, 1)
        self._place = {
            "rank": rank,
            "world_size": world_size,
            "is_expected": expected is not None,
            "host": socket.gethostname(),
            "pid": self.pid,
            "pid_namespace": os.readlink("/proc/self/ns/pid"),
            "python": sys.executable,
        }
        # Under Yama only an ancestor may read our memory, and py-spy is a child of that ancestor.
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (watcher, 0, 0, 0)))
        atexit.register(self._at_exit)
        # Not a `threading.Thread`, which a job that joins all threads would wait for.
        _thread.start_new_thread(self._run, ())

    def join(self, rank: int, world_size: int) -> None:
        """At once, as some versions of PyTorch hold the GIL while they wait for the others."""
        self._place.update(rank=rank, world_size=world_size, is_expected=False)
        self._ending, self._calls = {}, {}
        self._progress += 1
        if not self.counts_steps:
            self.thread = threading.get_ident()
        self._beat()

    def step(self) -> None:
        """The job runs this with cold caches, so whatever can wait is left to the beat."""
        now_s = time.perf_counter()
        if now_s - self._stepped_at_s > self._longest_step_s:
            self._longest_step_s = now_s - self._stepped_at_s
        self._stepped_at_s = now_s
        self.steps += 1
        if self._ending or not self.counts_steps:
            self._ending, self._paced_from = {}, (self.steps, now_s)
            self.thread, self.counts_steps = threading.get_ident(), True
            if self._place["is_expected"]:  # it works alone after all
                self._place.update(rank=0, world_size=1, is_expected=False)

    def end(self, how: str, stack: Stack) -> None:
        """At once, as the launcher may be about to kill this process. The first reason stands."""
        if not self._ending:
            self._ending = {"condition": how, "ended_ns": time.time_ns()}
            self._ending.update(_describe(stack) if stack else {})
        self._beat()

    def _at_exit(self) -> None:
        if os.getpid() != self.pid:
            return
        error = getattr(sys, "last_value", None)
        how = "left" if error is None else "cut-off" if is_lost_peer(error) else "failed"
        self.end(how, _stack_of_error(error))
        # A thread that is in PyTorch while Python ends would abort the process.
        self._is_over = True
        if self._lock.acquire(timeout=BEAT_S):
            self._lock.release()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._is_over:
            self._beat()
            time.sleep(BEAT_S if self._still_beats else MOVING_BEAT_S)

    def _beat(self) -> None:
        if not self._lock.acquire(timeout=BEAT_S):
            return
        try:
            if not self._is_over:
                self._write()
        except OSError:  # the disk may be full for now, or `run` gone
            pass
        except Exception as error:
            self._is_over = True
            with contextlib.suppress(OSError):
                os.remove(f"{self._stem}.pulse")
            warn(f"this process is no longer watched: {error!r}")
        finally:
            self._lock.release()

    def _write(self) -> None:
        self._beats += 1
        self._note_progress()
        self._note_pace()
        with reading_frames() as frames:
            stack = stack_of(frames.get(self.thread))
            frames.clear()
        now_s = time.perf_counter()
        self._phases_s[phase_of(stack)] += now_s - self._beat_at_s
        self._beat_at_s = now_s
        if stack and not self._ending:
            self._seen["stack"] = _describe(stack)
        pulse = {
            **self._place,
            "thread": self.thread,
            "beat": self._beats,
            "steps": self.steps,
            "progress": self._progress,
            "trains": self.counts_steps and state.has_made_optimizer,
            "evaluates": self.run_profile is not None and self.run_profile.is_evaluating(),
            "step_s": self._step_s,
            "own_s": self.log.own_s if self.log else 0,
            "longest_step_s": self._longest_step_s,
            "phases_s": self._phases_s,
            **self._calls,
            **self._seen.get("stack", {}),
            **self._ending,
        }
        save("pulse", pulse, self._stem)
        if self.log and (lines := self.log.take_lines(pulse["rank"], pulse["world_size"])):
            with open(f"{self._stem}.steps", "a") as file:
                file.write(lines)
        self._look_for_request()

    def _note_pace(self) -> None:
        (before, before_s), steps = self._paced_from, self.steps
        if steps > before > 0:
            self._paced_from = steps, self._stepped_at_s
            self._step_s = (self._stepped_at_s - before_s) / (steps - before)

    def _has_changed(self, name: str, value: Any) -> bool:
        before, self._seen[name] = self._seen.get(name, value), value
        return value != before

    def _note_progress(self) -> None:
        """Each question is asked only once the cheaper ones before it have shown nothing."""
        has_moved = self._has_changed("steps", (self.steps, self.loaders and self.loaders.input_s))
        if has_moved:
            self._seen.pop("groups", None)
        elif state.is_distributed() and not self._ending:
            has_moved = self._has_changed("groups", collectives.read_groups())
            self._calls["groups"] = self._seen["groups"]
            if not has_moved and self._still_beats >= STILL_BEATS_TO_DUMP:
                has_moved = self._note_pending_calls()
        self._still_beats += 1
        if has_moved:
            self._progress += 1
            self._still_beats, self._calls = 0, {}
            self._seen.pop("statuses", None)

    def _note_pending_calls(self) -> bool:
        statuses = collectives.read_statuses()
        if self._has_changed("statuses", statuses):
            return True
        if "dumps" not in self._calls:
            dumps = collectives.dump_if_pending(statuses, self._stem)
            self._calls.update(dumps=dumps, recorders=list(statuses))
        return False

    def _look_for_request(self) -> None:
        path = os.path.join(os.path.dirname(self._stem), "request")
        if os.path.exists(path):
            with open(path) as file:
                self.request = json.load(file)
        else:
            self.request = None


def is_lost_peer(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(LOST_PEER.search(str(error)))


def _stack_of_error(error: BaseException | None) -> Stack:
    stack: list[int] = []
    for frame, line in traceback.walk_tb(error.__traceback__ if error else None):
        codes[id(frame.f_code)] = frame.f_code
        stack[:0] = id(frame.f_code), line or 0
    return tuple(stack)


def _describe(stack: Stack) -> dict[str, Any]:
    frames = []
    for code_id, line in places_in(stack)[-MAX_FRAMES:]:
        frame = frame_at(code_id, line)
        # By its whole path the reader tells Python's own frames from the user's.
        file = codes[code_id].co_filename if frame.owner == "python" else frame.file
        if frame.owner != "hooks":
            frames.append(f"{file}({line}): {frame.function}")
    innermost = codes[stack[0]].co_filename
    return {
        "frames": frames,
        "in_wait": innermost == waits.__file__,
        "calls_sleep": "sleep(" in linecache.getline(innermost, stack[1]),
    }


class Watch:
    """Starts the pulse, and the log of steps. Without `install` it does nothing."""

    def __init__(self) -> None:
        self._watcher = 0
        self._times_steps, self._has_fixes = True, False
        self._waits: waits.Waits | None = None
        self._pulse: Pulse | None = None

    def install(self, *, has_fixes: bool) -> None:
        self._watcher = int(os.environ.get("RIDGELINE_WATCHER") or 0)
        self._has_fixes = has_fixes
        os.register_at_fork(after_in_child=self._forget_pulse)
        if self._watcher and dist.is_available():
            lasting.before(dist.distributed_c10d, "_update_default_pg", self._note_default_group)
            arrival.watch_arrival(self._note_arrival)
            if expected := arrival.claim_expected_place():
                self._own_pulse(expected)

    def step(self, loaders: Loaders, run_profile: RunProfile | None) -> None:
        """There is no run profile while steps are profiled in detail, and those are not timed."""
        if (pulse := self._pulse or self._own_pulse()) is None:
            return
        pulse.step()
        pulse.loaders, pulse.run_profile = loaders, run_profile
        if pulse.log is None or pulse.steps < pulse.log.due or not self._times_steps:
            return
        try:
            pulse.log.step(pulse.steps, loaders.input_s, times_next=run_profile is not None)
        except Exception as error:
            self._times_steps = False
            warn(f"this rank's steps are no longer compared with the others': {error!r}")

    def lose_steps(self) -> None:
        """No more will be seen, though the job may take them."""
        if self._pulse is not None:
            self._pulse.counts_steps = False
        if self._waits is not None:
            self._waits.timed = None

    def due_request(self) -> str:
        """The stem to which `attach` wants a recording that begins now, or ""."""
        pulse = self._pulse
        if pulse is None or (request := pulse.request) is None or pulse.steps < request["step"]:
            return ""
        return os.path.join(request["folder"], str(pulse.pid))

    def _forget_pulse(self) -> None:
        self._pulse = None

    def _own_pulse(self, expected: arrival.Place | None = None) -> Pulse | None:
        if self._watcher and self._pulse is None:
            try:
                self._pulse = Pulse(self._watcher, expected)
            except Exception as error:
                self._watcher, self._pulse = 0, None
                warn(f"this process is not watched: {error!r}")
        return self._pulse

    def _note_arrival(self, rank: int, world_size: int) -> None:
        if pulse := self._own_pulse((rank, world_size)):
            pulse.join(rank, world_size)

    def _note_default_group(self, group: Any) -> None:
        if (pulse := self._own_pulse()) is None:
            return
        try:
            if group is None:
                pulse.end("left", stack_of(sys._getframe()))
                return
            pulse.join(group.rank(), group.size())
            if group.size() > 1 and self._waits is None:
                self._waits = waits.Waits(self._note_error)
                self._waits.watch(lasting, has_nccl=group.name() != "gloo")
                pulse.log = StepLog(self._waits, lasting, has_fixes=self._has_fixes)
        except Exception as error:
            warn(f"this rank's collectives are not watched: {error!r}")

    def _note_error(self, error: BaseException) -> None:
        pulse = self._pulse
        if pulse is not None and is_lost_peer(error):
            pulse.end("cut-off", stack_of(sys._getframe()))


watch = Watch()
