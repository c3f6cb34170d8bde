"""The few lines in which `auto` says what it did, what that saved, and what limits the job now."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..appliers import _ledger as ledger
from ..appliers._applier import ProcessApplier
from ..core import state
from .gpu_load import LIMITING_BUSY_SHARE
from .phase import Phase

MIN_PHASE_SHARE = 0.02  # of the time in all steps, for a phase to be spoken of
LIMITING_INPUT_SHARE = 0.2


def lines(
    phases: Mapping[str, Phase], switches: Mapping[str, ProcessApplier], gpu_share: float | None
) -> Iterator[str]:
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
    yield f"applied {', '.join(kept)}." if kept else "auto found no fix that pays."
    for name, phase in shown.items():
        if words := _gains_in(phase):
            yield f"{name} took {phase.age_s:.3g} s{words}."
    if timed := [(p.age_s, p.speedup) for p in shown.values() if p.speedup]:
        saved_s = max(0, sum(age_s * (speedup - 1) for age_s, speedup in timed))
        yield f"auto saved about {saved_s:.3g} s. Its audits took {state.audit_s:.2f} s."
    if steps_s and (limit := _limit(phases, gpu_share)):
        yield limit


def _is_dropped(fix: str, phase: Phase) -> bool:
    return fix in phase.contests and fix not in phase.choice


def _gains_in(phase: Phase) -> str:
    def listed(*, are_chosen: bool) -> str:
        return ", ".join(
            f"{fix} {contest.speedup:.2f}x"
            for fix, contest in phase.contests.items()
            if contest.speedup and (fix in phase.choice) == are_chosen
        )

    words = (
        f", {speedup:.2f}x as fast as with the fixes paused"
        if (speedup := phase.overall.speedup)
        else ""
    )
    words += f" ({chosen})" if (chosen := listed(are_chosen=True)) else ""
    return words + (f"; dropped: {dropped}" if (dropped := listed(are_chosen=False)) else "")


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
        return f"the host limits the job now: the GPU is busy {gpu_share:.0%} of the time."
    return "" if state.gpus() else "the CPU limits the job now, since it uses no GPU."
