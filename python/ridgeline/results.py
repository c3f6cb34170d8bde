"""Typed results. Fields have the names of the command's JSON, which docs/reference.md describes."""

from __future__ import annotations

import dataclasses
import html
import json
import types
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas

Range = tuple[float, float]
AnyResult = TypeVar("AnyResult", bound="Result")


@dataclass(frozen=True)
class Totals:
    kernels: int
    kernel_time_us: float
    gpu_busy_us: float
    gpu_span_us: float


@dataclass(frozen=True)
class Kind:
    name: str
    count: int
    real_ms: float
    real_ms_range: Range
    verdict: Verdict
    fixes: list[Fix]


@dataclass(frozen=True)
class Serving:
    engine: str
    time_to_first_token_ms: float | None
    time_per_token_ms: float | None
    tokens_per_s: float | None
    joules_per_million_tokens: float | None
    cost_per_million_tokens: float | None
    decode_bound_ms: float | None


@dataclass(frozen=True)
class Step:
    count: int
    source: str
    kernels: float
    profiled_ms: float
    real_ms: float
    real_ms_range: Range
    measured: bool
    kinds: list[Kind]


@dataclass(frozen=True)
class Verdict:
    bound: str
    reason: str


@dataclass(frozen=True)
class Advice:
    id: str
    evidence: str
    how: str
    numerics: str
    assumption: str | None


@dataclass(frozen=True)
class Fix(Advice):
    step_ms: float
    step_ms_range: Range


@dataclass(frozen=True)
class Combination:
    fixes: list[Advice]
    step_ms: float
    step_ms_range: Range


@dataclass(frozen=True)
class Declined:
    id: str
    reason: str
    blocked: bool


@dataclass(frozen=True)
class Time:
    busy_ms: float
    compute_ms: float
    memory_ms: float
    other_kernels_ms: float
    communication_ms: float
    transfer_ms: float
    idle_ms: float


@dataclass(frozen=True)
class MemoryUse:
    weights_mib: float
    gradients_mib: float
    optimizer_mib: float
    activations_mib: float
    kv_cache_mib: float
    other_mib: float
    fragmentation_mib: float


@dataclass(frozen=True)
class Memory:
    peak_mib: float | None
    basis: str | None
    at_peak: MemoryUse | None


@dataclass(frozen=True)
class Power:
    power_w: float
    energy_j: float
    sm_mhz: float | None
    temperature_c: float | None
    throttled: list[str]
    measured: bool = True


@dataclass(frozen=True)
class Note:
    id: str
    count: int
    message: str


@dataclass(frozen=True)
class Row:
    name: str
    calls: int
    time_us: float


@dataclass(frozen=True)
class Op(Row):
    shapes: str
    flop: float | None
    bytes: float | None
    tflop_s: float | None
    gb_s: float | None
    roof_fraction: float | None
    limit: str | None
    tensor_cores: bool | None


@dataclass(frozen=True)
class Finding:
    id: str
    saving_fraction: float
    saving_fraction_range: Range
    saving_ms: float | None
    evidence: str
    how: str
    recipe: str


@dataclass(frozen=True)
class Kernel(Row):
    short_name: str
    findings: list[Finding]


@dataclass(frozen=True)
class Prediction:
    step_ms: float
    step_ms_range: Range
    verdict: Verdict
    time: Time


@dataclass(frozen=True)
class Outcome(Prediction):
    power_w: float | None
    energy_j: float | None
    cost_per_million_steps: float | None
    peak_mib: float | None
    fits: bool | None
    tokens_per_s: float | None


@dataclass(frozen=True)
class Variant:
    name: str
    step_ms: float
    step_ms_range: Range
    energy_j: float | None
    cost_per_million_steps: float | None
    peak_mib: float | None
    fits: bool | None
    tokens_per_s: float | None
    efficiency: float | None
    obstacle: str | None
    chosen: bool


@dataclass(frozen=True)
class Straggler:
    rank: int
    cause: str
    evidence: str
    late_ms: float
    step_ms: float
    step_ms_range: Range


@dataclass(frozen=True)
class Side(Prediction):
    path: str
    measured: bool
    energy_j: float | None
    peak_mib: float | None


@dataclass(frozen=True)
class Cause:
    kind: str
    name: str
    before_ms: float
    after_ms: float
    change_ms: float
    before: list[str]
    after: list[str]


def _build(kind: Any, value: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin is types.UnionType:
        return _build(parts[0], value)
    if origin in (list, tuple):
        return origin(_build(parts[0], item) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: _build(hint, value[name]) for name, hint in hints.items()})
    return kind(value)


@dataclass(frozen=True, repr=False)
class Result:
    """Prints as the command does, and shows as a page in a notebook."""

    _json: str
    _text: str
    _html: str

    @classmethod
    def _load(cls: type[AnyResult], json_text: str, text: str, page: str) -> AnyResult:
        forms = {"_json": json_text, "_text": text, "_html": page}
        return _build(cls, {**json.loads(json_text), **forms})

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="ridgeline" sandbox="allow-scripts" srcdoc="{html.escape(self._html)}" '
            'style="width: 100%; height: 760px; border: 0"></iframe>'
        )

    def to_html(self) -> str:
        """The page that `--html` writes."""
        return self._html

    def to_dict(self) -> dict[str, Any]:
        """Every field of the command's JSON."""
        return json.loads(self._json)

    def table(self, name: str) -> pandas.DataFrame:
        """One of the JSON's lists, such as "ops", "kernels", "fixes" or "idle". Needs pandas."""
        import pandas

        tables = {key: rows for key, rows in self.to_dict().items() if isinstance(rows, list)}
        if name not in tables:
            raise KeyError(f"there is no table named {name!r}; there are {', '.join(tables)}")
        return pandas.DataFrame(tables[name])


@dataclass(frozen=True, repr=False)
class Report(Result):
    path: str
    gpu: str | None
    totals: Totals
    step: Step
    verdict: Verdict
    basis: str
    fixes: list[Fix]
    combination: Combination | None
    not_worth_it: list[Fix]
    declined: list[Declined]
    real_time: Time
    profiled_time: Time
    memory: Memory
    power: Power | None
    ops: list[Op]
    kernels: list[Kernel]
    classes: list[Row]
    annotations: list[Row]
    warnings: list[Note]
    stragglers: list[Straggler]
    serving: Serving | None


@dataclass(frozen=True, repr=False)
class WhatIf(Result):
    path: str
    before: Outcome
    after: Outcome
    applied: list[Advice]
    declined: list[Declined]
    basis: str
    assumptions: list[str]
    warnings: list[Note]
    variants: list[Variant]


@dataclass(frozen=True, repr=False)
class Diff(Result):
    before: Side
    after: Side
    change_fraction: float
    noise_fraction: float
    significant: bool
    causes: list[Cause]
    classes: list[Cause]
    warnings: list[Note]
