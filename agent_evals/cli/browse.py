"""The commands for browsing: `show`, `diagnose`, `view` and `metrics`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Argument, Option

from agent_evals.cli.flags import AsJson, Port, RunFolder
from agent_evals.cli.output import console, print_json, reserve_stdout, say, warn
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import count, plain, quote
from agent_evals.reports.text import literal

if TYPE_CHECKING:
    from agent_evals.core.metric import Metric


def show(
    folder: RunFolder,
    case_id: Annotated[str | None, Argument(metavar="CASE")] = None,
    trial: Annotated[int | None, Option(metavar="N")] = None,
    full: Annotated[bool, Option("--full")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run's summary and failures, or the steps of one case.

    In a case that failed, the step that went wrong is marked.

    Examples:
        agent-evals show latest
        agent-evals show latest my-case --full

    Args:
        case_id: A case's id. Leave it out to see the summary and every failure.
        trial: Which repeat of the case to show, counted from 0. Default: the first that did not
            pass.
        full: Show long texts in full.
    """
    from agent_evals.reports.causes import summary_data
    from agent_evals.reports.experiments import print_experiment
    from agent_evals.reports.terminal import print_result, print_run, trial_name
    from agent_evals.runner.experiments import load_experiment
    from agent_evals.runner.storage.store import EXPERIMENT, find_folder, load_run

    folder = find_folder(folder)
    if case_id is None and (folder / EXPERIMENT).exists():
        found = load_experiment(folder)
        return print_json(summary_data(found)) if as_json else print_experiment(console(), found)
    run = load_run(folder)
    if case_id is None:
        return print_json(summary_data(run)) if as_json else print_run(console(), run, None)
    if case_id not in run.header.planned:
        raise UsageError(unknown("case", case_id, run.header.planned))
    results = [r for r in run.results if r.case_id == case_id and trial in (None, r.trial)]
    if not results:
        raise UsageError(
            f"case {case_id!r} has no result" + ("" if trial is None else f" for trial {trial}")
        )
    result = min(results, key=lambda r: r.verdict == "pass")
    if as_json:
        return print_json(result.model_dump())
    return print_result(console(), result, trial_name(result, run), full, run)


def diagnose(
    folder: RunFolder,
    reference: Annotated[Path | None, Option(metavar="RUN")] = None,
    judge: Annotated[str | None, Option(metavar="MODEL")] = None,
    rerun: Annotated[bool, Option("--rerun")] = False,
    max_rollouts: Annotated[int | None, Option(metavar="N")] = None,
    agent: Annotated[str | None, Option(metavar="FILE:NAME")] = None,
    world: Annotated[str | None, Option(metavar="FILE:NAME")] = None,
    as_json: AsJson = False,
) -> None:
    """Say why a run's cases failed, grouped by cause.

    It works back from each failed check to the step that went wrong first.

    Examples:
        agent-evals diagnose latest
        agent-evals diagnose latest --reference last-good-run
        agent-evals diagnose latest --rerun

    Args:
        reference: A run in which the cases passed. Default: the one that the baseline was made
            from.
        judge: A model to ask about what the record does not explain.
        rerun: Prove the causes: run cases again with one step changed. It asks the agent's model.
        max_rollouts: The most reruns. Default: 60, for up to three cases of each cause.
        agent: The agent to rerun, if the run does not name it.
        world: The world to rerun in, if the run does not name it.
    """
    from agent_evals.diagnosis import api
    from agent_evals.reports.causes import print_causes
    from agent_evals.runner.storage.store import find_run

    run = find_run(folder)
    judge_options = judge and {**(run.header.suite.get("judge") or {}), "model": judge}
    stream = reserve_stdout() if as_json and rerun else None  # the agent may print
    progress = console(stderr=True)
    found = api.diagnose(
        run,
        reference,
        rerun,
        agent,
        world,
        judge_options,
        max_rollouts,
        on_progress=lambda line: progress.print(literal(line, "dim", 300)),
    )
    if as_json:
        return print_json(found.model_dump(mode="json"), stream)
    if found.causes:
        print_causes(console(), run, found.causes, full=True, forks=found.forks)
    else:
        say("No case failed.")
    if unscored := run.summary.unscored:
        say(f"No cause is sought for {count(unscored, 'unscored trial')}: see `agent-evals show`.")
    for warning in found.warnings:
        warn(warning)
    return None


