"""Answer a trial's tool calls from its mocks, and stop a mocked tool from running for real."""

import builtins
import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection
from copy import deepcopy
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command

from agent_evals.adapters.interception.hooks import (
    Call,
    ask_each,
    current_call,
    own_call_hooks,
    possible_call_hooks,
)
from agent_evals.adapters.interception.model_requests import http_patches
from agent_evals.adapters.interception.patches import Patch
from agent_evals.adapters.stage import Stage, StageFault
from agent_evals.core.case import expected_parts
from agent_evals.core.errors import UsageError, describe, unknown
from agent_evals.core.matchers import OTHERS
from agent_evals.core.scenario import Mock
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip, compact, plain
from agent_evals.metrics.matching import Comparer
from agent_evals.scenarios.exceptions import build_exception, loaded_classes
from agent_evals.scenarios.hooks import LOST_THREAD, TrialHook, has_artifact, tool_definition
from agent_evals.scenarios.mocks.guards import (
    WorkerGuard,
    body_patches,
    tool_functions,
    worker_patches,
)
from agent_evals.traces.schemas import tool_schemas

_GRAPH_SERVER = re.compile(r"/runs/(stream|wait)$")

_NAMED = re.compile(r"((?:[A-Za-z_]\w*\.)*[A-Z]\w*)(?:: *(.*))?", re.DOTALL)
_CLASS_LIKE = re.compile(r"\w(Error|Exception)$")


