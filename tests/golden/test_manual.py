"""The manual agrees with the command, and with itself."""

import re
import shlex
import subprocess
import sys

import pytest
from manual import BLOCK, PAGES, refreshed
from ranks import write_job
from servers import server
from traces import EXAMPLES, FIXTURES, ROOT, run

WITH_SAMPLES = [page for page in PAGES if BLOCK.search(page.read_text())]
TEXT = "".join(page.read_text() for page in PAGES)
COMMAND_LINES = sorted(set(re.findall(r"^    ridgeline (.*)", TEXT, re.MULTILINE)))


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_sample_output_is_what_the_command_prints(page):
    assert page.read_text() == refreshed(page)


@pytest.fixture(scope="module")
def user_files(tmp_path_factory):
    """A file of each name that the examples give."""
    folder = tmp_path_factory.mktemp("user")
    for name, file in {
        "trace.json.gz": EXAMPLES / "gpt2-train.json.zst",
        "trace.sqlite": EXAMPLES / "mlp-sync.json.zst",
        "old.json.gz": EXAMPLES / "mlp-sync.json.zst",
        "new.json.gz": EXAMPLES / "bert-infer.json.zst",
        "counters.csv": EXAMPLES / "faults.csv",
        "cluster.toml": FIXTURES / "cluster-format-1.toml",
        "config.json": ROOT / "models/llama3-8b.json",
        "examples": EXAMPLES,
        "bench": ROOT / "bench",
    }.items():
        (folder / name).symlink_to(file)
    (folder / "vllm-trace.json.gz").write_text(server("vLLM"))
    (folder / "shapes.csv").write_text("heads,q_len\n32,2048\n")
    (folder / "loads.csv").write_text("gpu,rate,input_len,output_len\nH100,5,512,64\n")
    (folder / "FOLDER").mkdir()
    write_job(folder / "FOLDER")
    return folder


@pytest.mark.parametrize("example", COMMAND_LINES)
def test_an_example_runs_or_its_flags_exist(example, user_files):
    words = shlex.split(example.partition(" -- ")[0], comments=True)
    if words[0] in ("report", "whatif", "diff", "estimate", "plan") and "[" not in example:
        done = run(*words, cwd=user_files)
        assert done.returncode == 0, done.stderr
    else:  # it is a synopsis, or needs a job or a GPU
        flags = re.findall(r"--[\w-]+", run(words[0], "--help").stdout.decode())
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= set(flags)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_figures_are_those_of_the_stored_results():
    subprocess.run([sys.executable, ROOT / "bench/figures.py", "--check"], check=True)


def test_the_manual_stays_short():
    written = [page for page in (ROOT / "docs").glob("*.md") if page.name != "reference.md"]
    assert sum(len(page.read_text().split()) for page in written) <= 15_000
