"""Map a key or a column header to the field of a case that it stands for."""

import re
from collections.abc import Iterable
from functools import lru_cache

from agent_evals.core.case import EVERYDAY_NAMES, Case, Expected
from agent_evals.core.errors import closest

Field = tuple[str, ...]  # such as ("input",), ("expected", "output") or ("metadata", "owner")

_OTHER_NAMES = {
    "input": "user_input question user_message query prompt",
    "output": "response answer actual_output",
    "contexts": "retrieved_contexts retrieval_context",
    "tool_calls": "tools_called",
    "tools": "tool_definitions",
    "id": "case_id test_id",
    "tags": "tag",
    "notes": "note comments",
    "last_updated": "updated_at",
    "metadata": "additional_metadata",
    "expected.output": "reference ground_truth ground_truths golden_answer reference_solution "
    "reference_answer expected_answer expected_response expected_result",
    "expected.behavior": "behaviour expected_behaviour expected_outcome",
    "expected.contexts": "reference_contexts expected_context",
    "expected.tool_calls": "expected_tools expected_tool expected_tool_use reference_tool_calls",
    "expected.schema": "required_schema",
    "expected.rules": "business_rules",
    "expected.must_include": "must_contain",
    "expected.must_not_include": "must_not_contain",
}
# These often stand beside the field's main name and then mean something else.
FALLBACK_NAMES = {"query", "prompt", "reference_solution", "comments", "case_id", "test_id"}

FIELDS_BY_NAME: dict[str, Field] = {
    **{
        name: ("expected", name)
        for name in Expected.model_fields
        if name not in ("status", *EVERYDAY_NAMES)
    },
    **{
        f"expected_{name}": ("expected", name)
        for name in Expected.model_fields
        if name not in EVERYDAY_NAMES
    },
    "expected_agents": ("expected", "agents"),
    **{name: (name,) for name in Case.model_fields if name not in EVERYDAY_NAMES},
    **{
        name: tuple(field.split("."))
        for field, names in _OTHER_NAMES.items()
        for name in names.split()
    },
}
INPUT_OR_RECORDING = {
    ("input",),
    ("turns",),
    ("messages",),
    ("output",),
    ("tool_calls",),
    ("run_error",),
}


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """Convert to snake case: `Expected Output` and `expected.output` give `expected_output`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower()


@lru_cache(maxsize=4096)
def known_field(name: str) -> Field | None:
    """Return the field that a name or one of its synonyms stands for, if any."""
    plain = canonical(name)
    inner = FIELDS_BY_NAME.get(plain.removeprefix("expected_"), ("",))
    nested = {"input_user_message": ("input",), "input_context": ("context",)}.get(plain)
    return FIELDS_BY_NAME.get(plain) or (inner if inner[0] == "expected" and inner[1:] else nested)


@lru_cache(maxsize=4096)
def expectation_named(name: str) -> str | None:
    """Return the expectation that a name stands for. One word, like `schema`, is too vague."""
    field = known_field(name) or ("",)
    return field[1] if field[0] == "expected" and field[1:] and "_" in canonical(name) else None


def is_expectation(name: str) -> bool:
    """Return whether a name stands for `expected`, or for one of its fields."""
    field = known_field(name)
    return field is not None and field[0] == "expected"


def has_input_or_recording(names: Iterable[str]) -> bool:
    """Return whether one of these keys holds an input or a recording."""
    return not INPUT_OR_RECORDING.isdisjoint(map(known_field, names))


@lru_cache(maxsize=4096)
def field_of(name: str) -> Field:
    """Return a name's field, which is metadata if it is unknown. Raises ValueError for a typo."""
    if name.lower().startswith("metadata."):
        return ("metadata", name.partition(".")[2])
    if field := known_field(name):
        return field
    if guess := suggest_field(name):
        raise ValueError(
            f"unknown field {name!r}; did you mean {guess!r}? "
            f"To keep it as it is, name it 'metadata.{name}'"
        )
    return ("metadata", name)


@lru_cache(maxsize=4096)
def suggest_field(name: str) -> str | None:
    """Return the known name that this one may be a typo of."""
    plain = canonical(name)
    if plain.removeprefix("expected_") in EVERYDAY_NAMES:  # rows.py tells by the value
        return None
    if plain.startswith("must_") or name.lower().startswith("expected."):
        return closest(
            plain, (n for n, f in FIELDS_BY_NAME.items() if f[0] == "expected"), cutoff=0
        )
    # A shared `expected_` says nothing: `expected_intent` is no typo of `expected_context`.
    prefix = "expected_" if plain.startswith("expected_") else ""
    word = plain.removeprefix(prefix)
    names = [n.removeprefix(prefix) for n in FIELDS_BY_NAME if n.startswith(prefix)]
    names += [n for n, field in FIELDS_BY_NAME.items() if prefix and field[0] == "expected"]
    alike = [n for n in names if abs(len(n) - len(word)) <= 2 and len(n) > 2]
    shuffled = next((n for n in alike if sorted(n) == sorted(word)), None)
    guess = shuffled or closest(word, alike, cutoff=0.82)
    return guess and prefix + guess


def expectation_of(name: str) -> str:
    """Return the usual name of a key inside `expected`. An unknown one stays as it is."""
    field = known_field(f"expected_{name}")
    return field[1] if field and field[1:] else name


def split_of(name: str) -> str:
    return {"val": "validation", "dev": "validation"}.get(name.lower(), name.lower())
