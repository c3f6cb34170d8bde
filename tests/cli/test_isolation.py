"""`tune`, `run --stop` and `run --counters` leave the job's files alone, in both ways."""

import os
import pty
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from isolated import PYTHON, SETTINGS, WAYS, site_for, state_of, wait_until, why_not
from traces import BINARY

FAKES = Path(BINARY).parent / "tests"
NAMES = "features.dat notes.txt log.txt model.pt native.txt shared.txt history.txt run/model.pt"
OLD = dict.fromkeys([*NAMES.split(), "run/samples/0.txt", "plugins/old.py"], "old\n")
OLD["latest"] = Path("features.dat")
HARM = "echo new >model.pt; rm -r run; echo new >added; cat model.pt"


@pytest.fixture(params=SETTINGS)
def site(request):
    with site_for(request.param) as made:
        yield made


@pytest.fixture(params=WAYS)
def own_site(request):
    with site_for(request.param) as made:
        yield made


def test_libraries_and_native_code_see_their_own_writes(site):
    with closing(sqlite3.connect(site.project / "metrics.db")) as database:
        database.execute("create table losses (loss)")
    with zipfile.ZipFile(site.project / "results.zip", "w") as archive:
        archive.writestr("old", "old")
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(site.home / "daemon"))
        daemon.listen()
        site.write(OLD)
        site.check_as_if_alone(PYTHON, site.top / "jobs/libraries.py")


def test_shells_and_their_tools_see_their_own_writes(site):
    site.write(OLD)
    site.check_as_if_alone("sh", site.top / "jobs/tools.sh")


def test_random_changes_end_as_they_would_alone(site):
    seed = int(os.environ.get("RIDGELINE_TEST_SEED", 2))
    rng = random.Random(seed)

    def grow(folder, depth):
        files = {}
        for name in "abcd":
            kind = rng.choice(["file", "link", "none", *["folder"] * depth])
            if kind == "folder":
                files |= grow(f"{folder}/{name}", depth - 1)
            elif kind != "none":
                target = Path(*rng.choices("abcd", k=rng.choice([1, 2])))
                files[f"{folder}/{name}"] = target if kind == "link" else f"{folder}/{name}"
        return files

    for world in range(12):
        site.write(grow(f"world{world}", 3))
    site.check_as_if_alone(PYTHON, site.top / "jobs/random_changes.py", str(seed))


def test_a_change_shows_through_old_links_and_descriptors_before_any_link_is_made(site):
    site.write({**OLD, "data": Path("run/samples")})
    script = """echo new >features.dat; cat latest; echo added >run/samples/1.txt; cat data/*
        rm run/samples/0.txt; ls data; test ! -e data/0.txt; cd data; cat 1.txt ../../latest"""
    site.check_as_if_alone("sh", "-ec", script)


def test_what_is_forbidden_stays_forbidden(site):
    site.write(OLD)
    (site.project / "model.pt").chmod(0o444)
    (site.project / "run").chmod(0o555)
    script = """for act in 'echo >model.pt' 'echo >run/new' 'rm run/model.pt' 'echo >added'; do
        sh -c "$act" 2>/dev/null; echo $?; done"""
    site.check_as_if_alone("sh", "-c", script)


def test_a_trial_is_isolated_and_says_how(own_site):
    own_site.write(OLD)
    done = own_site.isolate("sh", "-c", HARM, command=["tune"])
    said = {"overlay": "isolated by overlay mounts", "preload": "isolated by a preloaded library"}
    assert said[own_site.way] in done.stderr
    assert (own_site.output / "trial1.log").read_text() == "new\n"


def test_an_error_that_isolation_can_cause_is_not_blamed_on_the_job_alone(own_site):
    done = own_site.isolate("rmdir", own_site.home / ".triton/cache", command=["tune"])
    assert "its isolation may be the cause" in done.stderr


