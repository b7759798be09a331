"""Tell where in an agent a request to a model comes from: its node, member and prompt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from agent_evals.adapters.interception.patches import Patch
from agent_evals.core.members import UNNAMED_GRAPH
from agent_evals.core.trace import Demonstration
from agent_evals.core.values import compact
from agent_evals.lessons.selection import user_message

_tool = ContextVar[str | None]("agent_evals_lessons_tool", default=None)
_graph = ContextVar[str | None]("agent_evals_lessons_graph", default=None)


def node_of(namespace: str) -> str | None:
    """Return the node's path, such as `outer/inner`, from LangGraph's name for a task."""
    return "/".join(part.partition(":")[0] for part in namespace.split("|") if ":" in part) or None


def current_task() -> str:
    return str(_metadata().get("langgraph_checkpoint_ns", ""))


def current_member() -> tuple[str | None, str | None]:
    """Return the names of the agent and of the tool that this code runs in.

    The tool is known only while `member_patches` are installed. The same goes for a member whose
    name is not in the metadata, such as a plain graph or an agent of langchain 1.0.
    """
    return _metadata().get("lc_agent_name") or _graph.get(), _tool.get()


def _metadata() -> dict[str, Any]:
    from langchain_core.runnables import ensure_config

    return ensure_config().get("metadata", {})


@cache
def member_patches() -> list[Patch]:
    from langchain_core.tools import BaseTool
    from langgraph.pregel import Pregel

    def name_of_member(graph: Any) -> str | None:
        return graph.name if current_task() and graph.name != UNNAMED_GRAPH else _graph.get()

    return [
        *_naming(BaseTool, "run", _tool, attrgetter("name")),
        *_naming(Pregel, "invoke", _graph, name_of_member),
    ]


def _naming(
    owner: type, method: str, variable: ContextVar[str | None], name_of: Callable[[Any], str | None]
) -> list[Patch]:
    """Return patches that keep an object's name in `variable` while it runs, sync or async."""

    @contextmanager
    def inside(running: Any) -> Iterator[None]:
        token = variable.set(name_of(running))
        try:
            yield
        finally:
            variable.reset(token)

    def run(original: Any, running: Any, /, *args: Any, **kwargs: Any) -> Any:
        with inside(running):
            return original(running, *args, **kwargs)

    async def arun(original: Any, running: Any, /, *args: Any, **kwargs: Any) -> Any:
        with inside(running):
            return await original(running, *args, **kwargs)

    return [Patch(owner, method, run), Patch(owner, f"a{method}", arun)]


class PromptNumbers:
    """Numbers the different prompts of each task in one turn. A retry keeps its number."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, int]] = {}

    def number(self, task: str, messages: list[Any]) -> int:
        system = [m.content for m in messages if getattr(m, "type", None) == "system"]
        seen = self._seen.setdefault(task, {})
        if seen and has_only_results(messages):
            return len(seen) - 1
        return seen.setdefault(compact([system, user_message(messages)]), len(seen))


def has_only_results(prompt: list[Any]) -> bool:
    """Return whether the prompt goes on with a conversation that the provider keeps."""
    return {getattr(message, "type", None) for message in prompt} - {"system"} == {"tool"}


class CallSite(NamedTuple):
    """Where in an agent a request to a model comes from."""

    nodes: tuple[str | None, ...]  # the node's path, with and without that of an outer graph
    prompt: int
    agent: str | None
    tool: str | None  # None also if it is not known, as in a middleware

    def is_in(self, member: str | None) -> bool:
        """Return whether it is inside the agent, the tool or the subgraph's node of this name."""
        around = (self.nodes[0] or "").split("/")[:-1]
        return member in (None, self.agent, self.tool, *around)

    def matches(self, shown: Demonstration) -> bool:
        """Return whether the demonstration was recorded at this call site."""
        is_member = shown.agent in (None, self.agent) and (
            not self.tool or shown.tool in (None, self.tool)
        )
        return shown.node in self.nodes and shown.prompt == self.prompt and is_member
