"""Import goldens as deepeval's `save_as` writes them."""

import re
from collections.abc import Mapping
from typing import Any

from agent_evals.datasets.cells import is_blank
from agent_evals.datasets.fields import has_input_or_recording
from agent_evals.datasets.importers.common import (
    all_of,
    has_keys,
    listed,
    mapping,
    merged,
    respelled,
    without,
)
from agent_evals.datasets.keys import Fields, untranslatable

_SOURCE = re.compile(r"deepeval_source=(.*?),deepeval_context=(.*)", re.DOTALL)
_PASSAGES = ("retrieval_context", "context")


def translate(row: Fields) -> Fields:
    if "scenario" in row and "expected_outcome" in row:
        row = _conversation(row)
    if has_keys(row, "source_file", "actual_output") or has_keys(row, "custom_column_key_values"):
        row = respelled(row, *_PASSAGES, "expectations", "expected_outcome")
        if row.get("expected_labels"):
            raise untranslatable("deepeval's 'expected_labels'", "expected_labels")
        row = row | {name: _split(row[name]) for name in _PASSAGES if name in row}
    if row.get("expectations"):
        row = _with_expectations(row)
    return _without_sources(row) if row.get("retrieval_context") else row


def _split(passages: Any) -> Any:
    """In CSV and JSON Lines, deepeval joins the passages with a bar."""
    if not isinstance(passages, str):
        return passages
    return passages.split("|") if passages else None


def _without_sources(row: Fields) -> Fields:
    given = row["retrieval_context"]
    passages = given if isinstance(given, list) else [given]
    marks = [_SOURCE.fullmatch(each) if isinstance(each, str) else None for each in passages]
    if not any(marks):
        return row
    return row | {
        "retrieval_context": [m[2] if m else each for m, each in zip(marks, passages, strict=True)],
        "metadata.retrieval_sources": [mark and mark[1] for mark in marks],
    }


def _with_expectations(row: Fields) -> Fields:
    given = row["expectations"]
    if not isinstance(given, Mapping) and not str(given).startswith("{"):
        return row
    given = mapping(given, "expectations")
    for key, value in without(given, "must", "must_not", "mustNot").items():
        if not is_blank(value):
            raise untranslatable(f"'expectations.{key}'", f"expectations.{key}")
    banned = [*listed(given.get("must_not"), "must_not"), *listed(given.get("mustNot"), "mustNot")]
    requirements = [
        *filter(None, [row.get("expected_outcome")]),
        *listed(given.get("must"), "must"),
        *(f"This does not happen: {condition}" for condition in banned),
    ]
    rest = without(row, "expectations", "expected_outcome")
    return merged(rest, {"expected.behavior": all_of(map(str, requirements))})


def _conversation(row: Fields) -> Fields:
    if not has_input_or_recording(key for key, value in row.items() if value):
        raise ValueError(
            "deepeval's `scenario` has no `turns`, and nobody plays its user here; add the turns"
        )
    turns = row.get("turns")
    if not isinstance(turns, list) or not all(isinstance(turn, Mapping) for turn in turns):
        return row
    last = turns[-1] if turns else {}
    found = {"retrieval_context": last.get("retrieval_context")}
    return merged(row | {"turns": [_with_mcp_calls(dict(turn)) for turn in turns]}, found)


def _with_mcp_calls(turn: Fields) -> Fields:
    if calls := listed(turn.pop("mcp_tools_called", None), "mcp_tools_called"):
        turn["tools_called"] = [*listed(turn.get("tools_called"), "tools_called"), *calls]
    return turn