def test_the_run_under_ncu_is_isolated_and_the_first_is_not(own_site):
    ncu = f'#!/bin/sh\n{HARM}; cat first; until [ "$1" = --log-file ]; do shift; done; echo x >"$2"'
    own_site.write({**OLD, "bin/ncu": ncu})
    (own_site.project / "bin/ncu").chmod(0o755)
    own_site.env["PATH"] = f"bin:{own_site.env['PATH']}"
    own_site.env["LD_LIBRARY_PATH"] = str(FAKES)
    job = ["sh", "-c", f"echo kept >first; exec {FAKES}/cuda_job 20"]
    assert own_site.run(own_site.words(*job, command=["run", "--counters"])).returncode == 0
    assert (own_site.output / ".counters.log").read_text() == "new\nkept\n"
    assert (own_site.output / "counters.csv").read_text() == "x\n"
    assert [(own_site.project / name).read_text() for name in OLD] == ["old\n"] * len(OLD)


def test_stop_keeps_a_last_save_from_the_checkpoint(own_site):
    own_site.write(OLD)
    own_site.env["LD_LIBRARY_PATH"] = str(FAKES)
    script = f"trap '{HARM}; exit 0' TERM; {FAKES}/cuda_job 100000 & wait"
    done = own_site.isolate("sh", "-c", script, command=["run", "--stop", "--seconds", "0.1"])
    assert (done.returncode, done.stdout[:4], "A step takes" in done.stdout) == (0, "new\n", True)


def test_only_real_caches_and_the_output_are_written(site):
    site.env |= {"TRITON_CACHE_DIR": f"{site.top}/kernels", "HF_HUB_CACHE": str(site.top)}
    kept = ["kernels", "home/.cache/torch/hub", "home/.nv/ComputeCache", "out"]
    kept += ["tmp/torchinductor_someone", "home/.cache/huggingface/datasets"]
    lost = [".", "home", "home/.cache", "home/.triton/cache", "tmp", "tmp/torchinductor_other"]
    script = 'cd "$0"; for f; do mkdir -p $f; echo x >tmp/part; mv tmp/part $f/mark; done'
    assert site.isolate("sh", "-ec", script, site.top, *kept, *lost).returncode == 0
    assert {mark.parent for mark in site.top.rglob("mark")} == {site.top / name for name in kept}


def test_a_log_that_the_job_was_handed_is_written(site):
    site.write(OLD)
    with (site.project / "log.txt").open("a") as log:
        words = site.words("sh", "-c", "echo one; echo two >>/dev/stdout")
        subprocess.run(words, stdout=log, stderr=subprocess.DEVNULL, **site.options())
    assert (site.project / "log.txt").read_text() == "old\none\ntwo\n"


def test_a_rename_that_goes_round_glibc_works_as_in_safetensors(site):
    site.write(OLD)
    program = shutil.copy(FAKES / "raw_calls", site.top)
    script = f"echo new >part; {program} rename part model.pt; cat model.pt; ls"
    site.check_as_if_alone("sh", "-c", script)


def test_a_static_program_does_no_harm(site):
    if site.way == "preload" and "no Landlock" in site.isolate("true").stderr:
        pytest.skip("this kernel has no Landlock")
    site.write(OLD)
    program = shutil.copy(FAKES / "static_calls", site.top)
    acts = ["write model.pt", "chmod model.pt", "remove log.txt", "rename notes.txt model.pt"]
    done = site.isolate("sh", "-c", "; ".join(f"{program} {act}" for act in acts))
    assert done.stdout.split() == [{"overlay": "done", "preload": "refused"}[site.way]] * 4


def test_a_library_is_still_found_by_its_loaders_runpath(own_site):
    own_site.env["CUDA_INJECTION64_PATH"] = "libnvidia-ml.so.1"
    own_site.env["LD_DEBUG"] = "libs"
    done = own_site.isolate(FAKES / "cuda_job", "0")
    if "libasan" in done.stderr:
        pytest.skip("AddressSanitizer hides who calls dlopen")
    assert f"calling init: {FAKES}/libnvidia-ml.so.1" in done.stderr


def test_the_layer_is_hidden_and_its_removal_follows_no_link(site):
    site.write(OLD)
    script = """ln -s "$PWD/run" link; ln -s "$PWD/model.pt" file; ln model.pt hard
        mkdir -p locked/in; chmod 0 locked/in locked; find "$RIDGELINE_LAYER" -name model.pt"""
    done = site.isolate("sh", "-ec", script)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_layer_can_live_in_the_output_folder(own_site):
    own_site.write(OLD)
    own_site.env["RIDGELINE_LAYER"] = str(own_site.output)
    assert own_site.isolate("sh", "-c", HARM).stdout == "new\n"
    assert not own_site.output.exists()


