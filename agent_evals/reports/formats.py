"""Write a run as JUnit XML, Markdown or CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from agent_evals.analysis.comparison import Comparison
from agent_evals.analysis.trials import failure_text
from agent_evals.core.values import clip
from agent_evals.diagnosis.api import is_sampled
from agent_evals.diagnosis.findings import Cause
from agent_evals.files.disk import OutputKind, starts_with
from agent_evals.reports.causes import cause_notes, causes_heading, main_causes
from agent_evals.reports.terminal import totals, trial_name
from agent_evals.reports.text import change, number, span, visible
from agent_evals.runner.storage.store import Run, flat

LISTED = 20  # keeps a comment far below GitHub's limit of 65,536 characters

# How each format begins: HTML, JUnit XML, Markdown and CSV.
_OPENINGS = (
    r'<!doctype html>.*<link rel="icon" href="data:,">.*<script type="application/json" id="data">',
    r'<\?xml [^>]*>\s*<testsuites>.*<testsuite name="[^"]*\.gates"',
    r"## (PASS|FAIL|INCONCLUSIVE): ",
    r"case_id,trial,verdict,status,",
)
REPORT = OutputKind("a report that agent-evals wrote", starts_with("|".join(_OPENINGS)))


_TestCase = tuple[str, str, str, float | None]  # a name, a verdict, the reason and the seconds


def junit(run: Run) -> str:
    """Return JUnit XML. An unscored trial is an error, since CI shows a skip as green."""
    root, name = Element("testsuites"), run.header.suite["name"]
    trials: list[_TestCase] = [
        (trial_name(r, run), r.verdict, failure_text(r, "\n"), r.trace.latency) for r in run.results
    ]
    gates: list[_TestCase] = [(g.name, g.verdict, g.reason, None) for g in run.summary.gates]
    if missing := run.summary.missing:
        gates.append(("finished", "inconclusive", f"{missing} trials did not run", None))
    kinds = {"pass": None, "fail": "failure", "not_applied": "skipped"}
    for title, rows in ((name, trials), (f"{name}.gates", gates)):
        suite = SubElement(root, "testsuite", name=visible(title), tests=str(len(rows)))
        for label, verdict, reason, seconds in rows:
            case = SubElement(suite, "testcase", classname=visible(title), name=visible(label))
            case.set("time", f"{seconds or 0:.3f}")
            if kind := kinds.get(verdict, "error"):
                SubElement(case, kind, message=visible(clip(reason, 200))).text = visible(reason)
        for total, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(total, str(len(suite.findall(f"*/{kind}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def as_csv(run: Run) -> str:
    rows, text = [flat(result) for result in run.results], io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table: list[list[Any]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    for cells in table:
        writer.writerow(_escape_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def _escape_formula(text: str) -> str:
    """Escape a cell so that a spreadsheet does not run it as a formula."""
    is_formula = text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" + visible(text) if is_formula else visible(text)


def markdown_text(text: str, limit: int = 300) -> str:
    """Escape text so that it makes no markup, link, mention or end of a table cell."""
    line = visible(clip(text, limit))
    return re.sub(r"[\\`*\[\]<>|~&$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", _entity, line)


def _entity(found: re.Match[str]) -> str:
    joiner = "&#8288;" if found[0] in "@#:." else ""  # a word joiner stops autolinks
    return f"&#{ord(found[0])};{joiner}"


def markdown_table(*rows: tuple[object, ...]) -> list[str]:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return ["", lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]


def markdown(run: Run, comparison: Comparison | None, causes: Sequence[Cause] = ()) -> str:
    summary = run.summary
    lines = [
        f"## {summary.verdict.upper()}: {markdown_text(run.header.suite['name'])}",
        "",
        *causes_table(run, causes),
        f"{totals(run)}.",
        "",
        *(
            f"- **{g.verdict.replace('_', ' ')}** {markdown_text(f'{g.name}: {g.reason}', 900)}"
            for g in summary.gates
        ),
        *(f"- With {markdown_text(kind)}: {found}" for kind, found in summary.variations.items()),
        *(f"- **warning** {markdown_text(warning)}" for warning in summary.warnings),
    ]
    if comparison:
        lines += _against_baseline(comparison)
    lines += markdown_table(
        ("Metric", "Mean", "95% interval", "Scored", "Failed", "Skipped", "Errors"),
        *(
            (
                markdown_text(name),
                number(m.mean),
                span(m.low, m.high),
                m.scored,
                m.failed,
                m.skipped,
                m.errors - summary.missing,
            )
            for name, m in summary.metrics.items()
        ),
    )
    broken = set(comparison.broken if comparison else ())
    unpassed = [result for result in run.results if result.verdict != "pass"]
    unpassed.sort(key=lambda result: (result.case_id not in broken, result.verdict))
    if unpassed:
        lines += ["", f"### Not passed ({min(len(unpassed), LISTED)} of {len(unpassed)})"]
        lines += markdown_table(
            ("Case", "Verdict", "Why"),
            *(
                (markdown_text(trial_name(r, run), 80), r.verdict, markdown_text(failure_text(r)))
                for r in unpassed[:LISTED]
            ),
        )
    return "\n".join(lines) + "\n"


def causes_table(run: Run, causes: Sequence[Cause], label: str = "") -> list[str]:
    if not causes:
        return []
    shown = main_causes(causes)
    table = markdown_table(
        ("Cases", "Cause", "Clearest case", "To change"),
        *(
            (
                len(cause.cases),
                ("**New:** " if cause.new else "")
                + markdown_text(f"{cause.title} ({cause_notes(cause)})"),
                markdown_text(cause.cases[0], 80),
                markdown_text(cause.advice),
            )
            for cause in shown
        ),
    )
    more = ["", "`agent-evals diagnose` lists them all."] if len(shown) < len(causes) else []
    heading = markdown_text(label + causes_heading(causes, is_sampled(run)))
    return [f"**{heading}**", *table, *more, ""]


def _against_baseline(comparison: Comparison) -> Iterator[str]:
    yield from ("", "### Against the baseline (a)")
    for label, ids in (("Broken", comparison.broken), ("Fixed", comparison.fixed)):
        if ids:
            yield from ("", f"{label} ({len(ids)}): {markdown_text(', '.join(ids), 600)}")
    differences = {"pass rate": comparison.pass_rate, **comparison.metrics}
    yield from markdown_table(
        ("", "Before", "Now", "Change", "95% interval", ""),
        *(
            (
                markdown_text(name),
                number(d.a),
                number(d.b),
                change(d.difference),
                span(d.low, d.high),
                markdown_text(d.in_a_word()),
            )
            for name, d in differences.items()
        ),
    )
    yield from ("", "### This run")
