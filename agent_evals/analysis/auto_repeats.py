"""`repeats: auto`: decide which results are still in doubt, and which cases to run again."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, permutations
from statistics import fmean, stdev, variance

from agent_evals.analysis.comparison import compare_tallies, incomparable, pair
from agent_evals.analysis.gates import (
    DEFAULT_DROP,
    DEFAULT_PASS_RATE,
    Gates,
    allowance,
    allowed_drops,
    regression_gate,
    under_default_pass_rate,
)
from agent_evals.analysis.statistics import paired_test
from agent_evals.analysis.tally import PASS_RATE, Tally, Values, measured
from agent_evals.core.metric import ROUNDING

CLEAR_DROP = 0.10  # a run stops early only if it rules out this drop beyond the allowed one
STANDARD_ERRORS = 2.25  # the margin for ruling out that drop, or for clearing a threshold


def cases_to_repeat(tally: Tally, undecided: Collection[str], others: Sequence[Tally]) -> list[str]:
    """Return the cases that get one more trial, if the `undecided` metrics could go either way.

    No case is picked for its own results, which would bias its mean. The cases that varied in the
    `others` runs are repeated. If any other case has varied in this run, all cases are.
    """
    most = max(tally.planned.values())
    is_unfinished = tally.done < sum(tally.planned.values())
    if not undecided or most >= (tally.max_repeats or 0) or is_unfinished:
        return []
    varied = {case_id for name in undecided for case_id in tally.varied(name)}
    noisy = {case_id for other in others for name in undecided for case_id in other.varied(name)}
    if most == 1 or varied - noisy:
        return list(tally.planned)
    return [case_id for case_id in tally.planned if case_id in noisy] if varied else []


def undecided_in_gates(gates: Gates, tally: Tally, baseline: Tally | None) -> set[str]:
    """Return the metrics on which more trials could still turn the run's verdict."""
    undecided = set()
    if gates.min_pass_rate is None and tally.broke_prohibition:
        return set()
    for name, series, bar, sign in _levels(gates, tally, baseline):
        by_case = [known for values in series.values() if (known := measured(values))]
        if not by_case:
            continue
        lead = (fmean(map(fmean, by_case)) - bar) * sign
        allows_no_miss = name == PASS_RATE and bar == 1
        margin = STANDARD_ERRORS * _standard_error(
            by_case, _minimum_error(tally, name, len(by_case))
        )
        if lead < -ROUNDING and (allows_no_miss or -lead > margin):
            return set()
        if lead < margin + ROUNDING:
            undecided.add(name)
    if baseline is None:
        return undecided
    strict = gates.model_copy(update={"significance": True})
    if regression_gate(strict, tally, baseline).verdict == "fail":
        return set()
    drops = allowed_drops(gates, baseline).items()
    return undecided | {
        name for name, drop in drops if _may_have_dropped(baseline, tally, name, drop)
    }


def undecided_among(variants: Sequence[Tally]) -> list[set[str]]:
    """Return for each variant the metrics on which it is neither clearly different nor close.

    Each variant is compared with the first. Those that could still win are also compared in pairs.
    """
    pairs, beaten = dict[tuple[int, int], list[str]](), set[int]()
    for (i, a), (j, b) in combinations(enumerate(variants), 2):
        found = compare_tallies(a, b, len(variants) - 1)
        differences = found._differences()
        shares = [name for name in differences if not incomparable(a, b, name) and a.is_share(name)]
        winners = {differences[name].winner for name in shares} - {None}
        beaten.update(j if winner == "a" else i for winner in winners)
        pairs[i, j] = [] if winners else shares
    undecided = [set[str]() for _ in variants]
    for (i, j), shares in pairs.items():
        for name in shares if i == 0 or beaten.isdisjoint((i, j)) else ():
            ways = permutations((variants[i], variants[j]))
            if any(_may_have_dropped(a, b, name, DEFAULT_DROP) for a, b in ways):
                undecided[i].add(name)
                undecided[j].add(name)
    return undecided


def _levels(
    gates: Gates, tally: Tally, baseline: Tally | None
) -> Iterator[tuple[str, dict[str, Values], float, int]]:
    """Yield (metric, values, threshold, 1 for a minimum or -1 for a maximum) for each gate."""
    if gates.min_pass_rate is None:
        yield PASS_RATE, under_default_pass_rate(tally, baseline), DEFAULT_PASS_RATE, 1
    for tag, levels in [(None, gates), *gates.tags.items()]:
        if levels.min_pass_rate is not None:
            yield PASS_RATE, tally.series(PASS_RATE, tag), levels.min_pass_rate, 1
        for bars, sign in ((levels.min_mean, 1), (levels.max_mean, -1)):
            yield from ((name, tally.series(name, tag), bar, sign) for name, bar in bars.items())


def _minimum_error(tally: Tally, name: str, cases: int) -> float:
    """Return how far one case can move a share, which is the least standard error to assume."""
    return 1 / cases if tally.is_share(name) else 0


def _standard_error(by_case: list[list[float]], least: float) -> float:
    """Return the standard error of the mean between reruns, or a bound if there are none."""
    cases = len(by_case)
    if repeated := [variance(values) / len(values) for values in by_case if len(values) > 1]:
        return math.sqrt(fmean(repeated) / cases)
    if cases < 2:
        return math.inf
    return max(stdev(values[0] for values in by_case) / math.sqrt(cases), least)


def _may_have_dropped(before: Tally, after: Tally, name: str, drop: float) -> bool:
    if incomparable(before, after, name):
        return False
    paired = pair(before, after, name)
    old, new = paired.means()
    if len(old) < 2:
        return bool(old)
    test, info = paired_test(old, new), after.info(name)
    lost = -test.difference * paired.sign
    error = max(test.spread / math.sqrt(len(old)), _minimum_error(after, name, len(old)))
    clear_drop = allowance(drop + CLEAR_DROP, old, info)
    return lost > allowance(drop, old, info) or lost + STANDARD_ERRORS * error > clear_drop
