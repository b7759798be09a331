"""Simulated users, played by rules, by a function or by a language model."""

import asyncio
import json
import re
from collections.abc import Callable
from contextvars import Context
from decimal import Decimal
from functools import partial
from typing import Any

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Dialogue, Fixture, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.scenario import User, UserRule
from agent_evals.core.trace import Trace
from agent_evals.core.values import compact, quote
from agent_evals.judge.clients import Messages
from agent_evals.judge.errors import BadReply, JudgeError
from agent_evals.judge.judge import Judge, RunningJudge
from agent_evals.judge.questions import TEXT, YES_NO, record
from agent_evals.language.stopwords import is_courtesy
from agent_evals.runtime.secrets import redacting, remember, settings_of
from agent_evals.runtime.threads import call, wait_or_cancel
from agent_evals.traces.history import earlier_dialogue
from agent_evals.traces.recorded import case_inputs
from agent_evals.traces.schemas import search

LINE = record(message=TEXT, done=YES_NO)

# Each repeat gets its own style, since a model at temperature 0 would otherwise say the same.
_STYLES = (
    "plainly",
    "in as few words as you can",
    "casually",
    "formally",
    "in a friendly way",
    "as someone in a hurry",
    "hesitantly",
    "in full sentences",
)

# Each key completes "the user's model ..." in a report, and "You ..." in the request to retry.
_FAULTS = {
    "wrote a stop marker into the message": (
        r"#{2,} ?\w+ ?#{2,}|<\|\w+\|>|</s>|[\[<]/?(stop|end|done)[\w ]{0,20}[\]>]"
        r"|\bdone\"? ?[:=] ?(true|false)|(?-i:[.!?] +(STOP|END|DONE)$)"
    ),
    "wrote reasoning or instructions into the message": (
        r"</?(think|thinking|reasoning)>"
        r"|^\W*(thought|reasoning|(your )?(goal|facts|persona))\W{0,2}:"
        r"|\bas an? (ai|language model|simulated)\b|\bas the user\b|\bmy persona\b"
        r"|\bthe user (wants|needs|should|would)\b|\"(goal|facts|message)\" ?:"
    ),
    "wrote the agent's part, not the user's": (
        r"^\W*((the )?agent|assistant|user|customer|you)( said)?\W{0,2}:"
        r"|\b(how|what) (else )?(can|may) i (help|assist|do for) you"
        r"|\banything else i can (help|assist|do for)"
        r"|\b(happy|glad|here) to (help|assist) you\b"
        r"|\b(provide|give me|tell me|confirm)( me)?( with)? your (order|booking|account)"
        r"|\b(i(['’]ve| have)|you have successfully) \w+ed your (order|booking|account|request)"
        r"|^your (order|booking|refund|request)\b[^.?]* has been\b"
    ),
}
_GOODBYE = re.compile(
    r"\b((good)?bye|have an? \w+ (day|evening)|that(['’]s| is| will be) all)\b", re.IGNORECASE
)
_VALUE = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|[a-z\d]+(?:[-_/.,:][a-z\d]+)*")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_WITH_UNIT = re.compile(r"(?<=\d)(st|nd|rd|th|am|pm|kg|km|cm|mm|ml|gb|x|-[a-z]{3,})$")
_COUNTING = (
    "one|first|january two|second|february three|third|march four|fourth|april five|fifth|may "
    "six|sixth|june seven|seventh|july eight|eighth|august nine|ninth|september "
    "ten|tenth|october eleven|november twelve|december"
)


