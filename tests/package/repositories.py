"""A job in a git repository of its own, for `verify` and `tune --patch`."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from jobs import PYTHON, RIDGELINE

HOOKS = Path(__file__).resolve().parents[2] / "python/ridgeline/hooks"
WARM = Path(__file__).with_name("warm.py")


@contextlib.contextmanager
def warm_python():
    """The words that start a script, as `python` would."""
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(HOOKS, f"{folder}/_ridgeline_hooks")
        paths = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": paths}
        words = [PYTHON, "-u", WARM, "serve", f"{folder}/socket"]
        with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield [PYTHON, "-I", "-S", WARM, "start", f"{folder}/socket"]
            finally:
                server.kill()


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "base")


def edited(text, *changes):
    """With each old text, which must be there once, replaced by the new one after it."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def ridgeline(folder, *words):
    """Its exit code, and its JSON."""
    words = [RIDGELINE, words[0], "--json", *words[1:]]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
