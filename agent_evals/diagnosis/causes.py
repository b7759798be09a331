"""Group the findings of failed trials into causes."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from agent_evals.core.values import count
from agent_evals.diagnosis.findings import Cause, Finding

MAX_DETAILS = 3  # the most that a title lists

# A search that found nothing leaves no passage to say which node made it.
_UNPLACED_SEARCH = ("retrieval", "wrong_passages", None, None, None, False)


def group(findings: Iterable[Finding]) -> list[Cause]:
    """Return the causes, largest first. A case counts once, under its most common cause."""
    of_case: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        of_case[finding.case_id].append(finding)
    groups: dict[object, list[Finding]] = defaultdict(list)
    for trials in of_case.values():
        typical = trials[0] if len(trials) == 1 else _typical(trials)
        groups[typical.suspects[0].key].append(typical)
    searches = [key for key in groups if groups[key][0].suspects[0].kind == "retrieval"]
    if len(searches) == 2 and _UNPLACED_SEARCH in searches:
        searches.remove(_UNPLACED_SEARCH)
        groups[searches[0]] += groups.pop(_UNPLACED_SEARCH)
    causes = map(_cause, groups.values())
    return sorted(causes, key=lambda c: (-len(c.cases), c.kind == "unknown", c.title))


def _typical(trials: list[Finding]) -> Finding:
    votes = Counter(finding.suspects[0].key for finding in trials)
    return max(
        trials,
        key=lambda f: (f.proved, f.suspects[0].kind != "unknown", votes[f.suspects[0].key]),
    )


def _cause(findings: list[Finding]) -> Cause:
    details = Counter(finding.suspects[0].detail for finding in findings)

    def clearest_first(finding: Finding) -> tuple[object, ...]:
        first = finding.suspects[0]
        return not finding.proved, -details[first.detail], first.detail, first.step or 0

    place = findings[0].suspects[0]
    findings = sorted(findings, key=clearest_first)
    clearest = findings[0].suspects[0]
    is_one_fact = all(finding.suspects[0].fact == clearest.fact for finding in findings)
    return Cause(
        title=clearest.fact if is_one_fact else f"{clearest.pattern} {_listed(details)}".strip(),
        kind=clearest.kind,
        agent=place.agent,
        node=place.node,
        tool=place.tool,
        cases=[finding.case_id for finding in findings],
        proved=sum(finding.proved for finding in findings),
        example=clearest.fact,
        advice=clearest.advice,
        opinion=clearest.opinion,
        findings=findings,
    )


def _listed(details: Counter[str]) -> str:
    if len(details) == 1:
        return next(iter(details))
    named = [(text, times) for text, times in details.most_common() if text]
    (first, most), *others = named[:MAX_DETAILS]
    parts = [f"{first} ({count(most, 'case')})", *(f"{text} ({n})" for text, n in others)]
    if rest := details.total() - most - sum(n for _, n in others):
        parts.append(f"otherwise ({rest})")
    return f"{', '.join(parts[:-1])} or {parts[-1]}"
