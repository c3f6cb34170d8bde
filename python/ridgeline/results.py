"""Typed results, under the names of the command's JSON, which docs/reference.md describes.

scripts/update makes this file from the lists in src/report/results.
"""

from __future__ import annotations

from dataclasses import dataclass

from ._result import Result as Result

Range = tuple[float, float]


@dataclass(frozen=True)
class Totals:
    kernels: int
    kernel_time_us: float
    gpu_busy_us: float
    gpu_span_us: float


@dataclass(frozen=True)
class SlowStep:
    number: int
    step_ms: float
    phase: str
    place: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class Verdict:
    bound: str
    reason: str


@dataclass(frozen=True)
class Utilisation:
    flop_fraction: float | None
    bandwidth_fraction: float | None
    unmodelled_fraction: float
    graph_fraction: float
    compiled_fraction: float


@dataclass(frozen=True)
class Fix:
    id: str
    evidence: str
    how: str
    numerics: str
    assumption: str | None
    recipe: str | None
    place: str | None
    file: str | None
    line: int | None
    applier_declines: str | None
    basis: str
    step_ms: float
    step_ms_range: Range
    well_known: bool


@dataclass(frozen=True)
class Op:
    name: str
    calls: int
    time_us: float
    shapes: str
    class_: str
    flop: float | None
    bytes: float | None
    tflop_s: float | None
    gb_s: float | None
    roof_fraction: float | None
    limit: str | None
    tensor_cores: bool | None


@dataclass(frozen=True)
class Kind:
    name: str
    count: int
    real_ms: float
    real_ms_range: Range
    requests: float | None
    tokens: float | None
    context_tokens: float | None
    verdict: Verdict
    utilisation: Utilisation
    fixes: list[Fix]
    ops: list[Op]


@dataclass(frozen=True)
class Step:
    count: int
    source: str
    kernels: float
    profiled_ms: float
    real_ms: float
    real_ms_range: Range
    measured: bool
    timed: int
    median_ms: float | None
    p99_ms: float | None
    backward_passes: float | None
    updates: float | None
    gpu_busy_fraction: float | None
    slowest: list[SlowStep]
    kind: str | None
    kinds: list[Kind]


@dataclass(frozen=True)
class Advice:
    id: str
    evidence: str
    how: str
    numerics: str
    assumption: str | None
    recipe: str | None
    place: str | None
    file: str | None
    line: int | None
    applier_declines: str | None
    basis: str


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
class Diagnosis:
    id: str
    evidence: str
    place: str | None
    file: str | None
    line: int | None
    cost_ms: float
    how: str


@dataclass(frozen=True)
class Phase:
    name: str
    step_ms: float
    gpu_ms: float
    gpu_fraction: float
    flop: float
    activations_mib: float


@dataclass(frozen=True)
class HostLine:
    line: int
    step_ms: float
    own_ms: float


@dataclass(frozen=True)
class HostFunction:
    function: str
    file: str
    line: int
    step_ms: float
    own_ms: float
    lines: list[HostLine]


@dataclass(frozen=True)
class Module:
    path: str
    type: str
    instances: int
    depth: int
    source: str | None
    gpu_ms: float
    gpu_fraction: float
    flop: float
    activations_mib: float


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    function: str
    gpu_ms: float
    gpu_fraction: float
    flop: float
    activations_mib: float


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
class PathStretch:
    lane: str
    waited_for: str
    first_op: str
    last_op: str
    time_ms: float


@dataclass(frozen=True)
class Communication:
    total_ms: float
    exposed_ms: float
    overlapped_ms: float
    pipeline_bubble_ms: float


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
class LargeTensor:
    op: str
    source: str | None
    each_mib: float
    count: float


@dataclass(frozen=True)
class Memory:
    peak_mib: float | None
    basis: str | None
    at_peak: MemoryUse | None
    largest: list[LargeTensor]
    curve: list[MemoryUse]


@dataclass(frozen=True)
class MemoryRemedy:
    id: str
    peak_mib: float
    cost: str
    how: str


@dataclass(frozen=True)
class OutOfMemory:
    phase: str
    source: str | None
    requested_mib: float
    capacity_mib: float
    needed_mib: float
    held: MemoryUse
    largest: list[LargeTensor]
    remedies: list[MemoryRemedy]


