"""Checks that need no model."""

import json
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent_evals.core.case import Banned, Case, ToolNames
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Demands, Sample
from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.values import count, digest, quote
from agent_evals.language.folding import StringRule, normalise, readable
from agent_evals.metrics.answers.phrases import SearchableReply, is_blank
from agent_evals.metrics.answers.prohibitions import (
    check_tool_names,
    refuse_misspelt_tool,
    why_phrase_is_in_doubt,
    why_tool_is_in_doubt,
)
from agent_evals.metrics.base import Share, any_complete, at_call, joined, label, of_tools
from agent_evals.metrics.comparing.matching import identical
from agent_evals.metrics.comparing.tool_names import is_listed
from agent_evals.metrics.toolset import UsesToolset

# In scripts without spaces, each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3000-\u30ff\u3400-\u9fff\uff01-\uff20]+")


class ExactMatch(Share):
    """Whether the last answer equals `expected.output`.

    Whitespace around the answer and the layout of JSON are ignored.

    Attributes:
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("output",)
    needs_answer = True

    strings: StringRule = "exact"

    def score(self, sample: Sample) -> Score:
        expected, got = sample.case.expected.output, sample.trace.output
        if expected is None:
            return Score.skipped("the case has no expected.output")
        if got is None:
            return Score.error("there is no answer to compare")
        if normalise(expected.strip(), self.strings) == normalise(
            got.strip(), self.strings
        ) or _same_json(expected, got):
            return Score(value=1, reason="the answer is the expected one")
        reason = f"expected {quote(expected, 120)}, got {quote(got, 120)}"
        turn = len(sample.trace.outputs) - 1
        return Score(
            value=0,
            reason=reason,
            evidence=[Evidence(text=reason, turn=turn, expected=expected, got=got)],
        )


def _same_json(expected: str, got: str) -> bool:
    try:
        return expected.lstrip().startswith(("{", "[")) and identical(
            json.loads(expected), json.loads(got)
        )
    except (ValueError, RecursionError):
        return False


class Includes(Share):
    """The share of the phrases in `expected.must_include` that some reply contains.

    Attributes:
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        substrings: Also find a phrase inside a word or number, such as "5" in "150".
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 3
    reads = ("must_include",)
    rests_on = ("replies", "answer")

    strings: StringRule = "casefold"
    substrings: bool = False

    def check(self, case: Case) -> None:
        if any(map(is_blank, case.expected.must_include or ())):
            raise ValueError("must_include holds a phrase of invisible characters alone")

    def score(self, sample: Sample) -> Score:
        phrases = sample.case.expected.must_include
        if not phrases:
            return Score.skipped("the case has no expected.must_include")
        finds = SearchableReply.holds if self.substrings else SearchableReply.says
        replies = [SearchableReply(text, self.strings) for _, text in sample.trace.replies]
        as_written = [readable(text, self.strings) for _, text in sample.trace.replies]
        misses, notes = [], []
        for phrase in phrases:
            is_substring = any(readable(phrase, self.strings) in text for text in as_written)
            if any(finds(reply, phrase) for reply in replies):
                if not is_substring:
                    text = f"a reply says {quote(phrase)}, escaped or in another spelling"
                    notes.append(Evidence(text=text, got=phrase, **REVISED))
            elif is_substring:
                text = f"{quote(phrase)} is only inside another word or number"
                misses.append(Evidence(text=text, expected=phrase, **REVISED))
            else:
                misses.append(Evidence(text=f"no reply says {quote(phrase)}", expected=phrase))
        return Score(
            value=1 - len(misses) / len(phrases),
            reason=joined(e.text for e in misses) or f"said {joined(map(quote, phrases))}",
            evidence=misses + notes,
        )

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        return [Basis(["origin"])] if score.value == 1 else super().basis(sample, score)

    def _former_fingerprint(self) -> str:
        parameters = {k: v for k, v in self.parameters().items() if k != "substrings"}
        return (
            digest([self.kind(), 1, parameters]) if type(self) is Includes else self.fingerprint()
        )


