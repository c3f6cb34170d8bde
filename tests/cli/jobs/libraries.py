"""Changes old files as libraries and native code do, and prints what it then sees."""

import _bisect
import ctypes
import importlib.util
import mmap
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import connection, shared_memory
from pathlib import Path

libc = ctypes.CDLL(None)
libc.fopen.restype = libc.tmpfile.restype = ctypes.c_void_p
libc.realpath.restype = libc.mkdtemp.restype = ctypes.c_char_p


def show(*names):
    print([Path(name).read_bytes() for name in names], flush=True)


print(os.getuid(), os.getgid(), os.getcwd())

with open("features.dat", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:3] = b"new"
show("features.dat", "latest")
with zipfile.ZipFile("results.zip", "a") as archive:
    archive.writestr("new", "new")
print(zipfile.ZipFile("results.zip").namelist())

for mode in ("delete", "wal"):
    database = sqlite3.connect("metrics.db")
    database.execute(f"pragma journal_mode={mode}")
    with database:
        database.execute("insert into losses values (1)")
    print(sqlite3.connect("metrics.db").execute("select count(*) from losses").fetchall())

# What is open only for reading can still be restyled, or opened again.
with open("notes.txt") as file:
    os.fchmod(file.fileno(), 0o600)
    os.utime(file.fileno(), (5, 5))
print(oct(os.stat("notes.txt").st_mode), os.stat("notes.txt").st_mtime)
with open("log.txt") as file, open(f"/dev/fd/{file.fileno()}", "a") as again:
    again.write("again")
show("log.txt")

shutil.copytree("run", "backup", symlinks=True)
os.rename("run", "run.old")
os.makedirs("run/samples")
shutil.rmtree("backup/samples")
os.remove("latest")
os.symlink("run.old", "latest")
print(sorted(map(str, Path().rglob("*"))), os.listdir("latest/samples"))
with tempfile.NamedTemporaryFile("w", delete=False) as file:
    file.write("whole")
os.replace(file.name, "model.pt")
show("model.pt")

# Python lists a folder again only if it seems to have changed.
sys.path.insert(0, os.path.abspath("plugins"))
os.utime("plugins", (5, 5))
print(importlib.util.find_spec("generated"))
Path("plugins/generated.py").write_text("VALUE = 42")
print(importlib.import_module("generated").VALUE)
if hasattr(_bisect, "__file__"):
    print(bool(ctypes.CDLL(shutil.copy(_bisect.__file__, "./extension.so"))))

stream = ctypes.c_void_p(libc.fopen(b"native.txt", b"a"))
libc.fputs(b"native", stream)
libc.fclose(stream)
folder = libc.mkdtemp(ctypes.create_string_buffer(b"made-XXXXXX"))
print(libc.mkstemp(ctypes.create_string_buffer(folder + b"/XXXXXX")) > 0, len(os.listdir(folder)))
print(bool(libc.tmpfile()), libc.realpath(b"latest/samples/..", None))
print(libc.scandir(b".", ctypes.byref(ctypes.c_void_p()), None, None))
found = (ctypes.c_size_t * 16)()
print(libc.glob(b"run*/samples", 0, None, found), found[0])
show("native.txt")


def add_line(_):
    with open("shared.txt", "a") as file:
        file.write("line\n")


with ThreadPoolExecutor(8) as pool:
    list(pool.map(add_line, range(64)))
show("shared.txt")

# A data loader's workers pass tensors so.
address = tempfile.mkdtemp() + "/" + "s" * (90 - len(tempfile.gettempdir()))
with connection.Listener(address) as listener:
    connection.Client(listener.address).send("batch")
    print(listener.accept().recv())
memory = shared_memory.SharedMemory(create=True, size=16)
memory.unlink()
with socket.socket(socket.AF_UNIX) as client:
    print(client.connect_ex(os.environ["HOME"] + "/daemon"))

Path("made.sh").write_text("#!/bin/sh\necho $1 >> history.txt\n")
os.chmod("made.sh", 0o755)
subprocess.run(["./made.sh", "with no variables"], env={}, check=True)
os.environ["PATH"] += ":run/.."
os.waitpid(os.posix_spawnp("made.sh", ["made.sh", "spawned"], {}), 0)
os.environ.clear()
os.system("echo by system >> history.txt")
show("history.txt")
