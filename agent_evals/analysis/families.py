"""A case and those derived from it are a family. How much worse do the derived ones do?"""

from collections import defaultdict
from statistics import fmean

from pydantic import BaseModel

from agent_evals.analysis.statistics import paired_test
from agent_evals.analysis.tally import PASS_RATE, Tally


class Variation(BaseModel):
    """One kind of derived case, paired with the sources. `low` and `high` bound the `drop`."""

    cases: int
    source_pass_rate: float
    pass_rate: float
    drop: float
    low: float | None
    high: float | None

    def __str__(self) -> str:
        rates = f"{self.source_pass_rate:.0%} to {self.pass_rate:.0%} on {self.cases:,}"
        bounds = (
            "" if self.low is None else f" ({100 * self.low:.0f} to {100 * (self.high or 0):.0f})"
        )
        return f"{rates}, a drop of {100 * self.drop:.0f} points{bounds}"


def variations(tally: Tally) -> dict[str, Variation]:
    """As in the pass rate, a trial with no verdict is no pass."""
    derived = {i: case.source for i, case in tally.cases.items() if case.source}
    series = tally.series(PASS_RATE) if derived else {}
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for case_id, (source, kind) in derived.items():
        if source in series:
            before, after = (fmean(value or 0 for value in series[i]) for i in (source, case_id))
            pairs[kind].append((before, after))
    return {kind: _variation(found) for kind, found in sorted(pairs.items())}


def _variation(pairs: list[tuple[float, float]]) -> Variation:
    sources, derived = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    test = paired_test(derived, sources)
    return Variation(
        cases=len(pairs),
        source_pass_rate=fmean(sources),
        pass_rate=fmean(derived),
        drop=test.difference,
        low=test.low,
        high=test.high,
    )
