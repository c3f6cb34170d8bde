"""The files of JAX, TensorFlow, rocprofv3 and PyTorch's allocator."""

import json
import os
import pickle
import random
import re
import shutil
import sqlite3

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


def rocprof_processes(count):
    def process(number):
        def records(late_ns, **rest):
            starts_ns = (10**9 + 10_000 * i + late_ns for i in range(100))
            return [
                {
                    "correlation_id": {"internal": i},
                    "start_timestamp": ns,
                    "end_timestamp": ns + 4000,
                    **rest,
                }
                for i, ns in enumerate(starts_ns, 1)
            ]

        gpus = [
            {
                "id": {"handle": 10 * number + n},
                "node_id": n,
                "type": 2,
                "product_name": "AMD Instinct MI300X",
            }
            for n in range(count)
        ]
        dispatch = {"agent_id": gpus[number]["id"], "queue_id": {"handle": 1}, "kernel_id": 1}
        return {
            "agents": gpus,
            "strings": {"buffer_records": [{"operations": ["hipLaunchKernel"]}]},
            "kernel_symbols": [{"kernel_id": 1, "kernel_name": "solve"}],
            "buffer_records": {
                "hip_api": records(0, thread_id=1),
                "kernel_dispatch": records(8000, dispatch_info=dispatch),
            },
        }

    return json.dumps({"rocprofiler-sdk-tool": [process(number) for number in range(count)]})


def test_each_of_rocprofv3s_processes_keeps_its_launches():
    one, two = report(rocprof_processes(1)), report(rocprof_processes(2))
    assert set(warnings(two)) == {*warnings(one), "several-devices"}
    assert (two["totals"]["kernels"], two["step"]["real_ms"]) == (
        200,
        approx(one["step"]["real_ms"], rel=0.02),
    )


@pytest.mark.parametrize(
    "text",
    [
        rocprof_processes(1),
        "Kernel_Name,Start_Timestamp,End_Timestamp\na,1000,2000",
        "Name,Calls,TotalDurationNs\na,1,1000",
    ],
    ids=["json", "trace", "sums"],
)
def test_amds_gpus_are_not_advised_nvidias_tools(text):
    advice = " ".join(note["message"] for note in report(text)["warnings"])
    assert "rocprof-compute" in advice and not re.search(r"\bncu|nsys|--counters", advice)


def test_rocprofv3s_database_is_refused_by_name(tmp_path):
    database = sqlite3.connect(tmp_path / "results.db")
    database.executescript(
        "create table rocpd_string_00a1 (id, string);"
        "create view rocpd_string as select * from rocpd_string_00a1"
    )
    database.close()
    assert "rocprofv3 --output-format json" in refusal("report", tmp_path / "results.db")


def test_a_file_at_xlas_limit_loses_its_last_step():
    listed = json.loads(xla_trace(["a"] * 5))["traceEvents"]
    host = {"ph": "X", "pid": 2, "tid": 7, "name": "train"}
    listed += [{**host, "ts": 200 * n, "dur": 200, "args": {"step_num": n}} for n in range(3)]
    text = json.dumps({"traceEvents": listed})
    whole = report(text)
    cut = report(text[:-2] + ',{"ph":"i","ts":1}' * (1_000_000 - 18) + "]}")
    assert [(one["step"]["count"], "event-limit" in warnings(one)) for one in (whole, cut)] == [
        (3, False),
        (2, True),
    ]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_snapshot_gives_the_peak_and_the_line_that_leaks(protocol):
    result = report(pickle.dumps(pickle.loads(unpacked(SNAPSHOT)), protocol))
    assert result["memory"]["peak_mib"] == approx(1591, abs=0.5)
    (growth,) = result["diagnoses"]
    assert "16.0 MiB per step" in growth["evidence"]
    assert "train_layers.py(7)" in growth["place"]


def test_what_is_made_once_does_not_grow():
    frames = [{"filename": "train.py", "line": 3, "name": "main"}]
    weights = [{"action": "alloc", "addr": i, "size": 2**20, "frames": frames} for i in range(8)]
    turn = [{"action": action, "addr": 99, "size": 2**26} for action in ("alloc", "free_completed")]
    blocks = [{"size": 2**20, "state": "active_allocated", "frames": frames}] * 8
    segment = {"device": 0, "address": 0, "total_size": 2**27, "blocks": blocks}
    result = report(pickle.dumps({"segments": [segment], "device_traces": [weights + 5 * turn]}))
    assert (result["memory"]["peak_mib"], result["diagnoses"]) == (72, [])


@pytest.mark.parametrize(("passes", "layers", "leaks"), [(1, 12, 0), (12, 1, 2)])
def test_the_layers_of_one_pass_are_not_steps(passes, layers, leaks):
    events, blocks = [], []
    for line in passes * [1, *layers * [2]]:
        frames = [{"filename": "net.py", "line": line, "name": "forward"}]
        events.append({"action": "alloc", "addr": len(blocks), "size": 2**20, "frames": frames})
        blocks.append({"size": 2**20, "state": "active_allocated", "frames": frames})
        scores = {"addr": 99, "size": 2**26, "frames": frames}
        events += [{"action": action, **scores} for action in ("alloc", "free_completed")]
    segment = {"device": 0, "address": 0, "total_size": 2**27, "blocks": blocks}
    result = report(pickle.dumps({"segments": [segment], "device_traces": [events]}))
    assert len(result["diagnoses"]) == leaks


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
