"""Signals, exit codes and output folders, for a job under `run` and `tune`."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from isolated import WAYS, site_for, wait_until
from traces import BINARY, refusal, run

# Prints the number of each signal that it gets, and ends at the highest.
LISTENS = """
import os, signal
{first}
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(os.getpid(), flush=True)
while (got := signal.sigwaitinfo(signal.valid_signals()).si_signo) != signal.SIGRTMAX:
    print(got, flush=True)
"""
NAMES = "HUP INT QUIT ABRT USR1 USR2 PIPE ALRM TERM XCPU XFSZ WINCH URG PWR RTMIN"
SIGNALS = sorted(getattr(signal, f"SIG{name}") for name in NAMES.split())


@contextmanager
def listening(words, first="", **options):
    job = [sys.executable, "-c", LISTENS.format(first=first)]
    options = {"start_new_session": True, "text": True, **options}
    with subprocess.Popen([*words, *job], stdout=subprocess.PIPE, **options) as process:
        process.job = int(process.stdout.readline())
        try:
            yield process
        finally:
            if process.poll() is None:
                os.kill(process.job, signal.SIGKILL)


def heard(process):
    """The last signal goes by way of ridgeline, and so comes after any that it passes on."""
    process.send_signal(signal.SIGRTMAX)
    return sorted(map(int, process.communicate(timeout=20)[0].split()))


def to_each(leader, number):
    """As systemd and Slurm do."""
    children = Path(f"/proc/{leader}/task/{leader}/children")
    if not children.exists():
        pytest.skip("this kernel does not list a process's children")
    for pid in [leader, *map(int, children.read_text().split())]:
        os.kill(pid, number)


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_each])
def test_each_signal_arrives_once(tmp_path, send):
    with listening([BINARY, "run", "--"], cwd=tmp_path) as process:
        for number in SIGNALS:
            send(process.pid, number)
        assert heard(process) == SIGNALS


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once_at_an_isolated_job(way, send):
    with site_for(way) as site, listening(site.words(), **site.options()) as process:
        for number in SIGNALS:
            send(process.pid, number)
        assert heard(process) == SIGNALS


@pytest.mark.parametrize("leave", ["os.setsid()", "os.setpgid(0, 0)"])
def test_a_job_that_leaves_the_group_still_gets_its_signals(tmp_path, leave):
    with listening([BINARY, "run", "--"], leave, cwd=tmp_path) as process:
        for _ in range(2):
            os.killpg(process.pid, signal.SIGTERM)
            assert int(process.stdout.readline()) == signal.SIGTERM
        assert heard(process) == []


def test_a_signal_to_us_is_not_mistaken_for_an_earlier_one_to_the_group(tmp_path):
    with listening([BINARY, "run", "--"], cwd=tmp_path) as process:
        os.killpg(process.pid, signal.SIGUSR1)
        process.send_signal(signal.SIGUSR2)
        assert {int(process.stdout.readline()) for _ in "12"} == {signal.SIGUSR1, signal.SIGUSR2}
        process.send_signal(signal.SIGUSR1)
        assert heard(process) == [signal.SIGUSR1]


def test_ctrl_c_and_a_hang_up_arrive_once_from_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    words = ["setsid", "--ctty", BINARY, "run", "--"]
    with listening(words, cwd=tmp_path, stdin=theirs, start_new_session=False) as process:
        os.write(ours, b"\x03")
        assert int(process.stdout.readline()) == signal.SIGINT
        os.close(ours)  # only the session's leader is told, and that is now ridgeline
        assert heard(process) == [signal.SIGHUP, signal.SIGCONT]
    os.close(theirs)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_job_is_suspended_and_continued_with_us(tmp_path, send):
    options = {"cwd": tmp_path, "start_new_session": False, "preexec_fn": os.setpgrp}
    with listening([BINARY, "run", "--"], **options) as process:
        send(process.pid, signal.SIGTSTP)
        assert int(process.stdout.readline()) == signal.SIGTSTP
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        send(process.pid, signal.SIGCONT)
        assert heard(process) == [signal.SIGCONT]


def test_the_job_starts_with_the_signals_and_descriptors_that_it_would_have_had(tmp_path):
    def arrange():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    for job in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        alone = subprocess.run(job, capture_output=True, preexec_fn=arrange).stdout
        for flags in ([], ["--stop"]):
            assert run("run", *flags, "--", *job, cwd=tmp_path, preexec_fn=arrange).stdout == alone


def test_a_plain_job_outlives_us(tmp_path):
    words = [BINARY, "run", "--", "sh", "-c", "echo; read line; echo alive"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(words, cwd=tmp_path, env=env, **pipes) as process:
        process.stdout.readline()
        process.kill()
        process.wait()
        assert process.communicate(b"\n", timeout=20)[0] == b"alive\n"


def test_a_hang_up_does_not_end_tune_under_nohup(tmp_path):
    script = "trap 'echo Error: mine; exit 1' USR1; echo $$; while sleep 0.02; do :; done"
    words = ["nohup", BINARY, "tune", "--output", "out", "--", "sh", "-c", script]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, cwd=tmp_path, **pipes) as process:
        log = tmp_path / "out/trial1.log"
        wait_until(lambda: log.exists() and log.read_text())
        process.send_signal(signal.SIGHUP)
        time.sleep(0.2)
        os.kill(int(log.read_text()), signal.SIGUSR1)
        assert b"Error: mine" in process.communicate()[1]


@pytest.mark.parametrize("streams", ["2>&1 | true", ">&- 2>&- <&-", "2>/dev/full"])
def test_the_exit_code_survives_streams_that_cannot_be_written(tmp_path, streams):
    script = f'set -o pipefail; "$0" run -- sh -c "sleep 0.1; exit 3" {streams}'
    assert subprocess.run(["bash", "-c", script, BINARY], cwd=tmp_path).returncode == 3


@pytest.mark.parametrize("name", ["./job", "job"])
def test_a_script_with_no_first_line_is_run_by_sh(tmp_path, name):
    (tmp_path / "job").write_text('echo "$1"; exit 4')
    (tmp_path / "job").chmod(0o755)
    env = {**os.environ, "PATH": str(tmp_path)}
    done = run("run", "--", name, "a b", cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout) == (4, b"a b\n")


def test_runs_that_start_together_get_a_folder_each_and_leave_no_empty_one(tmp_path):
    words = [BINARY, "run", "--", "sh", "-c", "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(words, cwd=tmp_path, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    folders = os.listdir(tmp_path)
    for process in processes:
        process.communicate(b"\n")
    assert (len(folders), os.listdir(tmp_path)) == (4, [])


@pytest.mark.parametrize("command", ["run", "tune"])
@pytest.mark.parametrize(
    "output",
    ["file/x", "file", "dangling", "/proc/x", pytest.param("new/" + "x" * 300, id="long"), ""],
)
def test_an_unusable_output_is_refused_before_the_job_starts(
    tmp_path, monkeypatch, command, output
):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("dangling").symlink_to("no/where")
    assert "--output" in refusal(command, "--output", output, "--", "touch", "started")
    assert sorted(os.listdir()) == ["dangling", "file"]


@pytest.mark.parametrize("flags", ["--html no/page.html", "--html .", "--isolate overlay"])
def test_a_flag_that_cannot_be_honoured_is_refused_first(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    refusal("run", *flags.split(), "--", "touch", "started")
    assert os.listdir() == []
