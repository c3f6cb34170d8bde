"""Hangs and stragglers in real Gloo ranks, under `run` and by `attach`."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from jobs import JOBS, PYTHON, RIDGELINE, report, run, run_script

FORKED = Path(__file__).with_name("forked_ranks.py")
CAUSES = {
    "sleeps": "asleep",
    "holds-gil": "holds-gil",
    "is-stopped": "stopped",
    "is-killed": "dead",
    "calls-another": "mismatch",
    "has-fewer-batches": "deadlock",
    "never-sends": "asleep",
}


def environment(ranks, **more):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # for py-spy
    ours = {"PYTHONPATH": str(JOBS), "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": str(ranks)}
    return {**os.environ, "PATH": path, **ours, **more}


def line_of(fault):
    lines = (JOBS / "faulty_ranks.py").read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {fault}"))
    return f"faulty_ranks.py({number})"


def ridgeline(*words, **options):
    command = [RIDGELINE, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(1), **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_for(condition):
    deadline_s = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.1)


def test_each_kind_of_culprit_is_named_with_its_line_while_the_hang_lasts(tmp_path):
    done = run(tmp_path, "--hang-after", 1, "--", PYTHON, FORKED, *CAUSES, env=environment(3))
    assert done.returncode == 0, done.stderr
    for fault, cause in CAUSES.items():
        hang = ridgeline("report", tmp_path / f"{fault}.json")["hang"]
        assert (hang["ranks"], hang["cause"]) == ([1], cause), fault
        # A dead rank is named as soon as one of the others is cut off from it.
        assert hang["waiting_ranks"] in ([[0], [2], [0, 2]] if cause == "dead" else [[0, 2]]), fault
        assert line_of(fault) in hang["stacks"][0]["place"]
        assert "backward" in hang["stacks"][-1]["frames"][-1]
        said = rf"ridgeline: A hang.*rank 1 is to blame, at \S*{re.escape(line_of(fault))}"
        assert re.search(said, done.stderr), done.stderr
    hang = report(tmp_path)["hang"]
    assert hang["ranks"] == [1] and hang["seconds"] >= 1
    assert "A hang" in done.stdout


@pytest.mark.slow
def test_a_long_evaluation_and_checkpoint_on_one_rank_raise_no_alarm(tmp_path):
    words = ["--hang-after", 2, "--", PYTHON, FORKED, "pauses"]
    done = run(tmp_path, *words, env=environment(2, STEPS="40"))
    assert done.returncode == 0, done.stderr
    assert "A hang" not in done.stderr + done.stdout
    result = report(tmp_path)
    assert (result["hang"], result["stragglers"]) == (None, [])


@pytest.mark.parametrize("flags", [[], pytest.param(["--apply", "auto"], id="auto")])
def test_a_rank_that_turns_slow_late_is_named_and_priced(tmp_path, flags):
    done = run(tmp_path, *flags, "--", PYTHON, FORKED, "turns-slow", env=environment(2))
    assert done.returncode == 0, done.stderr
    result = report(tmp_path)
    late = result["stragglers"][0]
    assert (late["rank"], late["cause"], late["to_step"]) == (1, "host", None)
    assert abs(late["from_step"] - 61) <= 2
    assert line_of("turns-slow") in late["place"]
    # Before its onset, the job is as it would be after the cure.
    times_s = json.loads((tmp_path / "times0").read_text())
    cost_ms = 1e3 * (statistics.median(times_s[61:]) - statistics.median(times_s[20:60]))
    assert late["late_then_ms"] == pytest.approx(cost_ms, rel=0.15)
    saving_ms = result["step"]["real_ms"] - late["step_ms"]
    assert saving_ms == pytest.approx(cost_ms * 60 / result["step"]["timed"], rel=0.15)
    assert "rare-code" not in [cause["id"] for cause in result["diagnoses"]]


def test_timing_steps_keeps_to_its_budget_however_slow_the_host(tmp_path):
    script = """
import types
from _ridgeline_hooks.core.patches import Patches
from _ridgeline_hooks.observe import step_log, waits

def read_clock():  # which is all that costs here
    spent_s[0] += reading_s
    return spent_s[0] + number * 0.005

step_log.time = waits.time = types.SimpleNamespace(perf_counter=read_clock)
for reading_s in (1e-6, 2e-5, 3e-4):
    log, spent_s = step_log.StepLog(waits.Waits(print), Patches()), [0]
    for number in range(1, 100_000):
        if number >= log.due:
            log.step(number, 0, times_next=True)
    print("share", spent_s[0] / (number * 0.005), len(log.take_lines(0, 2).splitlines()))
for _ in range(40):
    model(x)
