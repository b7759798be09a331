"""The `gepa` observer, in which that package rewrites the lessons as one text."""

from collections.abc import Sequence
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.evolution.causes import by_expectation
from agent_evals.evolution.observers import Proposal, TrainingRound
from agent_evals.evolution.reflection import describe_trial
from agent_evals.evolution.rollouts import OutOfBudget, Rollouts, is_unmeasured
from agent_evals.judge.judge import Judge
from agent_evals.judge.replies import after_reasoning
from agent_evals.lessons.lesson import Lesson, LessonSet
from agent_evals.runner.planning.plan import LessonSetup
from agent_evals.runtime.threads import run_sync

CASES_PER_ROUND = 12
TRIES_PER_CASE = 4


def require_gepa() -> Any:
    try:
        import gepa
    except ImportError:
        raise UsageError("the gepa observer needs: pip install 'agent-evals[gepa]'") from None
    return gepa


def _lessons(text: str, sources: Sequence[str] = ()) -> list[Lesson]:
    lines = (line.strip().removeprefix("- ") for line in text.splitlines())
    return [Lesson(text=line, sources=list(sources)) for line in lines if line.strip("-` ")]


class _Adapter:
    propose_new_texts = None

    def __init__(self, rollouts: Rollouts, seen: list[Result]) -> None:
        self.rollouts, self.seen = rollouts, seen

    def evaluate(
        self, batch: list[Case], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        self.rollouts.forget("gepa")
        cases = list({case.id: case for case in batch}.values())
        run = self.rollouts.run(
            "gepa", cases, LessonSetup(LessonSet(_lessons(candidate["lessons"])))
        )
        self.seen += run.results
        trials = [[r for r in run.results if r.case_id == case.id] for case in batch]
        return require_gepa().EvaluationBatch(
            outputs=[found[0].trace.output for found in trials],
            scores=[sum(r.verdict == "pass" for r in found) / len(found) for found in trials],
            trajectories=[min(found, key=lambda r: r.verdict) for found in trials],
        )

    def make_reflective_dataset(
        self, candidate: Any, eval_batch: Any, components_to_update: Any
    ) -> Any:
        return {
            "lessons": [describe_trial(r) for r in eval_batch.trajectories if not is_unmeasured(r)]
        }


class _Quiet:
    def log(self, message: str) -> None:
        """Log nothing, since the loop reports its own progress."""


def optimise(judge: Judge, training: TrainingRound) -> Proposal:
    """Run gepa on failed train cases. It validates on them too, and sees no validation case."""
    if not (groups := by_expectation(training.teachable())):
        return Proposal()
    rollouts = training.rollouts
    lessons = [lesson for lesson in training.lessons if not lesson.example]
    reserved_cases = training.reserved_cases * rollouts.plan.settings.most_repeats
    mixed = [group[rank] for rank in range(CASES_PER_ROUND) for group in groups if group[rank:]]
    cases = list({result.case_id: result.case for result in mixed}.values())[:CASES_PER_ROUND]
    seed, faults = "\n".join(lesson.text for lesson in lessons), []

    def reflection(prompt: Any) -> Any:
        told = {"role": "system", "content": judge.prompts["gepa"]}
        asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            reply = run_sync(judge._asker.complete([told, *asked], None))
            return after_reasoning(reply, is_prose=True)
        except Exception as error:  # gepa logs it and goes on
            faults.append(error)
            raise

    rollouts.reserved += reserved_cases
    try:
        # gepa checks its limit only between steps. A step may run all cases and two batches of 3.
        room = rollouts.room - len(cases) - 6
        if room <= len(cases):
            raise OutOfBudget(f"max_rollouts ({rollouts.cap}) leaves no room for gepa")
        result = require_gepa().optimize(
            seed_candidate={"lessons": seed},
            trainset=cases,
            valset=cases,
            adapter=_Adapter(rollouts, training.other_runs),
            reflection_lm=reflection,
            reflection_minibatch_size=min(3, len(cases)),
            max_metric_calls=int(min(room, TRIES_PER_CASE * len(cases))),
            logger=_Quiet(),
        )
    finally:
        rollouts.reserved -= reserved_cases
    best = _lessons(result.best_candidate["lessons"], [case.id for case in cases])
    if faults and result.best_candidate["lessons"] == seed:
        raise faults[0]
    texts = {lesson.text for lesson in best}
    return Proposal(add=best, retire=[lesson.id for lesson in lessons if lesson.text not in texts])
