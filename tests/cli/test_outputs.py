"""An output replaces only a file of its own kind, whole or not at all, and its text stays text."""

import json
import os
import pty
import resource
import subprocess

import pytest
from ranks import write_job
from traces import BINARY, FIXTURES, call, kernel, refusal, report, run, trace, warnings

CONTROLS = "\x1b[31m\x07\x9b\u202e\u2066"


@pytest.fixture
def job(tmp_path):
    path = tmp_path / "job.json"
    path.write_text(trace(call(0, 5), kernel(10, 90, name=f"k{CONTROLS}")))
    return path


WRITERS = ["report JOB --html", "diff JOB JOB --html", "whatif JOB --trace-out"]


def words(command, job):
    return [job if word == "JOB" else word for word in command.split()]


@pytest.mark.parametrize("command", [*WRITERS, "whatif JOB --html", "probe --output"])
def test_a_file_of_another_kind_is_kept(tmp_path, job, command):
    others = {
        "trace.json": job.read_bytes(),
        "recording.json.gz": (FIXTURES / "recording-format-1.json.gz").read_bytes(),
        "card.toml": (FIXTURES / "gpu-format-1.toml").read_bytes(),
        "notes.html": b"not a page",
        "index.html": b"<!doctype html>\n<html>\n<title>ridgeline</title>\n<h1>My thesis</h1>",
        "plot.py": b'lanes = ["GPU (predicted)"]',
        "edited.toml": b"format = 1\nsms = 100  # as we run it\n[measured]\n",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
        (tmp_path / f"link-{name}").symlink_to(name)
        for path in (tmp_path / name, tmp_path / f"link-{name}"):
            assert f"{path}: it is not a" in refusal(*words(command, job), path)
        assert (tmp_path / name).read_bytes() == content


@pytest.mark.parametrize("command", WRITERS)
def test_an_empty_file_and_an_earlier_output_are_replaced_and_keep_their_mode(job, command):
    path = job.with_name("out")
    path.touch(0o640)
    assert run(*words(command, job), path).returncode == 0
    first = path.read_text()
    path.write_text(first + "old")
    assert run(*words(command, job), path).returncode == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == (first, 0o640)


def test_a_link_is_written_through_even_to_nothing(job):
    link = job.with_name("latest.html")
    link.symlink_to("page.html")
    run("report", job, "--html", link)
    assert (link.is_symlink(), job.with_name("page.html").exists()) == (True, True)


@pytest.mark.parametrize("command", [*WRITERS, "probe --output"])
def test_an_unusable_path_is_refused_before_the_work(tmp_path, job, command):
    for path in (tmp_path, tmp_path / "absent/out", job / "out"):
        assert "cannot write" in refusal(*words(command, tmp_path / "absent.json"), path)


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_stdout_gets_the_file_alone_and_keeps_what_it_had(tmp_path, job, command, name):
    run(*words(command, job), tmp_path / "out")
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        subprocess.run(
            [BINARY, *words(command, job), name], stdout=stream, cwd=tmp_path, check=True
        )
    assert log.read_text() == "earlier\n" + (tmp_path / "out").read_text()
    assert "only one output" in refusal(*words(command, job), name, "--json")


def test_two_outputs_cannot_share_a_path(tmp_path, job):
    for one, other in ((tmp_path / "out", f"{tmp_path}/./out"), ("-", "/dev/stdout")):
        assert "its own path" in refusal("whatif", job, "--html", one, "--trace-out", other)


def test_a_limit_on_file_size_is_an_error_and_leaves_no_draft(tmp_path, job):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run("report", job, "--html", tmp_path / "page.html", preexec_fn=limit)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [job])


@pytest.mark.parametrize("flags", ["--help", "--version", "report --help"])
def test_help_on_a_full_disk_is_an_error(flags):
    with open("/dev/full", "w") as full:
        assert subprocess.run([BINARY, *flags.split()], stdout=full).returncode == 2


def test_outputs_among_ranks_are_no_ranks_and_can_be_written_again(tmp_path):
    write_job(tmp_path, ranks=2)
    alone = report(tmp_path)
    outputs = "--trace-out", tmp_path / "predicted.json", "--html", tmp_path / "page.html"
    assert [run("whatif", tmp_path, *outputs).returncode for _ in range(2)] == [0, 0]
    beside = report(tmp_path)
    assert (beside["ranks"], warnings(beside)["skipped-file"]) == (alone["ranks"], 1)
    named = json.loads(run("report", *sorted(tmp_path.glob("*.json")), "--json").stdout)
    assert named["totals"] == alone["totals"]


def on_a_terminal(*words):
    ours, theirs = pty.openpty()
    subprocess.run([BINARY, *words], stdout=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        return screen.read(4096).decode()


def test_csv_cannot_drive_a_terminal_but_a_program_gets_it_unchanged(tmp_path, job):
    table = tmp_path / "cases.csv"
    table.write_text(f"m,n,k,label\n8,8,8,k{CONTROLS}\n")
    for command in (["report", job, "--csv", "kernels"], ["estimate", "gemm", "--table", table]):
        assert "k\\x1b[31m\\x07\\x9b\ufffd\ufffd" in on_a_terminal(*command)
        assert CONTROLS in run(*command).stdout.decode()


def test_json_escapes_every_control(job):
    text = run("report", job, "--json").stdout
    assert (text.isascii(), json.loads(text)["kernels"][0]["name"]) == (True, f"k{CONTROLS}")


def test_tune_repeats_no_secret_that_its_job_prints(tmp_path):
    (tmp_path / "job.sh").write_text('echo "OSError: $2 and $MY_WORD failed"; exit 1')
    job = "sh", "job.sh", "-k", "hunter2"
    variables = {**os.environ, "MY_WORD": "opensesame", "HOME": str(tmp_path)}
    done = run("tune", "--output", "out", "--", *job, cwd=tmp_path, env=variables)
    for text in (done.stderr, (tmp_path / "out/trial1.log").read_bytes()):
        assert b"OSError: REDACTED and REDACTED failed" in text
