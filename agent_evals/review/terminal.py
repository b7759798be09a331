"""Format a review's summary and a calibration as (text, style) lines."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from agent_evals.analysis.comparison import some_of
from agent_evals.core.values import clip, count
from agent_evals.reports.text import number
from agent_evals.review.answers import DISPUTED
from agent_evals.review.calibration import Agreement, Calibration

Lines = Iterator[tuple[str, str]]


def left_out_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for why, ids in summary["left_out"].items():
        yield f"Left out, as {why}: {count(len(ids), 'case')} ({some_of(ids)})"


def summary_lines(summary: Mapping[str, Any]) -> Lines:
    counts = "".join(f", {label}: {size}" for label, size in sorted(summary["counts"].items()))
    seed = "" if summary["seed"] is None else f" (seed {summary['seed']})"
    yield f"{summary['answered']} of {summary['total']} answered{counts}{seed}", ""
    if summary["is_comparison"] and summary["runs"]:
        yield "a: {}\nb: {}".format(*summary["runs"]), ""
    if summary["low"] is not None:
        what = "Win rate of b, ties aside" if summary["is_comparison"] else "Passed"
        interval = f"95% interval {summary['low']:.0%} to {summary['high']:.0%}"
        yield f"{what}: {summary['rate']:.0%} ({interval})", "bold"
    if summary["conclusion"]:
        yield summary["conclusion"], "bold"
    elif disputed := summary["counts"].get(DISPUTED):
        yield f"That counts {count(disputed, 'disputed case')} as not passed.", ""
    if any(summary["reviewers"]):
        people = (f"{name or 'unnamed'} {size}" for name, size in summary["reviewers"].items())
        yield f"Answers by reviewer: {', '.join(people)}", ""
    if agreed := summary["agreement"]:
        share = f"{agreed['unanimous']} of {count(agreed['items'], 'case')}"
        yield f"They agree on {share} (Krippendorff's alpha {number(agreed['alpha'])})", ""
    undisputed = [each for each in summary["reasons"] if each not in summary["disputes"]]
    for title, items in (("Disputes", summary["disputes"]), ("Reasons", undisputed)):
        if items:
            yield f"\n{title}", "bold"
        for item in items:
            yield f"  {item['case_id']}", ""
            for answer in item["answers"]:
                reason = f". {clip(answer['reason'], 300)}" if answer["reason"] else ""
                yield f"    {answer['reviewer'] or 'unnamed'}: {answer['label']}{reason}", ""


def closing_lines(summary: Mapping[str, Any], reviewers: Collection[str]) -> Lines:
    """Yield the summary if these reviewers have finished. Before that, it would bias them."""
    done = {name: summary["reviewers"].get(name, 0) for name in sorted(reviewers)}
    if done and all(size == summary["total"] for size in done.values()):
        yield from summary_lines(summary)
        return
    for name, size in done.items():
        yield f"{name or 'You'} answered {size} of {summary['total']}.", ""
    yield "The same command goes on with the review. With --summary, it shows all answers.", ""


def calibration_lines(found: Calibration) -> Lines:
    sizes = f"{found.labelled} labelled, {found.unscored} unscored"
    yield f"{found.metric}: AUROC {found.auroc:.3f}; {sizes}", "bold"
    for warning in found.warnings:
        yield f"warning: {warning}", "yellow"
    if found.current:
        yield from _matrix("By its own verdicts", found.current)
    if found.suggested and found.cross_validated:
        yield from _matrix(f"With `threshold: {found.threshold!r}`", found.suggested)
        kappa = number(found.cross_validated.kappa)
        yield f"That was fitted to these labels. On new cases, expect a kappa near {kappa}.", ""
    if found.worst:
        yield "\nThe worst disagreements:", ""
    for each in found.worst:
        said = "pass" if each.label else "fail"
        yield f"  {each.case_id}: {number(each.value)}, people {said}. {clip(each.reason, 100)}", ""
        for reason in each.reviewers_said:
            yield f"    a reviewer: {clip(reason, 300)}", "dim"


def _matrix(title: str, cells: Agreement) -> Lines:
    yield f"\n{title}: kappa {number(cells.kappa)}", ""
    yield f"{'':14}{'people pass':>13}{'people fail':>13}", "dim"
    yield f"  metric passes{cells.both_pass:12}{cells.wrong_passes:13}", ""
    yield f"  metric fails {cells.wrong_failures:12}{cells.both_fail:13}", ""
