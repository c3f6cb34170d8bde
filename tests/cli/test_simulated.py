"""Recordings of `run --simulate`: one script on 8 GPUs, as an op log and as the earlier trace."""

import gzip
import json

import pytest
from pytest import approx
from traces import FIXTURES, ask, refusal, report

OP_LOG = FIXTURES / "op-log-format-1.json.gz"
TRACE = FIXTURES / "recording-format-1-simulated.json.gz"


@pytest.mark.parametrize("path", [OP_LOG, TRACE], ids=["op log", "trace"])
def test_a_simulated_recording_opens_whole(path):
    result = report(path)
    assert result["step"]["real_ms"] == approx(11.3, rel=0.03)
    assert result["memory"]["peak_mib"] == approx(544, rel=0.01)
    assert (result["simulation"]["gpus"], result["simulation"]["batch"]) == (8, 2048)
    assert [(row["op"], row["ranks"]) for row in result["collectives"]] == [("all_reduce", 8)]
    assert "DistributedDataParallel.module.*" in [row["path"] for row in result["modules"]]
    assert {"pinned", "tf32"} <= {fix["id"] for fix in result["fixes"] + result["not_worth_it"]}
    assert {note["id"] for note in result["warnings"]} == {"simulated", "stand-in"}


def test_what_further_simulations_found_is_kept_in_the_recording():
    simulation = report(FIXTURES / "op-log-format-1-whole-run.json.gz")["simulation"]
    assert (simulation["fits"], simulation["batch"], simulation["largest_batch"]) == (False, 8, 0)
    assert [(remedy["id"], remedy["cost"]) for remedy in simulation["remedies"]] == [
        ("more-gpus", "4 GPUs")
    ]
    assert simulation["run_steps"] == 400
    assert report(OP_LOG)["simulation"]["largest_batch"] is None  # nothing has confirmed one


def op_log(change):
    log = json.loads(gzip.decompress(OP_LOG.read_bytes()))
    change(log)
    return json.dumps(log)


def test_the_step_is_the_log_s_own_work_and_waits():
    def wait_and_then_work(log):
        for step in log["steps"]:
            step += [["sync", 0, 7, ""], ["do", 2_000_000, 7, "ns"]]

    slower = report(op_log(wait_and_then_work))["step"]["real_ms"]
    assert slower - report(OP_LOG)["step"]["real_ms"] == approx(2, rel=0.15)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda log: log["ridgeline"].update(op_log=2), "Upgrade"),
        (lambda log: log["calls"].pop(), "not whole"),
        (lambda log: log.pop("times"), "not whole"),
        (lambda log: log["steps"].clear(), "not whole"),
        (lambda log: log["steps"][0].append(["dance", 0, 7, ""]), "not whole"),
        (lambda log: log["steps"][0].append(["do", 10**15, 7, "node"]), "longer than any job"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(change, cause):
    assert cause in refusal("report", "-", stdin=op_log(change))


def test_a_job_that_is_sharded_already_is_not_sharded_again():
    log = op_log(lambda _: None).replace("all_reduce", "reduce_scatter")
    same = ask("whatif", log, "--gpus", 8, "--sharded")
    assert same["after"]["peak_mib"] == same["before"]["peak_mib"]
    assert same["after"]["step_ms"] == approx(same["before"]["step_ms"])
    assert ask("whatif", log, "--gpus", 2)["after"]["peak_mib"] is None
    assert "shards its state" in refusal("whatif", "-", "--pipeline-parallel", 2, stdin=log)
