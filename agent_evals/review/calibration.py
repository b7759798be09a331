"""Measure how well a metric agrees with people's labels."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path

from pydantic import BaseModel

from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.score import Result, Score
from agent_evals.core.values import count, digest
from agent_evals.metrics.registry import known_metrics
from agent_evals.metrics.rubric import Rubric
from agent_evals.review.answers import DISPUTED, ReviewFile
from agent_evals.review.queue import default_path, passages_digest, was_seen
from agent_evals.runner.storage.store import HEADER, Run, find_run, load_run

FOLDS = 5
FEWEST_CASES = 2 * FOLDS  # needed to suggest a threshold
WORST_LISTED = 10
NEAR_CHANCE = 0.1  # an AUROC this close to 0.5 supports no threshold

_LABELS = dict.fromkeys(["1", "1.0", "true", "yes", "pass", "good"], True)
_LABELS |= dict.fromkeys(["0", "0.0", "false", "no", "fail", "bad"], False)


class Agreement(BaseModel):
    """A confusion matrix and Cohen's kappa. In a wrong pass, only the metric passed."""

    kappa: float | None
    both_pass: int
    both_fail: int
    wrong_passes: int
    wrong_failures: int


class Disagreement(BaseModel):
    case_id: str
    trial: int
    label: bool
    value: float
    reason: str
    reviewers_said: list[str] = []


class Calibration(BaseModel):
    """The result of `calibrate`.

    `current` uses the metric's own verdicts, and `suggested` uses `threshold` on these labels.
    `cross_validated` fits thresholds on other folds, and is what to expect on new cases.
    """

    metric: str
    labelled: int
    unscored: int
    auroc: float
    current: Agreement | None
    threshold: float | None
    suggested: Agreement | None
    cross_validated: Agreement | None
    worst: list[Disagreement]
    warnings: list[str]


@dataclass(frozen=True)
class _Label:
    result: Result
    is_good: bool
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class _Row:
    result: Result
    score: Score
    merit: float  # the score's value, negated if lower is better
    label: bool
    reasons: Sequence[str]


def calibrate(
    run: Run | str | PathLike[str],
    metric: str,
    *,
    review: str | PathLike[str] | None = None,
    column: str | None = None,
) -> Calibration:
    """Measure how well a metric agrees with people's labels, and suggest a threshold for it.

    Args:
        run: A `Run`, its folder, or "latest".
        metric: The name of one of the run's metrics.
        review: The review file that holds the labels. By default, the run's own.
        column: A dataset column of labels (1 or 0, pass or fail), to use in place of a review.

    Returns:
        The `auroc`, the agreement at the `current` and `suggested` threshold, that `threshold`
        itself, and the `worst` disagreements. With fewer than ten scored cases, or a metric that
        does not follow the labels, `threshold` is None and `warnings` says why.

    Raises:
        UsageError: The run lacks the metric, or its scored cases do not have both labels.
    """
    run = find_run(run)
    if metric not in run.header.metrics:
        raise UsageError(unknown("metric", metric, run.header.metrics))
    if column:
        labelled, warnings = _from_column(run, column), list[str]()
    else:
        labelled, warnings = _from_review(run, Path(review or default_path([run])), metric)
    sign = 1 if run.header.metrics[metric].direction == "higher" else -1
    rows = [
        _Row(label.result, score, sign * score.value, label.is_good, label.reasons)
        for label in labelled
        if (score := label.result.scores[metric]).value is not None
    ]
    good, bad = ([row.merit for row in rows if row.label is label] for label in (True, False))
    if not good or not bad:
        raise UsageError(
            f"it takes scored cases of both labels, got {len(good)} good and {len(bad)} bad"
            + "".join(f"; {warning}" for warning in warnings)
        )
    auroc = _auroc(good, bad)
    flaw = _why_no_threshold(metric, auroc, len({row.result.case_id for row in rows}))
    cutoff = _best_threshold(rows)
    verdicts = [r.merit >= cutoff if r.score.passed is None else r.score.passed for r in rows]
    wrong = [row for row, passed in zip(rows, verdicts, strict=True) if passed != row.label]
    wrong.sort(key=lambda row: -abs(row.merit - cutoff))
    has_verdicts = all(row.score.passed is not None for row in rows)
    current = _agreement([(v, row.label) for v, row in zip(verdicts, rows, strict=True)])
    return Calibration(
        metric=metric,
        labelled=len(labelled),
        unscored=len(labelled) - len(rows),
        auroc=auroc,
        current=current if has_verdicts else None,
        threshold=None if flaw else sign * cutoff,
        suggested=None if flaw else _agreement([(r.merit >= cutoff, r.label) for r in rows]),
        cross_validated=None if flaw else _cross_validated(rows),
        warnings=[*warnings, flaw] if flaw else warnings,
        worst=[
            Disagreement(
                case_id=r.result.case_id,
                trial=r.result.trial,
                label=r.label,
                value=sign * r.merit,
                reason=r.score.reason,
                reviewers_said=list(r.reasons),
            )
            for r in wrong[:WORST_LISTED]
        ],
    )


def _auroc(good: list[float], bad: list[float]) -> float:
    """Return the chance that a good case scores above a bad one. A tie counts half."""
    bad = sorted(bad)
    wins = sum(bisect_left(bad, merit) + bisect_right(bad, merit) for merit in good) / 2
    return wins / len(good) / len(bad)