@dataclass(frozen=True)
class MemoryGrowth:
    source: str
    step_mib: float
    keeps_graphs: bool
    full_at_step: float | None


@dataclass(frozen=True)
class Simulation:
    fits: bool | None
    unseen: str | None
    room_mib: float
    gpus: float
    peak_phase: str
    peak_source: str | None
    stranded_mib: float
    growth: MemoryGrowth | None
    batch: float | None
    batch_setting: str | None
    largest_batch: float | None
    largest_batch_peak_mib: float | None
    may_fit_more: bool
    remedies: list[MemoryRemedy]
    searched: bool
    samples_per_s: float | None
    tokens_per_s: float | None
    run_steps: float | None
    run_hours: float | None
    run_cost: float | None
    cost_per_million_steps: float | None


@dataclass(frozen=True)
class AutoFix:
    id: str
    kept: bool
    speedup: float | None


@dataclass(frozen=True)
class AutoPhase:
    name: str
    steps: float
    seconds: float
    speedup: float | None
    fixes: list[AutoFix]


@dataclass(frozen=True)
class AutoSetback:
    id: str
    failed: bool
    reason: str


@dataclass(frozen=True)
class AutoRun:
    applied: list[str]
    saved_s: float | None
    audit_s: float
    limit: str | None
    phases: list[AutoPhase]
    setbacks: list[AutoSetback]


@dataclass(frozen=True)
class Serving:
    engine: str
    time_to_first_token_ms: float | None
    time_per_token_ms: float | None
    tokens_per_s: float | None
    joules_per_million_tokens: float | None
    cost_per_million_tokens: float | None
    weight_bytes: float | None
    kv_cache_bytes: float | None
    decode_bound_ms: float | None
    advice: list[str]


@dataclass(frozen=True)
class Power:
    power_w: float
    energy_j: float
    sm_mhz: float | None
    temperature_c: float | None
    throttled: list[str]
    measured: bool


@dataclass(frozen=True)
class Note:
    id: str
    count: int
    message: str


@dataclass(frozen=True)
class IdleCause:
    cause: str
    op: str | None
    source: str | None
    gaps: float
    step_ms: float


@dataclass(frozen=True)
class GpuLog:
    gpu: str | None
    samples: int
    duration_s: float | None
    power_w: float | None
    peak_power_w: float | None
    sm_mhz: float | None
    temperature_c: float | None
    busy_fraction: float | None
    peak_memory_mib: float | None
    throttled: list[str]


@dataclass(frozen=True)
class RankStep:
    number: int
    profiled_ms: float
    late_ms: float


@dataclass(frozen=True)
class Rank:
    rank: int | None
    path: str
    totals: Totals
    profiled_ms: float
    exposed_communication_ms: float
    bound: str
    clock_offset_ms: float
    waiting_ms: float
    late_ms: float
    steps: list[RankStep]


@dataclass(frozen=True)
class Straggler:
    rank: int
    cause: str
    evidence: str
    late_ms: float
    step_ms: float
    step_ms_range: Range
    from_step: int | None
    to_step: int | None
    late_then_ms: float | None
    place: str | None


@dataclass(frozen=True)
class Collective:
    op: str
    ranks: int | None
    calls: float
    bytes: float
    total_ms: float
    waiting_ms: float | None
    transfer_ms: float | None
    exposed_ms: float
    bus_gb_s: float | None
    link_fraction: float | None


@dataclass(frozen=True)
class MfuLoss:
    id: str
    step_ms: float
    flop_fraction: float
    how: str


@dataclass(frozen=True)
class RankStack:
    ranks: list[int]
    culprit: bool
    state: str
    place: str | None
    frames: list[str]


@dataclass(frozen=True)
class Hang:
    ranks: list[int]
    waiting_ranks: list[int]
    cause: str
    collective: str | None
    seconds: float | None
    evidence: str
    how: str
    stacks: list[RankStack]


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
class MemoryLevel:
    name: str
    use_fraction: float | None
    hit_fraction: float | None
    gb_s: float | None
    flop_per_byte: float | None