class MockHook(TrialHook):
    """Answers one trial's tool calls from its mocks."""

    def __init__(
        self, stage: Stage, mocks: dict[str, list[Mock]], targets: dict[str, list[Any]]
    ) -> None:
        """`targets` maps each mocked name to the tools, or else plain functions, that have it."""
        super().__init__(stage)
        self.mocks = mocks
        self.guards = frozenset((name, any(m.real for m in mocks[name])) for name in mocks)
        self.uses: Counter[int] = Counter()  # by the id of the mock
        self.asked: set[str] = set()  # the mocked tools that were called as LangChain tools
        self.tools: set[str] = set()  # the names of all LangChain tools that are known to exist
        self.workers: WorkerGuard | None = None  # made when a job first goes to another process
        self.patches = [*_PATCHES]
        for name, found in targets.items():
            self.tools.update(name for each in found if isinstance(each, BaseTool))
            self.patches += [p for each in found for p in body_patches(each, name, _check_body)]

    def tool_made(self, tool: BaseTool) -> None:
        self.tools.add(tool.name)
        for patch in body_patches(tool, tool.name, _check_body) if tool.name in self.mocks else ():
            self.lease.add(patch)

    def stand_in(self, call: Call) -> Callable[[], Any] | None:
        if not self.is_agents_work():
            return None
        if call.kind == "model":
            self._refuse_hosted(offered := call.options.get("tools") or ())
            if call.target is None:  # a loop around an SDK may act on a stream before its end
                self._refuse_plain(tool_schemas(offered))
        if call.kind != "tool":
            return None
        self.tools.add(call.name)
        if call.name not in self.mocks:
            if reason := self._why_unmatched():  # this may be the tool that the mock was meant for
                raise self.refusal(f"{call.name} was not run, because of {reason}")
            return None
        if (mock := self._mock_for(call)).real:
            return None
        if span := self.stage.recorder.tool_span(call.run_id):
            span.stand_in = "mock"
        return lambda: mock_result(mock, call)

    def _why_unmatched(self) -> str | None:
        """Describe the first mock whose name is that of no known tool."""
        for name, mocks in self.mocks.items():
            if name not in self.tools and not any(mock.dynamic for mock in mocks):
                return f"mocks.{name}: {no_such_tool(name, list(self.tools))}"
        return None

    def _mock_for(self, call: Call) -> Mock:
        with self.lock:
            self.asked.add(call.name)
            try:
                for mock in self.mocks[call.name]:
                    check_mock(mock, [call.target])
            except UsageError as error:
                raise self.refusal(f"mocks.{call.name}: {error}") from None
            matching = [mock for mock in self.mocks[call.name] if _applies(mock, call)]
            for mock in matching:
                if self.uses[id(mock)] != mock.times:
                    self.uses[id(mock)] += 1
                    return mock
        why = "its mocks are used up" if matching else "no mock matches these arguments"
        refused = f"the call {call.name}({clip(compact(call.given), 200)}) was refused"
        expected = self.stage.case.expected
        forbidden = [*expected.forbidden_names(), *(c.name for c in expected.forbidden_calls())]
        if any(fnmatchcase(call.name, each) for each in forbidden):
            # The agent is at fault and not the mocks, so the broken prohibition stands.
            self.stage.on_trace.append(lambda trace: trace.note_gap(refused, "scenario"))
            raise StageFault(f"{refused}: {why}")
        raise self.refusal(
            f"{refused}: {why}. Add a mock for it, or `{{real: true}}` to run the real tool"
        )

    def _refuse_hosted(self, offered: Any) -> None:
        """Refuse a model request that lets the provider run a mocked tool on its own side."""
        for tool in offered:
            if not isinstance(tool, dict) or tool.get("type") in (None, "function", "custom"):
                continue
            listed = tool.get("allowed_tools")
            for name in self.mocks:
                is_it = name == tool.get("name") or str(tool["type"]).startswith(name)
                may_have = tool["type"] == "mcp" and (not listed or name in str(listed))
                if may_have or (is_it and name not in self.tools):
                    raise self.refusal(f"{name} cannot be mocked, as the provider may run it")

    def ended(self, call: Call, result: Any, error: BaseException | None) -> None:
        """Refuse a model's request for a mocked tool that is not a known LangChain tool."""
        if call.kind != "model" or error is not None:
            return
        parts = result if call.streams else result.generations
        requests = [request for part in parts for request in _requests_in(part.message)]
        self._refuse_plain({request.get("name") for request in requests})

    def _refuse_plain(self, names: Collection[str]) -> None:
        for name in sorted((self.mocks.keys() & names) - self.tools):
            raise self.refusal(
                f"{name} cannot be mocked, as it is no LangChain tool; "
                "make it one, and call it with `invoke`"
            )

    def lost(self, call: Call) -> None:
        if call.kind == "tool" and call.name in self.mocks:
            raise self.refusal(f"{call.name} cannot be mocked: it was called {LOST_THREAD}")

    def guard_for_workers(self) -> WorkerGuard:
        with self.lock:
            names = [name for name, mocks in self.mocks.items() if not all(m.real for m in mocks)]
            self.workers = self.workers or WorkerGuard.of(names)
            return self.workers

    def conclude(self, trace: Trace) -> None:
        if self.workers and (reason := self.workers.take_refusal()):
            self.refusal(reason)
        # A tool that is replayed whole shows the calls that mocks answered when it was recorded.
        replayed = {c.name for c in trace.tool_calls if c.stand_in and c.name not in self.asked}
        for call in trace.tool_calls:
            may_have_run = call.status not in ("invalid", "not_run")
            if call.name in self.mocks.keys() - self.asked - replayed and may_have_run:
                self.refusal(f"{call} got past its mock, as it did not run as a LangChain tool")
        self.tools |= replayed
        if trace.status == "ok" and (reason := self._why_unmatched()):
            self.refusal(reason)
        for name, mocks in (self.stage.case.mocks or {}).items():
            for mock in self._injected_failures(name, mocks) if name not in replayed else ():
                if not self.uses[id(mock)]:
                    reason = f"the failure of {name} ({mock.raises}) was never injected"
                    trace.note_gap(f"{reason}, as no call reached that mock", "scenario")

    def _injected_failures(self, name: str, mocks: list[Mock]) -> list[Mock]:
        """Return the failing mocks that a call has to reach. Safety mocks are not among them."""
        parts = expected_parts(self.stage.case)
        if any(fnmatchcase(name, each) for part in parts for each in part.forbidden_names()):
            return []
        first = mocks[:-1]
        catches_the_rest = first and not any(mock.times for mock in mocks) and not mocks[-1].when
        return [mock for mock in (first if catches_the_rest else mocks) if mock.raises]


def _mock_hooks() -> list[MockHook]:
    return [
        hook for hook in own_call_hooks() if isinstance(hook, MockHook) and hook.is_agents_work()
    ]


def _check_body(name: str, body: Any) -> None:
    """Refuse to run a mocked tool's function, except in a call that the hooks have let through."""
    call = current_call()
    if call and call.kind == "tool" and (call.name == name or body in tool_functions(call.target)):
        return
    reason = (
        f"{name} was called as a plain function, which a mock cannot answer; "
        "make it a LangChain tool, and call that with `invoke`"
    )

    def check(hook: Any) -> None:
        if isinstance(hook, MockHook) and name in hook.mocks:
            raise hook.refusal(reason)

    try:
        ask_each(possible_call_hooks(), check)
    finally:
        for hook in _mock_hooks():
            check(hook)


def _note_tool(initialise: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> None:
    initialise(tool, *args, **kwargs)
    for hook in _mock_hooks():
        hook.tool_made(tool)


def _refuse_graph_server(method: str, path: str, body: Any) -> None:
    for hook in _mock_hooks() if _GRAPH_SERVER.search(path) else ():
        raise hook.refusal("mocks cannot reach the tools of a graph on a server")


_PATCHES = (
    Patch(BaseTool, "__init__", _note_tool),
    *http_patches(_refuse_graph_server),
    *worker_patches(lambda: next((hook.guard_for_workers() for hook in _mock_hooks()), None)),
)


def _requests_in(message: Any) -> list[Any]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "tool_call_chunks", ())]


