"""The list of commands."""

from collections.abc import Callable
from importlib import metadata
from typing import Annotated

import typer

from agent_evals.cli.browse import diagnose, metrics, show, view
from agent_evals.cli.dataset import dataset_app
from agent_evals.cli.evolve import evolve, lessons
from agent_evals.cli.flags import Command, Group
from agent_evals.cli.gate import baseline, compare, gate
from agent_evals.cli.init import init
from agent_evals.cli.production import export, monitor
from agent_evals.cli.report import history, report
from agent_evals.cli.review import audit, calibrate, review
from agent_evals.cli.run import merge, rescore, run

app = typer.Typer(
    cls=Group,
    rich_markup_mode="rich",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_TESTS = "Improve your cases and metrics"
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run an evaluation": [init, run, metrics, rescore, merge],
    "Look at the results": [show, diagnose, view, report, history],
    "Decide on a release": [gate, baseline, compare],
    _TESTS: [audit, review, calibrate],
    "Improve the agent": [evolve, lessons],
    "Watch production": [monitor, export],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(cls=Command, rich_help_panel=panel)(command)
app.add_typer(dataset_app, name="dataset", rich_help_panel=_TESTS)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(metadata.version("agent-evals"))
        raise typer.Exit


@app.callback()
def _agent_evals(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Evaluate LangGraph agents and RAG pipelines.

    A suite is a YAML file that names an agent, its test cases and the metrics
    that score them. A run is the stored result of running a suite.

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.

    Examples:
        agent-evals init
        agent-evals run
        agent-evals show latest
    """