@dataclass(frozen=True)
class Stall:
    reason: str
    fraction: float


@dataclass(frozen=True)
class KernelInside:
    limit: str | None
    done: bool
    summary: str
    compute_fraction: float | None
    tflop_s: float | None
    occupancy_fraction: float | None
    occupancy_limit: str | None
    levels: list[MemoryLevel]
    stalls: list[Stall]


@dataclass(frozen=True)
class Kernel:
    name: str
    calls: int
    time_us: float
    short_name: str
    class_: str
    graph_calls: int
    findings: list[Finding]
    inside: KernelInside | None


@dataclass(frozen=True)
class Row:
    name: str
    calls: int
    time_us: float


@dataclass(frozen=True, repr=False)
class Report(Result):
    schema: int
    path: str
    device_name: str | None
    gpu: str | None
    totals: Totals
    step: Step
    verdict: Verdict
    basis: str
    fixes: list[Fix]
    combination: Combination | None
    not_worth_it: list[Fix]
    declined: list[Declined]
    diagnoses: list[Diagnosis]
    phases: list[Phase]
    host: list[HostFunction]
    modules: list[Module]
    sources: list[Source]
    real_time: Time
    critical_path: list[PathStretch]
    profiled_time: Time
    communication: Communication
    utilisation: Utilisation
    memory: Memory
    out_of_memory: OutOfMemory | None
    simulation: Simulation | None
    auto: AutoRun | None
    serving: Serving | None
    power: Power | None
    warnings: list[Note]
    idle: list[IdleCause]
    logs: list[GpuLog]
    ranks: list[Rank]
    stragglers: list[Straggler]
    collectives: list[Collective]
    mfu_losses: list[MfuLoss]
    hang: Hang | None
    ops: list[Op]
    kernels: list[Kernel]
    classes: list[Row]
    annotations: list[Row]


@dataclass(frozen=True)
class Outcome:
    step_ms: float
    step_ms_range: Range
    verdict: Verdict
    time: Time
    critical_path: list[PathStretch]
    gpu: str | None
    power_w: float | None
    energy_j: float | None
    sm_mhz: float | None
    temperature_c: float | None
    throttled: bool
    cost_per_million_steps: float | None
    gpus: float
    batches: float
    peak_mib: float | None
    fits: bool | None
    tokens_per_s: float | None


@dataclass(frozen=True)
class Variant:
    name: str
    step_ms: float
    step_ms_range: Range
    power_w: float | None
    energy_j: float | None
    sm_mhz: float | None
    temperature_c: float | None
    throttled: bool
    cost_per_million_steps: float | None
    gpus: float
    batches: float
    peak_mib: float | None
    fits: bool | None
    tokens_per_s: float | None
    obstacle: str | None
    basis: str
    chosen: bool
    efficiency: float | None


@dataclass(frozen=True)
class CacheUse:
    hit_fraction: float
    hbm_bytes: float
    stall_ms: float


@dataclass(frozen=True)
class RankPrediction:
    rank: int | None
    before_ms: float
    after_ms: float
    recorded_span_ms: float | None
    replayed_span_ms: float | None


@dataclass(frozen=True)
class Reliability:
    hours_between_failures: float
    checkpoint_interval_s: float
    restarting_fraction: float
    carrying_on_fraction: float | None


@dataclass(frozen=True)
class ReplayCheck:
    recorded_span_ms: float
    replayed_span_ms: float
    unexplained_ms: float


@dataclass(frozen=True, repr=False)
class WhatIf(Result):
    schema: int
    path: str
    batch_scale: float
    before: Outcome
    after: Outcome
    applied: list[Advice]
    declined: list[Declined]
    basis: str
    assumptions: list[str]
    hardware: list[str]
    variants: list[Variant]
    cache_before: CacheUse | None
    cache_after: CacheUse | None
    ranks: list[RankPrediction]
    reliability: Reliability | None
    largest_batch_scale: float | None
    replay_check: ReplayCheck | None
    warnings: list[Note]


@dataclass(frozen=True)
class Side:
    path: str
    gpu: str | None
    step_ms: float
    step_ms_range: Range
    measured: bool
    kernels: float
    energy_j: float | None
    peak_mib: float | None
    verdict: Verdict
    time: Time


