"""Import items of OpenAI's Evals API, and samples of its older `evals` framework.

An item's `answer` is the reference. With several `ideal` answers, the agent's must equal one.
"""

from collections.abc import Mapping

from agent_evals.core.values import compact
from agent_evals.datasets.fields import has_input_or_recording
from agent_evals.datasets.importers.common import (
    chat_input,
    has_field,
    literal,
    mapping,
    merged,
    without,
)
from agent_evals.datasets.keys import Fields

_RECORDED = {"output_text": "output", "output_tools": "tool_calls"}


def translate(row: Fields) -> Fields:
    if isinstance(row.get("item"), Mapping) and not has_input_or_recording(row):
        row = _unwrapped(row)
    return _with_ideal(row) if "ideal" in row else row


def _unwrapped(row: Fields) -> Fields:
    item, sample = mapping(row["item"], "item"), mapping(row.get("sample"), "sample")
    # What a model said stands in `sample`, so the item's `answer` is the right one.
    if "answer" in item and "ideal" not in item and not has_field(item, "expected", "output"):
        item["expected.output"] = item.pop("answer")
    if isinstance(item.get("input"), list):
        item["input"] = chat_input(item["input"])
    recorded = {_RECORDED.get(key, f"metadata.sample.{key}"): v for key, v in sample.items()}
    return merged(merged(without(row, "item", "sample"), item), recorded)


def _with_ideal(row: Fields) -> Fields:
    ideal, row = row["ideal"], without(row, "ideal")
    if isinstance(row.get("input"), list):
        row["input"] = chat_input(row["input"])
    if isinstance(ideal, list) and len(ideal) != 1:
        answers = [compact(answer).strip() for answer in ideal]
        return merged(row, {"expected.rules": [f"output.trim() in {literal(answers)}"]})
    return merged(row, {"expected.output": ideal[0] if isinstance(ideal, list) else ideal})
