"""`run`, `watch` and `probe`, with stand-ins for NVIDIA's libraries."""

import csv
import gzip
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from pytest import approx
from traces import BINARY, FIXTURES, call, kernel, refusal, report, run, step, trace, warnings

FAKES = Path(BINARY).parent / "tests"
JOB = FAKES / "cuda_job"
# A sanitized job would object to the library that `--stop` may preload.
WITH_GPU = {**os.environ, "LD_LIBRARY_PATH": str(FAKES), "ASAN_OPTIONS": "verify_asan_link_order=0"}
HAS_REAL_GPU = shutil.which("nvidia-smi") is not None


def record(folder, *words, **options):
    return run("run", "--output", folder / "out", *words, **{"env": WITH_GPU, **options})


def test_a_cuda_program_is_recorded_with_its_ranges_drops_and_power(tmp_path):
    done = record(tmp_path, "--", JOB, 500)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, b"attached")
    result = report(tmp_path / "out")
    assert (result["gpu"], result["totals"]["kernels"], result["step"]["count"]) == (
        "H100-SXM",
        1000,
        500,
    )
    assert {row["name"] for row in result["kernels"]} == {"smooth(float*)", "heat"}
    assert result["annotations"][0]["name"] == 'a "range"'
    assert warnings(result)["dropped-records"] == 3
    assert (result["power"]["power_w"], result["power"]["throttled"]) == (650, ["power-cap"])
    assert result["power"]["energy_j"] == approx(0.65 * result["step"]["real_ms"])

    (path,) = (tmp_path / "out").iterdir()
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    names = {event["name"] for event in events}
    assert {"GPU", "cudaLaunchKernel", "Memcpy HtoD (Pageable -> Device)"} <= names
    assert "cudaFuncGetAttributes" not in names


def test_the_collector_detaches_after_its_window(tmp_path):
    done = record(tmp_path, "--seconds", 0.2, "--", JOB, 1200)
    assert done.stdout.splitlines()[0] == b"detached"
    assert 0 < report(tmp_path / "out")["totals"]["kernels"] < 2400


def test_stop_ends_a_long_job(tmp_path):
    done = record(tmp_path, "--stop", "--seconds", 0.2, "--", JOB, 100_000)
    assert (done.returncode, b"A step takes" in done.stdout) == (0, True)


def test_a_killed_job_leaves_a_readable_recording(tmp_path):
    assert record(tmp_path, "--", JOB, 500, "kill").returncode == -signal.SIGKILL
    result = report(tmp_path / "out")
    assert result["totals"]["kernels"] > 100
    assert "truncated" not in warnings(result)


def test_another_profiler_is_named_and_the_job_goes_on(tmp_path):
    done = record(tmp_path, "--", JOB, 1, env={**WITH_GPU, "FAKE_OTHER_PROFILER": "1"})
    assert (done.returncode, done.stdout) == (0, b"attached\n")
    assert b"another profiler has CUPTI" in done.stderr


def test_words_streams_and_the_exit_code_pass_through(tmp_path):
    words = ["[a,b]", "--help", "--", "", "$HOME"]
    script = 'cat; printf "<%s>" "$@"; exit 7'
    done = record(tmp_path, "--", "sh", "-c", script, "sh", *words, stdin="in")
    assert (done.returncode, done.stdout.decode()) == (7, "in" + "".join(f"<{w}>" for w in words))


