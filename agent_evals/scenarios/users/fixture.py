"""The simulated user of each case that has one: played by rules, a function or a model."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Dialogue, Fixture, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.scenario import UserRule
from agent_evals.runtime.threads import call, wait_or_cancel
from agent_evals.scenarios.users.model import ModelPlayer, UserModel
from agent_evals.traces.history import earlier_dialogue
from agent_evals.traces.recorded import case_inputs
from agent_evals.traces.schemas import search


class SimulatedUsers(Fixture):
    """Gives each case its simulated user. `load` imports a function by `file.py:name`."""

    def __init__(self, model: UserModel, load: Callable[[str], Any]) -> None:
        self.model, self._load = model, load
        self._loaded: dict[str, Any] = {}

    def check(self, case: Case, agent: Agent) -> None:
        if not (user := case.user):
            return
        opening, earlier = case_inputs(case), earlier_dialogue(case)
        heard = earlier[-1]["content"] if earlier else ""
        try:
            if len(opening) > user.turn_limit(len(opening)):
                raise UsageError(f"`max_turns` ({user.max_turns}) leaves no room for its `turns`")
            if user.path:
                self._function(user.path)
            elif user.is_played_by_model:
                self.model.require()
            elif not opening and not any(search(rule.when, heard) for rule in user.replies or ()):
                raise UsageError(
                    "nobody speaks first: give an `input`, or a reply that has no `when`"
                )
        except UsageError as error:
            raise UsageError(f"{case.origin}: user: {error}") from None

    def identity(self) -> Any:
        found = {path: loaded.source for path, loaded in self._loaded.items()}
        return found | ({"model": self.model.identity()} if self.model.is_needed else {}) or None

    def finish(self) -> list[str]:
        return self.model.notes()

    async def set_up(self, stage: Stage) -> None:
        if not (user := stage.case.user):
            return
        if user.path:
            stage.user = partial(_ask_function, self._function(user.path), stage)
        elif user.is_played_by_model:
            stage.user = ModelPlayer(self.model, user, stage).reply
        else:
            limit = user.turn_limit(len(case_inputs(stage.case)))
            played = user.model_copy(update={"max_turns": limit})
            stage.case = stage.case.model_copy(update={"user": played})
            stage.user = _RulePlayer(user.replies or []).reply

    def _function(self, path: str) -> Callable[..., Any]:
        if path not in self._loaded:
            self._loaded[path] = self._load(path)
        function: Callable[..., Any] = self._loaded[path].value
        if not callable(function):
            raise UsageError(f"{path} is not a function")
        return function


class _RulePlayer:
    def __init__(self, rules: list[UserRule]) -> None:
        self.unused = list(rules)

    async def reply(self, said: Dialogue) -> str | None:
        heard = said[-1]["content"] if said else ""
        try:
            rule = next((rule for rule in self.unused if search(rule.when, heard)), None)
        except TimeoutError as error:
            raise StageFault(f"the simulated user failed: {error}") from None
        if rule is None:
            return None
        self.unused.remove(rule)
        return rule.say


async def _ask_function(function: Callable[..., Any], stage: Stage, said: Dialogue) -> str | None:
    async def ask() -> Any:
        try:
            return await call(function, stage.case, said)
        except (Exception, SystemExit) as error:
            raise StageFault(f"the user's function failed: {describe(error)}") from None

    # In an empty context, so that the agent's lessons, mocks and tape do not apply.
    task = asyncio.create_task(ask(), context=Context())
    if not await wait_or_cancel(task, stage.timeout):
        raise StageFault(f"the user's function gave no reply within {stage.timeout:g} s")
    text = task.result()
    if text is None and not said:
        raise StageFault("the user's function ended the conversation before it began")
    if text is None or (isinstance(text, str) and text.strip()):
        return text
    raise StageFault(f"the user's function should give a message or None, and gave {text!r:.60}")