def _why_no_threshold(metric: str, auroc: float, cases: int) -> str | None:
    """Return why no threshold can be suggested, if none can."""
    if cases < FEWEST_CASES:
        return f"there are too few cases to suggest a threshold: it takes {FEWEST_CASES}"
    if auroc <= 0.5 - NEAR_CHANCE:
        return f"{metric} is inverted: it prefers what people failed, so no threshold fits"
    if auroc < 0.5 + NEAR_CHANCE:
        return f"{metric} is useless on these labels: it is near chance, so no threshold fits"
    return None


def _from_column(run: Run, column: str) -> list[_Label]:
    name, found = column.removeprefix("metadata."), []
    for result in run.results:
        if (given := result.case.metadata.get(name)) is not None:
            if str(given).lower() not in _LABELS:
                raise UsageError(
                    f"case {result.case_id!r}: the label {given!r} is not 1 or 0, pass or fail"
                )
            found.append(_Label(result, _LABELS[str(given).lower()]))
    if not found:
        raise UsageError(unknown("column", name, {k for r in run.results for k in r.case.metadata}))
    return found


def _from_review(run: Run, path: Path, metric: str) -> tuple[list[_Label], list[str]]:
    """Return the labels that apply to this run, and a warning for each kind left out."""
    if not path.exists():
        raise UsageError(f"there is no review {path}; make one, or name a column of labels")
    file, found, left_out = ReviewFile.read(path), [], Counter[str]()
    results = {(result.case_id, result.trial): result for result in run.results}
    seen = _passages_seen(file, path) if _may_read_passages(metric) else None
    for number in file.answers:
        item = file.items[number]
        result = results.get(key := (item["case_id"], item["trial"]))
        if result is None or len(item["seen"]) != 1 or not was_seen(result, item["seen"][0]):
            raise UsageError(f"{path} is not a pass or fail review of this run's answers")
        if seen is not None and seen.get(key) != passages_digest(result):
            left_out["the reviewers are not known to have seen this run's passages"] += 1
        elif file.label(number) == DISPUTED:
            left_out["the reviewers are evenly split"] += 1
        else:
            reasons = [answer["reason"] for answer in file.answers_to(number) if answer["reason"]]
            found.append(_Label(result, file.label(number) == "pass", reasons))
    return found, [f"{count(n, 'label')} left out, as {why}" for why, n in left_out.items()]


def _may_read_passages(metric: str) -> bool:
    """Return False only for a built-in metric that is known not to read passages."""
    kind = known_metrics().get(metric)
    return kind is None or issubclass(kind, Rubric) or "passages" in (kind.rests_on or ())


def _passages_seen(file: ReviewFile, path: Path) -> dict[tuple[str, int], str]:
    """Return the digests of the passages reviewed. For format 1, read them from its run."""
    if "grounds" in file.items[0]:
        return {(item["case_id"], item["trial"]): item["grounds"][0] for item in file.items}
    reviewed = load_run(path.parent).results if (path.parent / HEADER).exists() else ()
    return {(result.case_id, result.trial): passages_digest(result) for result in reviewed}


def _agreement(pairs: Sequence[tuple[bool, bool]]) -> Agreement:
    cells, total = Counter(pairs), len(pairs)
    passed, labelled_good = (sum(pair[side] for pair in pairs) / total for side in (0, 1))
    by_chance = passed * labelled_good + (1 - passed) * (1 - labelled_good)
    observed = (cells[True, True] + cells[False, False]) / total
    return Agreement(
        kappa=(observed - by_chance) / (1 - by_chance) if by_chance < 1 else None,
        both_pass=cells[True, True],
        both_fail=cells[False, False],
        wrong_passes=cells[True, False],
        wrong_failures=cells[False, True],
    )


def _best_threshold(rows: Sequence[_Row]) -> float:
    """Return the threshold with the best balanced accuracy, the highest one in a tie."""
    sizes, gains = Counter(row.label for row in rows), Counter[float]()
    for row in rows:  # integers, so that rounding cannot break a tie
        gains[row.merit] += -sizes[False] if row.label else sizes[True]
    merits, total, options = sorted(gains), 0, []
    for below, above in pairwise(merits):
        total += gains[below]
        options.append((total, below, above))
    return _round_between(*max(options)[1:]) if options else merits[0]


def _round_between(low: float, high: float) -> float:
    """Return a number near the middle that has few digits, so it is easy to copy."""
    middle = (low + high) / 2
    rounded = (round(middle, digits) for digits in range(17))
    return next((bar for bar in rounded if abs(bar - middle) < (high - low) / 4), high)


def _cross_validated(rows: Sequence[_Row]) -> Agreement:
    ids = sorted({row.result.case_id for row in rows}, key=digest)
    fold_of, pairs = {case_id: place % FOLDS for place, case_id in enumerate(ids)}, []
    for fold in range(FOLDS):
        cutoff = _best_threshold([row for row in rows if fold_of[row.result.case_id] != fold])
        pairs += [(r.merit >= cutoff, r.label) for r in rows if fold_of[r.result.case_id] == fold]
    return _agreement(pairs)
