"""The commands that learn and list lessons: `evolve` and `lessons`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from agent_evals.cli.flags import Json, JudgeModel, Variant, with_flags
from agent_evals.cli.output import EXIT_CODES, console, print_json, reserve_stdout, say, warn
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import clip, compact, count
from agent_evals.evolution.options import LoopOptions
from agent_evals.reports.text import shell_command, visible
from agent_evals.runner.options import LESSONS

if TYPE_CHECKING:
    from agent_evals.evolution.outcome import (
        DemonstrationCounts,
        Outcome,
        Progress,
        RequestCost,
        Round,
    )
    from agent_evals.lessons.lesson import Lesson, LessonSet

PROGRESS_EVERY = 10  # seconds
CAUSES_SHOWN = 5  # of each status


@with_flags(LoopOptions)
def evolve(
    suite: Annotated[Path, Argument()] = Path("suite.yaml"),
    judge: JudgeModel = None,
    lessons: Annotated[Path | None, Option(metavar="FILE", rich_help_panel=LESSONS)] = None,
    variant: Variant = None,
    *,
    approve: Annotated[bool, Option("--approve", rich_help_panel=LESSONS)] = False,
    out: Annotated[Path | None, Option(metavar="FOLDER")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Learn lessons for the agent's prompts from the cases it fails.

    A lesson is a rule or a worked example. Each round learns from the train cases
    and keeps what helps on the validation cases, until the suite's gates pass or
    progress stops. The test cases then give the verdict and the exit code.

    Examples:
        agent-evals evolve suite.yaml --lessons lessons.yaml
        agent-evals evolve suite.yaml --lessons lessons.yaml --prune

    Args:
        suite: A suite file.
        lessons: Start from this file if it exists, and save the result in it if the test shows a
            gain.
        approve: Ask you before each lesson is tried.
        out: Where to store the work. A stopped loop in this folder resumes. Default: a new folder
            in .agent-evals/loops.
    """
    from agent_evals.core.models import validated
    from agent_evals.evolution.api import LoopSettings, run_loop
    from agent_evals.lessons.lesson import load_lessons, update_lessons
    from agent_evals.runner.loading.imports import is_reference, load
    from agent_evals.runner.suite import Suite

    stream = reserve_stdout() if as_json else None
    plan = Suite.load(suite, judge=judge).as_variant(variant).plan()
    initial = load_lessons(lessons if lessons and lessons.exists() else ())
    if lessons and lessons.exists():
        plan = plan.with_lessons(initial)
    given = {name: value for name, value in options.items() if value is not None}
    if is_reference(given.get("observer", "")):
        given["observer"] = load(given["observer"], Path()).value
    settings, ask = validated(LoopSettings, given), _ask_to_approve if approve else None
    outcome = run_loop(plan, settings, out, ask, _print_round, _progress_printer())
    _print_outcome(outcome)
    if lessons and _saved_content(load_lessons(outcome.lessons)) != _saved_content(plan.lessons):
        # With no test, a new file may still be written, since it replaces nothing.
        if outcome.worth_saving or not (outcome.confirmed or lessons.exists()):
            update_lessons(lessons, initial, load_lessons(outcome.lessons))
            say(f"Saved the lessons in {lessons}")
        else:
            say(f"{lessons} was left as it is, since {_why_not_saved(outcome)}.", "yellow")
    if stream:
        print_json(outcome.model_dump(mode="json"), stream)
    raise typer.Exit(EXIT_CODES[outcome.verdict])


def _why_not_saved(outcome: "Outcome") -> str:
    if not (outcome.confirmed and outcome.before and outcome.after):
        return "no test cases showed a gain"
    got_worse = outcome.after.pass_rate < outcome.before.pass_rate
    return "the test got worse" if got_worse else "the test showed no gain beyond chance"


def _progress_printer() -> Callable[["Progress"], None]:
    last = time.monotonic()

    def print_now_and_then(progress: "Progress") -> None:
        nonlocal last
        if time.monotonic() - last >= PROGRESS_EVERY:
            last = time.monotonic()
            console(stderr=True).print(str(progress), style="dim")

    return print_now_and_then


def _saved_content(lessons: "LessonSet") -> object:
    return lessons, lessons.select, lessons.delivery


def _ask_to_approve(lesson: "Lesson") -> bool:
    shown = [f"  as turns: {compact(each)}" for each in lesson.demonstrations or ()]
    return typer.confirm("\n".join([*map(visible, [lesson.text, *shown]), "Try it?"]))


def _delivery_note(top_k: int | None, delivery: str, per: str) -> str:
    each = "step" if per == "step" else "request"
    which = f"the closest {top_k} for each {each}" if top_k else "all for each request"
    if delivery == "turns":
        return f" ({which}, as turns)"
    return f" ({which})" if top_k else ""


def _print_round(result: "Round") -> None:
    rates = {"train before learning": result.train, "validation": result.validation}
    shown = "".join(f", {name} {rate:.1%}" for name, rate in rates.items() if rate is not None)
    lessons = f"{result.lessons} lessons{_delivery_note(result.top_k, result.delivery, result.per)}"
    say(f"round {result.number}: {lessons}{shown}: {result.note}", "green" if result.won else "")
    for tried in result.tried if any(each.per == "step" for each in result.tried) else ():
        facts = [f"{tried.validation:.1%} of {tried.cases} cases", *_token_costs(tried.cost)]
        say(f"  per {tried.per}, top {tried.top_k or 'all'}: {', '.join(facts)}", "dim")