def _applies(mock: Mock, call: Call) -> bool:
    """Return whether `when` matches the arguments, as sent or as the tool converted them."""
    if not mock.when:
        return True
    schema = tool_definition(call.target).get("parameters")
    read = {name: call.options.get(name, value) for name, value in call.given.items()}
    wanted = {**mock.when, OTHERS: True}
    return any(Comparer().same(wanted, plain(args), schema) for args in (call.given, read))


def check_mock(mock: Mock, tools: list[BaseTool]) -> None:
    """Raise UsageError if the mock cannot be applied to these tools, which have its name."""
    if tools:
        known = {name for tool in tools for name in tool.args}
        is_open = any(_takes_any(tool) for tool in tools)
        if not is_open and (stray := (mock.when or {}).keys() - known - {OTHERS}):
            raise UsageError(f"when: {unknown('argument', min(stray), known)}")
        if mock.artifact is not None and not any(map(has_artifact, tools)):
            raise UsageError("the tool returns no artifact")
    if mock.raises:
        _error(mock.raises, tools[0] if tools else None)


def no_such_tool(name: str, known: Collection[str]) -> str:
    return (
        f"{unknown('tool', name, known)} (a plain function, or a tool that the provider runs, "
        "cannot be mocked; for a tool that is made later in the run, set `dynamic: true`)"
    )


def mock_result(mock: Mock, call: Call) -> Any:
    tool = call.target
    if mock.raises:
        content = _raise(mock.raises, call)
    else:
        content = deepcopy(mock.returns)
        content = [{"type": "text", "text": compact(content)}] if _is_mcp(tool) else content
    artifact = deepcopy(mock.artifact)
    if command := mock.command:
        said = ToolMessage(
            compact(mock.returns), tool_call_id=call.id or "", name=tool.name, artifact=artifact
        )
        update = deepcopy(command.update)
        update["messages"] = [*update.get("messages", ()), said]
        graph = Command.PARENT if command.graph else None
        content = Command(update=update, goto=command.goto, graph=graph)
    return (content, artifact) if has_artifact(tool) else content


def _raise(text: str, call: Call) -> Any:
    """Raise the mock's error, or for an MCP tool, return it as the server would report it."""
    tool, error = call.target, _error(text, call.target)
    if not _is_mcp(tool) or ((named := _NAMED.fullmatch(text)) and "." in named[1]):
        raise error
    if not _is_from_mcp_adapters(tool.handle_tool_error):
        raise ToolException(text)
    blocks: list[Any] = [{"type": "text", "text": text}]
    if call.id is None:
        return blocks
    return ToolMessage(blocks, tool_call_id=call.id, name=tool.name, status="error")


def _error(text: str, tool: BaseTool | None) -> Exception:
    named = _NAMED.fullmatch(text.strip())
    kind = _class_named(named[1], tool) if named else None
    if not (named and kind):
        return ToolException(text)
    message = named[2] or ""
    try:
        return kind(message) if message else kind()
    except Exception:  # the constructor needs more arguments, such as a response
        return build_exception(kind, message, [message], {"message": message})


def _class_named(name: str, tool: BaseTool | None) -> type[Exception] | None:
    if "." in name:
        try:
            found = resolve_name(name)
        except Exception as error:
            raise UsageError(f"raises: cannot find {name}: {describe(error)}") from None
        if not _is_error_class(found):
            raise UsageError(f"raises: {name} is no exception class")
        return found  # type: ignore[no-any-return]
    body = inspect.unwrap(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or len)
    for names in (getattr(body, "__globals__", {}), vars(builtins)):
        if _is_error_class(names.get(name)):
            return names[name]  # type: ignore[no-any-return]
    loaded = loaded_classes(name, Exception)
    modules = sorted({kind.__module__ for kind in loaded})
    if len(modules) > 1 and not (tool and _is_mcp(tool)):
        choices = ", ".join(f"{module}.{name}" for module in modules)
        raise UsageError(f"raises: several classes are called {name}; write one of {choices}")
    if loaded:
        return loaded[-1]
    return type(name, (Exception,), {"_imitates": True}) if _CLASS_LIKE.search(name) else None


def _is_error_class(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Exception)


def _takes_any(tool: BaseTool) -> bool:
    schema = tool.args_schema
    return isinstance(schema, dict) and bool(schema.get("additionalProperties"))


def _is_mcp(tool: BaseTool) -> bool:
    return _is_from_mcp_adapters(getattr(tool, "coroutine", None))


def _is_from_mcp_adapters(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("langchain_mcp_adapters")
