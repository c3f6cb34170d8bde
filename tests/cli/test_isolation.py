"""`tune`, `run --stop` and `run --counters` leave the job's files alone, in both ways."""

import hashlib
import os
import pty
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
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
    done = own_site.isolate("sh", "-c", 'rmdir "$RIDGELINE_UNTOUCHED"', command=["tune"])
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


@pytest.mark.parametrize(
    ("command", "ending", "code"),
    [
        (["run", "--stop"], "", 0),
        (["run", "--stop", "--patience", "1", "--seconds", "0.1"], "sleep 600", 1),
        (["tune"], "", 2),
    ],
    ids=["ends", "goes on", "trial"],
)
def test_a_job_whose_steps_are_not_found_keeps_its_work(site, command, ending, code):
    site.write(OLD)
    done = site.isolate("sh", "-c", f"{HARM}; {ending}", command=command)
    kept = site.output / "written" / site.project.relative_to("/")
    assert (done.returncode, f"kept under {site.output}/written" in done.stderr) == (code, True)
    assert {path.name: path.read_text() for path in kept.iterdir()} == {
        "model.pt": "new\n",
        "added": "new\n",
    }


HUB = ".cache/huggingface/hub/models--a--b"
KERNEL = f".triton/cache/{'K' * 52}/add.cubin"
SIMULATE = ["run", "--simulate", "H100"]


def write_in_home(site, files, script="", command=("run", "--stop")):
    """Returns the files that are there afterwards."""
    lines = ["cd"]
    for name, text in files.items():
        make = f"ln -s {text} {name}" if isinstance(text, Path) else f"printf {text} >{name}"
        lines.append(f"mkdir -p $(dirname {name}); {make}")
    done = site.isolate("sh", "-ec", "\n".join([*lines, script, "echo done"]), command=command)
    assert done.stdout == "done\n", done.stderr
    found = (path for path in site.home.rglob("*") if not path.is_dir())
    return {str(path.relative_to(site.home)): path.read_text() for path in found}


def test_what_was_in_a_cache_is_kept(site):
    old = [KERNEL, f"{HUB}/refs/main", f"{HUB}/blobs/a", ".cache/torch/hub/checkpoints/a.pth"]
    site.write({f"../home/{name}": "old" for name in old})
    after = write_in_home(site, dict.fromkeys(old[:2], "new"), f"rm -r {HUB}/blobs .cache/torch")
    assert after == dict.fromkeys(old, "old")


@pytest.mark.parametrize("command", [["run", "--stop"], SIMULATE], ids=["stop", "simulate"])
def test_only_what_is_the_same_for_any_job_is_added_to_a_cache(site, command):
    weights, shared, other = (hashlib.sha256(text).hexdigest() for text in (b"w", b"s", b"other"))
    config, commit = hashlib.sha1(b"blob 1\0c").hexdigest(), "c" * 40
    downloads = {
        f"{HUB}/blobs/{weights}": "w",
        f"{HUB}/blobs/{config}": "c",
        f"{HUB}/blobs/{shared}": Path("../../blobs/12/1234"),
        f"{HUB}/snapshots/{commit}/weights": Path(f"../../blobs/{weights}"),
        f"{HUB}/snapshots/{commit}/in/config": Path(f"../../../blobs/{config}"),
        f"{HUB}/refs/main": commit,
        f".cache/torch/hub/checkpoints/net-{weights[:8]}.pth": "w",
    }
    code = {KERNEL: "code", ".cache/torch_extensions/built/build.ninja": "code"}
    others = {
        ".cache/huggingface/hub/blobs/12/1234": "s",
        f"{HUB}/blobs/{other}": "trained",
        f"{HUB}/snapshots/{commit}/changed": Path(f"../../blobs/{other}"),
        f"{HUB}/snapshots/{commit}/saved": "trained",
        f".cache/huggingface/datasets/csv/{weights}/cache-1.arrow": "labels",
        f".cache/torch/hub/checkpoints/net-{other[:8]}.pth": "trained",
        ".cache/torch_extensions/killed/build.ninja": "code",
        ".cache/torch_extensions/killed/lock": "held",
        ".triton/cache/runs/model.pt": "trained",
    }
    after = write_in_home(site, downloads | code | others, command=command)
    assert set(after) == set(downloads if command == SIMULATE else downloads | code)
    assert after[f"{HUB}/snapshots/{commit}/weights"] + after[f"{HUB}/blobs/{shared}"] == "ws"


def test_a_kernel_that_a_failed_job_had_only_just_written_is_not_added(own_site):
    early = KERNEL.replace("add", "early")
    script = f"touch -d '1 minute ago' {early}; trap 'exit 1' EXIT"
    assert set(write_in_home(own_site, {KERNEL: "half", early: "whole"}, script)) == {early}


def test_a_job_that_saves_to_the_output_folder_is_isolated_there_too(own_site):
    done = own_site.isolate("sh", "-ec", 'echo new >"$0/ckpt.pt"; cat "$0"/*', own_site.output)
    assert (done.stdout, os.listdir(own_site.output)) == ("new\n", ["written"])


