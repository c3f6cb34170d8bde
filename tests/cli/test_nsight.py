"""Nsight's files, rocprof's and nvidia-smi's; kernel findings; recipes."""

import csv
import gzip
import io
import os
import sqlite3

import pytest
from traces import EXAMPLES, ask, call, kernel, refusal, report, run, step, trace, warnings

FAULTS = EXAMPLES / "faults.csv"
ROWS = list(csv.reader(io.StringIO(FAULTS.read_text())))


def saved(rows, **style):
    text = io.StringIO()
    csv.writer(text, **style).writerows(rows)
    return text.getvalue()


def in_locale(group, point):
    marks = str.maketrans({",": group, ".": point})
    return ROWS[:2] + [row[:5] + [cell.translate(marks) for cell in row[5:]] for row in ROWS[2:]]


def findings(result):
    return {k["short_name"]: k["findings"] for k in result["kernels"]}


def test_real_counters_name_the_fault_and_its_saving():
    result = report(FAULTS)
    found, times = findings(result), {k["short_name"]: k["time_us"] for k in result["kernels"]}
    errors = []
    for name in (name for name in found if name.endswith("_before")):
        first, cured = found[name][0], name.replace("_before", "_after")
        assert first["id"] == name.partition("__")[0].replace("_", "-")
        errors.append(abs(first["saving_fraction"] - (1 - times[cured] / times[name])))
    assert len(errors) == 22
    assert sum(errors) / len(errors) < 0.08
    done = next(k for k in result["kernels"] if k["name"] == "divergence__trips_after")
    assert (done["inside"]["limit"], done["inside"]["done"]) == ("compute", True)


@pytest.mark.parametrize(
    "text",
    [
        '[INFO] a "program" speaks\n==PROF== Connected\n' + saved(ROWS),
        "\ufeff" + saved(ROWS, lineterminator="\r\n"),
        saved(ROWS, delimiter="\t").encode("utf-16"),
        "sep=;\n" + saved(in_locale(".", ","), delimiter=";"),
        saved(in_locale("\u202f", ",")),
        gzip.compress(saved(in_locale("", ".")).encode()),
        saved(ROWS[:9]) + "\ufeff" + saved(ROWS[:2] + ROWS[9:]),
    ],
    ids=["output-above", "bom-crlf", "utf16-tabs", "german", "french", "gzip", "joined"],
)
def test_a_file_saved_another_way_gives_the_same_result(text):
    assert report(text)["kernels"] == report(FAULTS)["kernels"]


def details(*metrics):
    header = ["ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value"]
    return saved([header, *(["0", "k", "s", *metric] for metric in metrics)])


@pytest.mark.parametrize(
    ("unit", "value", "time_us"),
    [
        ("ns", "8.754", 8.754),
        ("usecond", "8,75", 8.75),
        ("ms", "1.5", 1500),
        ("us", "1,2E+03", 1200),
    ],
)
def test_units_are_read(unit, value, time_us):
    assert report(details(["Duration", unit, value]))["totals"]["kernel_time_us"] == time_us


def test_other_numbers_settle_a_doubtful_one_or_it_is_refused():
    doubtful = ["Duration", "us", "8.754"]
    for hint, time_us in (("61,84", 8754), ("61.84", 8.754)):
        result = report(details(doubtful, ["DRAM Throughput", "%", hint]))
        assert result["totals"]["kernel_time_us"] == time_us
    assert "'8.754' could be" in refusal("report", "-", stdin=details(doubtful))
    assert "'cycle'" in refusal("report", "-", stdin=details(["Duration", "cycle", "5"]))


def test_counters_join_a_timeline_and_become_time_of_the_step(tmp_path):
    name = "void ns::bank_conflicts__rows_before(float const*, float*)"
    events = [e for n in range(3) for e in (step(n, n * 99, 99), call(n * 99 + 1, 5, n + 1))]
    events += [kernel(10 + 1000 * n, 1000, n + 1, name) for n in range(3)]
    (tmp_path / "trace.json").write_text(trace(*events))
    (tmp_path / "counters.csv").write_bytes(FAULTS.read_bytes())
    result = report(tmp_path)
    assert result["totals"]["kernels"] == 3
    assert result["kernels"][0]["findings"][0]["saving_ms"] == pytest.approx(0.79, abs=0.03)


@pytest.mark.parametrize(
    ("blocks", "threads", "shared", "expected"),
    [
        (8, 256, 0, ["small-grid"]),
        (99_000, 8, 0, ["block-size"]),
        (133, 1024, 200_000, ["tail"]),
        (99_000, 128, 100_000, ["low-occupancy"]),
        (99_000, 256, 0, []),
    ],
)
def test_findings_from_a_timeline_alone(blocks, threads, shared, expected):
    launch = kernel(10, 900)
    shape = {"grid": [blocks, 1, 1], "block": [threads, 1, 1], "shared memory": shared}
    launch["args"].update(shape, **{"registers per thread": 32})
    assert [f["id"] for f in findings(report(trace(call(1, 5), launch)))["k"]] == expected


