"""The base class of ragas and deepeval metrics, and the relay of their prompts to our judge."""

import json
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import Enum
from importlib.metadata import version
from typing import Any, ClassVar

from pydantic import BaseModel, Field, PrivateAttr

from agent_evals.core.attachments import Attachment, inline_in
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Direction, Metric, Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Passage, Trace
from agent_evals.core.values import digest, mappings_in, plain
from agent_evals.judge.errors import BadReply, JudgeError
from agent_evals.metrics.base import metric_error
from agent_evals.metrics.behaviour.expected_calls import CallComparer
from agent_evals.metrics.behaviour.tools import without_harmless_calls
from agent_evals.metrics.bridged.table import KnownMetric
from agent_evals.metrics.matching import Comparer
from agent_evals.metrics.pairing import best_pairs
from agent_evals.metrics.text.rag_answer import NO_RETRIEVAL, score_when_absent
from agent_evals.metrics.toolset import UsesToolset
from agent_evals.traces.dialogue import files_in

_OUR_NAMES = {
    "reference": "expected.output",
    "expected_output": "expected.output",
    "reference_tool_calls": "expected.tool_calls",
    "expected_tools": "expected.tool_calls",
    "reference_contexts": "expected.contexts",
    "context": "expected.contexts",
    "chatbot_role": "role (metadata.role or a system prompt)",
}

_EXTRACTED = ("claims", "statements", "plan", "intentions")
_JUDGED = ("verdicts", "statements")

CALL_PARTS: Parts = ("calls", "arguments", "results")
CHAT_PARTS: Parts = ("inputs", "replies", "answer")

# The parts of a trace that each input of ragas or deepeval is made from.
_SOURCES: dict[str, Parts] = {
    "input": ("inputs",),
    "user_input": ("inputs",),
    "actual_output": ("answer",),
    "response": ("answer",),
    "retrieval_context": ("passages",),
    "retrieved_contexts": ("passages",),
    "tools_called": CALL_PARTS,
}


def parts_for_inputs(inputs: Collection[str]) -> Parts:
    """Return the parts of a trace that the named inputs of ragas or deepeval come from."""
    return tuple(part for name in inputs for part in _SOURCES.get(name, ()))


def _files_in(trace: Trace, parts: Parts) -> list[Attachment]:
    texts = [passage.text for passage in trace.contexts if "passages" in parts]
    files = [file for text in texts for file in inline_in(text)]
    if "inputs" in parts:
        files += files_in(trace, role="user") + files_in(trace, role="system")
    if "answer" in parts:
        files += files_in(trace, role="assistant")
    return files


class Relay:
    """Sends one measurement's prompts to our judge, and notices faults that a library ignores."""

    def __init__(self, judge: Any) -> None:
        self.judge = judge
        self.counts: set[int] = set()  # how many verdicts a list of them may hold
        self.found_none: str | None = None  # such as "claims", if the judge extracted none
        self.fault: JudgeError | None = None  # kept, since a library may swallow it
        self.reasons: list[str] = []
        self._asked: Counter[str] = Counter()

    async def ask(self, prompt: str, schema: type[BaseModel] | None) -> Any:
        self._asked[prompt] += 1  # a prompt that is sent again is meant to be sampled again
        try:
            if self.judge is None:
                raise JudgeError("is needed for this metric, but none was named")
            messages = [{"role": "user", "content": prompt}]
            answer = await self.judge._asker.complete(
                messages, schema, self._check, self._asked[prompt]
            )
        except JudgeError as error:
            self.fault = error
            raise
        data = answer.model_dump(mode="json") if schema else {}
        for key in _EXTRACTED:
            items = data.get(key)
            if isinstance(items, list) and all(isinstance(item, str) for item in items):
                if items or not self.counts:
                    self.counts.add(len(items))
                if not items:
                    self.found_none = key
        self.reasons += [
            f"{part['statement']}: {part['reason']}" if "statement" in part else part["reason"]
            for part in mappings_in(data)
            if part.get("reason") and part.get("verdict", part.get("attributed")) == 0
        ]
        return answer

    def _check(self, answer: Any) -> None:
        data = answer.model_dump(mode="json") if isinstance(answer, BaseModel) else {}
        for key in _JUDGED:
            items = data.get(key)
            holds_verdicts = isinstance(items, list) and "$ref" in str(
                type(answer).model_json_schema()["properties"][key]
            )
            if holds_verdicts and self.counts and len(data[key]) not in self.counts:
                raise BadReply(f"gave {len(data[key])} verdicts for {max(self.counts)} items")
        for part in mappings_in(data):
            verdict = part.get("verdict", part.get("attributed"))
            if isinstance(verdict, int) and verdict not in (0, 1):
                raise BadReply(f"gave the verdict {verdict}, not 0 or 1")