def test_a_signal_reaches_the_job(tmp_path):
    script = "trap 'exit 5' TERM; echo ready; for i in $(seq 200); do sleep 0.05; done"
    command = [BINARY, "run", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(20) == 5


def test_the_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 42")
    code = "import sys; print(sys.modules['sitecustomize'].MINE)"
    environment = {**WITH_GPU, "PYTHONPATH": str(tmp_path)}
    assert record(tmp_path, "--", sys.executable, "-c", code, env=environment).stdout == b"42\n"


def test_bad_runs_are_refused_before_the_job_starts(tmp_path):
    (tmp_path / "earlier.json").touch()
    assert "not an empty folder" in refusal("run", "--output", tmp_path, "--", "true")
    assert "cannot run 'no-such-job'" in refusal("run", "--", "no-such-job")
    assert "then --" in refusal("run", "python", "train.py")
    assert "run has no flag -o" in refusal("run", "-o", "out", "--", "python", "train.py")
    assert "tune has no flag --budjet" in refusal("tune", "--budjet=9", "--", "python", "train.py")
    for levels in itertools.combinations(["--exact", "--mixed", "--lossy"], 2):
        assert "excludes" in refusal("tune", *levels, "--", "true")


@pytest.mark.parametrize("first", ["run --simulate H100", "run"])
def test_a_folder_that_another_run_is_using_is_refused(tmp_path, first):
    flags = ["--output", tmp_path / "out", "--"]
    command = [BINARY, *first.split(), *flags, "sh", "-c", "echo; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for second in (["run", "--simulate", "H100"], ["tune"]):
            assert "another run is writing there" in refusal(*second, *flags, "true")
        is_another_rank = first == "run"
        assert (run("run", *flags, "true").returncode == 0) == is_another_rank


def test_a_recording_of_format_1():
    text = gzip.decompress((FIXTURES / "recording-format-1.json.gz").read_bytes())
    facts = json.loads(text)["ridgeline"]
    result = report(text)
    assert (result["step"]["measured"], result["step"]["real_ms"]) == (
        True,
        approx(facts["step_ms"]),
    )
    assert result["power"]["power_w"] == approx(facts["power_w"])
    assert result["memory"]["peak_mib"] == approx(facts["peak_allocated_bytes"] / 2**20)
    assert "Upgrade" in refusal("report", "-", stdin=text.replace(b'"format": 1', b'"format": 2'))


def test_watch_as_csv():
    done = run("watch", "--csv", "--count", 2, "--interval", 0.1, env=WITH_GPU)
    first, second = csv.DictReader(done.stdout.decode().splitlines())
    assert (first["power_w"], first["temperature_c"], first["throttled"]) == (
        "650",
        "",
        "power-cap",
    )
    seconds = float(second["time_s"]) - float(first["time_s"])
    assert (first["energy_j"], float(second["energy_j"])) == ("0", approx(650 * seconds, rel=0.3))


def test_watch_serves_prometheus_on_loopback():
    command = [BINARY, "watch", "--prometheus", "0", "--count", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=WITH_GPU) as server:
        url = server.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open(url, timeout=10).read().decode()
    assert 'ridgeline_gpu_power_watts{gpu="0",uuid="abcd",name="An \\"H100\\""} 650\n' in metrics


@pytest.mark.skipif(HAS_REAL_GPU, reason="this machine has a GPU")
@pytest.mark.parametrize("command", ["watch", "probe"])
def test_with_no_driver_there_is_one_line(command):
    assert "no NVIDIA driver" in refusal(command)


@pytest.mark.skipif(not HAS_REAL_GPU, reason="needs a GPU")
def test_a_probed_card_can_be_given_as_gpu(tmp_path):
    assert run("probe", "--output", tmp_path / "card.toml").returncode == 0
    result = report(FIXTURES / "recording-format-1.json.gz", "--gpu", tmp_path / "card.toml")
    assert result["gpu"].endswith("(probed)")


@pytest.mark.parametrize(("pause_ms", "is_noted"), [(900, True), (9, False)])
def test_a_long_pause_between_epochs_is_noted(pause_ms, is_noted):
    facts = {"format": 1, "step_ms": 30, "epoch_pause_ms": pause_ms, "steps_per_epoch": 16}
    text = trace(step(1, 0, 100), call(1, 2), kernel(5, 5), ridgeline=facts)
    assert ("epoch-pause" in warnings(report(text))) == is_noted
