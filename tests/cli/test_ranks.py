"""Stragglers, collectives and scaling."""

import json
import math

import pytest
from pytest import approx
from ranks import ELEMENTS, write_job
from traces import EXAMPLES, FIXTURES, ask, call, kernel, op, refusal, report, step, trace, warnings

GPT2 = EXAMPLES / "gpt2-train.json.zst"
CLUSTER = FIXTURES / "cluster-format-1.toml"


def whatif(source, *flags):
    return ask("whatif", source, *flags)


def culprits(result):
    return [(row["rank"], row["cause"]) for row in result["stragglers"]]


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"kernel_scales": {2: 1.5}}, "slower-kernels"),
        (
            {
                "kernel_scales": {2: 1.5},
                "recordings": [{"sm_mhz": m} for m in (1980, 1980, 1320, 1980)],
            },
            "throttling",
        ),
        ({"load_us": {2: 6100}}, "input"),
        ({"pause_us": {2: 6000}}, "host"),
    ],
)
def test_a_planted_delay_is_named_whatever_the_clocks(tmp_path, fault, cause, metadata):
    offsets_us = {1: 9_000, 2: -6_000, 3: 3.6e9}
    result = report(write_job(tmp_path, **fault, metadata=metadata, offsets_us=offsets_us))
    assert culprits(result) == [(2, cause)]
    assert result["stragglers"][0]["late_ms"] == approx(6)
    assert result["stragglers"][0]["step_ms"] == approx(14.7, rel=0.03)
    assert [rank["clock_offset_ms"] for rank in result["ranks"]] == approx([0, 9, -6, 3.6e6])
    assert [rank["waiting_ms"] for rank in result["ranks"]] == approx([6, 6, 0, 6])


def test_even_ranks_have_no_straggler_and_a_bus_bandwidth(tmp_path):
    result = report(write_job(tmp_path, steps=1))
    (row,) = result["collectives"]
    assert (culprits(result), row["waiting_ms"], row["transfer_ms"]) == ([], 0, approx(2))
    assert row["bus_gb_s"] == approx(2 * 3 / 4 * 4 * ELEMENTS / 2e6)
    assert row["link_fraction"] == approx(row["bus_gb_s"] / 450)


def test_a_subset_of_ranks_that_begin_at_other_steps(tmp_path):
    write_job(tmp_path, steps=6, kernel_scales={2: 1.5}, skipped_steps={0: 2, 2: 1})
    (tmp_path / "rank1.json").write_text('{"traceEvents": [{"ph": "X", "na')
    result = report(tmp_path)
    assert culprits(result) == [(2, "slower-kernels")]
    assert {"some-ranks", "skipped-file"} <= set(warnings(result))
    assert [rank["clock_offset_ms"] for rank in result["ranks"]] == [0, 0, 0]


@pytest.mark.parametrize("given", [[0], [0, 1, 3]])
def test_waiting_for_a_missing_rank_is_not_taken_for_transfer(tmp_path, given):
    write_job(tmp_path, pause_us={2: 60_000})
    files = [tmp_path / f"rank{rank}.json" for rank in given]
    result = report(files[0], *files[1:])
    (row,) = result["collectives"]
    assert (row["total_ms"], row["transfer_ms"], row["bus_gb_s"]) == (approx(62, abs=1), None, None)
    assert "unknown how much of that is waiting" in result["verdict"]["reason"]
    assert "gradient-compression" in [fix["id"] for fix in result["declined"]]
    for change in (("--apply", "gradient-compression"), ("--set", "link_gb_s=4x")):
        changed = whatif(files[0], *files[1:], *change)
        assert changed["after"]["step_ms"] == approx(changed["before"]["step_ms"])


def test_a_missing_rank_may_be_as_late_as_the_straggler(tmp_path):
    write_job(tmp_path, kernel_scales={1: 2, 2: 2})
    (tmp_path / "rank1.json").unlink()
    result, cured = report(tmp_path), whatif(tmp_path, "--cure-rank", 2)
    assert result["stragglers"][0]["step_ms_range"][1] >= result["step"]["real_ms"]
    assert cured["after"]["step_ms_range"][1] >= 0.999 * cured["before"]["step_ms"]


def test_a_stage_that_waits_for_its_neighbour_has_a_bubble_and_is_no_straggler(tmp_path):
    for rank, start_us in enumerate((4000, 1000)):
        passing = kernel(start_us, 4100 - start_us, 2, "ncclDevKernel_SendRecv")
        passing["args"] |= {
            "Collective name": ("send", "recv")[rank],
            "Group size": 4,
            ("Dst Rank", "Src Rank")[rank]: 1 - rank,
        }
        work = call(1, 5), kernel(10, start_us - 10), call(9, 5, 2), passing
        (tmp_path / f"{rank}.json").write_text(
            trace(step(1, 0, 4200), *work, distributedInfo={"rank": rank})
        )
    result = report(tmp_path)
    assert (result["communication"]["pipeline_bubble_ms"], culprits(result)) == (approx(1.5), [])


def test_slowing_one_rank_delays_all_and_curing_it_frees_them(tmp_path):
    slowed = whatif(write_job(tmp_path), "--slow-rank", "1=2")
    assert [rank["after_ms"] - rank["before_ms"] for rank in slowed["ranks"]] == approx(
        [12.5] * 4, rel=0.05
    )
    cured = whatif(write_job(tmp_path, kernel_scales={3: 2}), "--cure-rank", 3)
    assert cured["after"]["step_ms"] == approx(slowed["before"]["step_ms"], rel=0.02)
    assert "rank 7" in refusal("whatif", tmp_path, "--cure-rank", 7)


