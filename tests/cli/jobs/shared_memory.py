"""Shares memory and locks with a new process, and then removes the folder that it was given."""

import multiprocessing
import os
import shutil
import sys
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory


def answer(name, lock, answers):
    block = SharedMemory(name)
    with lock:
        block.buf[0] += 1
    answers.put("done")


if __name__ == "__main__":
    folder = sys.argv[1]
    block = SharedMemory(f"{os.path.basename(folder)}.block", create=True, size=8)
    context = multiprocessing.get_context("spawn")
    lock, answers = context.Lock(), context.Queue()
    child = context.Process(target=answer, args=(block.name, lock, answers))
    with lock:
        child.start()
        block.buf[0] = 41
    assert (answers.get(timeout=60), block.buf[0]) == ("done", 42)
    child.join()
    resource_tracker.unregister(f"/{block.name}", "shared_memory")  # so that it is left behind

    shutil.rmtree(folder)
    names = os.listdir("/dev/shm")
    assert block.name in names and os.path.basename(folder) not in names
    with open(f"{folder}.block", "rb") as file:
        assert file.read(1) == b"*"
    print("shared")
