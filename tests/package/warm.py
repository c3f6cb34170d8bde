"""Starts a one-file job in a fork of a process that has imported PyTorch already.

`verify` starts its job several times, and importing would take most of each start. As the job's
command, this file sends the script that it sees in its isolation to the server, with its
environment and its streams. The fork runs that under the real hooks, and dies with the command.
"""

import contextlib
import json
import os
import socket
import sys


def start(address, script, *arguments):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line, open(script) as file:
        line.connect(address)
        job = [os.getcwd(), os.path.abspath(script), file.read(), arguments, dict(os.environ)]
        socket.send_fds(line, [json.dumps(job).encode()], [1, 2])
        sys.exit(int(line.recv(16)))


def end(job):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job, 9)


def run(line):
    import atexit
    import threading
    import traceback
    import types

    from _ridgeline_hooks import startup

    message, streams, _, _ = socket.recv_fds(line, 1 << 20, 2)
    folder, path, text, arguments, environment = json.loads(message)
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.update(environment)
    if job := os.fork():
        threading.Thread(target=lambda: line.recv(1) or end(job), daemon=True).start()
        status = os.waitpid(job, 0)[1]
        end(job)
        with contextlib.suppress(OSError):
            line.send(b"%d" % os.waitstatus_to_exitcode(status))
        os._exit(0)
    os.setsid()
    sys.argv = [path, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    atexit._clear()
    startup.install()
    main.__file__ = path
    code = 0
    try:
        exec(compile(text, path, "exec"), vars(main))
    except Exception:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    os._exit(code)


def serve(address):
    import gc

    import _ridgeline_hooks.attach
    import _ridgeline_hooks.check  # noqa: F401
    import torch._dynamo  # noqa: F401 (every optimiser imports it)

    gc.freeze()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while True:
            line, _ = server.accept()
            if os.fork() == 0:
                run(line)
            line.close()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


if __name__ == "__main__":
    {"serve": serve, "start": start}[sys.argv[1]](*sys.argv[2:])