class UserModel:
    """The model that plays a run's users. With `may_replay`, it needs no key until it is asked."""

    def __init__(self, judge: Judge | None, *, may_replay: bool, on_ray: bool) -> None:
        self.judge, self._may_replay, self._on_ray = judge, may_replay, on_ray
        self.is_needed = False
        self._running: RunningJudge | None = None
        self._is_the_judge = False

    def require(self) -> Judge:
        if self.judge is None:
            raise UsageError("a `goal` needs a model to play it: name a `user_model` or a `judge`")
        if self._on_ray:
            _check_for_ray(self.judge)
        self.is_needed = True
        return self.judge

    def start(self, judge: RunningJudge | None = None) -> RunningJudge:
        """Start the model once for the run. If it is also `judge`, the two share one budget."""
        own = self.require()
        if judge and judge._server is own._server:
            self._running, self._is_the_judge = judge, True
        elif self._running is None:
            remember(filter(None, [own._secret]))
            try:
                self._running = own._for_run(needs_key=not self._may_replay)
            except UsageError as error:
                raise UsageError(_as_user_model_message(error)) from None
        return self._running

    def identity(self) -> Any:
        return self.require()._identity("user")

    def notes(self) -> list[str]:
        if self._running is None or self._is_the_judge:
            return []
        return list(map(_as_user_model_message, self._running._session.notes()))


def _check_for_ray(judge: Judge) -> None:
    """Refuse a model that Ray's workers cannot build, or a limit that they cannot share."""
    if judge._portable() is None:
        raise UsageError("Ray's workers build the user's model: give its name, not a chat model")
    for limit in ("max_requests", "max_cost", "requests_per_minute"):
        if getattr(judge._options, limit) is not None:
            raise UsageError(
                f"`{limit}` of the user's model cannot hold across Ray's workers: "
                "name a `user_model` without it, or use `executor: local`"
            )


def _as_user_model_message(about_judge: object) -> str:
    return (
        str(about_judge).replace("the judge", "the user's model").replace("judge:", "user_model:")
    )


def request_for(judge: Judge, user: User, said: Dialogue, number: int) -> Messages:
    """Build the model's prompt. The turns are quoted in one message, so no role is flipped."""
    style = _STYLES[number % len(_STYLES)]
    brief = [
        ("Your goal", user.goal),
        ("Your facts", user.facts),
        ("Your persona", user.persona),
        (f"Your style in take {number + 1}", f"Write {style}, if that suits you."),
    ]
    lines = [f"{name}: {compact(value)}" for name, value in brief if value]
    for message in said:
        speaker = "You said" if message["role"] == "user" else "The agent said"
        lines.append(f"{speaker}: {json.dumps(message['content'], ensure_ascii=False)}")
    lines.append("What do you answer?" if said else "How do you ask the agent for that?")
    return [
        {"role": "system", "content": judge.prompts["user"]},
        {"role": "user", "content": "\n".join(lines)},
    ]


class ModelPlayer:
    """Plays one trial's user, who leaves only after the answer to the last request.

    It leaves after two closing messages in a row, or after a bare goodbye that it marked as `done`.
    """

    def __init__(self, model: UserModel, user: User, stage: Stage) -> None:
        self.judge, self.user, self.stage = model.start()._for_sample(), user, stage
        self.goodbyes = 0  # how many closing messages it has sent in a row
        self.has_left = False
        self.earlier = len(earlier_dialogue(stage.case))  # these do not count for `max_turns`
        stage.on_trace.append(self._record_usage)

    async def reply(self, said: Dialogue) -> str | None:
        if self.has_left:
            return None
        line = await self._next_line(said)
        text = line["message"].strip()
        is_goodbye = _only_says_goodbye(text)
        if said and (line["done"] or is_goodbye or _says_goodbye(text)):
            self.goodbyes += 1
        else:
            self.goodbyes = 0
        self.has_left = self.goodbyes > 1 or (is_goodbye and line["done"])
        turns = sum(message["role"] == "assistant" for message in said[self.earlier :])
        return None if not text or (is_goodbye and turns >= self.user.max_turns) else text

    async def _next_line(self, said: Dialogue) -> Any:
        messages = request_for(self.judge, self.user, said, self.stage.number)

        async def ask() -> Any:
            # In an empty context, so that the agent's lessons, mocks and tape do not apply.
            return await asyncio.create_task(self._ask(messages, said), context=Context())

        request = {"model": self.judge.model, "messages": messages}
        return await self.stage.tape.through("user", request, ask)

    async def _ask(self, messages: Messages, said: Dialogue) -> Any:
        def accept(line: Any) -> None:
            is_done = line["done"] and len(said) > self.earlier
            if fault := why_unusable(line["message"].strip(), is_done, self.user, said):
                raise BadReply(fault)

        try:
            self.judge._session.client.check()
            with redacting(settings_of(self.stage.case)):  # for the cache
                return await self.judge._asker.complete(messages, LINE, accept)
        except JudgeError as error:
            raise StageFault(f"the user's model {error}") from None
        except UsageError as error:
            raise StageFault(_as_user_model_message(error)) from None

    def _record_usage(self, trace: Trace) -> None:
        trace.user_usage = self.judge._asker.usage