def write_export(path):
    """Two processes, whose correlation ids are the same, as nsys exports them."""
    work = "start, end, globalPid, deviceId, streamId, correlationId"
    database = sqlite3.connect(path)
    database.executescript(f"""
        CREATE TABLE StringIds (id, value);
        INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'long(int)'), (3, 'solve');
        CREATE TABLE TARGET_INFO_GPU (id, name);
        INSERT INTO TARGET_INFO_GPU VALUES (0, 'Tesla T4');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({work}, demangledName);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
            (9000, 509000, 1 << 24, 0, 7, 1, 2), (9000, 10000, 2 << 24, 0, 7, 1, 2);
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
            (1000, 2000, (1 << 24) + 5, 1, 1), (5000, 6000, (2 << 24) + 6, 1, 1);
        CREATE TABLE NVTX_EVENTS (start, end, globalTid, text, textId);
        INSERT INTO NVTX_EVENTS VALUES (500, 3000, (1 << 24) + 5, NULL, 3), (1, NULL, 0, 'mark', 0);
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE ({work});
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (509000, 609000, 1 << 24, 0, 7, 2);
    """)
    database.close()
    return path


@pytest.fixture
def export(tmp_path):
    return write_export(tmp_path / "a ?#%.sqlite")


def test_an_export_of_nsight_systems_is_a_timeline(export):
    for source in (export, gzip.compress(export.read_bytes())):
        result = report(source)
        totals = result["totals"]
        assert (totals["kernels"], totals["kernel_time_us"], totals["gpu_busy_us"]) == (2, 501, 600)
        assert (result["gpu"], "whole-graphs" in warnings(result)) == ("T4", True)
        assert result["annotations"] == [{"name": "solve", "calls": 1, "time_us": 500}]
    assert ask("whatif", export)["after"]["step_ms"] > 0.5
    assert "cannot be read" in refusal("report", "-", stdin=export.read_bytes()[:5000])


def test_a_closed_report_goes_through_the_exporter_or_is_given_the_command(export, tmp_path):
    closed = tmp_path / "my run.nsys-rep"
    closed.write_text("NVIDIA Tegra Profiler Report")
    absent = run("report", closed, env={**os.environ, "PATH": str(tmp_path)})
    assert f"nsys export --type sqlite '{closed}'" in absent.stderr.decode()
    (tmp_path / "nsys").write_text(f'#!/bin/sh\n/bin/cp "{export}" "$5"\n')
    (tmp_path / "nsys").chmod(0o755)
    assert b"T4" in run("report", closed, env={**os.environ, "PATH": str(tmp_path)}).stdout


@pytest.mark.parametrize(
    "text",
    [
        "Start (us),Duration (us),GrdX,Strm,Name\n1,2.5,1,7,a\n5,9,,7,[CUDA memset]\n20,0.5,1,7,b",
        'Time (%),Total Time (ns),Instances,Name\n100.0,"3,000",2,"a<1, 2>"',
        '"Name","Calls","TotalDurationNs"\n"a",2,3000',
        "Kernel_Name,Start_Timestamp,End_Timestamp\n"
        "a,1819330200067564001,1819330200067565002\nb,1819330200067566001,1819330200067568000",
        '{"traceEvents":[{}' + ',{"ph":"X","name":"a","ts":"1","dur":"1","args":'
        '{"BeginNs":"1000","DurationNs":"1500","dev-id":"4"}}' * 2 + "]}",
    ],
    ids=["nsys-trace", "nsys-sum", "rocprof-stats", "rocprofv3", "rocprof-json"],
)
def test_lists_of_kernels(text):
    totals = report(text)["totals"]
    assert (totals["kernels"], totals["kernel_time_us"]) == (2, 3)


@pytest.mark.parametrize(
    "text",
    [
        "timestamp, index, power.draw [W], clocks_event_reasons.active\n"
        "2024/02/29 23:59:59.000, 0, 100.50 W, 0x1\n2024/03/01 00:00:00.000, 0, [N/A], 0x1\n"
        "2024/03/01 00:00:01.000, 0, 299.50 W, 0x4\n",
        "#Time gpu pwr pviol\n#HH:MM:SS Idx W %\n23:59:59 0 100 0\n00:00:00 0 - 0\n"
        "#Time gpu pwr pviol\n#HH:MM:SS Idx W %\n00:00:01 0 300 9\n",
    ],
    ids=["query", "dmon"],
)
def test_logs(text):
    (log,) = report(text)["logs"]
    assert [log[key] for key in ("samples", "power_w", "duration_s")] == [3, 200, 2]
    assert log["throttled"] == ["power-cap"]


def test_every_finding_and_fix_points_to_a_recipe_whose_source_prints():
    named = {f["recipe"] for list_ in findings(report(FAULTS)).values() for f in list_}
    named |= {fix["recipe"] for fix in report(EXAMPLES / "gpt2-train.json.zst")["fixes"]} - {None}
    assert len(named) > 10
    for name in named:
        assert b"__global__" in run("recipes", name, "--source").stdout
    assert "Did you mean 'tiling'" in refusal("recipes", "tilling")
