"""Anything that can answer a case: a graph, a LangChain runnable or a function."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from agent_evals.adapters.options import Options
from agent_evals.adapters.recorded import Reading, case_inputs, recorded_trace
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.models import validated
from agent_evals.core.threads import run_sync
from agent_evals.core.trace import Trace

if TYPE_CHECKING:
    from agent_evals.adapters.live.drivers import Driver
    from agent_evals.adapters.live.watch import Attempt


class LangGraphAgent:
    """A compiled graph or entrypoint with the options to call it. Runnables and functions fit too.

    `config` and `context` go to every invocation. `input_key` and `output_key` name the state
    keys of the user's message and of the answer. The values under `context_key`, and the results
    of `context_tools`, count as retrieved passages. `mode` forces `invoke` or `ainvoke`.
    """

    def __init__(
        self,
        graph: Any,
        *,
        config: Mapping[str, Any] | None = None,
        context: Any = None,
        output_key: str | None = None,
        input_key: str | None = None,
        context_key: str | None = None,
        context_tools: Sequence[str] = (),
        mode: Literal["sync", "async"] | None = None,
    ) -> None:
        from langchain_core.runnables import Runnable
        from langgraph.pregel import Pregel

        from agent_evals.adapters.live import drivers, shape

        self.graph = graph
        self._options = validated(
            Options,
            {
                "config": config,
                "context": context,
                "output_key": output_key,
                "input_key": input_key,
                "context_key": context_key,
                "context_tools": context_tools,
                "mode": mode,
            },
        )
        self._is_runnable = isinstance(graph, Runnable)
        if not self._is_runnable:
            _check_function(graph)
        inner = drivers.unwrapped(graph)
        self._is_graph = isinstance(inner, Pregel)
        self._parts = shape.inspect_parts(graph)
        self._slot = shape.find_slot(inner, input_key) if self._is_graph else None
        self._input_keys = shape.input_keys(inner) if self._is_graph else None
        if self._input_keys is not None and "__root__" not in self._input_keys:
            if input_key and input_key not in self._input_keys:
                raise UsageError(unknown("input_key", input_key, self._input_keys))
            if output_key and not {output_key, output_key.split(".")[0]} & {*inner.output_channels}:
                raise UsageError(unknown("output_key", output_key, inner.output_channels))

    def _check(self, case: Case) -> None:
        """Refuse, before anything runs, a case that this agent cannot be given."""
        inputs, keys = case_inputs(case), ", ".join(self._input_keys or ())
        if self._is_graph and self._slot is None and any(isinstance(i, str) for i in inputs):
            raise UsageError(
                f"{case.origin}: the input is text, but the graph's state has no `messages`. Write "
                f"it as a mapping, or set `input_key` to one of: {keys}. In a suite, that is "
                "`agent: {path: ..., input_key: ...}`"
            )

    def _driver(self, case: Case) -> "Driver":
        from agent_evals.adapters.live import drivers

        if self._is_graph:
            return drivers.GraphDriver(self.graph, self._parts, self._slot, self._options, case)
        if self._is_runnable:
            return drivers.RunnableDriver(self.graph, self._parts, self._options, case)
        return drivers.FunctionDriver(self.graph, self._options, case)

    async def _run(self, case: Case, timeout: float | None, reading: Reading) -> "Attempt":
        from agent_evals.adapters.live.watch import watch

        options = self._options
        reading = replace(reading, context_tools=[*reading.context_tools, *options.context_tools])
        return await watch(
            self._driver(case),
            case_inputs(case),
            timeout,
            reading,
            options.context_key,
            self._parts.watched_tools,
        )


def _check_function(function: Any) -> None:
    if hasattr(function, "compile") and hasattr(function, "add_node"):
        raise UsageError("the graph is not compiled: pass the result of its `.compile()`")
    if not callable(function) or inspect.isclass(function):
        kind = "a class" if inspect.isclass(function) else f"of type {type(function).__name__}"
        raise UsageError(f"the agent is {kind}; pass a compiled graph, a runnable or a function")
    signature = inspect.signature(function)
    extras = {
        name: None
        for name in list(signature.parameters)[1:]
        if name in ("history", "context", "config")
    }
    try:
        signature.bind("", **extras)
    except TypeError as error:
        raise UsageError(
            f"an agent function takes the input, then any of history, context, config: {error}"
        ) from None


def as_agent(agent: Any) -> LangGraphAgent:
    return agent if isinstance(agent, LangGraphAgent) else LangGraphAgent(agent)


def capture(
    agent: Any, case: Case | Mapping[str, Any] | str, *, timeout: float | None = None
) -> Trace:
    """Run one case, or one user message, and return what the agent did. Nothing is stored.

    A crash or a timeout is the trace's status, not an exception. With `agent=None`, the trace
    is that of the case's own recording.
    """
    case = validated(Case, {"input": case} if isinstance(case, str) else case)
    if agent is None:
        return recorded_trace(case, Reading())
    live = as_agent(agent)
    live._check(case)
    return run_sync(live._run(case, timeout, Reading())).trace