class Bridged(UsesToolset):
    """A ragas or deepeval metric. `theirs` is that library's object, copied for each use.

    An object that the user passed asks the run's judge if there is one, and else its own model.
    """

    needs_answer = True
    library: ClassVar[str]

    theirs: Any = Field(exclude=True)
    entry: KnownMetric = Field(exclude=True)
    named: str | None = Field(None, exclude=True)  # as a suite names it; None for a user's object
    options: dict[str, Any] = Field({}, exclude=True)

    _judge_identity: Any = PrivateAttr(None)

    @abstractmethod
    def _needs_judge(self) -> bool: ...

    @abstractmethod
    async def _measure(self, sample: Sample, relay: Relay) -> Score: ...

    def bind(self, judge: Any) -> Metric:
        if judge is None and self._needs_judge():
            raise ValueError("it needs a judge: name one")
        bound = self.model_copy()
        bound._judge_identity = (
            judge._identity() if judge and self.entry.family != "tools" else None
        )
        return bound

    async def score(self, sample: Sample) -> Score:
        if files := _files_in(sample.trace, self.parts()):
            kind = min(file.kind for file in files)
            return Score.error(
                f"{self.library} is given only text, and the run holds a file ({kind})"
            )
        if self.entry.looks_back and sample.case.given.messages:
            return Score.error(
                f"{self.library} would score the earlier turns too; use `knowledge_retention`"
            )
        relay = Relay(sample.judge)
        try:
            score = await self._measure(self._prepared(sample), relay)
        except Exception:
            if not relay.fault and not relay.found_none:
                raise
            score = Score.error("it failed")
        if relay.fault:
            raise relay.fault
        if relay.found_none:
            return self._score_without_items(
                sample, f"{self.library} found no {relay.found_none} to score"
            )
        return score

    def _prepared(self, sample: Sample) -> Sample:
        """Resolve matchers and drop unshown passages, since the other libraries know neither."""
        if self.entry.family == "tools":
            sample = without_harmless_calls(sample, self._toolset)
        case, trace = sample.case, sample.trace
        if self.entry.family == "answer":
            shown = [
                p.model_copy(update={"text": p.excerpt or p.text})
                for p in trace.contexts
                if p.shown
            ]
            earlier = [Passage(text=text) for text in trace.earlier_contexts if shown]
            trace = trace.model_copy(update={"contexts": earlier + shown})
        if any(call.parent for call in trace.tool_calls):
            own = [call for call in trace.tool_calls if call.parent is None]
            trace = trace.model_copy(update={"tool_calls": own})
        if due := case.expected.tool_calls:
            calls = CallComparer(due, trace, Comparer())
            met = dict(best_pairs(range(len(due)), range(len(trace.tool_calls)), calls.fits))
            settled = [
                call.model_copy(update={"args": trace.tool_calls[met[index]].args})
                if index in met and (call.args is None or '"$' in json.dumps(call.args))
                else call
                for index, call in enumerate(due)
            ]
            expected = case.expected.model_copy(update={"tool_calls": settled})
            case = case.model_copy(update={"expected": expected})
        return replace(sample, case=case, trace=trace)

    def _score_without_items(self, sample: Sample, why: str) -> Score:
        """Return the score for a trial in which the library has nothing to measure."""
        is_rag = self.entry.family in ("answer", "retrieval")
        return score_when_absent(self, sample.case, why) if is_rag else Score.skipped(why)

    def _score_if_input_missing(self, sample: Sample, inputs: Mapping[str, Any]) -> Score | None:
        """Return the score for a case that lacks an input of the library's metric, or None."""
        for name, value in inputs.items():
            if name in ("retrieved_contexts", "retrieval_context") and not any(value or ()):
                if value is None:
                    return self._score_without_items(sample, NO_RETRIEVAL)
                return Score.error(f"there is no passage, which {self.library} cannot score")
            if value is None or value == "":
                if name in ("response", "actual_output"):
                    return Score.error("there is no answer to score")
                return Score.skipped(f"the case has no {_OUR_NAMES.get(name, name)}")
        return None

    def _scored(
        self, value: Any, reason: str, limits: tuple[float, float], faults: list[str]
    ) -> Score:
        if value is None or not math.isfinite(value):
            return metric_error(f"{self.library} gave {value}")
        if not limits[0] - 1e-6 <= value <= limits[1] + 1e-6:
            return metric_error(f"{self.library} gave {value:g}, which is off its scale")
        evidence = [Evidence(text=fault) for fault in faults]
        return Score(
            value=value, reason=reason or f"{self.library} gave {value:.3g}", evidence=evidence
        )

    @abstractmethod
    def parts(self) -> Parts:
        """Return the parts of a trace behind the inputs that the library's metric declares."""

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        if self.entry.family != "tools":
            return [Basis(self.parts())]
        due = {call.name for call in sample.case.expected.tool_calls or ()}

        def counts(tool: str) -> bool:
            return tool in due or not self._toolset.is_read_only(tool, sample.trace)

        return [Basis(self.parts(), counts)]

    def expectations(self) -> tuple[str, ...]:
        return self.entry.reads

    def better(self) -> Direction:
        return "lower" if self.entry.lower_is_better else "higher"

    def has_to_score(self) -> bool:
        return self.entry.family in ("answer", "retrieval", "conversation")

    def parameters(self) -> dict[str, Any]:
        target = {"target": plain(self.target)} if self.target else {}
        return {**_settings(self.options), "threshold": self.threshold, **target}

    def spec(self) -> dict[str, Any] | None:
        if not self.named or _settings(self.options) != self.options:
            return None
        return {self.named: {"name": self.name, **self.parameters()}}

    def fingerprint(self) -> str:
        theirs = [type(self.theirs).__name__, version(self.library), _settings(vars(self.theirs))]
        theirs += sorted(self._toolset.read_only) if self.entry.family == "tools" else []
        return digest([theirs, self.parameters(), self._judge_identity])


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the plain settings, with only the name of a model, as its object may hold a key."""
    kept = {}
    for key, value in values.items():
        if key in ("llm", "model", "embeddings") and not isinstance(value, str | dict):
            name = getattr(value, "model", None)
            kept[key] = name if isinstance(name, str) else type(value).__name__
        elif isinstance(value, str | int | float | list | dict | Enum):
            kept[key] = plain(value)
    return kept
