"""Divide cases into the train, validation and test splits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from agent_evals.core.case import Case, derived_from
from agent_evals.core.errors import UsageError
from agent_evals.core.values import digest
from agent_evals.datasets.checks import input_key
from agent_evals.lessons.lesson import Lesson, source_ids

FEWEST_TO_SPLIT = 12


@dataclass(frozen=True)
class Splits:
    train: list[Case]
    validation: list[Case]
    test: list[Case]


def kind_of(case: Case) -> str:
    """Return what a case is about, judging by its expectations."""
    expected = case.expected
    tools = sorted(
        {*(call.name for call in expected.tool_calls or ()), *(expected.required_tools or ())}
    )
    return (
        " ".join(tools) or case.category or expected.output or " ".join(expected.must_include or ())
    )


def interleaved(cases: Sequence[Case]) -> list[Case]:
    """Order the cases so that every prefix holds each kind in proportion."""
    groups: dict[str, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=input_key):
        groups[kind_of(case)].append(case)
    places = {
        case.id: ((place + _fraction(kind)) / len(group), kind)
        for kind, group in groups.items()
        for place, case in enumerate(group)
    }
    return sorted(cases, key=lambda case: places[case.id])


def _fraction(kind: str) -> float:
    """Return a stable offset from 0 to 1, so that small kinds do not all round one way."""
    return int(digest(kind)[:8], 16) / 16**8


def _family_keys(cases: Sequence[Case]) -> list[str]:
    """Return each case's input key. A derived case gets its source's key, and so the same split."""
    own = {case.id: input_key(case) for case in cases}
    sources = (derived_from(case) for case in cases)
    return [own.get(s[0], s[0]) if s else input_key(c) for c, s in zip(cases, sources, strict=True)]


def split(cases: Sequence[Case], lessons: Sequence[Lesson] = ()) -> Splits:
    """Assign cases with no split by kind, half of them to train. No input is in two splits."""
    keys = _family_keys(cases)
    where: dict[str, str] = {}
    for key, case in zip(keys, cases, strict=True):
        if case.split and where.setdefault(key, case.split) != case.split:
            raise UsageError(f"{case.origin}: its input is in two splits; see `dataset check`")
    kinds = {k: kind_of(c) for k, c in zip(keys, cases, strict=True) if derived_from(c)}
    kinds |= {k: kind_of(c) for k, c in zip(keys, cases, strict=True) if not derived_from(c)}
    named = set(where.values())
    missing = [name for name in ("validation", "test") if name not in named]
    rest = [key for key in kinds if key not in where]
    slots = ["train", "train", "validation", "test"]
    if len(rest) < FEWEST_TO_SPLIT and missing:
        slots = ["train"]
    elif "test" in named and missing:
        slots = ["train", "train", "validation"]
    where |= _assign(rest, kinds, slots)
    train = [key for key, name in where.items() if name == "train"]
    if "validation" not in where.values() and len(train) >= FEWEST_TO_SPLIT:
        where |= _assign(train, kinds, ["train", "train", "validation"])
    where |= dict.fromkeys(taught_inputs(cases, lessons), "train")
    parts = [
        [case for key, case in zip(keys, cases, strict=True) if where[key] == name]
        for name in ("train", "validation", "test")
    ]
    if not (parts[0] or parts[1]):
        raise UsageError("there is no case to learn from: give some the split `train`, or none")
    return Splits(parts[0], parts[1] or parts[0], parts[2])


def taught_inputs(cases: Sequence[Case], lessons: Sequence[Lesson]) -> set[str]:
    """Return the inputs that lessons were learned from, which can no longer test them."""
    ids = source_ids(lessons, (case.id for case in cases))
    keys = {input_key(lesson.example) for lesson in lessons if lesson.example}
    families = list(zip(cases, _family_keys(cases), strict=True)) if lessons else []
    taught = {family for case, family in families if case.id in ids or input_key(case) in keys}
    known = [case for case, family in families if family in taught]
    for case in known:
        if case.split in ("validation", "test"):
            raise UsageError(
                f"{case.origin} is in the {case.split} split, but a lesson was learned from it; "
                "move it to `train`, or remove the lesson"
            )
    return taught.union(map(input_key, known))


def _assign(keys: list[str], kinds: dict[str, str], slots: list[str]) -> dict[str, str]:
    """Divide each kind among the splits in hash order, so that a new case moves few others."""
    sizes = Counter(kinds[key] for key in keys)
    groups: dict[str, list[str]] = defaultdict(list)
    for key in sorted(keys):
        groups[kinds[key] if sizes[kinds[key]] > 1 else ""].append(key)
    dealt = {}
    for kind, group in groups.items():
        rounding = _fraction(kind)
        for place, key in enumerate(group):
            dealt[key] = slots[int((place + rounding) / len(group) * len(slots))]
    is_lopsided = len(groups) > 1 and set(dealt.values()) != set(slots)
    return _assign(keys, dict.fromkeys(keys, ""), slots) if is_lopsided else dealt
