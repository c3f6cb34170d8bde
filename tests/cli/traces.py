"""Hand-written trace events, in microseconds, and the binary under test."""

import json
import os
import subprocess
from pathlib import Path

import zstandard

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("RIDGELINE", str(ROOT / "build/release/ridgeline"))
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests/fixtures"
H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}


def event(cat, name, ts, dur, *, pid=1, tid=1, **args):
    fields = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur}
    return {**fields, "args": args}


def kernel(ts, dur, correlation=1, name="k", stream=7, cat="kernel"):
    return event(cat, name, ts, dur, pid=0, tid=stream, stream=stream, correlation=correlation)


def call(ts, dur, correlation=1, name="cudaLaunchKernel", tid=1):
    return event("cuda_runtime", name, ts, dur, tid=tid, correlation=correlation)


def op(name, ts, dur, dims=None, dtype="float", tid=1):
    shapes = {"Input Dims": dims, "Input type": [dtype] * len(dims)} if dims else {}
    return event("cpu_op", name, ts, dur, tid=tid, **shapes)


def annotation(name, ts, dur):
    return event("user_annotation", name, ts, dur)


def step(number, ts, dur):
    return annotation(f"ProfilerStep#{number}", ts, dur)


def trace(*events, device=H100, **envelope):
    """Events given as text go in as they are."""
    listed = ",\n".join(e if isinstance(e, str) else json.dumps(e) for e in events)
    rest = json.dumps({"deviceProperties": [device], **envelope})[1:]
    return f'{{"traceEvents": [{listed}], {rest}'


def example(name):
    packed = (EXAMPLES / f"{name}.json.zst").read_bytes()
    return zstandard.ZstdDecompressor().stream_reader(packed).read()


def run(*words, stdin=b"", **options):
    data = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else stdin
    command = [BINARY, *map(str, words)]
    return subprocess.run(command, input=data, capture_output=True, timeout=300, **options)


def ask(command, source, *flags):
    """The JSON answer for a path, or for text or bytes sent to stdin."""
    path, stdin = (source, b"") if isinstance(source, Path) else ("-", source)
    done = run(command, path, "--json", *flags, stdin=stdin)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.decode(), parse_constant=int)  # int refuses NaN


def report(source, *flags):
    return ask("report", source, *flags)


def leaves(value, path=""):
    """Every plain value and empty list of a JSON answer, by its path."""
    if not (isinstance(value, dict | list) and value):
        return {path: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in members for at, leaf in leaves(part, f"{path}/{key}").items()}


def warnings(result):
    return {warning["id"]: warning["count"] for warning in result["warnings"]}


def refusal(*words, stdin=b""):
    """The one line with which a command is refused."""
    done = run(*words, stdin=stdin)
    assert done.returncode == 2, done.stderr
    (line,) = done.stderr.decode().splitlines()
    assert json.loads(done.stdout)["error"] if "--json" in words else not done.stdout
    return line
