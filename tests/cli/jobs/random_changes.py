"""Makes seeded changes to the working folder, and prints each result and what it then sees."""

import errno
import os
import random
import stat
import sys

rng = random.Random(int(sys.argv[1]))


def any_path():
    return "/".join(rng.choices("abcd", k=rng.choice([1, 1, 2, 2, 2, 3])))


def write(path, flags):
    file = os.open(path, flags, 0o644)
    os.write(file, b"%d" % rng.randrange(1000))
    os.close(file)


def read(path):
    with open(path) as file:
        return file.read()


def describe(facts):
    return facts.st_mode, None if stat.S_ISDIR(facts.st_mode) else facts.st_size


def from_inside(folder, name):
    top = os.getcwd()
    os.chdir(folder)
    try:
        write(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        return os.path.relpath(os.getcwd(), top), sorted(os.listdir()), sorted(os.listdir(".."))
    finally:
        os.chdir(top)


def through_descriptor(folder, name):
    opened = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.unlink(name, dir_fd=opened)
        return sorted(os.listdir(opened))
    finally:
        os.close(opened)


def tree(folder):
    return [
        (entry.name, describe(entry.stat(follow_symlinks=False)), content(entry))
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
    ]


def content(entry):
    return (os.readlink if entry.is_symlink() else tree if entry.is_dir() else read)(entry.path)


ACTS = {
    "create": lambda a, b: write(a, os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    "overwrite": lambda a, b: write(a, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    "append": lambda a, b: write(a, os.O_WRONLY | os.O_APPEND),
    "edit": lambda a, b: write(a, os.O_RDWR),
    "truncate": lambda a, b: os.truncate(a, 1),
    "mkdir": lambda a, b: os.mkdir(a),
    "rmdir": lambda a, b: os.rmdir(a),
    "unlink": lambda a, b: os.unlink(a),
    "rename": os.rename,
    "symlink": lambda a, b: os.symlink(b, a),
    "link": lambda a, b: os.link(a, b, follow_symlinks=False),
    "chmod": lambda a, b: os.chmod(a, rng.choice([0o700, 0o755])),
    "read": lambda a, b: read(a),
    "stat": lambda a, b: describe(os.stat(a)),
    "list": lambda a, b: sorted(os.listdir(a + "/")),
    "inside": lambda a, b: from_inside(a, b[0]),
    "descriptor": lambda a, b: through_descriptor(a, b[0]),
}

for world in sorted(os.listdir()):
    os.chdir(world)
    for _ in range(60):
        name, first, second = rng.choice(list(ACTS)), any_path(), any_path()
        try:
            result = ACTS[name](first, second)
        except OSError as error:
            # Where several faults apply, filesystems differ in which they name.
            result = "fails" if name in ("rename", "link") else errno.errorcode[error.errno]
        print(world, name, first, second, result)
    print(tree("."))
    os.chdir("..")
