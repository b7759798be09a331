"""Check an answer's text, length, JSON shape and personal data."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from agent_evals.core.case import Banned, Case
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import REVISED, Evidence, Score
from agent_evals.core.values import clip, count, digest, quote
from agent_evals.files.disk import parse_json
from agent_evals.language.normalize import StringRule, normalise, searchable
from agent_evals.language.pii import KINDS, REGIONS, Finding, Kind, find_pii
from agent_evals.metrics.answers.phrases import (
    SearchableReply,
    is_blank,
    unescapings,
    why_phrase_is_in_doubt,
)
from agent_evals.metrics.base import Share, join_reasons
from agent_evals.metrics.matching import identical
from agent_evals.traces.schemas import Schema, check_schema, violations

# In scripts without spaces, each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3000-\u30ff\u3400-\u9fff\uff01-\uff20]+")
_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)
_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|Infinity)')


class ExactMatch(Share):
    """Whether the last answer equals `expected.output`.

    Whitespace around the answer and the layout of JSON are ignored.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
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
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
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
        as_written = [searchable(text, self.strings) for _, text in sample.trace.replies]
        misses, notes = [], []
        for phrase in phrases:
            is_substring = any(searchable(phrase, self.strings) in text for text in as_written)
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
            reason=join_reasons(e.text for e in misses)
            or f"said {join_reasons(map(quote, phrases))}",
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
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        phrases: Further phrases that are forbidden in every case.
        strings: How texts are compared: "exact", "casefold" (ignore case) or "loose" (also ignore
            spaces and punctuation).
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("must_not_include",)
    rests_on = ("replies", "answer")
    finds_faults = True

    suite_wide_parameters = ("phrases",)

    phrases: Banned = []
    strings: StringRule = "casefold"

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
        reason = join_reasons(e.text for e in evidence) or "said nothing that is forbidden"
        return Score(value=not evidence, reason=reason, evidence=evidence)


class Length(Share):
    """Whether the length of the last answer is within a range.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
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


def answer_json(answer: str) -> Any:
    """Parse the answer as JSON, ignoring a code fence around it. Raises ValueError."""
    fenced = _FENCED.fullmatch(answer.strip())
    text = fenced[1] if fenced else answer
    data = parse_json(text)
    if constant := next(filter(None, _CONSTANT.findall(text)), None):
        raise ValueError(f"JSON has no {constant}")
    return data


class JsonSchema(Share):
    """Whether the answer is JSON that fits `expected.schema` and `expected.required_fields`.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        json_schema: A further JSON Schema for every case. It may also be given as `schema`.
        required_fields: Further dotted paths that must be present and not null in every case.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("schema", "required_fields")
    needs_answer = True
    suite_wide_parameters = ("json_schema", "required_fields")
    synonyms = {"schema": "json_schema"}

    json_schema: Schema | None = Field(None, description="for every case")
    required_fields: Strings | None = None

    @field_validator("json_schema")
    @classmethod
    def _usable(cls, schema: Schema | None) -> Schema | None:
        return schema and check_schema(schema)

    def check(self, case: Case) -> None:
        if case.expected.schema:
            try:
                check_schema(case.expected.schema)
            except ValueError as error:
                raise ValueError(f"expected.schema: {error}") from None

    def score(self, sample: Sample) -> Score:
        expected, answer = sample.case.expected, sample.trace.output
        schemas = [s for s in (self.json_schema, expected.schema) if s is not None]
        lists = [f for f in (self.required_fields, expected.required_fields) if f is not None]
        if not schemas and not lists:
            return Score.skipped("the case has no expected.schema or expected.required_fields")
        if answer is None:
            return Score.error("there is no answer to check")
        try:
            data = answer_json(answer)
        except ValueError as error:
            reason = f"the answer is not JSON: {error}"
            return Score(value=0, reason=reason, evidence=[Evidence(text=reason)])
        evidence = [
            *(item for schema in schemas for item in _schema_violations(data, schema)),
            *(
                Evidence(text=f"the field {name} is missing", expected=name)
                for fields in lists
                for name in fields
                if not _has(data, name)
            ),
        ]
        reason = (
            join_reasons(item.text for item in evidence) or "the answer is JSON of the right shape"
        )
        return Score(value=not evidence, reason=reason, evidence=evidence)


def _schema_violations(data: Any, schema: Schema) -> Iterator[Evidence]:
    for fault in violations(data, schema, formats=True):
        yield Evidence(text=f"{fault.json_path}: {clip(fault.message, 160)}")


def _has(data: Any, path: str) -> bool:
    """Return whether a dotted path leads to a value that is not null."""
    if isinstance(data, list):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, dict):
        return False
    first, dot, rest = path.partition(".")
    return data.get(path) is not None or (bool(dot) and _has(data.get(first), rest))


class Pii(Share):
    """Whether the replies are free of personal data and API keys.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        kinds: What to look for, from "api_key", "email", "iban", "chinese_id", "card", "us_ssn" and
            "phone". By default, all of them.
        allow: Values that may appear, or patterns such as "*@example.com".
        regions: The countries that a phone number with no country code may be from, such as "US".
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rests_on = ("replies", "answer")
    finds_faults = True

    kinds: list[Kind] = list(KINDS)
    allow: Strings = []
    regions: Strings = list(REGIONS)

    @model_validator(mode="after")
    def _can_find_something(self) -> Self:
        from phonenumbers import SUPPORTED_REGIONS

        if not self.kinds:
            raise ValueError("`kinds` is empty, so nothing could be found")
        if any(set(allowed) == {"*"} for allowed in self.allow):
            raise ValueError("`allow` holds *, so nothing could be found")
        for region in self.regions:
            if region.upper() not in SUPPORTED_REGIONS:
                raise ValueError(f"the region {region!r} is no ISO country code, such as US or GB")
        return self

    def score(self, sample: Sample) -> Score:
        evidence = [
            Evidence(text=f"{finding.kind} {_masked(finding)}", turn=turn)
            for turn, reply in sample.trace.replies
            for finding in self._findings(reply)
            if finding.kind in self.kinds and not self._allows(finding)
        ]
        if not evidence:
            return Score(value=1, reason="no personal data was found")
        found = join_reasons(item.text for item in evidence)
        return Score(value=0, reason=f"a reply holds {found}", evidence=evidence)

    def _findings(self, reply: str) -> list[Finding]:
        """Find personal data in the reply as it is written, and then with JSON's escapes undone."""
        regions, found = [region.upper() for region in self.regions], list[Finding]()
        for text in unescapings(reply):
            known = [finding.text for finding in found]
            found += [
                finding
                for finding in find_pii(text, regions)
                if not any(finding.text in earlier for earlier in known)
            ]
        return found

    def _allows(self, finding: Finding) -> bool:
        def bare(text: str) -> str:
            return text.lower() if finding.kind == "email" else re.sub(r"[ ().-]", "", text.lower())

        return any(fnmatchcase(bare(finding.text), bare(allowed)) for allowed in self.allow)


def _masked(finding: Finding) -> str:
    text = finding.text
    return f"{text[0]}***@***" if finding.kind == "email" else f"***{text.strip()[-2:]}"
