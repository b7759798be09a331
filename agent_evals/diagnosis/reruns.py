"""Plan some cases of a stored run again, spend a budget of forks on its causes, and store them."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.score import Result
from agent_evals.datasets.streaming import open_cases
from agent_evals.diagnosis.findings import Cause, Finding, ForkedTrial, Suspect
from agent_evals.diagnosis.proofs import PROOF_SIZE, ForkRequest, ProofAttempt, Unproved
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.symptoms import RunInfo
from agent_evals.runner.config import ConfigValues, RunConfig, plan_run
from agent_evals.runner.execution.code_digests import Code, tracking_code
from agent_evals.runner.execution.engine import execute
from agent_evals.runner.execution.writer import RunWriter
from agent_evals.runner.loading.imports import is_reference
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.planning.rerunning import plan_forks, unmeasurable_in_forks
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.masking import whole_digest
from agent_evals.runner.storage.results import with_verdict
from agent_evals.runner.storage.store import Header, Run
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import redacted
from agent_evals.runtime.threads import run_sync
from agent_evals.scenarios.forks.fork import Fork, handoff_tools


@dataclass(frozen=True)
class Overrides:
    """The parts of a run that its header may not name. Each replaces the header's."""

    agent: Any = None
    world: Any = None
    metrics: Any = None
    judge: Any = None


@dataclass(frozen=True)
class _StoredConfig(RunConfig):
    roots: dict[str, Path]

    def root(self, key: str) -> Path:
        return self.roots.get(key, Path.cwd())


def plan_again(header: Header, cases: Sequence[Case], overrides: Overrides) -> Plan:
    """Return the plan of these cases, as the run had it. Raises UsageError if it lacks a part."""
    suite, origins, root = header.suite, header.origins, Path(header.root)
    if missing := [name for name in unnamed_parts(header) if getattr(overrides, name) is None]:
        names = " and ".join(f"`{name}`" for name in missing)
        raise UsageError(f"a rerun needs {names}, which the run's header cannot name")
    values = {name: suite[name] for name in Settings.model_fields if name in suite}
    values.pop("gates", None)
    if MASK in str(values.get("mocks")):
        raise UsageError("the suite's mocks hold a secret, which the run does not store")
    stored = {"agent": suite["agent"], "world": origins.world, "metrics": suite["metrics"]}
    roots = {"agent": root / origins.agent_root, "world": root / origins.world_root}
    for name, value in stored.items():
        if (own := getattr(overrides, name)) is None:
            values[name] = value
            roots.setdefault(name, root)
        else:
            values[name], roots[name] = own, Path.cwd()
    values |= {
        "name": f"{suite['name']}/forks",
        "judge": suite.get("judge") or overrides.judge,
        "user_model": origins.user_model,
        "lessons": root / origins.lessons if origins.lessons else suite.get("lessons"),
    }
    plan = plan_run(_StoredConfig(validated(ConfigValues, values), roots), cases)
    if plan.lesson_setup and plan.lessons.identity() != header.identity.get("lessons"):
        raise UsageError("the run's lessons have changed, or were in no file; run the suite again")
    return replace(plan, source=replace(plan.source, filtered=True))


def unnamed_parts(header: Header) -> list[str]:
    """Return what a rerun needs and the header cannot name, such as an agent that was an object."""
    suite, agent = header.suite, header.suite["agent"]
    had_world = header.origins.world or "the world" in (header.code or {})
    is_named = (isinstance(agent, dict) or is_reference(agent)) and MASK not in str(agent)
    lacks = {
        "agent": not is_named and (agent is not None or not had_world),
        "world": had_world and not header.origins.world,
        "metrics": None in suite["metrics"],
        "judge": not suite.get("judge")
        and any(info.engine == "judge" for info in header.metrics.values()),
    }
    return [name for name, is_lacking in lacks.items() if is_lacking]


def unmasked(header: Header, cases: Sequence[Case]) -> list[Case]:
    """Return the cases that can be run again. One with a masked secret comes from its dataset."""
    masked = {c.id: c for c in cases if MASK in str([c.stimulus(), expected_parts(c)])}
    found = {case.id: case for case in cases if case.id not in masked}
    if masked and (dataset := header.origins.dataset):
        with suppress(UsageError):  # the file has gone, and the caller reports the cases
            for case in open_cases(Path(header.root, dataset), {}, header.origins.dataset_keys):
                if case.id in masked and whole_digest(case) == whole_digest(masked[case.id]):
                    found[case.id] = case
    return list(found.values())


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
