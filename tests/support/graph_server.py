"""A real `langgraph dev` on loopback. `make test-slow` installs it in an environment of its own."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

from helpers import ROOT


@contextmanager
def serving(folder, jobs=8, **env):
    """Serves the folder's langgraph.json, and gives the server's URL."""
    # While this socket is bound, no other test is given the port, and the server can still use it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield from _serve(folder, reserved.getsockname()[1], jobs, env)


def _serve(folder, port, jobs, env):
    command = shutil.which(
        "langgraph", path=f"{ROOT}/.venv/server/bin{os.pathsep}{os.environ['PATH']}"
    )
    assert command, "run `make .venv/server/installed`"
    env |= {  # nothing is inherited: with a key, the server would report its use
        "PATH": os.defpath,
        "HOME": str(folder),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    flags = f"--host 127.0.0.1 --port {port} --no-browser --no-reload --n-jobs-per-worker {jobs}"
    with (log := folder / "server.log").open("w") as out:
        server = subprocess.Popen(
            [command, "dev", *flags.split()], cwd=folder, env=env, stdout=out, stderr=out
        )
    try:
        deadline = time.monotonic() + 180
        while not _listens(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.3)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def when_a_run_begins(monkeypatch, after, before=lambda: None):
    """Call these around the reading of each run's first event, which ends its time in the queue."""
    from langgraph_sdk.client import SyncRunsClient

    stream = SyncRunsClient.stream

    def watched(*args, **kwargs):
        parts = stream(*args, **kwargs)
        for part in parts:
            if part.event == "events":
                before()
                yield part
                after()
                break
            yield part
        yield from parts

    monkeypatch.setattr(SyncRunsClient, "stream", watched)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
