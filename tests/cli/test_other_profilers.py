"""The files of JAX, TensorFlow, rocprofv3 and PyTorch's allocator."""

import json
import os
import pickle
import random
import shutil

import pytest
import zstandard
from pytest import approx
from traces import FIXTURES, refusal, report, run, warnings

XPLANE, XLA_JSON = FIXTURES / "jax.xplane.pb.zst", FIXTURES / "jax.trace.json.gz"
SNAPSHOT = FIXTURES / "snapshot.pickle.zst"
JAX_STEP_MS = 7.63  # on an H100, with no profiler


def unpacked(path):
    return zstandard.decompress(path.read_bytes())


@pytest.mark.parametrize("path", [XPLANE, XLA_JSON])
def test_both_of_jaxs_files_give_the_same_steps(path):
    result = report(path)
    assert result["totals"]["kernels"] == 305
    assert result["totals"]["kernel_time_us"] == approx(37_860, abs=5)
    assert (result["step"]["count"], result["step"]["real_ms"]) == (
        5,
        approx(JAX_STEP_MS, rel=0.02),
    )
    assert result["gpu"] == ("H100-SXM" if path == XPLANE else None)


def test_a_tensorboard_folder_stands_for_its_newest_profile(tmp_path):
    (tmp_path / "events.out.tfevents.1.host").write_bytes(b"\x18\0\0\0brain.Event:2")
    old, new = (tmp_path / f"plugins/profile/2026_01_0{day}_10_00_00" for day in (1, 2))
    for folder in (old, new):
        folder.mkdir(parents=True)
        (folder / "host.xplane.pb").write_bytes(unpacked(XPLANE))
        shutil.copy(XLA_JSON, folder / "host.trace.json.gz")
    result = report(tmp_path)
    assert (result["path"], result["totals"]["kernels"]) == (str(new / "host.xplane.pb"), 305)
    assert "skipped-file" not in warnings(result)


def xla_trace(scopes, device="/device:GPU:0", key="name"):
    names = [(1, "process_name", device), (2, "process_name", "/host:CPU")]
    names.append((1, "thread_name", "Stream #7(Compute)"))
    events = [{"ph": "M", "pid": p, "tid": 7, "name": k, "args": {"name": v}} for p, k, v in names]
    for i, scope in enumerate(scopes):
        ids = {"correlation_id": str(i)}
        timed = {"ph": "X", "tid": 7, "ts": 100 * i}
        events.append({**timed, "pid": 2, "dur": 5, "name": "cuLaunchKernel", "args": ids})
        events.append({**timed, "pid": 1, "dur": 99, "name": f"k{i}", "args": {**ids, key: scope}})
        events.append({**timed, "pid": 1, "tid": 99, "dur": 99, "name": "the same, as an XLA op"})
    return json.dumps({"traceEvents": events})


def test_named_scopes_are_modules_in_both_passes():
    scopes = ["jvp(net)/layer_0/dot", "jvp(net)/layer_1/dot", "transpose(jvp(net))/head/mul", "add"]
    result = report(xla_trace([f"jit(step)/{scope}" for scope in scopes]))
    shares = {row["path"]: row["gpu_fraction"] for row in result["modules"]}
    assert shares == approx({"net": 0.75, "net.layer": 0.5, "net.head": 0.25}, abs=0.02)


def test_tensorflow_gives_its_scopes_as_annotations():
    scopes = [f"bert/{layer}/Cast:Cast#shape=(float[16,64])#" for layer in ("key", "value")]
    result = report(xla_trace(scopes, key="annotation"))
    assert {row["path"] for row in result["modules"]} == {"bert", "bert.key", "bert.value"}


def test_rocprofv3_ties_calls_to_kernels_and_copies():
    def record(number, start_us, end_us, **rest):
        times = {"start_timestamp": 1000 * start_us, "end_timestamp": 1000 * end_us}
        return {**times, "correlation_id": {"internal": number}, "thread_id": 9, **rest}

    gpu, cpu = {"handle": 5}, {"handle": 4}
    dispatch = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 3}
    process = {
        "agents": [
            {"id": cpu, "type": 1},
            {"id": gpu, "type": 2, "product_name": "AMD Instinct MI300X"},
        ],
        "strings": {"buffer_records": [{"operations": ["hipMemcpyAsync", "hipLaunchKernel"]}]},
        "kernel_symbols": [{"kernel_id": 3, "kernel_name": "solve.kd"}],
        "buffer_records": {
            "hip_api": [record(i + 1, 10 * i, 10 * i + 5, kind=0, operation=i) for i in range(2)],
            "memory_copy": [record(1, 8, 108, src_agent_id=cpu, dst_agent_id=gpu, bytes=4096)],
            "kernel_dispatch": [record(2, 110, 410, dispatch_info=dispatch)],
        },
    }
    text = json.dumps({"rocprofiler-sdk-tool": [process]})
    result = report(text)
    assert (result["gpu"], result["kernels"][0]["name"]) == ("MI300X", "solve")
    assert {row["name"]: row["time_us"] for row in result["classes"]} == {
        "other": 300,
        "transfer": 100,
    }
    assert "kernel-without-launch" not in warnings(result)
    assert "rocprofv3 that is cut short" in refusal("report", "-", stdin=text[:-40])


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_snapshot_gives_the_peak_and_the_line_that_leaks(protocol):
    result = report(pickle.dumps(pickle.loads(unpacked(SNAPSHOT)), protocol))
    assert result["memory"]["peak_mib"] == approx(1591, abs=0.5)
    (growth,) = result["diagnoses"]
    assert "16.0 MiB a step" in growth["evidence"]
    assert "train_layers.py(7)" in growth["place"]


def test_what_is_made_once_does_not_grow():
    frames = [{"filename": "train.py", "line": 3, "name": "main"}]
    weights = [{"action": "alloc", "addr": i, "size": 2**20, "frames": frames} for i in range(8)]
    turn = [{"action": action, "addr": 99, "size": 2**26} for action in ("alloc", "free_completed")]
    blocks = [{"size": 2**20, "state": "active_allocated", "frames": frames}] * 8
    segment = {"device": 0, "address": 0, "total_size": 2**27, "blocks": blocks}
    result = report(pickle.dumps({"segments": [segment], "device_traces": [weights + 5 * turn]}))
    assert (result["memory"]["peak_mib"], result["diagnoses"]) == (72, [])


def test_a_pickle_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert "never loads" in refusal("report", "-", stdin=pickle.dumps({"segments": MakesFolder()}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("path", [XPLANE, SNAPSHOT])
def test_damage_is_refused_or_survived(path):
    whole, chance = unpacked(path), random.Random(1)
    for _ in range(12):
        damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(len(whole))])])
        for _ in range(20):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        assert run("report", "-", stdin=bytes(damaged)).returncode in (0, 2)
    done = run("report", "-", stdin=whole[:-3000])
    assert b"cut short" in done.stderr


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("out.pftrace", "\n\x05hello", "Perfetto"),
        ("spy.json", '{"$schema": "https://www.speedscope.app/x.json"}', "speedscope"),
        ("et.json", '{"schema": "1.1.1-chakra.0.0.4", "nodes": []}', "execution trace"),
        ("tpu.json", xla_trace(["a/b"], "/device:TPU:0"), "TPU"),
    ],
    ids=["perfetto", "speedscope", "chakra", "tpu"],
)
def test_other_profilers_files_are_refused_by_name(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    assert words in refusal("report", tmp_path / name).replace(str(tmp_path), "")
