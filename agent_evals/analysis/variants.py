"""Compare an experiment's variants: a table, the winner if any, and the cheapest good one."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean

from pydantic import BaseModel

from agent_evals.analysis.comparison import Comparison, compare_tallies, pair, shared_cases
from agent_evals.analysis.gates import DEFAULT_DROP, RunVerdict
from agent_evals.analysis.statistics import interval, paired_test
from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import PASS_RATE, Tally, Values, measured
from agent_evals.analysis.trials import AMOUNTS, spent
from agent_evals.core.metric import ROUNDING
from agent_evals.core.score import Result

_WORST_FIRST = ("fail", "inconclusive", "pass")
_CHEAP_BY = {"cost": "costs the least", "tokens": "uses the fewest tokens"}


class Figure(BaseModel):
    """A mean, and its paired difference from the first variant, each with a 95% interval.

    With the `note` "partly measured", it leaves out the trials whose amount is not known.
    """

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    note: str = ""


class ExperimentSummary(BaseModel):
    """`table` is by measure, then by variant. `comparisons` are with the first variant."""

    verdict: RunVerdict
    verdicts: dict[str, RunVerdict]
    winner: str | None
    cheapest: str | None
    ship: str | None = None  # the recommended variant, among those that pass their gates
    conclusions: list[str]
    table: dict[str, dict[str, Figure]]
    comparisons: dict[str, Comparison]
    warnings: list[str]


@dataclass(frozen=True)
class Variant:
    summary: Summary
    tally: Tally
    amounts: dict[str, dict[str, Values]]  # by amount, then by case
    started_first: Collection[str] = ()  # the cases whose latency includes starting up


def amounts_of(results: Iterable[Result]) -> dict[str, dict[str, Values]]:
    found: dict[str, dict[str, Values]] = {name: defaultdict(list) for name in AMOUNTS}
    for result in results:
        for name, amount in spent(result).items():
            found[name][result.case_id].append(amount)
    return found


def summarise_variants(variants: Mapping[str, Variant], unrun: list[str]) -> ExperimentSummary:
    """Compare the variants. `unrun` names those that have no run yet."""
    first, *rest = variants
    tallies = {name: each.tally for name, each in variants.items()}
    pairs = {
        (a, b): compare_tallies(tallies[a], tallies[b], len(rest))
        for a, b in permutations(variants, 2)
    }
    against_first = {name: pairs[first, name] for name in rest}
    verdicts: dict[str, RunVerdict] = {
        name: each.summary.verdict for name, each in variants.items()
    }
    verdicts |= dict.fromkeys(unrun, "inconclusive")
    warnings = [f"{name}: {text}" for name in rest for text in against_first[name].warnings]
    winner = cheapest = ship = None
    if unrun or any(each.summary.missing for each in variants.values()):
        conclusions = ["No winner: the experiment is unfinished."]
    elif warnings:
        conclusions = ["No winner: the variants were not measured alike."]
    else:
        winner = next((b for b in variants if _beats_all(b, variants, pairs)), None)
        cheapest, on_price = _cheapest(variants, pairs)
        ship, advice = _to_ship(variants, pairs, winner)
        if winner:
            conclusions = [f"{winner} is the winner.", advice, on_price]
        elif ship:
            conclusions = [advice]
        else:
            conclusions = ["No winner: none is better than all others.", advice, on_price]
    return ExperimentSummary(
        verdict=min(verdicts.values(), key=_WORST_FIRST.index),
        verdicts=verdicts,
        winner=winner,
        cheapest=cheapest,
        ship=ship,
        conclusions=conclusions,
        table=_scores(variants, against_first) | _amounts(variants),
        comparisons=against_first,
        warnings=warnings,
    )


def _verdict_rank(variant: Variant) -> int:
    return _WORST_FIRST.index(variant.summary.verdict)


def _beats_all(
    name: str, variants: Mapping[str, Variant], pairs: Mapping[tuple[str, str], Comparison]
) -> bool:
    """Return whether a variant beats every other, without a worse verdict or lower pass rate."""
    own = variants[name]

    def beats(rival: str) -> bool:
        passes = pair(variants[rival].tally, own.tally, PASS_RATE).test_with_missing_as(None, 0)
        holds_up = passes is not None and passes.difference >= -DEFAULT_DROP
        return (
            pairs[rival, name].winner == "b"
            and holds_up
            and _verdict_rank(own) >= _verdict_rank(variants[rival])
        )

    return all(beats(rival) for rival in variants if rival != name)


def _is_no_worse(first: Tally, other: Tally) -> bool:
    """Return whether no share can have dropped too far, even with missing values at their worst."""
    for name in filter(first.is_share, [PASS_RATE, *first.metrics]):
        paired = pair(first, other, name)
        if name != PASS_RATE and not any(map(measured, paired.before)):
            continue
        test = paired.test_with_missing_as(None, paired.worst)
        if not test or test.low is None or test.high is None:
            return False
        # Equal results have no spread, yet a few cases cannot rule out a drop in others.
        by_size = test.difference * paired.sign - 2 / (len(paired.before) + 2)
        if min(test.low * paired.sign, test.high * paired.sign, by_size) < -DEFAULT_DROP - ROUNDING:
            return False
    return True


def _cheapest(
    variants: Mapping[str, Variant], pairs: Mapping[tuple[str, str], Comparison]
) -> tuple[str | None, str]:
    first = next(iter(variants))
    known = (n for n in _CHEAP_BY if _is_known(n, variants.values()))
    if not (amount := next(known, None)):
        return None, "The cheapest is not known, as not every trial reported its tokens."
    beaten = {a for (a, _), found in pairs.items() if _is_clearly_better(found, variants[a].tally)}
    good = [
        name
        for name, each in variants.items()
        if name not in beaten and _verdict_rank(each) >= _verdict_rank(variants[first])
        if name == first or _is_no_worse(variants[first].tally, each.tally)
    ]
    if not good:
        return None, f"No variant is shown to be no worse than {first}, and beaten by none."
    best = min(good, key=lambda name: fmean(_means(variants[name].amounts[amount]).values()))
    if best == first:
        return first, f"No variant that is cheaper than {first} is shown to be no worse."
    return best, f"{best} {_CHEAP_BY[amount]} of those that are shown to be no worse than {first}."


def _to_ship(
    variants: Mapping[str, Variant], pairs: Mapping[tuple[str, str], Comparison], winner: str | None
) -> tuple[str | None, str]:
    """Of the variants that pass, return the winner or else the cheapest unbeaten one, and why."""
    passing = {name: each for name, each in variants.items() if each.summary.verdict == "pass"}
    if not passing:
        return None, "None can be shipped, as none passes its gates."
    unbeaten = [
        name
        for name, each in passing.items()
        if not any(_is_clearly_better(pairs[name, b], each.tally) for b in passing if b != name)
    ]
    if winner in passing:
        unbeaten = [name for name in passing if name == winner]
    if not unbeaten:
        return None, "Each variant that passes is worse than another in some measure."
    amount = next((n for n in _CHEAP_BY if _is_known(n, passing.values())), None)
    prices = {n: fmean(_means(passing[n].amounts[amount]).values()) for n in passing if amount}

    def price(name: str) -> str:
        value = prices[name]
        return f"${value:,.{decimals(value)}f}" if amount == "cost" else f"{value:,.0f} tokens"

    best, *rivals = sorted(unbeaten, key=lambda name: prices.get(name, 0))
    lead = f"Ship {best}, at {price(best)} a trial" if prices else f"Ship {best}"
    if not rivals:
        why = "the only variant that passes" if len(passing) == 1 else "the best of those that pass"
        return best, f"{lead}: it is {why}."
    if not prices or prices[best] == prices[rivals[0]]:
        tied = [name for name in rivals if prices.get(name) == prices.get(best)]
        return best, f"{lead}, or {' or '.join(tied)}: they pass, and none is shown to be better."
    others = ", ".join(f"{name} takes {price(name)}" for name in rivals)
    beaten = " and ".join(name for name in passing if prices[name] < prices[best])
    but = f" apart from {beaten}, which scored worse" if beaten else ""
    advice = f"{lead}: it passes, and {_CHEAP_BY[amount or '']} ({others}){but}."
    if unsure := [n for n in rivals if not _is_no_worse(passing[n].tally, passing[best].tally)]:
        advice += f" These cases do not rule out that it is worse than {' or '.join(unsure)}."
    return best, advice


def decimals(value: float) -> int:
    """Return enough decimal places to tell fractions of a cent apart."""
    if value >= 100:
        return 0
    return max(2, 1 - math.floor(math.log10(value))) if value else 2


def _is_known(amount: str, variants: Collection[Variant]) -> bool:
    """Return whether every trial has this amount, leaving out cases that no variant spent on."""
    spending = {case_id for each in variants for case_id in _means(each.amounts[amount])}
    values = (each.amounts[amount][case_id] for each in variants for case_id in spending)
    return bool(spending) and not any(None in trials for trials in values)


def _is_clearly_better(found: Comparison, tally: Tally) -> bool:
    differences = found._differences()
    return any(d.winner == "b" and tally.is_share(name) for name, d in differences.items())


def _means(series: Mapping[str, Values]) -> dict[str, float]:
    return {i: fmean(known) for i, values in series.items() if (known := measured(values))}


def _scores(
    variants: Mapping[str, Variant], against_first: Mapping[str, Comparison]
) -> dict[str, dict[str, Figure]]:
    table: dict[str, dict[str, Figure]] = defaultdict(dict)
    for name, each in variants.items():
        run = each.summary
        table[PASS_RATE][name] = Figure(
            mean=run.pass_rate, low=run.pass_rate_low, high=run.pass_rate_high
        )
        for metric, m in run.metrics.items():
            table[metric][name] = Figure(mean=m.mean, low=m.low, high=m.high)
    for name, found in against_first.items():
        for measure, d in found._differences().items():
            figure = table[measure].setdefault(name, Figure())
            figure.difference, figure.note = d.difference, d.in_a_word()
            figure.difference_low, figure.difference_high = d.low, d.high
    return table


def _amounts(variants: Mapping[str, Variant]) -> dict[str, dict[str, Figure]]:
    """Return the table's rows for the amounts that the suite does not have as metrics."""
    first = next(iter(variants.values()))
    return {
        amount: {name: _amount(amount, each, first) for name, each in variants.items()}
        for amount in AMOUNTS
        if amount not in first.summary.metrics
    }


def _amount(amount: str, variant: Variant, first: Variant) -> Figure:
    own, theirs = _means(variant.amounts[amount]), _means(first.amounts[amount])
    if not own:
        return Figure(note="not measured")
    low, high = interval([[mean] for mean in own.values()], (0, None)) or (None, None)
    figure = Figure(mean=fmean(own.values()), low=low, high=high)
    if any(None in values for values in variant.amounts[amount].values()):
        figure.note = "partly measured"
    ids = [i for i in shared_cases(first.tally, variant.tally) if i in own and i in theirs]
    if amount == "latency":
        ids = [i for i in ids if i not in first.started_first]
        if not ids and variant is not first:
            figure.note = figure.note or "too few cases to compare"
    if ids and variant is not first:
        test = paired_test([theirs[i] for i in ids], [own[i] for i in ids])
        figure.difference = test.difference
        figure.difference_low, figure.difference_high = test.low, test.high
    return figure
