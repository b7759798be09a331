"""Import the case files of other evaluation tools.

Each module's `translate` puts that tool's rows into names that we know, and gives any other row
back as it is. It raises ValueError, naming the part that has no equivalent.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from agent_evals.datasets.fields import canonical, known_field
from agent_evals.datasets.importers import adk, deepeval, langsmith, openai_evals, promptfoo, ragas
from agent_evals.datasets.keys import Fields

_COLUMN = re.compile(r"(reference_)?(in|out)puts?([._ ].+)?", re.IGNORECASE)
# The fields in which a tool keeps its own records, by the keys that only its files have.
_BOOKKEEPING = {
    # LangSmith
    "inputs dataset_id": "dataset_id source_run_id example_id input_tokens output_tokens tokens "
    "total_tokens total_cost latency execution_time session_name repetition",
    # Google ADK
    "eval_id data": "session_input initial_session creation_timestamp",
    # deepeval
    "actual_output source_file expected_outcome custom_column_key_values": "name source_file "
    "scenario user_description token_cost completion_time input_token_count output_token_count "
    "custom_column_key_values multimodal",
    # ragas
    "user_input eval_sample evolution_type ground_truth_context": "synthesizer_name persona_name "
    "query_style query_length evolution_type question_type episode_done "
    "retrieved_context_ids reference_context_ids " + " ".join(ragas.FOR_ITS_METRICS),
}
_TOP_LEVEL_KEYS = {"prompts", "providers", "defaultTest", "eval_cases", "evalCases"}


def translate(row: Fields, *, input_is_named: bool = False) -> Fields:
    row = langsmith.translate(openai_evals.translate(row), input_is_named=input_is_named)
    for tool in (adk, promptfoo, deepeval, ragas):
        row = tool.translate(row)
    return row


def is_bookkeeping(name: str, row: Fields) -> bool:
    """Return whether the tool that wrote this row uses the key for data that needs no check."""
    is_langsmith_run = "run_type" in row and any(str(key).startswith("inputs") for key in row)
    if is_langsmith_run or name == "Unnamed: 0":  # pandas' index
        return True
    return any(
        canonical(name) in names.split() and not set(marks.split()).isdisjoint(map(canonical, row))
        for marks, names in _BOOKKEEPING.items()
    )


def path_of(name: str, row: Fields) -> str:
    """Return the path that a key of the translated row had in the original."""
    return f"item.{name}" if name not in row and "item" in row else name


def is_whole_file(data: Any) -> bool:
    """Return whether a document has the top-level keys of promptfoo or ADK."""
    return isinstance(data, Mapping) and not _TOP_LEVEL_KEYS.isdisjoint(data)


def whole_file(data: Any, name: str) -> Any:
    """Return a JSON or YAML document with its file-wide settings copied into each row."""
    return promptfoo.whole_file(adk.whole_file(data, name))


def is_header(names: Sequence[str]) -> bool:
    """Return whether these columns are the header of another tool's table."""
    return (
        any(map(promptfoo.is_check, names))
        or langsmith.is_header(names)
        or {"scenario", "expected_outcome"} <= set(names)
    )


def is_column(name: str, headers: Sequence[str]) -> bool:
    """Return whether an importer reads this column, even if it looks like a typo of ours."""
    if any(map(promptfoo.is_check, headers)):
        return name.startswith("__") or not known_field(name)
    return bool(_COLUMN.fullmatch(name)) and not known_field(name)
