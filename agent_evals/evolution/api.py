"""Check the options of `evolve`, run its loop, and store the outcome."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.models import Strict, Strings, validated
from agent_evals.evolution import gepa, observers
from agent_evals.evolution.examples import ExamplesObserver
from agent_evals.evolution.lesson_search import MAX_LESSONS_PER_REQUEST, LessonSetSearch
from agent_evals.evolution.loop import Loop
from agent_evals.evolution.options import DEFAULT_MAX_ROUNDS, EvolveKeywords, LoopOptions
from agent_evals.evolution.outcome import Outcome, Progress, Round
from agent_evals.evolution.reflection import reflect_observer
from agent_evals.evolution.rollouts import COUNTER, Rollouts
from agent_evals.evolution.splits import Splits, split
from agent_evals.evolution.validation import FEWEST_CASES
from agent_evals.files.disk import json_bytes, locked, read_json, refuse_existing, write_atomically
from agent_evals.lessons.delivery import NO_LESSONS_ON_SERVER
from agent_evals.lessons.lesson import DeliveryMode, Lesson, Lessons, load_lessons, save_lessons
from agent_evals.lessons.selection import Per
from agent_evals.runner.config import Cases, RunConfig, plan_run
from agent_evals.runner.execution.code_digests import tracking_code
from agent_evals.runner.options import AnyPath, check_keywords, options_in, show_options
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.settings import with_declared_fields
from agent_evals.runner.storage.store import OUTCOME
from agent_evals.runtime.secrets import Secrets, redacting, settings_of
from agent_evals.web.loops import FORMAT
from agent_evals.web.pages import loop_page

LOOPS = Path(".agent-evals/loops")
DEFAULT_MAX_LESSONS = 10_000
LESSONS, START, REPORT = "lessons.yaml", "start.yaml", "report.html"
EARLIER = "earlier"  # has a folder of these results for each time that the loop finished before
_RESULTS = (OUTCOME, LESSONS, REPORT)
MIN_TRAIN_CASES = 4  # a budget has to pay for a round with this many


@with_declared_fields("setting", options_in(LoopOptions))
class LoopSettings(Strict):
    """The loop's checked options. They are declared in `LoopOptions`, and only typed here."""

    key_kind = "evolve option"

    observer: Any
    max_rounds: int
    max_lessons: int | None
    max_rollouts: int | None
    protected: Strings
    prune: bool
    top_k: int | None
    delivery: DeliveryMode | None
    per: Per | None


