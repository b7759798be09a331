"""Plan a run from an earlier one's traces: score them again, or fork them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.score import Result
from agent_evals.core.values import digest
from agent_evals.judge.judge import as_judge
from agent_evals.metrics import Cost, Latency, Tokens
from agent_evals.metrics.gaps import is_masked
from agent_evals.metrics.implied import implied_by_trace
from agent_evals.metrics.toolset import Toolset
from agent_evals.runner.planning.plan import Plan, Trial, TrialCounts, make_scorer
from agent_evals.runner.scorer import resolve_metrics
from agent_evals.runner.settings import Settings
from agent_evals.runner.storage.masking import stimulus_digest, whole_digest
from agent_evals.runner.storage.store import Origins, Run, Source, stored_baseline
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.scenarios.forks.fixture import ForkFixture, WorldWatch
from agent_evals.scenarios.forks.fork import Fork
from agent_evals.scenarios.tapes.fixture import TapeFixture


def stored_settings(run: Run, **changes: Any) -> Settings:
    kept = {key: value for key, value in run.header.suite.items() if key in Settings.model_fields}
    return validated(Settings, kept | {k: v for k, v in changes.items() if v is not None})


def plan_rescore(
    run: Run,
    settings: Settings,
    specs: Any = None,
    root: Path | None = None,
    cases: Sequence[Case] | None = None,
    judge: Any = None,
) -> Plan:
    """Return a plan that scores a run's traces again.

    `specs` replace the run's own metrics, and `cases` replace its expectations.
    """
    header, suite, keeps_metrics = run.header, run.header.suite, specs is None
    if keeps_metrics:
        specs, root = suite["metrics"], Path(header.root)
        if None in specs:
            raise UsageError(f"{run.path} was scored with Python objects; name the metrics to use")
    root = root or Path.cwd()
    listed, stored = resolve_metrics(specs, root)
    source = Source(
        suite["name"],
        suite["agent"],
        agent_digest=f"rescored {run.path.name}",
        dataset=suite["dataset"],
        metrics=stored,
        root=root,
        variant=header.variant,
        filtered=bool(header.filtered),
        graph=header.graph,
        rerun_of=header.rerun_of,
        rescored_from=str(run.path),
        origins=header.origins if keeps_metrics else Origins(),
    )
    settings = settings.model_copy(update={k: suite.get(k) for k in ("repeats", "max_repeats")})
    trials = [Trial(r.index, r.case, r.trial, r.trace) for r in run.results]
    if not trials:
        raise UsageError(f"{run.path} has no results to score")
    planned = dict(header.planned)
    if cases is not None:
        trials, unrun = _with_new_cases(trials, cases, planned)
        if not (header.filtered or header.shard):
            planned |= dict.fromkeys(unrun, 1)  # they have no trace, so they count as unscored
    judge = as_judge(judge or suite.get("judge"))
    if keeps_metrics and not judge and any(m.engine == "judge" for m in header.metrics.values()):
        raise UsageError(f"{run.path} was judged by a Python object; give the judge again")
    counts = TrialCounts.of(trials)
    counts.expectations.update(*(implied_by_trace(result.trace) for result in run.results))
    tools = header.graph.tools if header.graph else []
    scorer = make_scorer(trials, counts.expectations, listed, judge, settings, tools)
    infos = scorer.infos()
    unchanged = {
        name
        for name, info in header.metrics.items()
        if name in infos and infos[name].fingerprint == info.fingerprint
    }
    for trial, result in zip(trials, run.results, strict=True):
        trial.before_masking = _verdicts_before_masking(trial.case, result, unchanged)
    plan = Plan(source, None, trials, digest(counts.content), planned, settings, scorer)
    return replace(plan, baseline=stored_baseline(run.path), shard=header.shard)


def _verdicts_before_masking(
    case: Case, stored: Result, unchanged: Collection[str]
) -> dict[str, bool | None] | None:
    """Return the earlier verdicts of the unchanged checks, or None if the trace is not masked."""
    if not is_masked(stored.trace):
        return None
    same = unchanged if expected_parts(case) == expected_parts(stored.case) else ()
    return {n: s.passed for n, s in stored.scores.items() if s.status != "error" and n in same}


def _with_new_cases(
    trials: list[Trial], cases: Sequence[Case], planned: dict[str, int]
) -> tuple[list[Trial], list[str]]:
    """Return the trials with the dataset's expectations, and the ids that the run lacks."""
    by_id = {case.id: case for case in cases}
    # An id that is derived from the content changes with the expectations, so go by the input.
    renamed: dict[str, list[Case]] = {}
    for case in by_id.values():
        if case.id not in planned and case.id == case.content_id():
            renamed.setdefault(stimulus_digest(case), []).append(case)
    updated, used = [], set(planned)
    for trial in trials:
        old = trial.case
        found = [by_id[old.id]] if old.id in by_id else renamed.get(stimulus_digest(old), [])
        if len(found) != 1:
            updated.append(trial)
        elif stimulus_digest(found[0]) != stimulus_digest(old):
            raise UsageError(f"{found[0].origin}: its input changed, so the agent has to run again")
        else:
            used.add(found[0].id)
            new = found[0].model_copy(update={"id": old.id})
            # An expected secret has to stay masked, or it would not match the masked trace.
            stays = MASK in str(expected_parts(old)) and whole_digest(new) == whole_digest(old)
            updated.append(trial if stays else replace(trial, case=new))
    return updated, [case_id for case_id in by_id if case_id not in used]


def plan_forks(plan: Plan, forks: Iterable[Fork], handoffs: Collection[str] = ()) -> Plan:
    """Return a plan with one trial for each fork, in their order.

    The suite's tapes are left out, since they would answer the part that has to be live.

    Args:
        plan: The plan of the forks' cases.
        forks: The forks. Those of one case are numbered as its repeats.
        handoffs: Tools that only pass on control or a task, besides those that a record shows.
    """
    settings = plan.settings
    if settings.replay and settings.replay.mode == "strict":
        raise UsageError(
            "the run is a strict replay, which forbids the new model requests of a fork; "
            "run the suite with `--replay auto`, and use that run"
        )
    cases = {case.id: case for case in plan.cases()}
    planned, trials, numbered = Counter[str](), list[Trial](), {}
    for fork in forks:
        trials.append(Trial(len(trials), cases[fork.case_id], planned[fork.case_id]))
        numbered[fork.case_id, planned[fork.case_id]] = fork
        planned[fork.case_id] += 1
    forking = ForkFixture(numbered, Toolset(settings.read_only), settings.result_rules(), handoffs)
    kept = [each for each in plan.fixtures if not isinstance(each, TapeFixture)]
    here_and_once = {"executor": "local", "replay": None, "repeats": 1, "max_repeats": None}
    return replace(
        plan,
        trials=trials,
        planned=dict(planned),
        fixtures=[WorldWatch(), *kept, forking],
        settings=settings.model_copy(update=here_and_once),
        baseline=None,
        shard=None,
    )


def unmeasurable_in_forks(plan: Plan) -> set[str]:
    """Return the checks of time, tokens and money, which a fork cannot measure."""
    return {each.name for each in plan.scorer.metrics if isinstance(each, Cost | Latency | Tokens)}
