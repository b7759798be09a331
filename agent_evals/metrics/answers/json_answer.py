"""Checks of an answer that should be JSON."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import Field, field_validator

from agent_evals.core.case import Case
from agent_evals.core.metric import Sample
from agent_evals.core.models import Strings
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import clip
from agent_evals.files.disk import parse_json
from agent_evals.metrics.base import Share, joined
from agent_evals.traces.schemas import Schema, check_schema, violations

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)
_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|Infinity)')


def answer_json(answer: str) -> Any:
    """The answer as data; a code fence around it is let go. Raises ValueError."""
    fenced = _FENCED.fullmatch(answer.strip())
    text = fenced[1] if fenced else answer
    data = parse_json(text)
    if constant := next(filter(None, _CONSTANT.findall(text)), None):
        raise ValueError(f"JSON has no {constant}")
    return data


class JsonSchema(Share):
    """Whether the answer is JSON that fits `expected.schema` and `expected.required_fields`.

    Attributes:
        json_schema: A further JSON Schema for every case. It may also be given as `schema`.
        required_fields: Further dotted paths that must be present and not null in every case.
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("schema", "required_fields")
    needs_answer = True
    _for_every_case = ("json_schema", "required_fields")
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
            *(item for schema in schemas for item in _misfits(data, schema)),
            *(
                Evidence(text=f"the field {name} is missing", expected=name)
                for fields in lists
                for name in fields
                if not _has(data, name)
            ),
        ]
        reason = joined(item.text for item in evidence) or "the answer is JSON of the right shape"
        return Score(value=not evidence, reason=reason, evidence=evidence)


def _misfits(data: Any, schema: Schema) -> Iterator[Evidence]:
    for fault in violations(data, schema, formats=True):
        yield Evidence(text=f"{fault.json_path}: {clip(fault.message, 160)}")


def _has(data: Any, path: str) -> bool:
    """A dotted path leads to a value that is not null."""
    if isinstance(data, list):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, dict):
        return False
    first, dot, rest = path.partition(".")
    return data.get(path) is not None or (bool(dot) and _has(data.get(first), rest))
