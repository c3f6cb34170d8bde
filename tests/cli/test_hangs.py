"""Flight-recorder dumps, and the logs of steps that `run` keeps, both made up."""

import json
import pickle
import random
import subprocess

import pytest
from pytest import approx
from ranks import ELEMENTS, REDUCE
from traces import BINARY, FIXTURES, call, kernel, op, refusal, report, trace
from traces import step as profiler_step

WORLD = range(16)  # two stages, each of two tensor groups, which together hold the experts


def groups_of(rank):
    tensor, stage = rank // 4, rank // 8
    return {
        "world": ("0", "default_pg", list(WORLD)),
        "tensor": (str(1 + tensor), "TENSOR", list(range(4 * tensor, 4 * tensor + 4))),
        "pipe": (str(10 + rank % 8), "PIPELINE", [rank % 8, rank % 8 + 8]),
        "expert": (str(20 + stage), "EXPERT", list(range(8 * stage, 8 * stage + 8))),
    }


def program_of(rank):
    layer = [("tensor", "all_reduce"), ("expert", "all_to_all"), ("tensor", "_all_gather_base")]
    calls = [*layer, ("pipe", "send 0->1")] if rank < 8 else [("pipe", "recv 1<-0"), *layer]
    return 3 * [*calls, ("world", "all_reduce")]


def numbered(rank):
    counts = {}
    for kind, name in program_of(rank):
        counts[kind] = counts.get(kind, 0) + 1
        yield kind, name, counts[kind]


def completed_calls(issued):
    """How far each GPU comes, if its host issues so many calls."""
    done, calls = dict.fromkeys(WORLD, 0), {rank: list(numbered(rank)) for rank in WORLD}

    def next_of(rank):
        if done[rank] < issued[rank]:
            kind, _, number = calls[rank][done[rank]]
            return groups_of(rank)[kind][0], kind, number
        return None

    for rank in 20 * list(WORLD):
        members = groups_of(rank)[next_of(rank)[1]][2] if next_of(rank) else []
        if all(next_of(member) == next_of(rank) for member in members):
            for member in members:
                done[member] += 1
    return done


def dump_of(rank, issued, done, only_active=False):
    groups, entries, status = groups_of(rank), [], {}
    for place, (kind, name, number) in enumerate(list(numbered(rank))[:issued]):
        local_id = list(groups).index(kind)
        own = status.setdefault(str(local_id), {"last_completed_collective": -1})
        own["last_enqueued_collective"] = number
        if place < done:
            own["last_completed_collective"] = number
        entry = {
            "pg_id": local_id,
            "process_group": groups[kind][:2],
            "collective_seq_id": 0 if kind == "pipe" else number,
            "p2p_seq_id": number if kind == "pipe" else 0,
            "is_p2p": kind == "pipe",
            "profiling_name": f"nccl:{name}",
            "input_sizes": [[8, 64]],
            "state": "completed" if place < done else "scheduled",
            "retired": place < done,
            "frames": [{"name": "layer", "filename": "model.py", "line": place}],
        }
        entries += [entry] * (place >= done or not only_active)
    config = {name: {"desc": desc, "ranks": str(ranks)} for name, desc, ranks in groups.values()}
    return {"version": "2.10", "pg_config": config, "pg_status": status, "entries": entries}


def dumps_with(stops, only_active=False):
    """A rank's host stops after so many calls. The others run ahead to the end of the step."""
    issued = {rank: stops.get(rank, 10) for rank in WORLD}
    done = completed_calls(issued)
    return {rank: dump_of(rank, issued[rank], done[rank], only_active) for rank in WORLD}


def hang_in(folder, dumps, encode=pickle.dumps):
    for rank, dump in dumps.items():
        (folder / f"trace_{rank}").write_bytes(encode(dump))
    return report(folder)["hang"]


