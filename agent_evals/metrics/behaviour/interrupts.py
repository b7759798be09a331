"""Whether the agent paused for a person where it should."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.gaps import PAUSES_UNSEEN
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import count, quote
from agent_evals.metrics.base import Share, joined
from agent_evals.metrics.comparing.matching import ABSENT, Comparer


class Interrupts(Share):
    """Whether the graph made the pauses in `expected.interrupts`, in order, and no others.

    Attributes:
        threshold: The lowest value that passes. With None, the metric gives no verdict.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    reads = ("interrupts",)
    rests_on = ("pauses",)

    def score(self, sample: Sample) -> Score:
        expected, trace = sample.case.expected.interrupts, sample.trace
        if expected is None:
            return Score.skipped("the case has no expected.interrupts")
        if not _shows_pauses(sample.case, trace):
            return Score.error(PAUSES_UNSEEN)
        if misses := list(_misses(expected, trace)):
            return Score(value=0, reason=joined(miss.text for miss in misses), evidence=misses)
        return Score(value=1, reason=f"it made {count(len(expected), 'pause')}, as expected")


def _shows_pauses(case: Case, trace: Trace) -> bool:
    # A run of the first release has no list of pauses, though it may have made some.
    is_whole_run = trace.latency is not None  # and not one of its turns
    paused = trace.status == "interrupted" or (
        is_whole_run and len(case.resume) > trace.unused_answers
    )
    return bool(trace.interrupts or (trace.nodes and not paused))


def _misses(expected: list[Any], trace: Trace) -> Iterator[Evidence]:
    pairs = zip_longest(expected, trace.interrupts, fillvalue=ABSENT)
    for number, (wanted, pause) in enumerate(pairs, 1):
        if pause is ABSENT:
            text = f"pause {number} was not made, expected {quote(wanted)}"
            yield Evidence(text=text, expected=wanted)
        elif wanted is ABSENT:
            text = f"pause {number} was not expected, got {quote(pause.value)}"
            yield Evidence(text=text, got=pause.value, turn=pause.turn)
        else:
            for found in Comparer(parts=True).differences(
                {"value": wanted}, {"value": pause.value}
            ):
                yield Evidence(text=f"pause {number}: {found}", turn=pause.turn, **found.facts())