@pytest.fixture
def in_memory(site):
    """A folder in shared memory, with a file."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "data").write_text("old\n")
        for path in (folder, f"{folder}/data") if site.user else ():
            os.chown(path, site.user["user"], site.user["group"])
        yield Path(folder)
        for made in Path("/dev/shm").glob(f"*{Path(folder).name}?*"):
            made.unlink()


def test_shared_memory_works_and_is_isolated(site, in_memory):
    before = state_of(in_memory)
    done = site.isolate(PYTHON, site.top / "jobs/shared_memory.py", in_memory)
    assert (done.returncode, done.stdout) == (0, "shared\n"), done.stderr
    assert state_of(in_memory) == before
    assert list(Path("/dev/shm").glob(f"*{in_memory.name}*")) == [in_memory]


def test_a_job_may_work_in_shared_memory(site, in_memory):
    words = site.words("sh", "-ec", "echo new >data; mkdir in; cd in; cat ../data; pwd -P")
    assert site.run(words, cwd=in_memory).stdout == f"new\n{in_memory}/in\n"
    assert [path.read_text() for path in in_memory.iterdir()] == ["old\n"]


def test_ranks_that_were_started_apart_share_only_their_new_segments(site, in_memory):
    site.env["SLURM_STEP_TASKS_PER_NODE"] = "8(x2)"
    done = site.isolate("sh", "-ec", 'echo new | tee "$0/data" >"$0.segment"', in_memory)
    assert "New files in /dev/shm are real" in done.stderr
    assert Path(f"{in_memory}.segment").read_text() == "new\n"
    assert (in_memory / "data").read_text() == "old\n"


def test_a_file_that_the_job_was_handed_to_read_is_not_written(site):
    site.write({"input.txt": "first\nsecond\n"})
    with (site.project / "input.txt").open() as given:
        os.lseek(given.fileno(), len("first\n"), os.SEEK_SET)
        done = site.run(site.words("sh", "-ec", "cat; echo new >/dev/stdin"), stdin=given)
    assert (done.returncode, done.stdout) == (0, "second\n")
    assert (site.project / "input.txt").read_text() == "first\nsecond\n"


def add_launchers(site):
    """Each only says that it ran."""
    names = ["srun", "sbatch", "ssh", "docker", "apptainer"]
    site.write({f"bin/{name}": "#!/bin/sh\necho launched\n" for name in names})
    site.write({"bin/launch": Path("srun"), "job.sh": "srun python train.py; true"})
    for name in names:
        (site.project / "bin" / name).chmod(0o755)
    site.env["PATH"] = f"bin:{os.defpath}"


@pytest.mark.parametrize("command", ["tune", "run --stop", "run --simulate H100"])
def test_a_launcher_that_would_escape_is_refused_wherever_it_is(own_site, command):
    add_launchers(own_site)
    spawn = "import subprocess; subprocess.run(['bin/docker', 'run', 'image'], env={})"
    for name, *job in (
        ("sbatch", "sbatch", "job.sh"),
        ("srun", "launch", "python"),
        ("ssh", "env", "A=1", "timeout", "9", "ssh", "node", "python"),
        ("apptainer", "sh", "-c", "env -i bin/apptainer exec image; sleep 100"),
        ("srun", "sh", "job.sh"),
        ("docker", PYTHON, "-c", spawn),
    ):
        done = own_site.isolate(*job, command=command.split())
        assert done.returncode == 2 and f"{name} starts a job" in done.stderr, job
        assert "Put ridgeline inside it" in done.stderr
        logs = [log.read_text() for log in own_site.output.glob("*.log")]
        assert "launched" not in "".join([done.stdout, *logs])
        shutil.rmtree(own_site.output, ignore_errors=True)


def test_a_launcher_runs_if_it_starts_nothing_or_nothing_is_promised(own_site):
    add_launchers(own_site)
    assert own_site.isolate("sh", "-c", "srun --version; docker ps -a").stdout == "launched\n" * 2
    assert own_site.run([BINARY, "run", "--", "srun", "true"]).stdout == "launched\n"
    own_site.way = "none"
    assert own_site.isolate("srun", "true").stdout == "launched\n"


def test_with_no_landlock_the_library_is_used_only_when_asked_for_and_claims_less():
    with site_for("preload") as site:
        site.write(OLD)
        old_kernel = [PYTHON, site.top / "jobs/old_kernel.py"]
        asked = site.run([*old_kernel, *site.words("sh", "-c", HARM)])
        assert asked.stdout == "new\n" and "the job is not fully isolated" in asked.stderr
        assert (site.project / "model.pt").read_text() == "old\n"
        site.way = "auto"
        unasked = site.run([*old_kernel, *site.words("echo", "started")])
        assert (unasked.returncode, unasked.stdout) == (2, "")
        assert "no Landlock" in unasked.stderr and "give --isolate preload" in unasked.stderr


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
    assert os.listdir(own_site.output) == ["written"]


@pytest.mark.parametrize("command", ["tune", "run --stop"])
def test_killing_us_ends_the_job_and_removes_its_layer(own_site, command):
    own_site.write(OLD)
    before = state_of(own_site.project)
    script = f"{HARM} >/dev/null; setsid sleep 60 & echo $$ $!; wait"
    words = own_site.words("sh", "-c", script, command=command.split())
    pids = own_site.output / "trial1.log" if command == "tune" else own_site.top / "pids"
    with (
        (own_site.top / "pids").open("w") as stdout,
        subprocess.Popen(
            words, start_new_session=True, stdout=stdout, **own_site.options()
        ) as process,
    ):
        wait_until(lambda: pids.exists() and pids.read_text())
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
