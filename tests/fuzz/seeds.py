"""Writes small inputs of every kind, for the fuzzer to start from."""

import gzip
import json
import pickle
import sys
import tempfile
from pathlib import Path

import zstandard
from ranks import write_job
from test_captures import capture, replay
from test_hangs import dumps_with
from test_nsight import ROWS, details, saved, write_export
from test_other_profilers import SNAPSHOT, XPLANE, unpacked, xla_trace
from test_serving import MARKS
from traces import EXAMPLES, FIXTURES, ROOT, annotation, call, example, kernel, trace


def slices(name, count):
    """Runs of real host events, with the kernels that they launched."""
    events = [e for e in json.loads(example(name))["traceEvents"] if e.get("ph") == "X"]
    host = sorted(
        (e for e in events if e["cat"] in ("cpu_op", "cuda_runtime")), key=lambda e: e["ts"]
    )
    for start in range(0, len(host), len(host) // count):
        run = host[start : start + 24]
        launched = {e["args"].get("correlation") for e in run}
        yield trace(
            *run,
            *(e for e in events if e["cat"] == "kernel" and e["args"]["correlation"] in launched),
        )


def served(mark):
    names = ["gemm", "flash_attn"] * 12 + ["gemm"]
    return trace(
        annotation(mark, 0, 9),
        call(1, 5, 1, "cudaGraphLaunch"),
        *(kernel(9 + 9 * i, 8, 1, n) for i, n in enumerate(names)),
    )


def traces():
    yield from (text for name in ("gpt2-train", "mlp-sync") for text in slices(name, 30))
    yield from (served(mark) for marks in MARKS.values() for mark in marks if mark)
    yield trace(*capture(1, 64), *replay(1, 1000), *replay(1, 2000))
    sizes = {"Addr": 8, "Bytes": 64, "Total Allocated": 64, "Total Reserved": 99, "Device Type": 1}
    yield trace(
        kernel(0, 9),
        {"ph": "i", "name": "[memory]", "ts": 1, "args": sizes},
        tensorAccesses={"ops": [["a", [[0, 9]], [[9, 9]]]]},
    )
    yield from (gzip.decompress(path.read_bytes()) for path in FIXTURES.glob("out-of-memory*"))
    yield gzip.decompress((FIXTURES / "op-log-format-1.json.gz").read_bytes())
    yield from (path.read_bytes() for path in FIXTURES.glob("live-format-1/*"))
    yield from (encode(dumps_with({2: 5})[0]) for encode in (pickle.dumps, json.dumps))
    yield xla_trace(["jit(step)/net/layer_0/dot"] * 3)
    yield from (unpacked(path) for path in (XPLANE, SNAPSHOT))
    with tempfile.TemporaryDirectory() as folder:
        ranks = write_job(Path(folder), ranks=2, steps=2, kernel_scales={1: 2}).iterdir()
        yield b"\0".join(path.read_bytes() for path in ranks)
    small = trace(call(0, 1), kernel(2, 9))
    yield from (
        gzip.compress(small.encode()),
        zstandard.compress(small.encode()),
        small.encode("utf-16"),
    )


def tables():
    yield from (saved(ROWS[:2] + ROWS[row : row + 1]) for row in range(2, len(ROWS), 6))
    yield details(("Duration", "usecond", "1,5"))
    yield (
        "timestamp, index, name, power.draw [W], clocks.current.sm [MHz]\n"
        "2026/01/01 10:00:00.000, 0, T4, 70 W, 1590 MHz\n"
    )
    yield "# gpu pwr gtemp sm mclk pclk\n# Idx W C % MHz MHz\n0 70 40 99 5000 1590\n"
    yield "Time (%),Total Time (ns),Instances,Avg (ns),Name\n100.0,9000,3,3000.0,solve\n"
    yield '"Index","KernelName","gpu-id","BeginNs","EndNs"\n0,"solve",0,100,900\n'


def descriptions():
    for path in [*FIXTURES.glob("*.toml"), *EXAMPLES.glob("hardware/*"), *ROOT.glob("models/*")]:
        yield path.read_bytes()
    yield "H100 = 2.5\n"


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    for parser, seeds in (
        ("trace", traces),
        ("table", tables),
        ("description", descriptions),
        ("database", list),
    ):
        (corpus / parser).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / parser / f"seed{number}").write_bytes(
                seed.encode() if isinstance(seed, str) else seed
            )
    (corpus / "database/seed").unlink(missing_ok=True)
    write_export(corpus / "database/seed")
    (corpus / "server.json").write_text(served(MARKS["vLLM"][1]))
