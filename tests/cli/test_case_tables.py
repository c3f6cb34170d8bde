"""`--table` reads a spreadsheet's numbers and units, and its answers match its questions."""

import csv
import json

import pytest
from traces import refusal, run

GEMM = "estimate", "gemm"
TRAIN = "plan", "train", "--model=gpt2", "--gpu=H100", "--gpus=16", "--tensor-parallel=1"
SERVE = "plan", "serve", "--model=llama3-8b", "--gpu=H100"
LOAD = [*SERVE, "--input-len", 64, "--output-len", 8]


@pytest.fixture
def table(tmp_path):
    def written(text):
        (tmp_path / "t.csv").write_text(text)
        return "--table", tmp_path / "t.csv"

    return written


def answers(*words, code=0):
    done = run(*words)
    assert done.returncode == code, done.stderr
    return list(csv.DictReader(done.stdout.decode().splitlines()))


@pytest.mark.parametrize(
    "row",
    [
        "4.000;1.024;8",
        "4.000,00;1.024,00;8,00",
        '"4,000","1,024",8',
        "4.000,1.024,8",
        "4,000\t1,024\t8",
        "4 000;1\u202f024;8",
        "4'000;1\u2019024;8",
        "4,00E+03;1024;8",
        "4000.000,1024.000,8.000",
        "\uff14\uff10\uff10\uff10,\u0661\u0660\u0662\u0664,8",
    ],
)
def test_a_count_in_any_locale(table, row):
    header = next(separator for separator in ";\t," if separator in row).join("mnk")
    (saved,) = answers(*GEMM, *table(f"{header}\n{row}"))
    (plain,) = answers(*GEMM, *table("m,n,k\n4000,1024,8"))
    assert [float(cell) for cell in saved.values()] == [float(cell) for cell in plain.values()]


def test_semicolons_alone_show_that_a_point_groups(table):
    (row,) = answers(*SERVE, *table("input-len;output-len;rate;max-ttft-ms\n4.000;8;1;2.000"))
    assert (row["input-len"], row["max-ttft-ms"]) == ("4000", "2000")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m,n,k\n4.000,8,8", "could be 4 or 4000"),
        ("m;n;k\n4,000;8;8", "could be 4 or 4000"),
        ("m;n;k\n4.000;8.0;8", "could be 4 or 4000"),
        ("m;n;k\n1.2.2026;8;8", "'1.2.2026'"),
        ("m;n;k\n8 16;8;8", "'8 16'"),
        ("m;n;k\n4k;8;8", "'4k'"),
        ("m (W),n,k\n8,8,8", "not converted"),
    ],
)
def test_what_could_be_misread_is_refused(table, text, cause):
    assert cause in refusal(*GEMM, *table(text))


def test_a_flag_takes_no_grouping_and_no_huge_number():
    assert "no sign or grouping" in refusal(*GEMM, "--m", "4.000", "--n", 8, "--k", 8)
    assert len(refusal(*GEMM, "--m", "1e300", "--n", 8, "--k", 8)) < 100


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("network-gb-s (Gb/s)", "100"),
        ("network-gb-s[Gbps]", "100"),
        ("Network Gb/s", "100"),
        ("network-gb-s (MB/s)", "12500"),
        ("network-gb-s (GB/s)", "100 Gbit/s"),
        ("network-gb-s", '"12,5"'),
    ],
)
def test_a_network_in_bits_or_bytes(table, heading, cell):
    (saved,) = answers(*TRAIN, *table(f"seq-len,batch,{heading}\n128,16,{cell}"))
    assert [saved] == answers(*TRAIN, *table("seq-len,batch,network-gb-s\n128,16,12.5"))


def test_other_units_and_switches(table):
    assert "Gb/s for bits" in refusal(*TRAIN, *table("seq-len,network-gb-s (gb/s)\n128,100"))
    (row,) = answers(*LOAD, *table("rate (rpm);max-ttft-ms (s);length-spread\n30;1,5;20%"))
    assert list(row.values())[:3] == ["0.5", "1500", "0.2"]
    (row,) = answers(*TRAIN, "--batch", 16, *table("seq-len;tokens;compile\n128;1,5B;FALSE"))
    assert list(row.values())[:3] == ["128", "1500000000", "no"]


def test_every_row_is_answered_beside_its_question(table):
    names = ["#1", "**chat**", "==x", "Total"]
    rows = "".join(f"{name},{count},H100\n" for count, name in enumerate(names, 1))
    words = *LOAD, *table(f"name,concurrency,gpu\n# a comment\n{rows}")
    found = answers(*words)
    assert [row["name"].lstrip("'") for row in found] == names
    assert (found[1]["concurrency"], found[1]["given.gpu"], found[1]["gpu"]) == (
        "2",
        "H100",
        "H100-SXM",
    )
    done = run(*words, "--json")
    assert [case["given"]["name"] for case in json.loads(done.stdout)["cases"]] == names
    assert b"1 line of comment" in done.stderr


def test_a_case_may_be_commented_out(table):
    assert [row["m"] for row in answers(*GEMM, *table("m,n,k\n#16,8,8\n8,8,8"))] == ["8"]


def test_refusals_move_no_column_and_set_the_exit_code(table):
    header, good, bad, impossible = "concurrency,max-tpot-ms\n", "1,\n", "x,\n", "1,0.01\n"
    (first,) = answers(*LOAD, *table(header + good))
    for rows, code, count in [(bad + good, 0, 1), (bad + impossible, 1, 2), (bad + bad, 2, 2)]:
        words = *LOAD, *table(header + rows)
        assert list(answers(*words, code=code)[0]) == list(first)
        assert f"no plan for {count} of 2 rows" in run(*words).stderr.decode()


def test_a_step_that_does_not_fit_says_so(table):
    rows = answers("estimate", "transformer", *table("model,mode\ngpt2,train\nllama3-70b,train"))
    assert [row["fits"] for row in rows] == ["true", "false"]