@show_options(LoopOptions)
def evolve(
    agent: Any,
    cases: Cases,
    metrics: Iterable[Any] | None = None,
    observer: Any = None,
    judge: Any = None,
    gates: Mapping[str, Any] | None = None,
    max_rounds: int = DEFAULT_MAX_ROUNDS,
    max_lessons: int | None = None,
    max_rollouts: int | None = None,
    out: AnyPath | None = None,
    *,
    lessons: Lessons = (),
    approve: Callable[[Lesson], bool] | None = None,
    on_round: Callable[[Round], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    **options: Unpack[EvolveKeywords],
) -> Outcome:
    """Improve an agent by learning lessons: rules and worked examples to add to its prompts.

    Each round learns from the train cases, and keeps what helps on the validation cases. The loop
    stops when the gates pass, progress stalls or a limit is reached. The test cases then give the
    verdict. Cases with no `split` are divided among the three.

    Args:
        agent: The agent, as for `evaluate`. It cannot be on a server.
        cases: A file of cases, a `Dataset`, or `Case` objects or mappings.
        metrics: The metrics, as for `evaluate`.
        judge: A `Judge`, a model's name or a chat model, for the metrics and the observer.
        out: The loop's folder, in which a stopped loop resumes. By default, a new one in
            .agent-evals/loops.
        lessons: The lessons to start from: a file, or `Lesson` objects or texts.
        approve: A function that gets each lesson and returns whether it may be tried.
        on_round: A function to call with the figures of each round.
        on_progress: A function to call after each rollout, with those used and the time left.
        **options: The settings and filters of `evaluate`, such as `concurrency` or `world`.

    Returns:
        The lessons, the verdict, and the results without and with the lessons.

    Raises:
        UsageError: The input is not valid, the folder cannot be used, or `max_rollouts` is too
            small for one round and the test.
    """
    check_keywords(evolve, options)
    given: dict[str, Any] = {"judge": judge, "gates": gates, "lessons": lessons, **options}
    given |= {"observer": observer, "max_rounds": max_rounds}
    given |= {"max_lessons": max_lessons, "max_rollouts": max_rollouts}
    own = {name: given.pop(name) for name in options_in(LoopOptions) if name in given}
    plan = plan_run(RunConfig.from_keywords(agent=agent, metrics=metrics, **given), cases)
    return run_loop(plan, validated(LoopSettings, own), out, approve, on_round, on_progress)


def run_loop(
    plan: Plan,
    options: LoopSettings,
    out: AnyPath | None,
    approve: Callable[[Lesson], bool] | None,
    on_round: Callable[[Round], object] | None,
    on_progress: Callable[[Progress], object] | None,
) -> Outcome:
    _check(plan, options)
    folder = (Path(out) if out else LOOPS / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}").absolute()
    plan = plan if options.prune else _with_starting_lessons(plan, folder)
    splits = split(plan.cases(), plan.lessons)
    if not (splits.train or options.prune):
        raise UsageError("there is no case to learn from: give some the split `train`, or none")
    settings = plan.settings
    if not (folder / COUNTER).exists():
        _check_budget(splits, options, settings.most_repeats)
    if options.max_rollouts is not None:  # a retry would be a rollout that nobody planned
        settings = settings.model_copy(update={"retries": 0})
    plan = replace(plan, settings=settings).with_one_budget()
    plan = plan.with_tapes_copied(LOOPS.with_name("tapes").absolute())
    given = [settings_of(case) for case in plan.cases()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, wait=False), redacting(given), tracking_code([plan]) as (code,):
            is_new = not (folder / COUNTER).exists()
            if is_new:
                refuse_existing(folder, [*_RESULTS, START, EARLIER, *Rollouts.FILES])
            rollouts = Rollouts(plan, folder, options.max_rollouts, code, on_progress)
            if is_new:
                save_lessons(plan.lessons, folder / START)
            _reopen(rollouts, has_test=bool(splits.test))
            loop = _loop(rollouts, splits, options, approve, on_round)
            outcome = loop.run(None if options.prune else _observer(options.observer, loop))
            _write(outcome, rollouts.times_finished)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    return outcome


def _with_starting_lessons(plan: Plan, folder: Path) -> Plan:
    """If a finished loop is given the lessons that it saved, use those that it began with."""
    if not all((folder / name).exists() for name in (OUTCOME, LESSONS, START)):
        return plan
    is_result = load_lessons(folder / LESSONS).identity() == plan.lessons.identity()
    return plan.with_lessons(folder / START) if is_result else plan


def _loop(
    rollouts: Rollouts,
    splits: Splits,
    options: LoopSettings,
    approve: Callable[[Lesson], bool] | None,
    on_round: Callable[[Round], object] | None,
) -> Loop:
    # The loop notes its findings on the lessons, so it gets copies.
    start = rollouts.plan.lessons.with_items(each.model_copy() for each in rollouts.plan.lessons)
    most = DEFAULT_MAX_LESSONS if options.max_lessons is None else options.max_lessons
    per_request = options.max_lessons or MAX_LESSONS_PER_REQUEST
    search = LessonSetSearch(start, options.top_k, options.delivery, per_request, options.per)
    return Loop(
        rollouts, splits, search, options.max_rounds, most, options.protected, approve, on_round
    )


def _write(outcome: Outcome, times_finished: int) -> None:
    folder, data = outcome.path, Secrets().redact(outcome.model_dump(mode="json"))
    for name in _RESULTS if times_finished else ():
        if (folder / name).exists():
            kept = folder / EARLIER / str(times_finished) / name
            write_atomically(kept, (folder / name).read_bytes())
    lessons = load_lessons(outcome.lessons).with_items(load_lessons(data["lessons"]))
    save_lessons(lessons, folder / LESSONS)
    write_atomically(folder / OUTCOME, json_bytes({"format": FORMAT, **data}, indent=2))
    write_atomically(folder / REPORT, loop_page(folder).encode())


def _reopen(rollouts: Rollouts, *, has_test: bool) -> None:
    """Have a finished loop run its test again, as the code may have changed since."""
    if (outcome := rollouts.folder / OUTCOME).exists():
        if not has_test and read_json(outcome)["verdict"] == "pass":
            raise UsageError(f"{rollouts.folder} holds a finished loop: choose another folder")
        rollouts.times_finished = 1 + len(list(rollouts.folder.glob(f"{EARLIER}/*/{OUTCOME}")))
        rollouts.is_retest = has_test


def _check(plan: Plan, options: LoopSettings) -> None:
    observer, names = options.observer, [metric.name for metric in plan.scorer.metrics]
    if plan.agent is None:
        raise UsageError("the loop needs an agent: a recording cannot learn")
    plan.refuse_auto("in the loop, which decides on reruns itself")
    if not plan.agent.runs_here:
        raise UsageError(NO_LESSONS_ON_SERVER)
    if stray := [name for name in options.protected if name not in names]:
        raise UsageError(f"protected: {unknown('metric', stray[0], names)}")
    if options.prune and not plan.lessons:
        raise UsageError("there are no lessons to prune; name their file")
    if options.prune and (options.top_k or options.delivery or options.per):
        raise UsageError(
            "`prune` only drops lessons, so `top_k`, `delivery` and `per` would have no effect"
        )
    if not callable(observer) and observer not in (None, "examples", "reflect", "gepa"):
        raise UsageError(unknown("observer", observer, ("examples", "reflect", "gepa")))
    if observer in ("reflect", "gepa") and plan.scorer.judge is None:
        raise UsageError(f"the {observer} observer needs a judge")
    if observer == "gepa":
        gepa.require_gepa()


def _check_budget(splits: Splits, options: LoopSettings, repeats: int) -> None:
    """Refuse a `max_rollouts` that cannot pay for one round and the test."""
    validation = len(splits.validation)
    validation = min(validation, FEWEST_CASES) if splits.test else validation
    train = 0 if options.prune else min(len(splits.train), MIN_TRAIN_CASES)
    # A round runs train cases and forks them, and validates one set twice.
    one_round = 2 * train + 2 * validation if options.max_rounds or options.prune else 0
    parts = {"the start": validation, "one round": one_round, "the test": 2 * len(splits.test)}
    least = repeats * sum(parts.values())
    if options.max_rollouts is not None and options.max_rollouts < least:
        needs = ", ".join(f"{repeats * n} for {part}" for part, n in parts.items() if n)
        raise UsageError(
            f"max_rollouts ({options.max_rollouts}) is too small: the least that will do is "
            f"{least} ({needs})"
        )


def _observer(chosen: Any, loop: Loop) -> observers.Observer:
    judge = loop.rollouts.plan.scorer.judge
    if callable(chosen):
        return observers.from_function(chosen)
    # Nobody can approve hundreds of examples.
    shown = ExamplesObserver(takes_all=not loop.approve, max_lessons=loop.max_lessons)
    if judge is None or chosen == "examples":
        return shown
    return partial(gepa.optimise, judge) if chosen == "gepa" else reflect_observer(judge, shown)