def _token_costs(cost: "RequestCost") -> list[str]:
    forms = {
        "{:.0f} tokens in for each case": cost.input_tokens,
        "{:.0f} of them cached": cost.cached_tokens or None,  # not every provider reports them
        "{:.0%} of follow-up requests lose their cached prompt": cost.cache_breaks,
    }
    return [form.format(value) for form, value in forms.items() if value is not None]


def _print_cost(before: "RequestCost", after: "RequestCost") -> None:
    units = {"input_tokens": "{:.0f} to {:.0f} tokens in", "output_tokens": "{:.0f} to {:.0f} out"}
    units["latency"] = "{:.2f} to {:.2f} s"
    pairs = {form: (getattr(before, name), getattr(after, name)) for name, form in units.items()}
    if known := [form.format(*pair) for form, pair in pairs.items() if None not in pair]:
        say(f"Each request: {', '.join(known)}")


def _print_demonstrations(counts: "DemonstrationCounts") -> None:
    ways = {
        f"{counts.passed} from runs that passed": counts.passed,
        f"{counts.forced} from forks": counts.forced,
        f"{counts.found} of {counts.searched} by a search for the final state": counts.searched,
        f"{counts.written} written from expectations": counts.written,
        f"none for {counts.missing}": counts.missing,
    }
    if counts.forks:
        say(f"Demonstrations: {', '.join(way for way, cases in ways.items() if cases)}")
    if counts.obstacle:
        say(f"A case could not be demonstrated: {counts.obstacle}", "yellow")


def _print_causes(outcome: "Outcome") -> None:
    for status, style in {"gone": "green", "left": "", "new": "red"}.items():
        causes = [cause for cause in outcome.causes if cause.status == status]
        for cause in causes[:CAUSES_SHOWN]:
            cases = f"{len(cause.cases_before)} to {count(len(cause.cases), 'case')}"
            say(f"  {status} ({cases}): {clip(cause.title, 200)}", style)
        if rest := causes[CAUSES_SHOWN:]:
            say(f"  {status}: {len(rest)} more, in outcome.json", "dim")
    for fault in outcome.to_mend[:CAUSES_SHOWN]:
        cases = count(len(fault.cases), "train case")
        say(f"No lesson can mend this ({cases}): {clip(fault.title, 200)}", "yellow")
        say(f"  {fault.advice}")


def _print_outcome(outcome: "Outcome") -> None:
    from agent_evals.evolution.splits import FEWEST_TO_SPLIT
    from agent_evals.reports.terminal import print_gates

    _print_demonstrations(outcome.demonstrations)
    say(f"Stopped ({outcome.stop}) after {outcome.rollouts} rollouts: {outcome.reason}")
    if outcome.before and outcome.after and outcome.comparison:
        found, rate = outcome.comparison, outcome.comparison.pass_rate
        split = "Test" if outcome.confirmed else "Validation"
        line = f"{split}: {outcome.before.pass_rate:.1%} to "
        line += f"{outcome.after.pass_rate:.1%} with {len(outcome.lessons)} lessons"
        line += f"{_delivery_note(outcome.top_k, outcome.delivery, outcome.per)}; "
        line += f"{len(found.fixed)} fixed, {len(found.broken)} broken"
        if rate.low is not None and rate.high is not None:
            interval = f"{rate.low:+.1%} to {rate.high:+.1%}"
            line += f" (95% interval of the change: {interval}, p = {rate.p_value:.2g})"
        say(line, "bold")
        _print_causes(outcome)
        if outcome.confirmed and found.fixed and not outcome.improved:
            say("The test does not show a gain beyond chance.", "yellow")
        if outcome.cost_before and outcome.cost_after:
            _print_cost(outcome.cost_before, outcome.cost_after)
        if outcome.verdict == outcome.after.verdict:
            for warning in outcome.after.warnings:
                warn(warning)
            print_gates(console(), outcome.after)
    if not outcome.confirmed and outcome.verdict != "pass":
        say("UNCONFIRMED: no held-out test was run, so this may be memorising.", "yellow")
        say(f"A test needs cases with `split: test`, or {FEWEST_TO_SPLIT} with no split.", "dim")
    say(f"Lessons and report.html are in {shell_command(outcome.path)}", "dim")


def lessons(
    file: Path,
    rollback: Annotated[int | None, Option(metavar="VERSION")] = None,
) -> None:
    """List the lessons in a file, or restore an earlier version.

    A lesson is a rule or a worked example that `evolve` wrote for the agent.

    Examples:
        agent-evals lessons lessons.yaml
        agent-evals lessons lessons.yaml --rollback 2

    Args:
        file: A lessons file.
        rollback: Restore this earlier version, by saving it as the latest one.
    """
    from agent_evals.lessons.demonstrations import in_words
    from agent_evals.lessons.lesson import earlier_versions, read_file, save_lessons

    if rollback is not None:
        versions = earlier_versions(file)
        if rollback not in versions:
            raise UsageError(unknown("version", str(rollback), map(str, versions)))
        save_lessons(read_file(versions[rollback]).as_set(), file)
    current = read_file(file)
    lesson_set = current.as_set()
    for lesson in current.lessons:
        record = (
            "untested" if lesson.effect is None else f"helped {lesson.helped}, hurt {lesson.hurt}"
        )
        # Lessons that are selected per step match on tool results, so show those too.
        shown = lesson.demonstrations if lesson_set.per == "step" else None
        say(f"{lesson.id}  {in_words(lesson, shown) if shown else lesson}  ({record})")
    for version, path in earlier_versions(file).items():
        say(f"version {version}: {count(len(read_file(path).lessons), 'lesson')}", "dim")
    how = _delivery_note(lesson_set.top_k, lesson_set.delivery, lesson_set.per)
    say(
        f"version {current.version}, the current one: {count(len(current.lessons), 'lesson')}{how}",
        "bold",
    )