@dataclass(frozen=True)
class Cause:
    kind: str
    name: str
    class_: str | None
    before_ms: float
    after_ms: float
    change_ms: float
    before: list[str]
    after: list[str]


@dataclass(frozen=True, repr=False)
class Diff(Result):
    schema: int
    before: Side
    after: Side
    change_fraction: float
    noise_fraction: float
    significant: bool
    causes: list[Cause]
    classes: list[Cause]
    modules: list[Cause]
    sources: list[Cause]
    phases: list[Cause]
    warnings: list[Note]


@dataclass(frozen=True)
class Percentiles:
    p50_ms: float
    p90_ms: float
    p99_ms: float


@dataclass(frozen=True)
class ServingCase:
    gpu: str
    gpus: int
    layout: str
    engine: str
    engine_version: str
    tensor_parallel: int
    pipeline_parallel: int
    expert_parallel: int
    replicas: int
    prefill_gpus: int
    weights: str
    kv_dtype: str
    tpot_ms: float
    tpot_ms_range: Range
    tpot: Percentiles
    ttft_ms: float
    ttft_ms_range: Range
    ttft: Percentiles
    requests_per_s: float
    running_requests: float
    most_requests: float
    why_not_fewer: str | None
    tokens_s_gpu: float
    power_w: float | None
    gpu_hours_per_million_tokens: float
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    memory_gib: float
    memory: MemoryUse
    fits: bool
    obstacle: str | None
    lost_because: str | None
    launch: str
    launch_file: str | None
    launch_file_text: str | None
    basis: str
    unchecked: list[str]


@dataclass(frozen=True, repr=False)
class ServingPlan(Result):
    schema: int
    model: str
    parameters: float
    goal: str
    tried: int
    cases: list[ServingCase]
    ruled_out: list[ServingCase]
    impossible: str | None
    assumptions: list[str]
    warnings: list[Note]


@dataclass(frozen=True)
class TrainingTime:
    compute_ms: float
    communication_ms: float
    bubble_ms: float
    host_ms: float


@dataclass(frozen=True)
class TrainingCase:
    gpu: str
    gpus: int
    layout: str
    engine: str
    engine_version: str
    tensor_parallel: int
    pipeline_parallel: int
    expert_parallel: int
    replicas: int
    context_parallel: int
    chunks: int
    zero: int
    shard_gpus: int
    microbatch: int
    microbatches: int
    recompute: str
    recomputed_layers: int
    host_memory_gib: float | None
    step_ms: float
    step_ms_range: Range
    time: TrainingTime
    mfu: float
    days: float | None
    cost: float | None
    tokens_s_gpu: float
    power_w: float | None
    gpu_hours_per_million_tokens: float
    cost_per_hour: float | None
    cost_per_million_tokens: float | None
    memory_gib: float
    memory: MemoryUse
    fits: bool
    obstacle: str | None
    lost_because: str | None
    launch: str
    launch_file: str | None
    launch_file_text: str | None
    basis: str
    unchecked: list[str]


@dataclass(frozen=True, repr=False)
class TrainingPlan(Result):
    schema: int
    model: str
    parameters: float
    goal: str
    tried: int
    cases: list[TrainingCase]
    ruled_out: list[TrainingCase]
    impossible: str | None
    assumptions: list[str]
    warnings: list[Note]


@dataclass(frozen=True)
class Speed:
    outcome: str
    speedup: float
    speedup_range: Range
    base_step_ms: float
    step_ms: float
    base_timings_ms: list[float]
    timings_ms: list[float]


@dataclass(frozen=True)
class Deviation:
    quantity: str
    step: int
    difference: float
    tolerance: float


@dataclass(frozen=True)
class Agreement:
    outcome: str
    reason: str | None
    fault: Deviation | None
    steps: int
    value_steps: int
    reached_end: bool
    planned_steps: int
    base_precision: str
    precision: str
    deviations: list[Deviation]


@dataclass(frozen=True)
class CodeLine:
    file: str
    line: int


@dataclass(frozen=True)
class Edit:
    id: str
    reason: str
    assumption: str | None
    places: list[CodeLine]
    flags: list[str]
    before_ms: float | None
    after_ms: float | None
    share: float