@pytest.mark.parametrize("encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()])
@pytest.mark.parametrize("only_active", [False, True])
@pytest.mark.parametrize("stops", [{2: 5}, {13: 7}, {9: 6, 14: 6}, {3: 8, 12: 5}, {5: 9}])
def test_culprits_are_found_through_nested_groups(tmp_path, stops, only_active, encode):
    hang = hang_in(tmp_path, dumps_with(stops, only_active), encode)
    assert (hang["ranks"], hang["cause"]) == (sorted(stops), "absent")
    assert hang["waiting_ranks"] == [rank for rank in WORLD if rank not in stops]


def test_a_culprit_that_is_itself_held_by_another_is_named_too(tmp_path):
    assert hang_in(tmp_path, dumps_with({1: 5, 10: 6}))["ranks"] == [1, 10]


def test_a_rank_that_wrote_no_dump_or_half_of_one_is_to_blame(tmp_path):
    dumps = dumps_with({6: 5, 11: 5})
    (tmp_path / "trace_6").write_bytes(pickle.dumps(dumps.pop(6))[:-40])
    del dumps[11]
    hang = hang_in(tmp_path, dumps)
    assert (hang["ranks"], hang["cause"]) == ([6, 11], "unseen")


def test_dumps_that_were_not_given_are_not_blamed_beside_a_culprit(tmp_path):
    dumps = dumps_with({2: 5})
    assert hang_in(tmp_path, {rank: dumps[rank] for rank in range(6)})["ranks"] == [2]


def test_a_gpu_that_never_finishes_what_the_others_did_is_to_blame(tmp_path):
    dumps = dumps_with({4: 6})
    dumps[4] = dump_of(4, issued=10, done=5)
    hang = hang_in(tmp_path, dumps)
    assert (hang["ranks"], hang["cause"]) == ([4], "stuck")
    assert hang["stacks"][0]["place"] == "model.py(5): layer"


@pytest.mark.parametrize("change", [{"profiling_name": "nccl:broadcast"}, {"input_sizes": [[7]]}])
def test_another_collective_or_size_in_the_same_place_is_a_mismatch(tmp_path, change):
    dumps = {rank: dump_of(rank, issued=10, done=9) for rank in WORLD}
    dumps[7]["entries"][-1].update(change)
    hang = hang_in(tmp_path, dumps)
    assert (hang["ranks"], hang["cause"]) == ([7], "mismatch")
    assert hang["collective"] == "all_reduce #2 of the default group"


def test_parts_of_a_finished_batch_are_not_pending(tmp_path):
    dumps = dumps_with({})
    for dump in dumps.values():
        for entry in dump["entries"]:
            if entry["is_p2p"]:
                entry.update(state="scheduled", retired=False)
    assert hang_in(tmp_path, dumps) is None


def test_gloo_retires_a_collective_that_timed_out(tmp_path):
    def dump(calls):
        group = {"process_group": ["0", "default_pg"], "profiling_name": "gloo:all_reduce"}
        common = {**group, "state": "scheduled", "retired": True}
        return {"entries": [{**common, "collective_seq_id": n + 1} for n in range(calls)]}

    assert hang_in(tmp_path, {0: dump(5), 1: dump(4), 2: dump(5)})["ranks"] == [1]


def test_a_dump_is_never_run_and_needs_its_rank_in_its_name(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"pg_config": Touches()}))
    assert "never loads" in refusal("report", tmp_path / "trace_0")
    assert not (tmp_path / "touched").exists()
    (tmp_path / "trace").write_bytes(pickle.dumps(dumps_with({})[0]))
    assert "End the name with the rank" in refusal("report", tmp_path / "trace")


def test_the_text_names_only_the_culprits(tmp_path):
    hang_in(tmp_path, dumps_with({9: 7, 14: 7}))
    text = subprocess.run([BINARY, "report", tmp_path], capture_output=True, text=True).stdout
    assert "ranks 9 and 14 are to blame" in text
    assert "14 other ranks are waiting in or behind all_to_all #2 of EXPERT" in " ".join(
        text.split()
    )


def test_the_stored_formats_still_open():
    result = report(FIXTURES / "live-format-1")
    assert (result["hang"]["ranks"], result["hang"]["cause"]) == ([1], "holds-gil")
    assert [late["rank"] for late in result["stragglers"]] == [1]


def logged(folder, extra, ranks=8, steps=200):
    """Ranks work 100 ms, and `extra(rank, step)` gives what they add, by kind."""
    draw = random.Random(0)
    logs = [[{"ridgeline_steps": 1, "rank": rank}] for rank in range(ranks)]
    for step in range(steps):
        extras = [extra(rank, step) or {} for rank in range(ranks)]
        owns = [draw.gauss(100, 1) + sum(added.values()) for added in extras]
        for log, own, added in zip(logs, owns, extras, strict=True):
            kinds = [added.get(kind, 0) for kind in ("input", "collector", "preempted")]
            log.append([step, max(owns) + 10, max(owns) + 10 - own, *kinds])
    for rank, log in enumerate(logs):
        text = "".join(json.dumps(line) + "\n" for line in log)
        (folder / f"steps{rank}.jsonl").write_text(text + "[200,11")  # as a SIGKILL leaves it
    return report(folder)