def view(
    folder: Annotated[Path, Argument()] = Path(".agent-evals"),
    store: Annotated[str | None, Option("--monitor", metavar="STORE")] = None,
    add: Annotated[Path, Option(metavar="FILE")] = Path("production-cases.jsonl"),
    port: Port = 0,
    in_browser: Annotated[bool, Option("--open")] = False,
) -> None:
    """Browse the stored runs on a local web page.

    The page also has experiments, reviews, the results of `evolve`, and production.

    Example:
        agent-evals view --open

    Args:
        folder: The folder that holds the runs.
        store: A monitor's store, if it is not a monitor.sqlite in the folder: a SQLite file or a
            PostgreSQL URL.
        add: The file of cases to which production's page adds events.
        in_browser: Open the page in a browser.
    """
    import webbrowser

    from agent_evals.web.viewer import viewer_server

    server = viewer_server(folder, port, store, add)
    say(f"Open {server.url}\nPress Ctrl-C to stop.")
    if in_browser:
        webbrowser.open(server.url)
    server.serve_until_stopped()


def metrics(name: Annotated[str | None, Argument()] = None, as_json: AsJson = False) -> None:
    """List the built-in metrics, or show the parameters of one.

    Use a name under `metrics` in a suite file, or with `run --metric`.

    Examples:
        agent-evals metrics
        agent-evals metrics tool_correctness

    Args:
        name: A metric whose parameters to show. Default: list all metrics.
    """
    from agent_evals.metrics.bridged.table import BRIDGED_METRICS
    from agent_evals.metrics.registry import known_metrics

    known = known_metrics()
    if name in BRIDGED_METRICS:
        raise UsageError(
            f"{name} takes the parameters of their {BRIDGED_METRICS[name].their_class}"
        )
    if name is not None and name not in known:
        raise UsageError(unknown("metric", name, known))
    listing = {kind: _describe(kind, known[kind]) for kind in ([name] if name else sorted(known))}
    if as_json:
        return print_json(listing)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    for kind, about in listing.items():
        table.add_row(kind, about["description"])
    if name:
        for label, text in _details(known[name], listing[name]):
            table.add_row(f"  {label}", text)
    else:
        for library in ("ragas.", "deepeval."):
            names = (each.removeprefix(library) for each in BRIDGED_METRICS if library in each)
            table.add_row(f"{library}NAME", ", ".join(names))
    return console().print(table)


def _describe(name: str, metric: "type[Metric]") -> dict[str, Any]:
    from agent_evals.judge.prompts import PROMPTS

    prompts = getattr(metric, "prompts", ()) or [name]
    parameters = {
        key: "required" if field.is_required() else field.get_default(call_default_factory=True)
        for key, field in metric.model_fields.items()
        if key != "name"
    }
    return {
        "description": inspect.cleandoc(metric.__doc__ or "").split("\n")[0],
        "direction": metric.direction,
        "reads": list(metric.reads),
        "engines": list(getattr(metric, "engines", ())),
        "prompts": {key: PROMPTS[key] for key in prompts if key in PROMPTS},
        "parameters": plain(parameters),
    }


def _details(metric: "type[Metric]", about: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each fact, parameter and prompt of a metric."""
    yield "better", metric.direction
    yield "reads", ", ".join(f"expected.{field}" for field in metric.reads) or "the trace only"
    for key, default in about["parameters"].items():
        choices = getattr(metric.model_fields[key].annotation, "__args__", ())
        words = about["engines"] if key == "engine" else [c for c in choices if isinstance(c, str)]
        yield key, quote(default) + (f"  ({', '.join(words)})" if words else "")
    for key, prompt in about["prompts"].items():
        yield f"prompt {key}", prompt
