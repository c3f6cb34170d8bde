"""The calls that start a job. They go through the command, which isolates and supervises it."""

from __future__ import annotations

import importlib.metadata
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from ._analysis import Path, report
from ._core import Error
from ._planning import _spelt
from .results import Report, Tuning


def _start(name: str, flags: dict[str, Any], job: Sequence[Path], stdout: int | None) -> bytes:
    if isinstance(job, str):
        raise TypeError('give the job as a list of words, such as ["python", "train.py"]')
    installed = importlib.metadata.files("ridgeline") or []
    words = [str(next(file for file in installed if file.name == "ridgeline").locate()), name]
    for key, value in flags.items():
        if value is not None and value is not False:
            flag = "--" + key.replace("_", "-")
            words.append(flag if value is True else f"{flag}={_spelt(key, value)}")
    sys.stdout.flush()
    done = subprocess.run([*words, "--", *job], stdout=stdout)
    if done.returncode != 0:
        raise Error(f"`ridgeline {name}` ended with {done.returncode}, and gave why on stderr")
    return done.stdout


def run(job: Sequence[Path], output: Path, **flags: Any) -> Report:
    """Records a job, such as ["python", "train.py"], into a new folder. Raises `ridgeline.Error`.

    Other arguments have the names of `run`'s flags: stop=True, apply=["amp"], simulate="H100".
    """
    _start("run", {**flags, "output": output}, job, stdout=None)
    return report(output)


def tune(job: Sequence[Path], output: Path, **flags: Any) -> Tuning:
    """Tries fixes on a job, with its logs in a new folder. Raises `ridgeline.Error`.

    It keeps the job's precision, unless it is given mixed=True or lossy=True.
    Other arguments have the names of `tune`'s flags too: budget=300, skip=["compile"].
    """
    with tempfile.TemporaryDirectory() as folder:
        page = pathlib.Path(flags.pop("html", None) or pathlib.Path(folder, "page.html"))
        text = _start("tune", {**flags, "output": output, "html": page}, job, subprocess.PIPE)
        fields = pathlib.Path(output, "tune.json").read_text(encoding="utf-8")
        return Tuning._load(fields, text.decode(), page.read_text(encoding="utf-8"))
