"""Which cases teach, which choose, and which give the verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.datasets.upkeep import input_key

FEWEST_TO_SPLIT = 12


@dataclass(frozen=True)
class Splits:
    train: list[Case]
    validation: list[Case]
    test: list[Case]


def kind_of(case: Case) -> str:
    """What a case is about, as far as its expectations tell."""
    expected = case.expected
    tools = sorted(
        {*(call.name for call in expected.tool_calls or ()), *(expected.required_tools or ())}
    )
    return (
        " ".join(tools) or case.category or expected.output or " ".join(expected.must_include or ())
    )


def split(cases: Sequence[Case]) -> Splits:
    """Cases with no split are dealt out by kind, half to train. One input never lands in two."""
    keys = [input_key(case) for case in cases]
    where: dict[str, str] = {}
    for key, case in zip(keys, cases, strict=True):
        if case.split and where.setdefault(key, case.split) != case.split:
            raise UsageError(f"{case.origin}: its input is in two splits; see `dataset check`")
    kinds = {key: kind_of(case) for key, case in zip(keys, cases, strict=True)}
    named = set(where.values())
    missing = [name for name in ("validation", "test") if name not in named]
    rest = [key for key in kinds if key not in where]
    hands = ["train", "validation", "train", "test"]
    if len(rest) < FEWEST_TO_SPLIT and missing:
        hands = ["train"]
    elif "test" in named and missing:
        hands = ["train", "validation", "train"]
    where |= _deal(rest, kinds, hands)
    train = [key for key, name in where.items() if name == "train"]
    if "validation" not in where.values() and len(train) >= FEWEST_TO_SPLIT:
        where |= _deal(train, kinds, ["train", "validation", "train"])
    parts = [
        [case for key, case in zip(keys, cases, strict=True) if where[key] == name]
        for name in ("train", "validation", "test")
    ]
    if not parts[0]:
        raise UsageError("there is no case to learn from: give some the split `train`, or none")
    return Splits(parts[0], parts[1] or parts[0], parts[2])


def _deal(keys: list[str], kinds: dict[str, str], hands: list[str]) -> dict[str, str]:
    sizes = Counter(kinds[key] for key in keys)
    ordered = sorted(keys, key=lambda key: (kinds[key] if sizes[kinds[key]] > 1 else "", key))
    return {key: hands[place % len(hands)] for place, key in enumerate(ordered)}