"""
    found = re.findall(r"share (\S+) (\d+)", run_script(tmp_path, script).stdout)
    assert [float(share) < 0.003 and int(rows) > 100 for share, rows in found] == 3 * [True], found


@pytest.fixture
def started(tmp_path):
    """Starts a command in a process group of its own, which is killed with the test."""
    processes = []

    def start(*command, **options):
        with open(tmp_path / "log", "w") as log:
            options.update(cwd=tmp_path, stdout=log, stderr=log, start_new_session=True)
            processes.append(subprocess.Popen(list(map(str, command)), **options))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_running_job_serves_metrics_is_recorded_again_and_survives_sigkill(tmp_path, started):
    words = ["--output", "out", "--prometheus", "0", "--", PYTHON, FORKED, "turns-slow"]
    job = started(
        RIDGELINE, "run", *words, env=environment(2, STEPS="100000", TMPDIR=str(tmp_path))
    )
    log = tmp_path / "out/live/steps1.jsonl"
    wait_for(lambda: log.exists() and len(log.read_text().splitlines()) > 70)

    url = re.search(r"serving (\S+)", (tmp_path / "log").read_text())[1]
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode()
    metrics = {name: float(value) for name, value in re.findall(r"(?m)^ridgeline_(\S+) (.+)", page)}
    assert metrics['own_work_seconds{rank="1"}'] > metrics['own_work_seconds{rank="0"}'] + 0.05
    assert metrics['steps_total{rank="0"}'] > 70 and metrics["hang"] == 0
    assert metrics['phase_seconds_total{rank="0",phase="backward"}'] > 0

    seen = ridgeline("attach", job.pid, "--seconds", 1, "--output", "again", cwd=tmp_path)
    assert seen["hang"] is None and [process["rank"] for process in seen["processes"]] == [0, 1]
    assert seen["recordings"] == ["again/rank0.json.gz", "again/rank1.json.gz"]
    assert ridgeline("report", tmp_path / "again")["step"]["real_ms"] > 100

    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    assert report(tmp_path)["stragglers"][0]["rank"] == 1


LATE_RANK = """import os, time, torch.distributed as dist
if os.environ["RANK"] == "1":
    time.sleep(3600)
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=2)
"""


def hang_when_reported(folder):
    wait_for((folder / "out/live/hang.json").exists)
    return ridgeline("report", folder / "out/live/hang.json")["hang"]


def test_a_rank_on_another_node_that_never_joins_is_named_with_its_line(tmp_path, started):
    (tmp_path / "job.py").write_text(LATE_RANK)
    words = ["--output", "out", "--hang-after", 1, "--", PYTHON, "job.py"]
    for rank in "01":
        started(RIDGELINE, "run", *words, env=environment(2, RANK=rank, TMPDIR=str(tmp_path)))
    wait_for(lambda: hang_when_reported(tmp_path)["cause"] != "unseen")  # a slow import
    hang = hang_when_reported(tmp_path)
    assert (hang["ranks"], hang["waiting_ranks"]) == ([1], [0])
    assert hang["collective"] == "init_process_group"
    assert [stack["place"] for stack in hang["stacks"]] == [
        "job.py(3): <module>",
        "job.py(4): <module>",
    ]


@pytest.mark.slow
def test_a_rank_that_was_never_started_is_named(tmp_path, started):
    script = """import os, torch.distributed as dist
rank = 2 * bool(os.fork())
dist.init_process_group("gloo", f"file://{os.getcwd()}/store?rank={rank}&world_size=3")
"""
    (tmp_path / "job.py").write_text(script)
    words = ["--output", "out", "--hang-after", 1, "--", PYTHON, "job.py"]
    started(RIDGELINE, "run", *words, env=environment(3, TMPDIR=str(tmp_path)))
    hang = hang_when_reported(tmp_path)
    assert (hang["ranks"], hang["waiting_ranks"], hang["cause"]) == ([1], [0, 2], "unseen")
    assert "WORLD_SIZE" in hang["how"]


def test_attach_names_the_rank_that_the_others_wait_for(tmp_path, started):
    script = """
import os, pathlib, time, torch.distributed as dist
def work(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    pathlib.Path(f"ready{rank}").touch()
    if rank:
        time.sleep(3600)
    dist.barrier()
for rank in range(2):
    os.fork() or work(rank)
os.wait()
"""
    (tmp_path / "job.py").write_text(script)
    job = started(PYTHON, "job.py", env=environment(2))
    wait_for(lambda: len(list(tmp_path.glob("ready*"))) == 2)
    hang = ridgeline("attach", job.pid, "--seconds", 2)["hang"]
    assert (hang["ranks"], hang["waiting_ranks"], hang["collective"]) == ([1], [0], "barrier")
    assert [stack["place"].rpartition("/")[2] for stack in hang["stacks"]] == [
        "job.py(7): work",
        "job.py(8): work",
    ]
    assert job.poll() is None


def test_attach_splits_the_hosts_time_by_line(tmp_path, started):
    script = """import time
open("ready", "w")
while True:
    time.sleep(0.093)
    time.sleep(0.031)
"""
    (tmp_path / "job.py").write_text(script)
    job = started(PYTHON, "job.py")
    wait_for((tmp_path / "ready").exists)
    seen = ridgeline("attach", job.pid, "--seconds", 3, "--output", tmp_path / "seen")
    lines = seen["processes"][0]["lines"]
    assert (lines[0]["line"], lines[1]["line"], seen["hang"]) == (4, 5, None)
    assert lines[0]["fraction"] == pytest.approx(0.75, abs=0.15)
    assert json.loads((tmp_path / "seen/attach.json").read_text()) == seen


def test_a_job_that_takes_steps_between_long_waits_does_not_hang(tmp_path, started):
    script = """import pathlib, time, torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(10**6):
    model(torch.ones(1)).backward()
    optimizer.step()
    if step == 2:
        pathlib.Path("ready").touch()
    time.sleep(0.11)
"""
    (tmp_path / "job.py").write_text(script)
    job = started(RIDGELINE, "run", "--apply", "auto", "--output", "out", "--", PYTHON, "job.py")
    wait_for((tmp_path / "ready").exists)
    seen = ridgeline("attach", job.pid, "--seconds", 4, "--output", "again", cwd=tmp_path)
    assert seen["hang"] is None
    assert list((tmp_path / "again").glob("*.json.gz"))  # though its own profile is still put off


def test_attach_refuses_what_is_no_python_job(started):
    for pid, message in ((started("sleep", 60).pid, "runs Python"), (2**30, "there is no process")):
        done = subprocess.run([RIDGELINE, "attach", str(pid)], capture_output=True, text=True)
        assert done.returncode == 2 and message in done.stderr
