"""What a diagnosis finds: suspect steps for each failed trial, and causes for the whole run."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_evals.core.score import CaseVerdict
from agent_evals.core.trace import Edit, ShownReply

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