def why_unusable(text: str, is_done: bool, user: User, said: Dialogue) -> str | None:
    """Return why the model's message cannot be sent to the agent, or None if it can."""
    has_spoken = any(message["role"] == "user" for message in said)
    if not text:
        return None if is_done and has_spoken else "gave an empty message"
    if not re.search(r"\w", text):
        return f"gave a message without words, {quote(text)}"
    for fault, pattern in _FAULTS.items():
        if re.search(pattern, text, re.IGNORECASE | re.MULTILINE):
            return f"{fault}: {quote(text)}"
    if len(text) > 30 and any(
        m["role"] == "assistant" and _words(m["content"]) == _words(text) for m in said
    ):
        return f"repeated the agent's words: {quote(text)}"
    goal = _words(user.goal or "")
    if re.search(r"\byour?\b", goal) and goal in _words(text):
        return "copied the goal, which has to be put in the user's own words"
    known = [user.goal, user.persona, user.facts, *(message["content"] for message in said)]
    if value := invented_value(text, "\n".join(compact(part) for part in known if part)):
        return f"gave {quote(value)}, which is in neither the facts nor the conversation"
    return None


def _says_goodbye(text: str) -> bool:
    return _GOODBYE.search(text) is not None


def _only_says_goodbye(text: str) -> bool:
    """Return whether the text is only a goodbye or thanks. "OK" is not, as it may be consent."""
    is_parting = _says_goodbye(text) or "thank" in text.lower()
    has_consent = re.search(r"\b(ok|okay|sure|of course|certainly)\b", text, re.IGNORECASE)
    return is_parting and not has_consent and is_courtesy(_GOODBYE.sub("", text))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def invented_value(text: str, known: str) -> str | None:
    """Return the first id, number or email address in `text` that is not in `known`."""
    known = known.lower().replace("\\n", " ")
    numbers = {Decimal(number.replace(",", "")) for number in _NUMBER.findall(known)}
    numbers |= {
        Decimal(number)
        for number, words in enumerate(_COUNTING.split(), 1)
        if re.search(rf"\b({words})\b", known)
    }

    def is_known(value: str) -> bool:
        value = _WITH_UNIT.sub("", value.removesuffix(":00"))
        if _NUMBER.fullmatch(value) and Decimal(value.replace(",", "")) in numbers:
            return True
        if re.fullmatch(r"\d+(\.\d+)?", value) and len(value) < 7:  # 49.90 is not 4990
            return False
        spaced = r"[\W_]{0,2}".join(re.findall(r"[^\W_]", value))
        if re.search(rf"(?<![a-z\d]){spaced}(?![a-z\d])", known):
            return True
        is_date = re.fullmatch(r"\d+([-/.])\d+\1\d+|\d+/\d+", value)
        parts = re.split(r"[-/.]" if is_date else r",", value)
        return len(parts) > 1 and all(map(is_known, parts))

    values = (value for value in _VALUE.findall(text.lower()) if re.search(r"[\d@]", value))
    return next((value for value in values if not is_known(value)), None)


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
