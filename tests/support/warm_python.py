"""Run `python -m MODULE` in a new process that has the large libraries imported already.

Importing them takes far longer than most commands do. So one process imports them, and each command
is a fork of it, with its own folder, environment and streams.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path

PRELOADED = [
    "agent_evals.adapters.trial",
    "agent_evals.adapters.kinds.graphs",
    "agent_evals.cli.app",
    "agent_evals.reports.terminal",
    "agent_evals.runner.api",
    "bs4",
    "langchain.agents",
    "langchain_openai",
    "langgraph.prebuilt",
    "openai.resources.chat",
]
TIMEOUT = 180
_one_at_a_time = threading.Lock()


def run_module(module, arguments, env=None):
    """Return the CompletedProcess of `python -m module *arguments`, run in the current folder."""
    argv = [module, *map(str, arguments)]
    request = json.dumps([argv, os.getcwd(), os.environ | (env or {})])  # noqa: PTH109
    streams = {"mode": "w+", "encoding": "utf-8", "errors": "replace"}
    with tempfile.TemporaryFile(**streams) as out, tempfile.TemporaryFile(**streams) as err:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, _one_at_a_time:
                socket.send_fds(_server()[0], [b"."], [theirs.fileno(), out.fileno(), err.fileno()])
            ours.sendall(request.encode())
            ours.shutdown(socket.SHUT_WR)
            code = int(ours.recv(16))
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(argv, code, out.read(), err.read())


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=_ENVIRONMENT,
        )
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours, process


_ENVIRONMENT = dict(os.environ)  # from before any test changed it


def _serve(connection):
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    while descriptors := socket.recv_fds(connection, 1, 3)[1]:
        if os.fork() == 0:
            connection.close()
            with socket.socket(fileno=descriptors[0]) as caller:
                request = json.loads(caller.makefile("rb").read())
                if (child := os.fork()) == 0:
                    caller.close()
                    _become(*request, *descriptors[1:])
                caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _cache_no_bytecode_in(folder):
    """Python would miss an edit that keeps a file's size, and comes within the same second."""
    write = SourceFileLoader.set_data

    def set_data(loader, path, data, **options):
        if not Path(path).absolute().is_relative_to(folder):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = set_data


def _become(argv, folder, environment, out, err):
    """Run the module as the interpreter would, and exit."""
    signal.alarm(TIMEOUT)
    os.dup2(out, 1)
    os.dup2(err, 2)
    os.chdir(folder)
    _cache_no_bytecode_in(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    sys.path[:0] = [folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    if encoding := environment.get("PYTHONIOENCODING"):
        sys.stdout.reconfigure(encoding=encoding)
        sys.stderr.reconfigure(encoding=encoding)
    if argv[0] == "pytest":  # it rewrites a plugin's modules as it imports them
        for name in [name for name in sys.modules if name.startswith("agent_evals")]:
            del sys.modules[name]
    code = 0
    try:
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(ValueError):  # it was closed
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
