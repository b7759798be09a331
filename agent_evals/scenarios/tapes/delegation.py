"""Whether a tool only delegates to a sub-agent, from what it did while it was recorded."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from langchain_core.messages import BaseMessage

from agent_evals.adapters.interception import sockets
from agent_evals.adapters.interception.hooks import Call, current_call
from agent_evals.adapters.interception.patches import Lease
from agent_evals.core.values import plain
from agent_evals.scenarios.tapes.frozen import texts_in
from agent_evals.scenarios.tapes.runs import Run, frozen_or_plain

# Python's audit events for a change to a file, a new process and a new database connection.
_EFFECTS = {f"os.{name}" for name in ("remove", "rename", "rmdir", "system", "exec", "posix_spawn")}
_EFFECTS |= {"subprocess.Popen", "sqlite3.connect"}
_listeners: dict[Call, Callable[[str], None]] = {}


def only_delegates(tool: Run, result: Any, error: BaseException | None) -> bool:
    """Whether all of a tool's calls were a sub-agent's, and it ended as that sub-agent did."""
    runs = list(tool.below())
    own = [run for run in runs if run.namespace == tool.namespace]
    graphs = [run for run in own if any(child.is_node for child in run.children)]
    if not graphs or any(run.kind != "chain" for run in own):
        return False
    match graphs[-1].ending:
        case "result", state:
            return _passes_on(graphs[-1].start[0][1], state, result)
    return error is not None


def _passes_on(given: Any, state: Any, result: Any) -> bool:
    """Whether a result holds a graph's last message, or another text that it put in its state."""
    before, answers = set(texts_in(plain(given))), []
    for value in state.values() if isinstance(state, dict) else [state]:
        if isinstance(value, list) and all(isinstance(item, BaseMessage) for item in value):
            answers += [text for message in value if (text := message.text.strip())][-1:]
        else:
            answers += [text.strip() for text in _values_in(plain(value)) if text not in before]
    returned = "\n".join(_values_in(frozen_or_plain(result)))
    forms = [form for text in filter(None, answers) for form in (text, json.dumps(text)[1:-1])]
    return not forms or any(form in returned for form in forms)


def _values_in(data: Any) -> list[str]:
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return [text for item in items for text in _values_in(item)]
    return [] if data is None else [str(data)]


def watch_effects(tool: Call, listener: Callable[[str], None], lease: Lease) -> None:
    """Tell `listener` before the tool's own code acts on a file, a process or the network."""
    _install_audit_hook()
    _listeners[tool] = listener
    for patch in _SOCKETS:
        lease.add(patch)


def stop_watching(tool: Call) -> None:
    _listeners.pop(tool, None)


def _tell(effect: str) -> None:
    if (call := current_call()) and (listener := _listeners.get(call)):
        listener(effect)


def _on_traffic(traffic: sockets.Traffic) -> None:
    if not (traffic.is_listening or traffic.is_reply):
        _tell(f"reaches {traffic.address}")


_SOCKETS = sockets.checked_by(_on_traffic)


@cache  # Python cannot remove an audit hook, so it does nothing while no tool is watched
def _install_audit_hook() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        acts = event in _EFFECTS or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))
        # A descriptor was opened earlier, and an import writes compiled files.
        if acts and not (isinstance(args[0], int) or "__pycache__" in str(args[0])):
            _tell(f"acts on {args[0]}")

    sys.addaudithook(hook)