def test_the_joint_replay_gives_each_ranks_span(tmp_path):
    write_job(tmp_path, pause_us={1: 3000}, offsets_us={2: 50_000})
    for rank in whatif(tmp_path, "--check-replay")["ranks"]:
        assert rank["replayed_span_ms"] == approx(rank["recorded_span_ms"], rel=0.005)


@pytest.mark.parametrize(
    ("fix", "saving_ms"), [("overlap-communication", 1.5), ("gradient-compression", 0.9)]
)
def test_fixes_to_collectives_are_priced_alike_in_report_and_whatif(tmp_path, fix, saving_ms):
    result = whatif(write_job(tmp_path), "--apply", fix)
    assert result["before"]["step_ms"] - result["after"]["step_ms"] == approx(saving_ms, rel=0.15)
    (listed,) = (row for row in report(tmp_path)["fixes"] if row["id"] == fix)
    assert listed["step_ms"] == approx(result["after"]["step_ms"])


def test_smaller_buckets_leave_less_exposed_until_latency_wins(tmp_path):
    write_job(tmp_path)
    small, large = (
        whatif(tmp_path, "--apply", f"overlap-communication,bucket-size={mib}")["after"]["step_ms"]
        for mib in (10, 90)
    )
    assert small < large - 1


def test_scaling_falls_off_across_a_slow_network(tmp_path):
    (tmp_path / "slow.toml").write_text('network = "ethernet"\nnetwork_gb_s = 0.4')
    curve = whatif(GPT2, "--gpus", 32, "--cluster", tmp_path / "slow.toml", "--price", "H100=2")[
        "variants"
    ]
    efficiency = {row["gpus"]: row["efficiency"] for row in curve}
    assert efficiency[1] == approx(1)
    assert efficiency[32] < efficiency[16] < 0.5 < 0.9 < efficiency[8] < 1
    assert curve[-1]["cost_per_million_steps"] == approx(32 * 2 * curve[-1]["step_ms"] / 3.6)


def test_tensor_groups_are_placed_within_a_node():
    result = whatif(GPT2, "--gpus", 32, "--tensor-parallel", 4, "--batch-scale", 8)
    assert any("tensor 4 within a node" in line for line in result["assumptions"])
    assert result["after"]["batches"] == 8 * 8


def test_the_checkpoint_interval_is_near_youngs_and_sharding_cannot_carry_on():
    failures = whatif(GPT2, "--gpus", 1000, "--cluster", CLUSTER)["reliability"]
    assert failures["checkpoint_interval_s"] == approx(math.sqrt(2 * 90 * 50 * 3600), rel=0.02)
    assert 0.96 < failures["restarting_fraction"] < failures["carrying_on_fraction"] < 1
    sharded = whatif(GPT2, "--gpus", 1000, "--cluster", CLUSTER, "--sharded")
    assert sharded["reliability"]["carrying_on_fraction"] is None


def test_bad_layouts_are_refused(tmp_path):
    assert "cannot be split" in refusal("whatif", GPT2, "--gpus", 6, "--tensor-parallel", 4)
    (tmp_path / "c.toml").write_text("gpus_per_nod = 4")
    assert "'gpus_per_node'" in refusal(
        "whatif", GPT2, "--gpus", 8, "--cluster", tmp_path / "c.toml"
    )


def test_with_no_metadata_a_gather_shows_its_group_by_its_shapes():
    named = op("nccl:_all_gather_base", 2, 8, [[1000]]) | {"cat": "user_annotation"}
    around = op("c10d::_allgather_base_", 1, 10, [[8000], [1000]])
    gather = call(3, 2), kernel(20, 10, name="ncclKernel_AllGather")
    text = trace(around, named, *gather, distributedInfo={"rank": 0, "world_size": 16})
    (row,) = report(text)["collectives"]
    assert (row["op"], row["ranks"], row["bytes"]) == ("all_gather", 8, 32_000)


def test_a_step_waits_for_a_gloo_collective_whose_end_is_noted_late(tmp_path):
    for rank, arrives_us in enumerate((4000, 34000)):
        events = []
        for number in range(3):
            start = 36000 * number
            span = op("gloo:all_reduce", start + arrives_us, 36300 - arrives_us, tid=2)
            events += [step(number, start, 36000), {**span, "cat": "user_annotation"}]
        text = trace(*events, distributedInfo={"rank": rank, "world_size": 2})
        (tmp_path / f"rank{rank}.json").write_text(text)
    result = report(tmp_path)
    (straggler,) = result["stragglers"]
    assert straggler["rank"] == 1
    assert straggler["step_ms"] / result["step"]["real_ms"] == approx(6.3 / 36.3, rel=0.05)


def test_ranks_that_begin_their_only_step_apart_are_said_to(tmp_path):
    write_job(tmp_path, steps=1, pause_us={2: 9000})
    path = tmp_path / "rank2.json"
    late = json.loads(path.read_text())
    for mark in late["traceEvents"]:
        if mark["name"].startswith("ProfilerStep"):
            mark |= {"ts": mark["ts"] + 9000, "dur": mark["dur"] - 9000}
    path.write_text(json.dumps(late))
    first = report(tmp_path)["warnings"][0]
    assert first["id"] == "ranks-start-apart"
    assert "Rank 2 began the only recorded step 9.00 ms after" in first["message"]


def test_expert_parallel_kernels_are_an_all_to_all():
    names = ["dpsk::ep::internode::dispatch<8>", "deep_ep::intranode::cached_notify"]
    events = [kernel(10 + 100 * i, 90, i, name) for i, name in enumerate(names)]
    result = report(trace(call(0, 2, 0), call(3, 2, 1), *events))
    assert [(row["op"], row["calls"]) for row in result["collectives"]] == [("all_to_all", 2)]