@pytest.mark.parametrize(
    ("kind", "cause"), [("work", "machine"), ("input", "input"), ("preempted", "machine")]
)
def test_a_slow_stretch_has_its_onset_its_end_and_its_cost(tmp_path, kind, cause):
    result = logged(tmp_path, lambda rank, step: rank == 5 and 50 <= step < 150 and {kind: 40})
    (late,) = result["stragglers"]
    assert (late["rank"], late["cause"], late["from_step"], late["to_step"]) == (5, cause, 50, 150)
    assert (late["late_ms"], late["late_then_ms"]) == approx((20, 40), rel=0.03)
    assert late["step_ms"] == approx(111.4, rel=0.01)


def test_curing_one_of_two_equal_stragglers_saves_nothing(tmp_path):
    first, second = logged(tmp_path, lambda rank, _: rank < 2 and {"work": 40})["stragglers"]
    assert (first["step_ms"], second["step_ms"]) == approx((150, 111.4), rel=0.01)
    assert first["from_step"] is None


@pytest.mark.parametrize(
    ("kind", "cause"), [("collector", "garbage-collection"), ("work", "uneven-data")]
)
def test_ranks_that_are_late_in_turn_are_one_cause(tmp_path, kind, cause):
    (late,) = logged(tmp_path, lambda rank, step: step % 8 == rank and {kind: 80})["stragglers"]
    assert (late["cause"], late["step_ms"]) == (cause, approx(121, rel=0.02))


def test_even_ranks_and_a_crowded_machine_have_no_straggler(tmp_path):
    assert logged(tmp_path, lambda *_: None)["stragglers"] == []
    for kind in ("work", "collector"):
        once = logged(tmp_path, lambda *place, kind=kind: place == (3, 70) and {kind: 9000})
        assert once["stragglers"] == []
    crowded = logged(tmp_path, lambda rank, step: step % 8 == rank and {"preempted": 80})
    assert crowded["stragglers"] == []


def test_a_long_stage_is_priced_by_replaying_the_pipeline(tmp_path):
    # With four microbatches, a step is one pass through all stages, and three more of the longest.
    for stage, own_ms in enumerate([120, 120, 240]):
        rows = [[step, 300, 300 - own_ms, 0, 0, 0, *4 * [own_ms / 6]] for step in range(20)]
        lines = [{"ridgeline_steps": 1, "rank": stage, "stage": stage}, *rows]
        (tmp_path / f"steps{stage}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (late,) = report(tmp_path)["stragglers"]
    assert (late["rank"], late["cause"], late["step_ms"]) == (2, "uneven-stage", approx(240))


def test_the_losses_lead_from_the_peak_to_the_mfu(tmp_path):
    for rank, matmul_us in enumerate([2000, 3000]):
        events = []
        for number, at in enumerate(range(0, 16000, 4020)):
            reduce = kernel(at + 10 + matmul_us, 4000 - matmul_us, 2 * number + 2, REDUCE)
            reduce["args"] |= {"In msg nelems": ELEMENTS, "dtype": "Float", "Group size": 2}
            events += [
                profiler_step(number, at, 4020),
                op("aten::mm", at + 1, 8, [[8192, 8192]] * 2, "c10::BFloat16"),
                call(at + 2, 5, 2 * number + 1),
                kernel(at + 10, matmul_us, 2 * number + 1, "gemm"),
                call(at + 12, 5, 2 * number + 2),
                reduce,
                call(at + 20, 3995, 99, "cudaDeviceSynchronize"),
            ]
        place = {"rank": rank, "world_size": 2}
        (tmp_path / f"rank{rank}.json").write_text(trace(*events, distributedInfo=place))
    result = report(tmp_path)
    losses, mfu = result["mfu_losses"], result["utilisation"]["flop_fraction"]
    assert losses[-1]["flop_fraction"] == approx(mfu)
    assert sum(loss["step_ms"] for loss in losses) == approx((1 - mfu) * result["step"]["real_ms"])
    assert "bucket_cap_mb" in next(loss["how"] for loss in losses if loss["id"] == "all_reduce")
