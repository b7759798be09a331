import gc
import os
import shutil
import sys
from contextlib import closing
from types import FunctionType
from unittest import mock

import pytest
from canaries import Canary
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from langchain_core.tools import BaseTool

from agent_evals.runner.loading.imports import imported_unwatched
from agent_evals.runtime import user_files

from clock import Clock
from model_server import ModelServer

os.environ["LANGSMITH_TRACING"] = "false"
os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ["DEEPEVAL_TELEMETRY_OPT_OUT"] = "YES"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or its workers starve beside other tests)
os.environ["RAGAS_DO_NOT_TRACK"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the other cores run other tests
for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "SUPPORT_MODEL"):
    os.environ.pop(name, None)

gc.set_threshold(50_000, 20, 50)  # with this many libraries loaded, a full collection is slow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis would parse every loaded module for constants, so examples would vary with test order.
providers._get_local_constants = providers.Constants


@pytest.fixture(autouse=True, scope="session")
def small_heap():
    """Hide all that is loaded from the garbage collector, but for tools and the tests' functions.

    A mock looks for its tool among all objects, which takes seconds with every test module loaded.
    """
    gc.collect()
    kept = [
        each
        for each in gc.get_objects()
        if BaseTool in type(each).__mro__
        or (type(each) is FunctionType and user_files.is_users_file(each.__code__.co_filename))
    ]
    gc.freeze()
    newer = gc.get_objects
    with mock.patch.object(gc, "get_objects", lambda: kept + newer()):
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading an agent adds its folder


@pytest.fixture(autouse=True)
def with_own_files_only(request):
    """Keep each run from digesting the files and modules of every other test."""
    user_files.read.clear()
    imported_unwatched.clear()
    user_files._candidate_modules()[:] = [request.module]  # later scans pass over the others


@pytest.fixture(autouse=True, scope="session")
def patient_with_worlds():
    """On a busy machine, a reading after a call may take longer than an agent should wait."""
    with mock.patch("agent_evals.scenarios.worlds.fixture._READ_SECONDS", 30):
        yield


@pytest.fixture
def patient(monkeypatch):
    """Give the agent's threads the time to end that they may need on a busy machine."""
    monkeypatch.setattr("agent_evals.adapters.interception.unfinished.GRACE_SECONDS", 30)


@pytest.fixture
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def mail():
    with closing(Canary("send_mail")) as canary:
        yield canary


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "install Chromium, as .ci/run does"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A page in real Chromium. A console error, or a request to anywhere else, fails the test."""
    opened, faults, requests = chromium.new_page(), [], []
    opened.on("pageerror", faults.append)
    opened.on("console", lambda said: said.type == "error" and faults.append(said.text))
    opened.on("request", lambda request: requests.append(request.url))
    yield opened
    opened.close()
    assert faults == []
    home = requests[0] if requests[0].startswith("file:") else "http://127.0.0.1:"
    assert [url for url in requests if not url.startswith(home)] == []
