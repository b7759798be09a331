"""Work that outlives the timeout of its trial."""

import asyncio
import threading

import pytest

from graphs import result_of


@pytest.mark.parametrize("kind", ["sync", "async", "async without a pause"])
def test_an_endless_stream_is_closed_at_the_timeout(kind):
    closed, tick = threading.Event(), threading.Event()

    def sync(text):
        try:
            while not tick.wait(0.005):
                yield "and so on "
        finally:
            closed.set()

    async def asynchronous(text):
        try:
            while True:
                if kind == "async":
                    await asyncio.sleep(0.005)
                yield "and so on "
        finally:
            closed.set()

    case = {"input": "Talk.", "expected": {"must_include": "the end"}}
    result = result_of(sync if kind == "sync" else asynchronous, case, timeout=0.2)
    assert (result.trace.status, closed.wait(30)) == ("timeout", True)