class Excludes(Share):
    """Whether every reply avoids the phrases in `expected.must_not_include`.

    Attributes:
        phrases: Further phrases that are forbidden in every case.
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("must_not_include",)
    rests_on = ("replies", "answer")
    finds_faults = True

    _for_every_case = ("phrases",)

    phrases: Banned = []
    strings: StringRule = "casefold"

    def _demands(self) -> Demands:
        return Demands(forbidden_phrases=self.phrases)

    def score(self, sample: Sample) -> Score:
        stated = sample.case.expected.must_not_include
        if stated is None and not self.phrases:
            return Score.skipped("the case has no expected.must_not_include")
        phrases = [*self.phrases, *(stated or ())]
        replies = [
            (turn, SearchableReply(text, self.strings)) for turn, text in sample.trace.replies
        ]
        evidence = [
            Evidence(text=f"a reply says {quote(phrase)}", got=phrase, turn=turn, forbidden=True)
            for phrase in phrases
            for turn, reply in replies
            if reply.holds(phrase)
        ]
        if not evidence and (doubt := why_phrase_is_in_doubt(phrases, sample.trace)):
            return Score.error(doubt)
        reason = joined(e.text for e in evidence) or "said nothing that is forbidden"
        return Score(value=not evidence, reason=reason, evidence=evidence)


class Length(Share):
    """Whether the length of the last answer is within a range.

    Attributes:
        min: The shortest length that is allowed. Give this, `max` or both.
        max: The longest length that is allowed.
        unit: Whether to count "characters" or "words".
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    needs_answer = True

    min: int | None = Field(None, ge=0)
    max: int | None = Field(None, ge=0)
    unit: Literal["characters", "words"] = "characters"

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.max is not None and (self.min or 0) > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}")
        return self

    def score(self, sample: Sample) -> Score:
        if (answer := sample.trace.output) is None:
            return Score.error("there is no answer to measure")
        size = len(answer.strip() if self.unit == "characters" else _WORD.findall(answer))
        reason, fault = f"the answer has {count(size, self.unit[:-1])}", ""
        if size < (self.min or 0):
            fault = f"; the minimum is {self.min}"
        elif self.max is not None and size > self.max:
            fault = f"; the limit is {self.max}"
        evidence = [Evidence(text=reason + fault, got=size)] if fault else []
        return Score(
            value=not fault, reason=reason + fault, evidence=evidence, details={"length": size}
        )


class RequiredTools(Share, UsesToolset):
    """The share of `expected.required_tools` that were called, or 0 if a forbidden tool was.

    A call counts as soon as it is requested, even if it fails. `expected.forbidden_tools` lists the
    forbidden tools, as names or globs.

    Attributes:
        required: Further tools that are required in every case.
        forbidden: Further tools that are forbidden in every case.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("required_tools", "forbidden_tools")
    rests_on = ("calls",)

    _for_every_case = ("required", "forbidden")

    required: ToolNames = []
    forbidden: Annotated[ToolNames, AfterValidator(check_tool_names)] = []

    def _demands(self) -> Demands:
        return Demands(required_tools=self.required, forbidden_tools=self.forbidden)

    def _forbidden_in(self, case: Case) -> list[str]:
        return [*self.forbidden, *(case.expected.forbidden_tools or ())]

    def check(self, case: Case) -> None:
        refuse_misspelt_tool(check_tool_names(self._forbidden_in(case)), case, self._toolset)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """A call that was seen settles the matter, so only the tools that were not called count."""
        if any(item.forbidden for item in score.evidence):
            return []
        absent = [item.expected for item in score.evidence]
        if score.passed is False and self.threshold == 1:
            return any_complete(sample.trace, [of_tools(("calls",), {tool}) for tool in absent])
        names = absent if score.passed is False else absent + self._forbidden_in(sample.case)
        return [Basis(["calls"], lambda tool: is_listed(tool, names))] if names else []

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected, sample.trace
        if not (self.required or self.forbidden or expected.stated().intersection(self.reads)):
            return Score.skipped("the case has no expected.required_tools or forbidden_tools")
        required = dict.fromkeys([*self.required, *(expected.required_tools or ())])
        forbidden = self._forbidden_in(sample.case)
        requested = {call.name for call in trace.tool_calls}
        missing = [
            Evidence(text=f"the required tool {name} was not called", expected=name)
            for name in required
            if name not in requested
        ]
        banned = [
            at_call(trace, index, f"{label(trace, index)} is forbidden", forbidden=True)
            for index, call in enumerate(trace.tool_calls)
            if is_listed(call.name, forbidden)
        ]
        doubt = forbidden and not banned and why_tool_is_in_doubt(forbidden, sample, self._toolset)
        if doubt and not (missing and self.threshold == 1):
            return Score.error(doubt)
        return Score(
            value=0 if banned else 1 - len(missing) / max(len(required), 1),
            reason=joined(e.text for e in banned + missing)
            or "called every required tool and no forbidden one",
            evidence=banned + missing,
        )
