"""The trials of a run, and what one pass over them tells."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pydantic_core import PydanticSerializationError

from agent_evals.core.case import Case
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.datasets.dataset import numbered_trials


@dataclass(frozen=True, slots=True)
class Trial:
    index: int
    case: Case
    number: int
    trace: Trace | None = None  # None: the agent has yet to run, or the recording to be read
    before_masking: Mapping[str, bool | None] | None = None  # see `score_trace`


@dataclass(frozen=True)
class LazyTrials:
    """Trials that are made anew for each pass, in place of being kept."""

    make: Callable[[], Iterator[Trial]]

    def __iter__(self) -> Iterator[Trial]:
        return self.make()


def trials_of(cases: Iterable[Case], repeats: int) -> Iterator[Trial]:
    for place, (case, number) in enumerate(numbered_trials(cases)):
        for repeat in range(repeats):
            yield Trial(place * repeats + repeat, case, number * repeats + repeat)


def cases_of(trials: Iterable[Trial]) -> Iterator[Case]:
    last = None
    for trial in trials:
        if trial.case is not last:
            yield (last := trial.case)


@dataclass
class TrialCounts:
    planned: Counter[str] = field(default_factory=Counter)
    expectations: set[str] = field(default_factory=set)
    content: int = 0  # a hash of all cases, in any order

    @classmethod
    def of(cls, trials: Iterable[Trial], *checks: Callable[[Case], None]) -> "TrialCounts":
        counts, last = cls(), None
        for trial in trials:
            counts.planned[trial.case.id] += 1
            if trial.case is not last:
                last = trial.case
                for check in checks:
                    check(last)
                counts.expectations |= last.expectations()
                counts.content += int.from_bytes(hashlib.sha256(_written(last)).digest()[:8])
        return counts


def _written(case: Case) -> bytes:
    try:
        return case.__pydantic_serializer__.to_json(case, exclude_none=True)
    except PydanticSerializationError:  # it holds an object of the user's
        return digest(case.model_dump(exclude_none=True)).encode()
