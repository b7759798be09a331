"""Scripted models, and runs of one case with a tape."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from graphs import result_of

DONE = {"input": "Go.", "expected": {"must_include": ["Done"]}}
TAPE = Path("tapes/c.json")


class Scripted(BaseChatModel):
    """`reply(messages)` gives a text or a message. Its ids are random, as a provider's are."""

    reply: Any = lambda messages: "Done."

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        said = self.reply(messages)
        message = AIMessage(said) if isinstance(said, str) else said
        message.id = f"reply-{uuid4().hex}"
        message.usage_metadata = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        return ChatResult(generations=[ChatGeneration(message=message)])


def calling(*calls):
    """A model that asks for these (name, arguments) at once, and then says "Done."."""

    def reply(messages):
        requests = [{"name": name, "args": args, "id": uuid4().hex} for name, args in calls]
        return "Done." if messages[-1].type == "tool" else AIMessage("", tool_calls=requests)

    return Scripted(reply=reply)


def taped(agent, mode, case=DONE, metrics=None, calls=("models", "tools"), **settings):
    return result_of(agent, case, metrics, replay={"mode": mode, "calls": list(calls)}, **settings)


def shown(trace):
    calls = [(c.name, c.args, c.status, c.result, c.node, c.parent) for c in trace.tool_calls]
    return trace.status, trace.error, trace.outputs, calls, sorted(trace.nodes), trace.usage


def both(agent, case=DONE, verdict="pass", **options):
    """Records, replays, and gives the replayed trace, which shows what the recorded one did."""
    recorded = taped(agent, "record", case, **options)
    replayed = taped(agent, "strict", case, **options)
    assert (replayed.trace.fault, replayed.trace.warnings) == (None, [])
    assert (recorded.verdict, replayed.verdict) == (verdict, verdict)
    assert shown(replayed.trace) == shown(recorded.trace), (
        shown(replayed.trace),
        shown(recorded.trace),
    )
    return replayed.trace