@dataclass(frozen=True)
class RunTimeGain:
    apply: list[str]
    speed: Speed


@dataclass(frozen=True)
class Patch:
    file: str | None
    description: str | None
    root: str | None
    why_none: str | None
    flags: list[str]
    speed: Speed | None
    start_up_s: float
    results: Agreement | None
    edits: list[Edit]
    left_out: list[Edit]
    run_time: RunTimeGain | None
    gpu: str | None
    versions: list[str]


@dataclass(frozen=True)
class FixShare:
    id: str
    without_ms: float | None
    measured: bool
    share: float | None


@dataclass(frozen=True)
class AppliedLine:
    id: str
    how: str
    place: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class RefusedFix:
    id: str
    reason: str
    place: str | None
    file: str | None
    line: int | None


@dataclass(frozen=True)
class MixedForecast:
    apply: list[str]
    step_ms: float
    step_ms_range: Range


@dataclass(frozen=True)
class Forecast:
    step_ms: float
    step_ms_range: Range


@dataclass(frozen=True)
class Check:
    quantity: str
    difference: float
    tolerance: float
    passed: bool


@dataclass(frozen=True)
class Trial:
    apply: list[str]
    outcome: str
    detail: str | None
    predicted: Forecast | None
    step_ms: float | None
    timings_ms: list[float]
    tokens_per_s: float | None
    ttft_ms: float | None
    items_per_s: float | None
    energy_j: float | None
    start_up_s: float | None
    checks: list[Check]
    log: str
    recording: str | None


@dataclass(frozen=True, repr=False)
class Tuning(Result):
    schema: int
    goal: str
    precision: str
    apply: list[str]
    speedup: float
    speedup_range: Range
    patch: Patch | None
    shares: list[FixShare]
    pause_step: float | None
    start_up_s: float
    repaid_after_steps: float | None
    command: str | None
    lines: list[AppliedLine]
    refused: list[RefusedFix]
    syncs: list[str]
    without_syncs_ms: float | None
    mixed: MixedForecast | None
    ended: str
    trials: list[Trial]


@dataclass(frozen=True)
class ChangedPlace:
    name: str
    file: str | None
    line: int | None
    removed: bool
    before_ms: float
    after_ms: float
    before_mib: float
    after_mib: float


@dataclass(frozen=True, repr=False)
class Verification(Result):
    schema: int
    same: bool
    results: Agreement
    speed: Speed | None
    why_untimed: str | None
    base: str
    changed_files: list[str]
    untracked_files: list[str]
    native_files: list[str]
    lines_not_run: list[CodeLine]
    base_peak_mib: float | None
    peak_mib: float | None
    modules: list[ChangedPlace]
    gpu_lines: list[ChangedPlace]
    host_lines: list[ChangedPlace]


@dataclass(frozen=True)
class SampledPhase:
    name: str
    fraction: float


@dataclass(frozen=True)
class SampledLine:
    file: str
    line: int
    function: str
    fraction: float
    calls: str | None


@dataclass(frozen=True)
class SampledProcess:
    pid: int
    rank: int | None
    cores: float
    phases: list[SampledPhase]
    lines: list[SampledLine]


@dataclass(frozen=True)
class SampledGpu:
    name: str
    busy_fraction: float | None
    power_w: float | None
    sm_mhz: float | None
    temperature_c: float | None
    memory_used_mib: float | None
    throttled: list[str]
    processes: int


@dataclass(frozen=True)
class Neighbour:
    pid: int
    name: str
    cores: float
    gpu_memory_mib: float


@dataclass(frozen=True, repr=False)
class Attachment(Result):
    schema: int
    pid: int
    seconds: float
    hang: Hang | None
    processes: list[SampledProcess]
    gpus: list[SampledGpu]
    neighbours: list[Neighbour]
    recordings: list[str]
    warnings: list[Note]


@dataclass(frozen=True)
class Estimate:
    predicted_us: float
    predicted_us_range: Range
    basis: str
    engine: str | None
    power_w: float | None
    energy_j: float | None
    sm_mhz: float | None
    parameters: float | None
    memory_gib: float | None
    fits: bool
