"""Spend a budget of forks on the causes of a run, and store each fork as a trial."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice, zip_longest
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.diagnosis.findings import Cause, Finding, ForkedTrial, Suspect
from agent_evals.diagnosis.proofs import PROOF_SIZE, ForkRequest, ProofAttempt, Unproved
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.replanning import Overrides, plan_again, unmasked
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.runner.execution.code_digests import Code, tracking_code
from agent_evals.runner.execution.engine import execute
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.planning.rerunning import plan_forks, unmeasurable_in_forks
from agent_evals.runner.storage.results import with_verdict
from agent_evals.runner.storage.store import Run
from agent_evals.runtime.secrets import redacted
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.forks.fork import Fork, handoff_tools

FORKS = "forks"  # in a run's folder; it holds a run for each diagnosis with reruns
DEFAULT_ROLLOUTS = 60
CASES_PER_CAUSE = 3  # unless the user gives a budget
SAMPLE = 500  # how many trials are read to learn which tools only hand off

OnProgress = Callable[[str], object]


@dataclass
class _PendingProof:
    """An attempt under way, and the fork that it waits for."""

    finding: Finding
    steps: Generator[ForkRequest, Result, Suspect]
    request: ForkRequest | None = None

    def advance(self, fork: Result | None = None) -> None:
        try:
            self.request = self.steps.send(fork) if fork else next(self.steps)
        except StopIteration as done:
            finding, suspect, self.request = self.finding, done.value, None
            finding.overruled = None if finding.suspects[0] == suspect else finding.suspects[0]
            others = (s for s in finding.suspects if s != suspect and s.kind != "unknown")
            finding.suspects, finding.proved = [suspect, *others], True
        except Unproved as why:
            self.give_up(str(why))

    def give_up(self, why: str) -> None:
        self.finding.unproved, self.request = redacted(why), None


def prove(
    run: Run,
    causes: Sequence[Cause],
    references: References,
    run_info: RunInfo,
    overrides: Overrides,
    max_rollouts: int | None,
    on_progress: OnProgress | None,
) -> Path | None:
    """Test the causes' findings by forks, and note the outcomes in them.

    Return the folder of the run that holds the forks, or None if none was run.
    """
    budget = DEFAULT_ROLLOUTS if max_rollouts is None else max_rollouts
    if budget < PROOF_SIZE:
        raise UsageError(f"max_rollouts: a proof takes {PROOF_SIZE} rollouts, got {budget}")
    # The clearest case of each cause comes before the second of any.
    depth = CASES_PER_CAUSE if max_rollouts is None else None
    rows = zip_longest(*(cause.findings[:depth] for cause in causes))
    chosen = {f.case_id: f for f in islice((f for row in rows for f in row if f), budget)}
    failed = with_verdict(run.results, "fail", chosen)
    results = {r.case_id: r for r in failed if chosen[r.case_id].trial == r.trial}
    cases = unmasked(run.header, [result.case for result in results.values()])
    for case_id in chosen.keys() - {case.id for case in cases}:
        chosen.pop(case_id).unproved = "its case holds a secret, and is in no dataset file"
    if not chosen:
        return None
    plan = plan_again(run.header, cases, overrides).with_one_budget()
    costs = unmeasurable_in_forks(plan)
    proofs, flaky_cases = [], set[str]()
    for case_id, finding in chosen.items():
        result = results[case_id]
        attempt = ProofAttempt(
            result, finding, references.closest(result), run_info, costs, flaky_cases
        )
        proofs.append(_PendingProof(finding, attempt.run()))
    with tracking_code([plan]) as (code,):
        return _ProofRunner(run, plan, code, budget, on_progress).complete(proofs)


class _ProofRunner:
    """Runs proof attempts in rounds, with one fork of each in a round."""

    def __init__(
        self, run: Run, plan: Plan, code: Code, budget: int, on_progress: OnProgress | None
    ) -> None:
        self.plan, self.code, self.budget, self.on_progress = plan, code, budget, on_progress
        self.folder = run.path / FORKS / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        traces = (result.trace for result in islice(run.results, SAMPLE))
        self.handoffs = {name for trace in traces for name in handoff_tools(trace)}
        self.forks: list[Fork] = []

    def complete(self, proofs: list[_PendingProof]) -> Path | None:
        for proof in proofs:
            proof.advance()
        while waiting := [proof for proof in proofs if proof.request]:
            # No attempt begins unless the budget has room for it beside those under way.
            left = self.budget - len(self.forks)
            begun = [proof for proof in waiting if proof.finding.forks]
            batch = waiting[: left // PROOF_SIZE] or begun[: min(left, 1)]
            if not batch:
                for proof in begun or waiting[:1]:
                    proof.give_up(f"the budget of {self.budget} rollouts ran out")
                break
            self._run_round(batch)
        return self.folder if self.forks else None

    def _run_round(self, batch: list[_PendingProof]) -> None:
        by_case, done = {proof.finding.case_id: proof for proof in batch}, len(self.forks)
        for case_id, proof in by_case.items():
            assert proof.request
            _, record, edits = proof.request
            self.forks.append(Fork(case_id, record, edits, proof.finding.trial))
        plan = plan_forks(self.plan, self.forks, self.handoffs)
        plan = replace(plan, trials=list(plan.trials)[done:], is_continuation=bool(done))
        writer = RunWriter(plan, self.folder, resume=bool(done), code=self.code)
        ended: list[Result] = []
        run_sync(execute(plan, writer, ended.append), supervises=True)
        for result in sorted(ended, key=lambda result: result.index):
            self._note(by_case.pop(result.case_id), result)
        for proof in by_case.values():
            proof.give_up("the judge or the user's model reached its limit")

    def _note(self, proof: _PendingProof, result: Result) -> None:
        finding = proof.finding
        assert proof.request
        role, _, edits = proof.request
        forked = ForkedTrial(trial=result.trial, role=role, edit=edits[-1], verdict=result.verdict)
        finding.forks.append(forked)
        proof.advance(result)
        if self.on_progress:
            outcome = "proved" if finding.proved else finding.unproved
            line = f"fork {result.index + 1} of at most {self.budget}: {finding.case_id}, {role}"
            self.on_progress(f"{line}: {result.verdict}" + (f"; {outcome}" if outcome else ""))
