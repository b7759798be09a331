"""The private names in adapters/private.py. A failure here says which one LangChain moved."""

import asyncio
import re
from typing import Annotated

import pytest
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException, tool
from langgraph._internal import _constants
from langgraph.store.memory import InMemoryStore
from pydantic import ValidationError

from agent_evals.adapters import private
from agent_evals.adapters.interception.hooks import Hook
from agent_evals.adapters.interception.install import intercepting

from helpers import ROOT
from zoo.core import ScriptedModel
from zoo.parts import add

MOVED = "LangChain or LangGraph moved {}; mend agent_evals/adapters/private.py"


@pytest.mark.parametrize("name", [name for pair in private.ASYNC_TWINS.items() for name in pair])
def test_the_methods_that_subclasses_implement(name):
    bases = (BaseTool, BaseChatModel, BaseRetriever)
    assert any(name in vars(base) for base in bases), MOVED.format(name)


@pytest.mark.parametrize("key", [private.READ_KEY, private.PREVIOUS_KEY, private.OVERWRITE_KEY])
def test_the_keys_that_the_monitor_reads_and_writes_state_by(key):
    assert key in vars(_constants).values(), MOVED.format(key)


def test_the_tables_of_a_store():
    tables = {name for name in InMemoryStore.__slots__ if name.startswith("_")}
    assert tables == set(private.STORE_TABLES), MOVED.format("the tables of InMemoryStore")


def test_the_frame_in_which_arguments_are_refused():
    with pytest.raises(ValidationError) as refusal:
        add.invoke({"a": 1})
    frames = [entry.name for entry in refusal.traceback]
    assert "_to_args_and_kwargs" in frames, MOVED.format("BaseTool._to_args_and_kwargs")


class Meddling(Hook):
    follows_calls = True

    def prompt(self, messages, settings):
        return [SystemMessage("psst"), *messages]

    def stand_in(self, call):
        def refuse():
            raise ToolException(f"not today: {call.given}")

        return {"add": lambda: "many", "locked": refuse}.get(call.name)


class Answering(Hook):
    follows_calls = True

    def stand_in(self, call):
        if call.streams:
            return lambda: iter([ChatGenerationChunk(message=AIMessageChunk("streamed"))])
        return lambda: ChatResult(generations=[ChatGeneration(message=AIMessage("whole"))])


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    if request.param == "invoke":
        return lambda runnable, given: runnable.invoke(given)
    return lambda runnable, given: asyncio.run(runnable.ainvoke(given))


def test_a_hook_edits_prompts_and_only_while_it_holds(run):
    model = ScriptedModel(script={"psst": "edited", "": "plain"})
    with intercepting(Meddling()):
        assert run(model, "hi").text == "edited", MOVED.format("BaseChatModel._convert_input")
    assert run(model, "hi").text == "plain"


def test_a_hook_stands_in_for_the_body_of_a_tool_alone(run):
    @tool
    def locked(door: str) -> str:
        """Open a door."""
        return "open"

    locked.handle_tool_error = True
    with intercepting(Meddling()):
        assert run(add, {"a": 1, "b": 2}) == "many", MOVED.format("BaseTool._run or _arun")
        assert run(locked, {"door": "A"}) == "not today: {'door': 'A'}"
        with pytest.raises(ValidationError):
            run(add, {"a": 1})
    assert run(add, {"a": 1, "b": 2}) == "sum=3"


def test_a_hook_stands_in_for_the_body_of_a_model(run):
    model = FakeListChatModel(responses=["real"])

    async def streamed():
        return [chunk.text async for chunk in model.astream("hi")]

    with intercepting(Answering()):
        assert run(model, "hi").text == "whole", MOVED.format("_generate or _agenerate")
        assert next(model.stream("hi")).text == "streamed", MOVED.format("_stream")
        assert asyncio.run(streamed())[0] == "streamed", MOVED.format("_astream")
    assert run(model, "hi").text == "real"


def test_injected_arguments_are_told_from_those_that_were_sent():
    @tool
    def greet(name: str, db: Annotated[str, InjectedToolArg]) -> str:
        """Greet."""

    sent = private.sent_arguments(greet, {"name": "Kim", "db": "main"})
    assert sent == {"name": "Kim"}, MOVED.format("BaseTool._filter_injected_args")


def test_no_other_module_uses_a_private_name_and_none_reads_bytecode():
    names = ["_convert_input", "_to_args_and_kwargs", "__pregel_", "_ExecutionRuntime"]
    names += ["_filter_injected_args", r"\b_astream\b"]
    names += [f'"{name}"' for name in private.ASYNC_TWINS]
    pattern = "|".join([*names, r"(from|import) lang\w+[\w.]*\._"])
    sources = {path: path.read_text() for path in (ROOT / "agent_evals").rglob("*.py")}
    assert [p.name for p, text in sources.items() if re.search(pattern, text)] == ["private.py"]
    assert not any(re.search(r"import dis\b", text) for text in sources.values())
