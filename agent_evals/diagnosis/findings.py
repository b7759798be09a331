"""What a diagnosis finds: suspect steps for each failed trial, and causes for the whole run."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_evals.core.score import CaseVerdict
from agent_evals.core.trace import Edit, ShownReply
from agent_evals.core.values import count

Kind = Literal["decision", "tool", "retrieval", "answer", "crash", "user", "unknown"]
Role = Literal["changed", "control", "search"]


class Replacement(BaseModel):
    """What a passing trial or the case's expectation has in place of a step. One field is set.

    Attributes:
        reply: The model's whole reply, with the calls of that step that were right.
        result: The tool's result.
        passages: The passages of the turn.
    """

    reply: ShownReply | None = None
    result: str | None = None
    passages: list[str] | None = None


class Suspect(BaseModel):
    """A step of a failed trial that may have made it fail.

    Attributes:
        kind: What went wrong: "decision", "tool", "retrieval", "answer", "crash", "user" or
            "unknown".
        mistake: The sort of mistake within that kind, such as "wrong_argument" or "missing_call".
        fact: What happened in this trial, as a sentence with its values.
        pattern: The start of that sentence without its values, which a cause's trials share.
        detail: The rest of the sentence, in which those trials may differ.
        advice: What to change.
        agent: The member of a team that took the step, or None in the top graph.
        node: The graph node that took it. For a decision, that is the model's node.
        tool: The tool that was called, or that should have been.
        turn: The turn, counted from 0.
        step: The step, as `trace.messages` and `trace.tool_calls` number them.
        call: The index in `trace.tool_calls` of the call that it is about.
        target: The file, argument or value that was wrong, if it was not the reply itself.
        replacement: What should have been there, if that is known.
        opinion: Whether a judge named the step, and not the evidence.
    """

    kind: Kind
    mistake: str
    fact: str
    pattern: str
    detail: str = ""
    advice: str = ""
    agent: str | None = None
    node: str | None = None
    tool: str | None = None
    turn: int | None = None
    step: int | None = None
    call: int | None = None
    target: str | None = None
    replacement: Replacement | None = None
    opinion: bool = False

    @property
    def key(self) -> tuple[Any, ...]:
        """What the failures of one cause have in common."""
        return self.kind, self.mistake, self.agent, self.node, self.tool, self.opinion


class ForkedTrial(BaseModel):
    """One fork that was run for a failed trial.

    Attributes:
        trial: Its number among the trials of the same case, in the run at `Diagnosis.forks`.
        role: "changed" or "control" for the failed trial with one step changed or left as it was.
            "search" for a fork that looked for the step, which may follow a passing trial.
        edit: Where it went live, and what it changed there.
        verdict: "pass", "fail" or "unscored".
    """

    trial: int
    role: Role
    edit: Edit
    verdict: CaseVerdict


class Finding(BaseModel):
    """The diagnosis of one failed trial.

    Attributes:
        case_id: The id of the case.
        trial: Which repeat of the case it is, counted from 0.
        suspects: The steps that may have made it fail, the likeliest first. There is at least one.
        proved: Whether a rerun passed when only the first suspect was changed.
        unproved: Why a rerun did not prove a step. None if one did, or none was tried.
        overruled: The record's first suspect, if a rerun proved another step.
        forks: The forks that were run for it.
    """

    case_id: str
    trial: int = 0
    suspects: list[Suspect] = Field(min_length=1)
    proved: bool = False
    unproved: str | None = None
    overruled: Suspect | None = None
    forks: list[ForkedTrial] = []


class Cause(BaseModel):
    """Failed cases that have the same sort of mistake at the same agent, node and tool.

    Attributes:
        title: The mistake, as a sentence.
        kind: What went wrong first: "decision", "tool", "retrieval", "answer", "crash", "user" or
            "unknown".
        agent: The member of a team that made the mistake, or None in the top graph.
        node: The graph node that made it.
        tool: The tool that was called, or that should have been.
        cases: The ids of the cases, the clearest first.
        proved: How many of them a rerun turned into a pass by changing that step alone.
        example: What happened in the clearest case, with its values.
        advice: What to change.
        new: Whether the baseline did not have this cause. None if that is not known.
        opinion: Whether a judge named the step, and not the evidence.
        findings: The diagnosis of one failed trial of each case, in the order of `cases`.
    """

    title: str
    kind: Kind
    agent: str | None = None
    node: str | None = None
    tool: str | None = None
    cases: list[str]
    proved: int = 0
    example: str = ""
    advice: str = ""
    new: bool | None = None
    opinion: bool = False
    findings: list[Finding] = Field(repr=False)


class Diagnosis(BaseModel):
    """Why the cases of a run failed, as `diagnose` returns it.

    Attributes:
        causes: The causes, the largest first. Each failed case is in exactly one.
        forks: The folder of the run that holds the forks of a rerun, if there were any.
        warnings: What could not be done, such as a question that the judge did not answer.
    """

    causes: list[Cause]
    forks: str | None = None
    warnings: list[str] = []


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
