"""Functions and LangChain runnables. They keep no conversation, so it is handed to them."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable

from agent_evals.adapters.kinds.arguments import config_of, context_of, fresh
from agent_evals.adapters.live.answers import prompt_of, reply_of_result
from agent_evals.adapters.live.shape import inspect_parts, unwrapped
from agent_evals.adapters.live.streams import pieces_of, reply_of_stream
from agent_evals.adapters.options import Options
from agent_evals.adapters.protocol import Agent, Given, Reply, Session, handed
from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.runtime.threads import call
from agent_evals.traces.inputs import NoMessage, check_attachments, content_of
from agent_evals.traces.recorded import case_inputs

_EXTRAS = ("history", "context", "config")


class FunctionAgent(Agent):
    """Calls `function(input)`, adding those of `history`, `context` and `config` that it names."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if hasattr(function, "compile") and hasattr(function, "add_node"):
            raise UsageError("the graph is not compiled: pass the result of its `.compile()`")
        if not callable(function) or inspect.isclass(function):
            kind = "a class" if inspect.isclass(function) else f"of type {type(function).__name__}"
            raise UsageError(
                f"the agent is {kind}; pass a compiled graph, a runnable or a function"
            )
        self.graph, self.options = function, options
        signature = inspect.signature(function)
        self.wanted = [name for name in list(signature.parameters)[1:] if name in _EXTRAS]
        self.takes = self.wanted
        try:
            signature.bind("", **dict.fromkeys(self.wanted))
        except TypeError as error:
            raise UsageError(
                f"an agent function takes the input, then any of history, context, config: {error}"
            ) from None

    def check(self, case: Case) -> None:
        check_attachments(case, case_inputs(case), takes_chat=False)
        # A `context` may be meant for the checks, which read it too. A `config` is for the agent.
        if case.config and "config" not in self.takes:
            raise UsageError(
                f"{case.origin}: the agent would never get the case's `config`: give the function "
                "a parameter of that name, or move it to `metadata` if it is not for the agent"
            )

    async def open(self, case: Case) -> Session:
        _check_reached(case, self.wanted)
        return _FunctionSession(self, case)


def _check_reached(case: Case, taken: Collection[str]) -> None:
    """A world that the agent never got would end unchanged, whatever the agent did."""
    if (given := handed(case)) and given.keys().isdisjoint(taken):
        raise StageFault(f"the world hands over a `{'` and `'.join(given)}`; the agent takes none")


class _FunctionSession(Session):
    def __init__(self, agent: FunctionAgent, case: Case) -> None:
        super().__init__()
        self.agent, options = agent, agent.options
        self.history: list[dict[str, str]] = []
        self.extras = {"context": context_of(options, case), "config": config_of(options, case)}

    async def say(self, given: Given) -> Reply:
        offered, prompt = {**self.extras, "history": fresh(self.history)}, prompt_of(given)
        extras = {name: offered[name] for name in self.agent.wanted}
        result = await call(self.agent.graph, fresh(given), **extras)
        if (pieces := await pieces_of(result)) is None:
            reply = reply_of_result(result, prompt, self.agent.options)
        else:
            reply = reply_of_stream(pieces, prompt, self.agent.options)
        if not isinstance(given, NoMessage):
            self.history.append({"role": "user", "content": prompt})
        self.history.append({"role": "assistant", "content": reply.answer or ""})
        return reply


class RunnableAgent(Agent):
    """A chat model, or a prompt that takes `messages`, gets the conversation; others the text."""

    takes = ("config",)

    def __init__(self, runnable: Runnable[Any, Any], options: Options) -> None:
        self.graph, self.options = runnable, options
        self.parts = inspect_parts(runnable)
        self.first = unwrapped(getattr(runnable, "first", runnable))

    def check(self, case: Case) -> None:
        takes_chat = isinstance(self.first, BaseChatModel) or _takes_messages(self.first)
        takes_chat = takes_chat and not self.options.input_key
        check_attachments(case, case_inputs(case), takes_chat=takes_chat)

    async def open(self, case: Case) -> Session:
        _check_reached(case, ["config"])
        return _RunnableSession(self, case)


def _takes_messages(prompt: Any) -> bool:
    return "messages" in getattr(prompt, "input_variables", ())


class _RunnableSession(Session):
    def __init__(self, agent: RunnableAgent, case: Case) -> None:
        super().__init__()
        runnable, self.options = agent.graph, agent.options
        self.invoke = runnable.ainvoke if agent.parts.is_async(self.options) else runnable.invoke
        self.config = config_of(self.options, case)
        configurable = self.config["configurable"]
        configurable.setdefault("session_id", configurable["thread_id"])
        self.first = agent.first
        self.history: list[Any] = []
        self.sight = agent.parts.sight()

    async def say(self, given: Given) -> Reply:
        prompt = prompt_of(given)
        if not isinstance(given, NoMessage):
            self.history.append(HumanMessage(content_of(prompt)))
        payload: Any = fresh(given)
        if isinstance(given, str):
            if self.options.input_key:
                payload = {self.options.input_key: given}
            elif isinstance(self.first, BaseChatModel):
                payload = list(self.history)
            elif _takes_messages(self.first):
                payload = {"messages": list(self.history)}
        reply = reply_of_result(await call(self.invoke, payload, self.config), prompt, self.options)
        self.history.append(AIMessage(reply.answer or ""))
        return reply
