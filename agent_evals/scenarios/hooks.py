"""The base class and helpers for the hooks of mocks, tapes, forks and the network guard."""

import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import PydanticUserError

from agent_evals.adapters.interception.background import carried
from agent_evals.adapters.interception.hooks import Call, Hook
from agent_evals.adapters.live.recorder import is_watching
from agent_evals.adapters.protocol import Session
from agent_evals.adapters.stage import Stage, StageFault
from agent_evals.core.trace import Trace

LOST_THREAD = (
    "from a thread that no trial started; hand the job over through a `queue.Queue` or a "
    "`ThreadPoolExecutor`, or pass `config` on"
)

_agent_is_built = carried(ContextVar[bool | None]("agent_evals_built", default=None))


def tool_definition(tool: BaseTool) -> dict[str, Any]:
    """Return the tool's definition as a model is sent it, without a schema if it has none."""
    try:
        return convert_to_openai_function(tool)
    except (PydanticUserError, ValueError):
        return {"name": tool.name, "description": tool.description}


def has_artifact(tool: BaseTool) -> bool:
    return tool.response_format == "content_and_artifact"


def enclosing_calls(call: Call | None) -> Iterator[Call]:
    """Yield a call and each call that it runs inside, from the innermost out."""
    while call:
        yield call
        call = call.within


class TrialHook(Hook):
    """Intercepts one trial's calls. A refusal counts even if the agent catches the exception."""

    follows_calls = True

    def __init__(self, stage: Stage) -> None:
        self.stage, self.handler = stage, stage.recorder
        self.lock = threading.RLock()
        self.fault: str | None = None
        self.warnings: list[str] = []
        stage.hooks.append(self)
        stage.before_turns.insert(0, self._opened)
        stage.on_trace.append(self._complete)

    async def _opened(self, session: Session) -> None:
        _agent_is_built.set(True)

    def is_agents_work(self) -> bool:
        """Return whether the current call is the agent's. A world may use the same tools."""
        return is_watching() or not _agent_is_built.get()

    def refusal(self, reason: str) -> StageFault:
        self.fault = self.fault or reason
        return StageFault(reason)

    def conclude(self, trace: Trace) -> None:
        """Look over the finished trace, and add to it."""

    def _complete(self, trace: Trace) -> None:
        with self.lock:
            self.conclude(trace)
        trace.fault = self.fault or trace.fault
        trace.warnings += dict.fromkeys(self.warnings)
