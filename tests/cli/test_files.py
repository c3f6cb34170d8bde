"""A trace gives one result however it was saved, and anything else gets one clear line."""

import bz2
import gzip
import json
import lzma
import resource
import subprocess

import pytest
import zstandard
from traces import (
    BINARY,
    FIXTURES,
    call,
    event,
    example,
    kernel,
    op,
    refusal,
    report,
    run,
    trace,
    warnings,
)

ORIGINAL = example("bert-infer")


def resaved(change=lambda document: document, **options):
    return json.dumps(change(json.loads(ORIGINAL)), **options).encode()


def reversed_events(document):
    return {**document, "traceEvents": document["traceEvents"][::-1]}


def in_halves(pack):
    return pack(ORIGINAL[:500_001]) + pack(ORIGINAL[500_001:])


SAVED = {
    "gzip": lambda: gzip.compress(ORIGINAL),
    "gzip members": lambda: in_halves(gzip.compress),
    "gzip twice": lambda: gzip.compress(gzip.compress(ORIGINAL)),
    "zstd frames": lambda: in_halves(zstandard.compress),
    "minified": lambda: resaved(separators=(",", ":")),
    "indented": lambda: resaved(indent="\t"),
    "keys sorted": lambda: resaved(sort_keys=True),
    "events reversed": lambda: resaved(reversed_events),
    "crlf": lambda: ORIGINAL.replace(b"\n", b"\r\n"),
    "bom": lambda: ORIGINAL.decode().encode("utf-8-sig"),
    "utf-16": lambda: ORIGINAL.decode().encode("utf-16"),
    "utf-16-be in gzip": lambda: gzip.compress(ORIGINAL.decode().encode("utf-16-be")),
    "utf-32": lambda: ORIGINAL.decode().encode("utf-32"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_trace_saved_another_way_gives_the_same_report(way):
    assert report(SAVED[way]()) == report(ORIGINAL)


def test_utf16_keeps_characters_beyond_the_first_plane():
    text = trace(json.dumps(kernel(0, 1, name="k\U0001f600"), ensure_ascii=False))
    assert report(text.encode("utf-16"))["kernels"][0]["name"] == "k\U0001f600"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (gzip.compress(b" \n"), "empty"),
        (b"\x1f\x8b\x08", "damaged"),
        (b"name,time\nk,1\n", "not a trace"),
        (b'{"model": "gpt2"}', "no trace events"),
        (b'{"traceEvents": []}', "no trace events"),
        (b'{"traceEvents": [{"ph": "X", "na', "cut short"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"PK\x03\x04", "zip"),
        (lzma.compress(b"{}"), "xzcat"),
        (bz2.compress(b"{}"), "bzcat"),
        (b'{"x": ' + b"[" * 100_000, "nests more than 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "trace.json"
    path.write_bytes(content)
    named, _, reason = refusal("report", path).partition(f"{path}: ")
    assert (named, cause in reason) == ("ridgeline: ", True)


def test_a_missing_file_and_an_empty_folder(tmp_path):
    assert "No such file" in refusal("report", tmp_path / "absent.json")
    assert "no files" in refusal("report", tmp_path)


def test_limits_on_event_size_and_memory():
    endless = zstandard.compress(b'[{"name": "' + b"x" * (70 << 20))
    assert "limit of 64 MiB" in refusal("report", "-", stdin=endless)
    assert "--max-memory" in refusal("report", "-", "--max-memory", 0.0001, stdin=ORIGINAL)


def test_a_folder_skips_what_is_no_trace_and_says_so(tmp_path):
    (tmp_path / "rank0.json").write_text(trace(kernel(0, 1)))
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / ".DS_Store").write_text("hidden")
    result = report(tmp_path)
    assert (result["totals"]["kernels"], warnings(result)["skipped-file"]) == (1, 1)


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        assert subprocess.run([BINARY, "gpus"], stdout=full, check=False).returncode == 2


def test_a_gpu_description_of_format_1():
    def gelu(result):
        return next(row for row in result["ops"] if row["name"] == "aten::gelu")["roof_fraction"]

    twice_the_bandwidth = report(ORIGINAL, "--gpu", FIXTURES / "gpu-format-1.toml")
    assert twice_the_bandwidth["gpu"] == "My card"
    assert gelu(twice_the_bandwidth) == pytest.approx(gelu(report(ORIGINAL)) / 2)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "format = 2", "Upgrade"),
        ("sms =", "smz =", "Did you mean 'sms'?"),
        ("sms = 132", "", "'sms' is missing"),
        ("sms = 132", "sms = -1", "positive number"),
        ("sms = 132", "sms 132", "not valid TOML"),
    ],
)
def test_a_faulty_gpu_description(tmp_path, old, new, cause):
    path = tmp_path / "gpu.toml"
    path.write_text((FIXTURES / "gpu-format-1.toml").read_text().replace(old, new))
    assert cause in refusal("report", "-", "--gpu", path, stdin=ORIGINAL)


def test_a_gpu_description_that_is_not_utf_8(tmp_path):
    path = tmp_path / "gpu.toml"
    path.write_text("# 25 °C\nbase = 'H200'\nname = 'für uns'\n", encoding="latin-1")
    assert report(ORIGINAL, "--gpu", path)["gpu"] == "f\ufffdr uns"


def test_no_input_is_overwritten(tmp_path):
    gpu = tmp_path / "gpu.toml"
    gpu.write_text('base = "H200"')
    for flags in (["--on", gpu, "--html", gpu], ["--gpu", gpu, "--trace-out", gpu]):
        assert "would be overwritten" in refusal("whatif", "-", *flags, stdin=ORIGINAL)
    assert gpu.read_text() == 'base = "H200"'


def capped():
    if "sanitize" not in BINARY:  # ASan reserves terabytes of addresses
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))


HOSTILE = {
    "nesting": lambda: '{"traceEvents": [{"ph": "X", "args": ' + "[" * 10**6,
    "a bomb": lambda: (
        zstandard.compress(b"[" + b" " * 2**20) + zstandard.compress(b" " * 2**26) * 10**4
    ),
    "absurd shapes": lambda: trace(
        op("aten::mm", 0, 9, [[2**23, 2**23]] * 2), call(1, 1), kernel(9, 9, name="gemm")
    ),
    "one id for all": lambda: trace(
        *(e for i in range(3000) for e in (call(i, 9000 - 2 * i), kernel(9000 - i, i)))
    ),
    "waits in a ring": lambda: trace(
        *(
            e
            for i in (1, 2)
            for e in (
                call(i, 1, i),
                kernel(9, 9, i, stream=i),
                call(0, 1, 4 + i, "cudaStreamWaitEvent"),
                event(
                    "cuda_sync",
                    "wait",
                    0,
                    1,
                    stream=i,
                    correlation=4 + i,
                    wait_on_stream=3 - i,
                    wait_on_cuda_event_record_corr_id=7 - i,
                ),
            )
        )
    ),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_trace_ends_in_an_answer_or_a_refusal(kind):
    done = run(
        "whatif", "-", "--on", "H200", "--threads", 1, stdin=HOSTILE[kind](), preexec_fn=capped
    )
    assert done.returncode in (0, 2), done.stderr
    assert b"alloc" not in done.stderr


def test_a_link_to_itself_is_refused(tmp_path):
    (tmp_path / "ring").symlink_to(tmp_path / "ring")
    assert "symbolic links" in refusal("report", tmp_path / "ring")
