"""Compiles the engine for the job's PyTorch, once, into PyTorch's cache of extensions."""

from __future__ import annotations

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from ..core.cores import own_cores

SOURCE = Path(__file__).with_name("source")
TORCH = Path(torch.__file__).parent
_LIBRARY = "libridgeline_replay.so"
_LOG = "compiler.log"
_UNITS = 6  # where there are cores to spare; together they take twice as long as one


class BuildError(Exception):
    """The message says why there is no engine, and what would help."""


class Build:
    """Begins at once, in a process of its own, which goes on if the job ends first."""

    def __init__(self, device_type: str) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise BuildError("its engine runs only on Linux on x86-64")
        self._device_type = device_type
        self._folder = _cache() / f"{device_type}-{_fingerprint()}"
        self.library = self._folder / _LIBRARY
        self._compiler: subprocess.Popen[bytes] | None = None
        if self.is_done():
            return
        try:
            self._begin()
        except OSError as error:
            raise BuildError(
                f"its engine cannot be compiled in {self._folder} ({error.strerror}). "
                "Set TORCH_EXTENSIONS_DIR to a folder that can be written"
            ) from error

    def is_done(self) -> bool:
        return self.library.exists()

    def wait(self) -> Path:
        if self._compiler:
            self._compiler.wait()
        if not self.is_done():
            with open(self._folder / "lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH)
        if not self.is_done():
            raise BuildError(
                f"its engine did not compile, as {self._folder / _LOG} tells. "
                "It needs g++ 11 or later, which CXX can name"
            )
        return self.library

    def _begin(self) -> None:
        """The compiler inherits the lock, so that other jobs wait for it and start no second."""
        texts = units(self._device_type, _UNITS if own_cores() > _UNITS else 1)
        command = self._command(len(texts))
        self._folder.mkdir(parents=True, exist_ok=True)
        with open(self._folder / "lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            if self.is_done():
                return
            self._copy_sources(texts)
            self._compiler = subprocess.Popen(
                f"exec >{_LOG} 2>&1; {command} && mv partial.so {_LIBRARY}",
                shell=True,
                cwd=self._folder,
                env={**os.environ, "TMPDIR": str(self._folder)},
                stdin=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def _copy_sources(self, texts: list[str]) -> None:
        for path in _sources():
            shutil.copyfile(path, self._folder / path.name)
        for number, text in enumerate(texts):
            (self._folder / f"unit{number}.cpp").write_text(text)

    def _command(self, unit_count: int) -> str:
        """For the shell. It compiles the units side by side, and links them."""
        libraries = ["-lc10", "-ltorch_cpu"]
        if self._device_type == "cuda":
            libraries += ["-lc10_cuda", "-ltorch_cuda"]
        options = [*flags(self._device_type), "-O2", "-fPIC", "-fvisibility=hidden", "-c"]
        names = [f"unit{number}" for number in range(unit_count)]
        compiles = (shlex.join([*_compiler(), *options, f"{name}.cpp"]) for name in names)
        link = [*_compiler(), "-shared", *(f"{name}.o" for name in names), "-o", "partial.so"]
        link += [f"-L{TORCH / 'lib'}", "-Wl,--no-as-needed", *libraries, "-ldl", "-pthread"]
        # A later PyTorch may change autograd's insides, and the rest of the engine can do without.
        jobs = " ".join(f"({one} || {one} -DRIDGELINE_WITHOUT_PLANS) &" for one in compiles)
        return f"rm -f unit*.o; {jobs} wait; {shlex.join(link)}"


def units(device_type: str, count: int = 1) -> list[str]:
    """Few, since each takes seconds to read PyTorch's headers."""
    other_device = "cpu_" if device_type == "cuda" else "cuda_"
    names = [path.name for path in _sources() if path.suffix == ".cpp"]
    lines = [f'#include "{name}"\n' for name in names if not name.startswith(other_device)]
    return ["".join(lines[first::count]) for first in range(count)]


def flags(device_type: str) -> list[str]:
    folders = [
        TORCH / "include",
        TORCH / "include/torch/csrc/api/include",
        *(_cuda_headers() if device_type == "cuda" else []),
    ]
    abi = int(torch.compiled_with_cxx11_abi())
    return [
        *("-std=c++20", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"),
        *(f"-isystem{folder}" for folder in folders),
    ]


def _sources() -> list[Path]:
    return sorted(path for path in SOURCE.iterdir() if path.suffix in (".cpp", ".h"))


def _fingerprint() -> str:
    built_for = torch.__version__, torch.version.git_version, torch.version.cuda
    digest = hashlib.sha256(repr((built_for, platform.libc_ver())).encode())
    for path in [Path(__file__), *_sources()]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cache() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or Path(caches, "torch_extensions")
    return Path(extensions, "ridgeline_replay").absolute()


def _compiler() -> list[str]:
    for command in filter(None, [shlex.split(os.environ.get("CXX", "")), ["g++"], ["c++"]]):
        if shutil.which(command[0]):
            return command
    raise BuildError(
        "its engine is compiled for your PyTorch, and there is no C++ compiler. "
        "Install g++, as by `apt install g++` or `conda install gxx`"
    )


def _cuda_headers() -> list[Path]:
    """PyTorch's wheels bring the runtime's headers, but only Triton's bring those in crt/."""
    toolkits = os.environ.get("CUDA_HOME"), "/usr/local/cuda", sys.prefix
    folders = [
        *sorted(TORCH.parent.glob("nvidia/cu*/include")),
        TORCH.parent / "triton/backends/nvidia/include",
        *(Path(toolkit, "include") for toolkit in toolkits if toolkit),
    ]
    found = []
    for header in ("cuda_runtime.h", "crt/host_config.h"):
        folder = next((folder for folder in folders if (folder / header).exists()), None)
        if folder is None:
            raise BuildError(
                f"its engine needs CUDA's header {header}. Install Triton, or set CUDA_HOME"
            )
        found.append(folder)
    return found
