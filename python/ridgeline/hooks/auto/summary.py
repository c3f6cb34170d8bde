"""What `auto` did, what that saved, and what limits the job now: as data, and in a few lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..appliers import _ledger as ledger
from ..appliers._applier import ProcessApplier
from ..core import state
from .gpu_load import LIMITING_BUSY_SHARE
from .phase import Phase
from .signs import LIMITING_INPUT_SHARE

MIN_PHASE_SHARE = 0.02  # of the time in all steps, for a phase to be spoken of


def outcome(
    phases: Mapping[str, Phase], switches: Mapping[str, ProcessApplier], gpu_share: float | None
) -> dict[str, Any]:
    """As a recording stores it, in `autoRun`."""
    steps_s = sum(phase.age_s for phase in phases.values())
    shown = {name: p for name, p in phases.items() if p.age_s > MIN_PHASE_SHARE * steps_s}
    used = [
        fix for fix, switch in switches.items() if ledger.is_applied(fix) and switch.is_in_force
    ]
    # Some of what a fix does is settled as a pass over a loader begins, and has no contest.
    kept = [
        fix
        for fix in used
        if not all(_is_dropped(fix, phase) for phase in shown.values() or phases.values())
    ]
    saved_s = [p.age_s * (p.speedup - 1) for p in shown.values() if p.speedup]
    return {
        "applied": kept,
        "saved_s": max(0, sum(saved_s)) if saved_s else None,
        "audit_s": state.audit_s,
        "limit": _limit(phases, gpu_share) if steps_s else "",
        "phases": [_describe(name, phase, kept) for name, phase in shown.items()],
        "setbacks": [
            {"id": fix, "failed": end is ledger.Outcome.FAILED, "reason": reason}
            for fix, end, reason, *_ in ledger.setbacks()
        ],
    }


def lines(run: Mapping[str, Any]) -> Iterator[str]:
    """`run` is an `outcome`."""
    kept = run["applied"]
    yield f"applied {', '.join(kept)}." if kept else "auto found no fix that pays."
    for phase in run["phases"]:
        if words := _gains_in(phase):
            yield f"{phase['name']} took {phase['seconds']:.3g} s{words}."
    if run["saved_s"] is not None:
        yield f"auto saved about {run['saved_s']:.3g} s. Its audits took {run['audit_s']:.2f} s."
    if run["limit"]:
        yield run["limit"]


def _is_dropped(fix: str, phase: Phase) -> bool:
    return fix in phase.contests and fix not in phase.choice


def _describe(name: str, phase: Phase, kept: list[str]) -> dict[str, Any]:
    return {
        "name": name,
        "steps": phase.steps,
        "seconds": phase.age_s,
        "speedup": phase.overall.speedup,
        "fixes": [
            {"id": fix, "kept": fix in phase.choice, "speedup": contest.speedup}
            for fix, contest in phase.contests.items()
            if contest.speedup or fix in kept
        ],
    }


def _gains_in(phase: Mapping[str, Any]) -> str:
    def listed(*, are_kept: bool) -> str:
        return ", ".join(
            f"{fix['id']} {fix['speedup']:.2f}x"
            for fix in phase["fixes"]
            if fix["speedup"] and fix["kept"] == are_kept
        )

    speedup = phase["speedup"]
    words = f", {speedup:.2f}x as fast as with the fixes paused" if speedup else ""
    words += f" ({kept})" if (kept := listed(are_kept=True)) else ""
    return words + (f"; dropped: {dropped}" if (dropped := listed(are_kept=False)) else "")


def _limit(phases: Mapping[str, Phase], gpu_share: float | None) -> str:
    main = max(phases.values(), key=lambda phase: phase.age_s)
    input_share = main.input_s / main.age_s
    if gpu_share is not None and gpu_share >= LIMITING_BUSY_SHARE:
        return f"the GPU limits the job now: it is busy {gpu_share:.0%} of the time."
    if input_share >= LIMITING_INPUT_SHARE:
        reason = ledger.reason_against("workers")
        words = f"input limits the job now: it spends {input_share:.0%} of its time in loaders."
        return words + (f" More workers were not used: {reason}." if reason else "")
    if gpu_share is not None:
        reason = "" if ledger.is_applied("cuda-graphs") else ledger.reason_against("cuda-graphs")
        words = f"the host limits the job now: the GPU is busy {gpu_share:.0%} of the time."
        return words + (f" cuda-graphs was not used: {reason}." if reason else "")
    return "" if state.gpus() else "the CPU limits the job now, since it uses no GPU."
