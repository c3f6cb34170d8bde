"""A folder of a user's, and jobs that are run in it in each way of isolating."""

import functools
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from traces import BINARY

JOBS = Path(__file__).parent / "jobs"
# The system's, which another user may run too.
PYTHON = shutil.which("python3", path=os.defpath) or sys.executable
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
WAYS = ["overlay", "preload"]
# Root's overlays differ from a user's, and root is refused nothing.
SETTINGS = [*WAYS, *(f"{way} as nobody" for way in WAYS)]


def state_of(folder):
    """All that a change could show in."""
    state = {}
    for path in [folder, *folder.rglob("*")]:
        facts = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(facts.st_mode) else None
        state[path] = (facts.st_mode, facts.st_uid, facts.st_mtime_ns, facts.st_ctime_ns, content)
    return state


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@functools.cache
def why_not(way, as_nobody):
    """Asked of other tools, so that a fault of ours cannot pass for the system's."""
    if as_nobody and os.geteuid() != 0:
        return "only root can become another user"
    checks = {f"that user cannot run {BINARY}": [BINARY, "--version"]}
    checks[f"that user cannot run {PYTHON}"] = [PYTHON, "-c", ""]
    if way == "overlay":
        is_root = os.geteuid() == 0 and not as_nobody
        mount = "mkdir l u w && mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay l"
        script = f"{mount} && rmdir w/work"
        checks["this system allows no overlay"] = [
            "unshare",
            "-m" if is_root else "-Urm",
            "sh",
            "-c",
            script,
        ]
    for reason, command in checks.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o777)
            try:
                user = NOBODY if as_nobody else {}
                subprocess.run(command, cwd=folder, check=True, capture_output=True, **user)
            except (OSError, subprocess.CalledProcessError):
                return reason
    return ""


class Site:
    def __init__(self, top, setting):
        self.way = setting.split()[0]
        self.user = NOBODY if setting.endswith("nobody") else {}
        self.top = top
        self.project, self.home, self.tmp, self.layers, self.output = (
            top / name for name in ("triton, a:demo", "home", "tmp", "layers", "out")
        )
        for folder in (self.project, self.home, self.tmp, self.layers):
            folder.mkdir()
        shutil.copytree(JOBS, top / "jobs")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "USER": "someone",
            "RIDGELINE_LAYER": str(self.layers),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        self.write({})

    def write(self, files):
        for name, text in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(text, Path):
                path.symlink_to(text)
            else:
                path.write_text(text)
        for path in [self.top, *self.top.rglob("*")] if self.user else []:
            os.lchown(path, self.user["user"], self.user["group"])

    def words(self, *job, command=("run", "--stop")):
        shutil.rmtree(self.output / "written", ignore_errors=True)  # of an earlier job
        flags = ["--isolate", self.way, "--output", self.output]
        return [BINARY, *command, *map(str, [*flags, "--", *job])]

    def options(self, **more):
        return {"cwd": self.project, "env": self.env, "text": True, **self.user, **more}

    def run(self, words, **more):
        return subprocess.run(words, capture_output=True, timeout=120, **self.options(**more))

    def leftovers(self):
        return [*self.layers.iterdir(), *self.tmp.glob("ridgeline-*")]

    def isolate(self, *job, command=("run", "--stop")):
        """Runs a job, and checks that it has left no trace."""
        before = state_of(self.project)
        done = self.run(self.words(*job, command=command))
        assert state_of(self.project) == before
        assert self.leftovers() == []
        return done

    def check_as_if_alone(self, *job):
        isolated = self.isolate(*job)
        before = state_of(self.project)
        alone = self.run(job)
        assert (alone.returncode, alone.stderr) == (0, "")
        assert state_of(self.project) != before
        assert isolated.returncode == 0, isolated.stderr
        assert isolated.stdout.splitlines() == alone.stdout.splitlines()


@contextmanager
def site_for(setting):
    if reason := why_not(setting.split()[0], setting.endswith("nobody")):
        pytest.skip(reason)
    with tempfile.TemporaryDirectory() as top:  # not pytest's, which no other user may enter
        yield Site(Path(top).resolve(), setting)
