"""Show an experiment in a terminal and as Markdown."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_evals.analysis.comparison import some_of
from agent_evals.analysis.variants import Figure, decimals
from agent_evals.core.values import count
from agent_evals.diagnosis.api import causes_of
from agent_evals.reports.causes import print_causes
from agent_evals.reports.formats import causes_table, markdown_table, markdown_text
from agent_evals.reports.text import badge, cli_command, literal, print_line, shell_command
from agent_evals.runner.experiments import Experiment
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runner.storage.results import unpassed
from agent_evals.runtime.secrets import redacted

_LABELS = {"pass_rate": "pass rate", "cost": "cost ($)", "latency": "latency (s)"}
_STYLES = {"better": "green", "worse": "red"}


def table_of(experiment: Experiment) -> list[list[str]]:
    """Return the headings, and a row for each measure and variant. Amounts are per trial."""
    first = next(iter(experiment.runs))
    rows = [["measure", "variant", "mean (95% interval)", f"change from {first}", ""]]
    for measure, figures in experiment.summary.table.items():
        means = [abs(figure.mean) for figure in figures.values() if figure.mean]
        digits = decimals((min if measure == "cost" else max)(means, default=0))
        for place, (variant, figure) in enumerate(figures.items()):
            label = "" if place else _LABELS.get(measure, measure)
            rows.append([label, variant, *_cells(figure, digits), figure.note])
    return rows


def _cells(figure: Figure, digits: int) -> Iterator[str]:
    for sign, value, low, high in (
        ("", figure.mean, figure.low, figure.high),
        ("+", figure.difference, figure.difference_low, figure.difference_high),
    ):
        bounds = "" if low is None else f" ({low:,.{digits}f} to {high:,.{digits}f})"
        yield "" if value is None else f"{value:{sign},.{digits}f}{bounds}"


def warnings_of(experiment: Experiment) -> list[str]:
    """Return the variants' warnings. One that they all share is listed once."""
    variants_with: dict[str, list[str]] = {}
    for name, run in experiment.runs.items():
        for warning in run.summary.warnings:
            variants_with.setdefault(warning, []).append(name)
    listed = [
        text if len(names) == len(experiment.runs) else f"{', '.join(names)}: {text}"
        for text, names in variants_with.items()
    ]
    return list(redacted([*listed, *_crashes(experiment), *experiment.summary.warnings]))


def _crashes(experiment: Experiment) -> Iterator[str]:
    """Yield each variant's crashes, so that a broken one does not just look weak."""
    for name, run in experiment.runs.items():
        traces = (result.trace for result in unpassed(run.results))
        if errors := Counter(trace.error for trace in traces if trace.status == "error"):
            crashed = f"{errors.total()} of {count(run.summary.total, 'trial')} crashed"
            yield f"{name}: {crashed}, most often with {errors.most_common(1)[0][0]}"


def variant_verdicts(experiment: Experiment) -> Iterator[tuple[str, str]]:
    """Yield each variant's verdict, and the gates that decide it."""
    for name, verdict in experiment.summary.verdicts.items():
        gates = experiment.runs[name].summary.gates if name in experiment.runs else []
        why = "; ".join(f"{g.name}: {g.reason}" for g in gates if g.verdict == verdict)
        yield verdict, redacted(f"{name}: {why or 'it has not run'}")


def _change_lines(experiment: Experiment) -> Iterator[str]:
    """Yield lines on the models that each variant called, and the cases that changed."""
    for name, run in experiment.runs.items():
        if models := sorted(run.summary.usage.models.keys() - {"unknown"}):
            yield f"Models called by {name}: {some_of(models)}"
    for name, found in experiment.summary.comparisons.items():
        for label, ids in (("Broken", found.broken), ("Fixed", found.fixed)):
            if ids:
                yield f"{label} in {name} ({len(ids)}): {some_of(ids)}"


def print_experiment(console: Console, experiment: Experiment) -> None:
    for name, run in experiment.runs.items():
        if causes := causes_of(run):
            print_causes(console, run, causes, full=False, label=f"{name}: ")
    headings, *rows = table_of(experiment)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(literal(heading), overflow="fold")
    for *cells, note in rows:
        table.add_row(*map(literal, cells), literal(note, _STYLES.get(note, "dim")))
    console.print(table)
    for line in _change_lines(experiment):
        console.print(literal(line, limit=400))
    for warning in warnings_of(experiment):
        console.print(Text.assemble(("warning: ", "yellow"), literal(warning, limit=400)))
    for verdict, why in variant_verdicts(experiment):
        console.print(Text.assemble(badge(verdict), " ", literal(why)), soft_wrap=True)
    console.print(literal("\n".join(["", *experiment.summary.conclusions, ""]), "bold"))
    print_line(console, f"Runs saved in {shell_command(experiment.path)}", "dim")
    command = cli_command("report", experiment.path, "--open")
    print_line(console, f"Open the report: {command}", "dim")


def experiment_markdown(experiment: Experiment) -> str:
    summary = experiment.summary
    lines = [
        f"## {summary.verdict.upper()}: {markdown_text(experiment.name)}",
        "",
        markdown_text(" ".join(summary.conclusions)),
        "",
        *(
            line
            for name, run in experiment.runs.items()
            for line in causes_table(run, causes_of(run, None, without_secrets), f"{name}: ")
        ),
        *(
            f"- **{verdict}** {markdown_text(why, 900)}"
            for verdict, why in variant_verdicts(experiment)
        ),
        *(f"- {markdown_text(line)}" for line in _change_lines(experiment)),
        *(f"- **warning** {markdown_text(warning)}" for warning in warnings_of(experiment)),
        *markdown_table(*(tuple(map(markdown_text, row)) for row in table_of(experiment))),
    ]
    return "\n".join(lines) + "\n"