@pytest.mark.parametrize("command", ["tune", "run --stop"])
def test_killing_us_ends_the_job_and_removes_its_layer(own_site, command):
    own_site.write(OLD)
    before = state_of(own_site.project)
    pids = own_site.output / "pids"
    script = f"{HARM}; setsid sleep 60 & echo $$ $! >{pids}.part; mv {pids}.part {pids}; wait"
    words = own_site.words("sh", "-c", script, command=command.split())
    with subprocess.Popen(words, start_new_session=True, **own_site.options()) as process:
        wait_until(pids.exists)
        assert own_site.leftovers() != []
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: own_site.leftovers() == [])
    assert not any(Path("/proc", pid).exists() for pid in pids.read_text().split())
    assert state_of(own_site.project) == before


def test_an_abandoned_layer_is_removed_but_not_one_in_use_or_a_copy():
    with site_for("preload") as site:
        words = site.words("sh", "-c", "echo; read line")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(words, **site.options(**pipes)) as process:
            process.stdout.readline()
            (layer,) = site.layers.iterdir()
            site.run(site.words("true"))
            copy = shutil.copytree(layer, site.layers / "ridgeline-copy")
        shutil.copytree(copy, layer)  # as it would be after a power cut
        site.run(site.words("true"))
        assert list(site.layers.iterdir()) == [copy]


@pytest.mark.parametrize("setting", SETTINGS)
def test_mounts_inside_the_project_are_covered(setting):
    if reason := why_not("overlay", as_nobody=False) or (os.geteuid() != 0 and "it needs root"):
        pytest.skip(reason)
    with site_for(setting) as site:
        site.write({**OLD, "data/hidden": "", "bound": ""})
        mounts = """mount -t tmpfs none data; mkdir data/covered; mount -t tmpfs none data/covered
            mount -t tmpfs -o uid=65534,gid=65534 none data; cp -p log.txt data
            mount --bind notes.txt bound; "$@"; cat data/* bound model.pt run/model.pt"""
        script = "for f in data/* bound model.pt run/model.pt; do echo new >$f; cat $f; done"
        as_user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * bool(site.user)
        words = [*as_user, *site.words("sh", "-ec", script)]
        site.user = {}
        done = site.run(["unshare", "-m", "sh", "-ec", mounts, "sh", *words])
        assert done.stdout.split() == ["new"] * 4 + ["old"] * 4, done.stderr


def test_a_project_that_a_users_overlay_could_not_write_in_gets_the_library():
    with site_for("overlay as nobody") as site:
        site.way = "auto"
        site.write(OLD)
        assert "by overlay mounts" in site.isolate("true").stderr
        os.chown(site.project / "model.pt", -1, 100)
        done = site.isolate("sh", "-ec", HARM)
        assert (done.stdout, "by a preloaded library" in done.stderr) == ("new\n", True)


@pytest.fixture
def hopeless():
    with site_for("preload") as site:
        site.way = "auto"
        site.env["RIDGELINE_LAYER"] = str(site.top / "missing")
        yield site


@pytest.mark.parametrize("command", ["tune", "run --stop", "run --counters"])
def test_with_no_way_to_isolate_the_job_is_not_started(hopeless, command):
    done = hopeless.isolate("touch", "started", command=command.split())
    assert (done.returncode, "give --isolate none" in done.stderr) == (2, True)


def test_consent_is_given_by_flag_or_variable(hopeless):
    hopeless.way = "none"
    assert "not isolated" in hopeless.run(hopeless.words("touch", "by-flag")).stderr
    hopeless.env["RIDGELINE_ISOLATE"] = "none"
    hopeless.run([BINARY, "run", "--stop", "--", "touch", "by-variable"])
    assert sorted(os.listdir(hopeless.project)) == ["by-flag", "by-variable"]


@pytest.mark.parametrize(("answer", "starts"), [(b"y\n", True), (b"\n", False)])
def test_consent_is_asked_for_on_a_terminal(hopeless, answer, starts):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    words = hopeless.words("touch", "started")
    subprocess.run(words, stdin=theirs, stderr=theirs, **hopeless.options())
    os.close(theirs)
    said = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            said += more
    assert b"[y/N]" in said
    assert (hopeless.project / "started").exists() == starts
