"""Patches are installed while something needs them, and no longer."""

import subprocess
import sys
from pathlib import Path

import pytest

from agent_evals.adapters.interception.patches import Lease, Patch


class Base:
    def say(self):
        return "word"


def adding(text):
    return lambda original, *args: original(*args) + text


@pytest.mark.parametrize("first", [0, 1])
def test_leases_end_in_any_order(first):
    class Speaker(Base):
        pass

    shared = Patch(Speaker, "say", adding("!"))
    holds = [Lease(shared).hold(), Lease(shared, Patch(Speaker, "say", adding("?"))).hold()]
    assert Speaker().say() == "word!?"
    holds.pop(first).release()
    assert Speaker().say() == ["word!?", "word!"][first]
    holds.pop().release()
    assert "say" not in vars(Speaker)


def test_a_wrapper_that_another_library_added_meanwhile_is_kept():
    class Speaker(Base):
        pass

    with Lease(Patch(Speaker, "say", adding("!"))).hold():
        ours = Speaker.say
        Speaker.say = lambda self: ours(self).upper()
    assert Speaker().say() == "WORD"


def test_a_method_that_was_replaced_between_two_leases_is_the_one_patched():
    class Speaker(Base):
        pass

    lease = Lease(Patch(Speaker, "say", adding("!")))
    for word in ("word", "word", "other"):
        if word == "other":
            Speaker.say = lambda self: "other"
        with lease.hold():
            assert Speaker().say() == f"{word}!"
        assert Speaker().say() == word


def test_a_subclass_of_patch_installs_itself():
    class Noting(Patch):
        def install(self):
            self.around("installed")
            return lambda: self.around("undone")

    notes = []
    with Lease(Noting(Base, "say", notes.append)).hold():
        assert notes == ["installed"]
    assert notes == ["installed", "undone"]


def test_a_module_is_patched_when_it_is_imported_and_is_never_imported_for_it(monkeypatch):
    Path("late_client.py").write_text("def say():\n    return 'word'\n")
    monkeypatch.syspath_prepend(".")
    with Lease(Patch("late_client", "say", adding("!"))).hold():
        assert "late_client" not in sys.modules
        assert __import__("late_client").say() == "word!"
    assert sys.modules.pop("late_client").say() == "word"


PROGRAM = """
import asyncio, queue, socket, sys, threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, tool

from agent_evals import evaluate
from agent_evals.lessons.selection import index_of

OWNERS = [BaseTool, BaseChatModel, threading.Thread, ThreadPoolExecutor, queue.Queue, socket,
          socket.socket, asyncio.BaseEventLoop, httpx.Client, httpx.HTTPTransport]

def attributes():
    return {(o.__name__, k): v for o in OWNERS for k, v in vars(o).items() if callable(v)}

def changed():
    return {name for key, now in attributes().items() if before.get(key) != now for name in key}

@tool
def refund(order: str) -> str:
    "Refund."

def agent(text):
    during.append(changed())
    if text == "stray":
        stray.start()
    if text == "index":
        index_of(["Ask before a refund."], None)
    return "Done."

def run(text, **settings):
    evaluate(agent, [{"id": "a", "input": text, "expected": {"must_include": "Done"}}], **settings)
    for thread in threading.enumerate():
        if thread.name == "agent-evals-worker":  # it hands over its result before it ends
            thread.join()

before, during, may_end = attributes(), [], threading.Event()
stray, mocks = threading.Thread(target=may_end.wait, daemon=True), {"refund": {"returns": ""}}
run("Go")
assert not during[-1] & {"socket", "_convert_input"}, during
for settings in ({"mocks": mocks}, {"replay": {"mode": "record"}}, {"replay": {"mode": "strict"}}):
    assert not changed(), changed()
    run("Go", **settings)
assert {"socket", "_convert_input"} <= during[-1], during
assert not changed(), changed()
run("index", mocks=mocks)
assert not changed(), changed()
run("stray", mocks=mocks, replay={"mode": "strict"})
assert {"socket", "BaseTool"} <= changed()
may_end.set()
stray.join()
assert not changed(), changed()
assert not any("patches" in str(finder) for finder in sys.meta_path)
"""


@pytest.mark.lengthy
def test_a_run_patches_only_what_it_needs_until_its_last_stray_thread_ends():
    Path("program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


COLLECTING = """
import gc, threading
from agent_evals.runtime.threads import thread_frames

for allocations in range(1, 12):  # one of these puts a collection inside the call
    for _ in range(4):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    gc.collect(0)
    garbage = [threading.local()]  # freeing it takes the lock on the list of threads
    garbage.append(garbage)
    del garbage
    gc.set_threshold(gc.get_count()[0] + allocations)
    assert threading.get_ident() in thread_frames() and gc.isenabled()
    gc.set_threshold(700)
"""


@pytest.mark.lengthy
def test_looking_at_the_threads_does_not_deadlock_with_the_garbage_collector():
    subprocess.run([sys.executable, "-c", COLLECTING], check=True, timeout=120)
