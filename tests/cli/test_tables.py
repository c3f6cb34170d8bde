"""A log or a table that went through a spreadsheet gives the same figures, or says why not."""

import os
from pathlib import Path

import pytest
from traces import BINARY, EXAMPLES, refusal, report, run, warnings

HEADER = "timestamp, name, power.draw [W], memory.used [MiB]"


def rows(stamp="2026/03/14 12:59:{:02}.000", power="300.00 W", memory="2048 MiB", name="Tesla T4"):
    return [f"{stamp.format(second)}, {name}, {power}, {memory}" for second in range(10, 16)]


def read(*lines):
    result = report("\n".join(lines))
    keys = "samples", "duration_s", "power_w", "peak_memory_mib"
    return [[log[key] for key in keys] for log in result["logs"]], set(warnings(result))


SAVED = {
    "as written": [HEADER, *rows()],
    "newest first": [HEADER, *rows()[::-1]],
    "shuffled": [HEADER, *rows()[3:], *rows()[:3]],
    "times of day, newest first": [HEADER, *rows("12:59:{:02}")[::-1]],
    "empty rows": [HEADER, ",,,", *rows(), ",,,", '"",""'],
    "capitals": [HEADER.upper(), *(row.upper() for row in rows())],
    "iso": [HEADER, *rows("2026-03-14T12:59:{:02}Z")],
    "two zones": [
        HEADER,
        *rows("2026-03-14T12:59:{:02}+01:00")[:3],
        *rows("2026-03-14T06:29:{:02}-0530")[3:],
    ],
    "month first": [HEADER, *rows("3/14/2026 12:59:{:02} PM")],
    "day first": [HEADER, *rows("14.03.26 12:59:{:02}")],
    "either first": [HEADER, *rows("03/04/2026 12:59:{:02}")],
    "epoch": [HEADER, *rows("17734931{:02}.5")],
    "attached units": [HEADER, *rows(power="300.00W", memory="2048MiB")],
    "other units": [HEADER, *rows(power="0.3\u00a0kW", memory="2 GiB")],
    "units above": [HEADER.replace("MiB", "GiB"), *rows(memory="2")],
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_saved_another_way(way):
    assert read(*SAVED[way]) == ([[6, 5, 300, 2048]], set())


@pytest.mark.parametrize(
    ("row", "note"),
    [("Total,,1800,", "total-row"), ("average:,,300", "total-row"), (",,1800,", "broken-row")],
)
def test_a_sum_is_no_sample(row, note):
    assert read(HEADER, *rows(), row) == ([[6, 5, 300, 2048]], {note})


def test_what_cannot_be_read_gets_a_note():
    assert read(HEADER, *rows(power="3 hp")) == ([[6, 5, None, 2048]], {"unreadable-cell"})
    assert read(HEADER, *rows(memory="2.048")) == ([[6, 5, 300, None]], {"unreadable-cell"})
    doubtful = [*rows("01/02/2026 23:59:{:02}"), *rows("02/02/2026 00:00:{:02}")]
    for lines in (rows("March 14 12:59:{:02}"), rows("3/14/2026 12:{:02}"), doubtful):
        ((_, duration_s, power_w, _),), notes = read(HEADER, *lines)
        assert (duration_s, power_w, "unreadable-time" in notes) == (None, 300, True)


def test_a_later_date_settles_the_order_even_under_another_header():
    parts = rows("12/02/2026 23:59:{:02}"), rows("13/02/2026 00:00:{:02}")
    assert read(HEADER, *parts[0], HEADER, *parts[1])[0] == [[12, 65, 300, 2048]]


def turns(gpus, stamp):
    """The second GPU is busy, and the rest are idle."""
    each = [
        rows(stamp.format(ms=3 * gpu), power="650 W" if gpu == 1 else "70 W") for gpu in range(gpus)
    ]
    return [row for turn in zip(*each, strict=True) for row in turn]


@pytest.mark.parametrize("gpus", [2, 3, 8, 16])
@pytest.mark.parametrize("times", ["fine", "whole seconds", "none"])
def test_gpus_with_no_index_are_told_apart_by_their_turns(gpus, times):
    stamp = "12:59:{{:02}}.{ms:03}" if times == "fine" else "12:59:{{:02}}"
    lines = [HEADER, *turns(gpus, stamp)]
    logs, notes = read(*(line.split(", ", 1)[1] if times == "none" else line for line in lines))
    assert sorted((log[0], log[2]) for log in logs) == [(6, 70)] * (gpus - 1) + [(6, 650)]
    assert notes == {"unnumbered-gpus"}


def test_a_turn_that_lacks_a_gpu_is_left_out():
    logs, notes = read(HEADER, *turns(2, "12:59:{{:02}}.{ms:03}")[1:])
    assert (logs, "broken-turn" in notes) == ([[5, 4, 70, 2048], [5, 4, 650, 2048]], True)


def test_one_gpu_that_is_read_often_stays_one():
    lines = sorted(rows("12:59:{:02}") * 10)
    assert read(HEADER, *lines) == ([[60, 5, 300, 2048]], {"pooled-gpus"})


def test_unlike_gpus_are_told_apart_by_name():
    logs, notes = read(HEADER, *rows(), *rows(name="Tesla V100", power="50 W"))
    assert ([log[2] for log in logs], notes) == ([300, 50], set())


def test_what_watch_wrote_is_read():
    with_gpu = {**os.environ, "LD_LIBRARY_PATH": str(Path(BINARY).parent / "tests")}
    written = run("watch", "--csv", "--count", 2, "--interval", 0.01, env=with_gpu).stdout
    (log,) = report(written)["logs"]
    assert (log["samples"], log["power_w"], log["throttled"]) == (2, 650, ["power-cap"])
    assert log["duration_s"] > 0


def test_counters_in_capitals_or_with_empty_rows():
    plain = (EXAMPLES / "faults.csv").read_text()
    header, units, rest = plain.split("\n", 2)
    commas = "," * header.count(",") + "\n"
    for text in (
        f"{header.upper()}\n{units.upper()}\n{rest}",
        f"{header}\n{units}\n{commas}{rest}",
    ):
        assert report(text)["kernels"] == report(plain)["kernels"]


@pytest.mark.parametrize(
    "text",
    [
        "TOTAL TIME (NS),INSTANCES,NAME\n1000,1,a\n2000,1,b",
        "Name,Calls,TotalDurationNs\na,1,1000\nsum,1,2000\nTotal,2,3000",
        "Time (%),Total Time (us),Instances,Name\n#DIV/0!,1,1,a\n#DIV/0!,2,1,b",
        "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n"
        "0,a,DURATION,US,1\n,,,,\n1,b,Duration,us,2\n,,,,3",
    ],
    ids=["capitals", "total", "error-cells", "details"],
)
def test_a_list_of_kernels_saved_another_way(text):
    totals = report(text)["totals"]
    assert (totals["kernels"], totals["kernel_time_us"]) == (2, 3)


def test_rounded_timestamps_are_refused_but_exact_exponents_are_not():
    header = "Kernel_Name;Start_Timestamp;End_Timestamp\n"
    for stamp in ("8.81933E+15", "1,23457E+11"):
        assert "lost their last digits" in refusal(
            "report", "-", stdin=f"{header}a;{stamp};{stamp}"
        )
    assert report(f"{header}a;1.000001E+6;1.003001E+6")["totals"]["kernel_time_us"] == 3


def test_counters_in_wide_digits_or_with_a_mean_duration():
    plain = (EXAMPLES / "faults.csv").read_text()
    wide = plain.translate({digit: digit + 0xFEE0 for digit in b"0123456789"})
    for text in (wide, plain.replace("gpu__time_duration.sum", "gpu__time_duration.avg")):
        assert report(text)["kernels"] == report(plain)["kernels"]


def test_counters_that_cannot_be_read_get_a_note():
    plain = (EXAMPLES / "faults.csv").read_text()
    assert "no-duration" in warnings(report(plain.replace("gpu__time_duration.sum", "Dauer")))
    text = "ID,Kernel Name,gpu__time_duration.sum,launch__grid_size\n,,us,\n0,a,1,{}"
    assert "unreadable-cell" in warnings(report(text.format("####")))
    assert "unreadable-cell" not in warnings(report(text.format("n/a")))
