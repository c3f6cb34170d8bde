"""usage: consistency.py RIDGELINE TRACE_OR_FOLDER...

Prints each way in which a report contradicts itself or physics, and fails if there is any.
"""

import json
import math
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

MEMORY_PARTS = ("weights", "gradients", "optimizer", "activations", "kv_cache", "other")


def ask(ridgeline: str, *words: str) -> Any:
    done = subprocess.run([ridgeline, *words, "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def claims(report: Json, limits_w: dict[str, float]) -> Iterator[tuple[str, bool]]:
    step, real, profiled = report["step"], report["real_time"], report["profiled_time"]
    step_ms, profiled_ms = step["real_ms"], profiled["busy_ms"] + profiled["idle_ms"]
    if step["count"] == 0:
        return

    def agree(a_ms: float, b_ms: float, part: float = 0.02) -> bool:
        return math.isclose(a_ms, b_ms, abs_tol=part * max(step_ms, profiled_ms))

    low, high = step["real_ms_range"]
    yield "the step lies in its range", low <= step_ms <= high
    yield "the split adds up to the step", agree(real["busy_ms"] + real["idle_ms"], step_ms)
    yield "the phases add up", agree(sum(row["step_ms"] for row in report["phases"]), step_ms)
    if report["classes"]:
        idle_ms = sum(row["step_ms"] for row in report["idle"])
        yield "the idle causes add up", agree(idle_ms, profiled["idle_ms"])
        busy_ms = real["busy_ms"]
        yield "the GPU is about as busy as recorded", agree(busy_ms, profiled["busy_ms"], 0.35)

    costs_ms = [found["cost_ms"] for found in report["diagnoses"]]
    yield "the dearest cause is first", costs_ms == sorted(costs_ms, reverse=True)
    yield "no cause costs more than the step", max(costs_ms, default=0) <= 1.001 * step_ms
    for fix in report["fixes"]:
        low, high = fix["step_ms_range"]
        yield f"{fix['id']} helps, within its range", low <= fix["step_ms"] <= min(high, step_ms)
    roots = [row["gpu_fraction"] for row in report["modules"] if row["depth"] == 0]
    yield "the modules hold no more than all kernels", sum(roots) <= 1.001
    if parts := report["memory"]["at_peak"]:
        mib = sum(row["activations_mib"] for row in report["modules"] if row["depth"] == 0)
        yield (
            "the modules hold no more than all activations",
            mib <= 1.001 * parts["activations_mib"],
        )

    exposed_ms = sum(row["exposed_ms"] for row in report["collectives"])
    ranks_ms = [rank["exposed_communication_ms"] for rank in report["ranks"]]
    yield "exposed collectives fit in the step", exposed_ms <= 1.1 * profiled_ms
    yield "exposed time has one value", agree(exposed_ms, sum(ranks_ms) / len(ranks_ms), 0.1)

    for name in ("flop_fraction", "bandwidth_fraction"):
        yield f"{name} is at most 1", (report["utilisation"][name] or 0) <= 1
    if report["simulation"] and parts:
        mib = sum(parts[f"{name}_mib"] for name in MEMORY_PARTS)
        yield "the memory adds up", math.isclose(mib, report["memory"]["peak_mib"], rel_tol=0.01)
    if (power := report["power"]) and not power["measured"]:
        yield "the card keeps to its limit", power["power_w"] <= 1.001 * limits_w[report["gpu"]]
        yield (
            "energy is power times time",
            agree(1e3 * power["energy_j"] / power["power_w"], step_ms),
        )


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    ridgeline, paths = sys.argv[1], sys.argv[2:]
    limits_w = {gpu["name"]: gpu["tdp_w"] for gpu in ask(ridgeline, "gpus")["gpus"]}
    faults = [
        f"{path}: it is not true that {claim}"
        for path in paths
        for claim, holds in claims(ask(ridgeline, "report", path), limits_w)
        if not holds
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
