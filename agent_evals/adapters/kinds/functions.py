"""Functions and LangChain runnables as agents."""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.runnables import Runnable

from agent_evals.adapters.inspection import inspect_parts, unwrapped
from agent_evals.adapters.kinds.arguments import config_of, context_of, copy_containers
from agent_evals.adapters.kinds.stores import TrialStores
from agent_evals.adapters.live.answers import (
    prompt_of,
    reply_of_result,
)
from agent_evals.adapters.live.recorder import current_recorder
from agent_evals.adapters.live.streams import reply_of_stream
from agent_evals.adapters.protocol import (
    Agent,
    Options,
    Reply,
    Session,
    no_history,
    world_arguments,
)
from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.runtime.threads import call, collect
from agent_evals.traces.history import earlier_messages
from agent_evals.traces.inputs import Given, NoMessage, check_attachments, content_of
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

    def check_history(self, case: Case) -> None:
        if "history" not in self.wanted:
            raise no_history(case, "give the function a parameter named `history`")

    async def open(self, case: Case) -> Session:
        check_takes_world(case, self.wanted)
        return _FunctionSession(self, case)


def check_takes_world(case: Case, taken: Collection[str]) -> None:
    """Raise StageFault if the agent cannot receive the world, which would then never change."""
    if (given := world_arguments(case)) and given.keys().isdisjoint(taken):
        raise StageFault(f"the world hands over a `{'` and `'.join(given)}`; the agent takes none")


def _keys_written() -> set[str]:
    recorder = current_recorder()
    return recorder.events.keys_written(recorder.turn)


class _FunctionSession(Session):
    def __init__(self, agent: FunctionAgent, case: Case) -> None:
        super().__init__()
        self.agent, options = agent, agent.options
        self.history = earlier_messages(case)
        self.extras = {"context": context_of(options, case), "config": config_of(options, case)}
        self.exits.callback(TrialStores(self.visibility).close)

    async def say(self, given: Given) -> Reply:
        offered, prompt = (
            {**self.extras, "history": copy_containers(self.history)},
            prompt_of(given),
        )
        extras = {name: offered[name] for name in self.agent.wanted}
        result = await call(self.agent.graph, copy_containers(given), **extras)
        if isinstance(result, Iterator | AsyncIterator):
            reply = reply_of_stream(await collect(result), prompt, self.agent.options)
        else:
            reply = reply_of_result(result, prompt, self.agent.options, _keys_written)
        if not isinstance(given, NoMessage):
            self.history.append({"role": "user", "content": prompt})
        self.history.append({"role": "assistant", "content": reply.answer or ""})
        return reply


class RunnableAgent(Agent):
    """Sends the whole chat to a model or a prompt with `messages`, and the text to any other."""

    takes = ("config",)

    def __init__(self, runnable: Runnable[Any, Any], options: Options) -> None:
        self.graph, self.options = runnable, options
        self.parts = inspect_parts(runnable)
        self.first = unwrapped(getattr(runnable, "first", runnable))

        is_chat = isinstance(self.first, BaseChatModel) or _takes_messages(self.first)
        self.takes_chat = is_chat and not options.input_key

    def check(self, case: Case) -> None:
        check_attachments(case, case_inputs(case), takes_chat=self.takes_chat)

    def check_history(self, case: Case) -> None:
        if not self.takes_chat or any(isinstance(given, dict) for given in case_inputs(case)):
            raise no_history(case, "a runnable must take `messages`, and the input must be text")

    async def open(self, case: Case) -> Session:
        check_takes_world(case, ["config"])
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
        self.history: list[Any] = convert_to_messages(earlier_messages(case, for_langchain=True))
        self.visibility = agent.parts.visibility()
        self.exits.callback(TrialStores(self.visibility).close)

    async def say(self, given: Given) -> Reply:
        prompt = prompt_of(given)
        if not isinstance(given, NoMessage):
            self.history.append(HumanMessage(content_of(prompt)))
        payload: Any = copy_containers(given)
        if isinstance(given, str):
            if self.options.input_key:
                payload = {self.options.input_key: given}
            elif isinstance(self.first, BaseChatModel):
                payload = list(self.history)
            elif _takes_messages(self.first):
                payload = {"messages": list(self.history)}
        result = await call(self.invoke, payload, self.config)
        reply = reply_of_result(result, prompt, self.options, _keys_written)
        self.history.append(AIMessage(reply.answer or ""))
        return reply
