"""Draw a sample of cases for review, show each without bias, and save the reviewers' answers."""

import random
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, Self

from agent_evals.analysis.comparison import some_of
from agent_evals.analysis.tally import identity
from agent_evals.core.case import Case, expected_parts
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.score import Result
from agent_evals.core.targets import Target
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest, quote
from agent_evals.files.disk import json_bytes, locked, write_atomically
from agent_evals.reports.trials import case_setup, expectations, prompts_of, steps_of, with_question
from agent_evals.reports.turns import targets_in, team_of, turns_of
from agent_evals.review.answers import FORMAT, ReviewFile, append_answer
from agent_evals.runner.storage.masking import stimulus_digest
from agent_evals.runner.storage.store import Run, find_run, read_header
from agent_evals.runtime.secrets import Secrets, redacted

DEFAULT_SAMPLE = 50
_OTHER_INPUT = "its input differs"
Key = tuple[str, int]  # a case's id, and a trial


def _was_cut_short(result: Result) -> bool:
    return result.verdict == "unscored" and bool(result.trace.fault or result.trace.outage)


def _folders_of(run: Run) -> list[Path]:
    """Return a run's folder, and those of the runs that it was rescored from."""
    folders, header = [run.path], run.header
    with suppress(UsageError):  # an earlier run may be gone
        while header.rescored_from and (folder := Path(header.rescored_from)) not in folders:
            header = read_header(folder)
            folders.append(folder)
    return folders


def default_path(runs: list[Run]) -> Path:
    """Return the file of these runs' review. A rescored run uses its original's review."""
    names = [f"review-{b.name}.jsonl" for run in runs[1:] for b in _folders_of(run)]
    paths = [a / name for a in _folders_of(runs[0]) for name in names or ["review.jsonl"]]
    return next((path for path in paths if path.exists()), paths[0])


def sample_mismatch(file: ReviewFile, sample: int | None, seed: int | None) -> str | None:
    """Return how the file's sample size or seed differs from these, or None."""
    if sample not in (None, len(file.items), file.header.get("sample")):
        return f"was drawn with a sample of {len(file.items)}, not {sample}"
    if seed is not None and seed != file.header.get("seed"):
        return f"was not drawn with the seed {seed}"
    return None


class ReviewQueue:
    """A sample of cases for people to review: pass or fail on one run, or a blind choice of two.

    Args:
        a: A `Run`, its folder, or "latest".
        b: A second run, to compare with the first.
        path: The file of answers, which is resumed if it exists. By default it is in `a`'s folder.
        sample: How many cases to draw.
        seed: Makes the draw repeatable. By default it is random.
        reviewer: Who is answering. Each reviewer has their own answers, and sees nobody else's.
            Upper and lower case count as the same.
        by_id: Compare the cases that have the same id, even if what the user said differs.

    Raises:
        UsageError: There is no case to review, or the file is a review of other runs.
    """

    def __init__(
        self,
        a: Run | str | PathLike[str],
        b: Run | str | PathLike[str] | None = None,
        *,
        path: str | PathLike[str] | None = None,
        sample: int = DEFAULT_SAMPLE,
        seed: int | None = None,
        reviewer: str = "",
        by_id: bool = False,
    ) -> None:
        runs = [find_run(run) for run in (a, b) if run]
        self.path, self._by_id = Path(path or default_path(runs)), by_id
        self.choices = ("left", "right", "tie") if b else ("pass", "fail")
        self._results = [{(r.case_id, r.trial): r for r in run.results} for run in runs]
        first, last = (targets_in(run.header.metrics) for run in (runs[0], runs[-1]))
        self._targets = [target for target in first if target in last]
        if not self.path.exists():
            started = [run.header.started_at for run in runs]
            about = {"runs": redacted(list(map(_run_name, runs))), "started": started}
            header = {"review_format": FORMAT, **self._draw(sample, seed), **about}
            with locked(self.path):
                if not self.path.exists():  # another server may have been quicker
                    write_atomically(self.path, json_bytes(header))
        file = ReviewFile.read(self.path)
        self._items, self.reviewer = file.items, file.known_as(reviewer)
        if not all(map(self._matches_runs, self._items)):
            raise UsageError(f"{self.path} is a review of other runs; name another file")
        if why := sample_mismatch(file, None if sample == DEFAULT_SAMPLE else sample, seed):
            warnings.warn(f"{self.path} {why}, and stays as it is", stacklevel=2)

    def _for_reviewer(self, reviewer: str) -> Self:
        other = copy(self)
        other.reviewer = ReviewFile.read(self.path).known_as(reviewer)
        return other

    def _sides(self, key: Key) -> list[Result]:
        return [results[key] for results in self._results if key in results]

    def _shown(self, key: Key) -> list[Result]:
        return list(map(Secrets().redact_result, self._sides(key)))

    def _matches_runs(self, item: dict[str, Any]) -> bool:
        sides = self._sides((item["case_id"], item["trial"]))
        has_its_passages = item.get("grounds") in (None, list(map(passages_digest, sides)))
        is_whole = has_its_passages and len(sides) == len(item["seen"])
        return is_whole and all(map(was_seen, sides, item["seen"]))

    def _why_left_out(self, key: Key) -> str | None:
        cases = [result.case for result in self._sides(key)]
        if len(cases) < len(self._results):
            return "only one run has it"
        if any(map(_was_cut_short, self._sides(key))):
            return "a server or its scenario failed"
        if stimulus_digest(cases[0]) == stimulus_digest(cases[-1]):
            is_alike = identity(cases[0]) == identity(cases[-1])
        elif self._by_id:
            is_alike = _stated_expectations(cases[0]) == _stated_expectations(cases[-1])
        else:
            return _OTHER_INPUT
        return None if is_alike else "its expectations differ"

    def _draw(self, sample: int, seed: int | None) -> dict[str, Any]:
        """Sample one trial of each case, since the trials of a case are not independent."""
        seed = random.randrange(10**6) if seed is None else seed
        reasons = {key: self._why_left_out(key) for results in self._results for key in results}
        keys, rng = [key for key, why in reasons.items() if not why], random.Random(seed)
        rng.shuffle(keys)
        usable = {key[0]: key for key in keys}
        left_out: dict[str, list[str]] = defaultdict(list)
        for case_id, why in {key[0]: why for key, why in reversed(reasons.items())}.items():
            if why and case_id not in usable:
                left_out[why].insert(0, case_id)
        if not (drawn := list(usable.values())[: max(sample, 0)]):
            notes = (f"; left out, as {why}: {some_of(ids)}" for why, ids in left_out.items())
            hint = ". To compare them all the same, add --by-id" * (_OTHER_INPUT in left_out)
            raise UsageError(f"there is no case to review{''.join(notes)}{hint}")
        items = [
            {
                "case_id": key[0],
                "trial": key[1],
                "seen": list(map(_behaviour_digest, self._shown(key))),
                "grounds": list(map(passages_digest, self._sides(key))),
                "swapped": rng.random() < 0.5,
            }
            for key in drawn
        ]
        return {"sample": sample, "seed": seed, "left_out": left_out, "items": items}

    def __len__(self) -> int:
        return len(self._items)

    def _answers(self) -> dict[int, dict[str, Any]]:
        return ReviewFile.read(self.path).of_reviewer(self.reviewer)

    def item(self, number: int) -> dict[str, Any]:
        """Return what a reviewer is shown of one case. It has no scores, and names neither run.

        Args:
            number: The item's position in the sample, counted from 0.
        """
        item, given = self._items[number], self._answers().get(number, {})
        results = self._shown((item["case_id"], item["trial"]))
        case, shared = results[0].case, list(case_setup(results[-1].case))
        return {
            "number": number,
            "case_id": item["case_id"],
            "reference": case.expected.output,
            "given": [each for each in case_setup(case) if each in shared],
            "expected": expectations(case.expected, ()),
            "sides": _side_views(results[::-1] if item["swapped"] else results, self._targets),
            "choice": given.get("choice"),
            "reason": given.get("reason", ""),
        }

    def next(self) -> dict[str, Any] | None:
        """Return the first item that this reviewer has not answered, or None if there is none."""
        answered = self._answers()
        return next((self.item(n) for n in range(len(self)) if n not in answered), None)

    def answer(self, number: int, choice: str, reason: str = "") -> None:
        """Save this reviewer's answer to disk. It replaces their earlier answer to the item.

        Args:
            number: The item's position in the sample, counted from 0.
            choice: "pass" or "fail" for one run, and "left", "right" or "tie" for two.
            reason: Why, in the reviewer's words.

        Raises:
            UsageError: There is no such item or choice.
        """
        if choice not in self.choices:
            raise UsageError(unknown("choice", choice, self.choices))
        if number not in range(len(self)):
            raise UsageError(f"there is no item {number}")
        item = self._items[number]
        sides = ["b", "a"] if item["swapped"] else ["a", "b"]
        label = {"left": sides[0], "right": sides[1]}.get(choice, choice)
        results = [result.model_dump() for result in self._sides((item["case_id"], item["trial"]))]
        answer = {"item": number, "case_id": item["case_id"], "reviewer": self.reviewer}
        answer |= {"choice": choice, "label": label}
        answer["reason"] = Secrets().with_secrets_of(results).redact(reason)
        append_answer(self.path, answer)

    def summary(self) -> dict[str, Any]:
        """Return the result so far, over all reviewers. Each case counts once, by the majority.

        `rate` is the share of passes, or for two runs b's share of the wins, leaving out ties.
        `low` and `high` are its 95% interval, and `agreement` is how well the reviewers agree.
        """
        return ReviewFile.read(self.path).summary()


def _stated_expectations(case: Case) -> list[dict[str, Any]]:
    return list(filter(None, (p.model_dump(exclude_defaults=True) for p in expected_parts(case))))


def _run_name(run: Run) -> str:
    return f"{run.path.parent.name}/{run.path.name}" if run.header.variant else run.path.name


def _behaviour_digest(result: Result) -> str:
    """Return a digest of the answers and calls, which ties a label to what was reviewed."""
    return digest([result.trace.outputs, list(map(str, result.trace.tool_calls))])[:10]


def passages_digest(result: Result) -> str:
    """Return a digest of the passages that a reviewer saw beside the answer."""
    passages = Secrets().redact_result(result).trace.contexts
    return digest(sorted((each.turn, each.text, each.shown) for each in passages))[:10]


def was_seen(result: Result, seen: str) -> bool:
    """Return whether the digest is this result's, with or without its secrets masked."""
    return seen in (_behaviour_digest(result), _behaviour_digest(Secrets().redact_result(result)))


def _side_views(results: list[Result], targets: Sequence[Target]) -> list[dict[str, Any]]:
    """Return what a reviewer sees of each result.

    In a comparison, whatever would tell the agents apart is hidden: differing prompts, inner steps,
    members, errors and mocks. `targets` are those that the metrics of every side read.
    """
    is_blind = len(results) > 1
    traces = [_blinded(result.trace, targets) if is_blind else result.trace for result in results]
    prompts = [prompts_of(result.trace) for result in results]
    return [
        {
            "steps": _flat_steps(with_question(result.case, trace)),
            "passages": [passage.text for passage in trace.contexts],
            "error": trace.error,
            "no_answer": _why_no_answer(result.trace),
            "warnings": _why_incomplete(result, is_blind),
            "prompts": prompts[0] if prompts[0] == prompts[-1] else [],
            "turns": turns_of(result.case, trace, targets=targets),
            "team": team_of(trace),
            "changes": list(map(str, trace.changes)),
        }
        for result, trace in zip(results, traces, strict=True)
    ]


def _why_no_answer(trace: Trace) -> str | None:
    if trace.output or any(m.attachments for m in trace.messages if m.role == "assistant"):
        return None
    return "The answer was not recorded." if trace.why_unseen("replies") else "No answer."


def _why_incomplete(result: Result, is_blind: bool) -> list[str]:
    """Return warnings about the steps. A blind review omits gaps, which could reveal the run."""
    trace = result.trace
    if trace.fault or trace.outage:
        cause = "its scenario" if trace.fault else "a server"
        return [f"In this trial {cause} failed, which is no fault of the agent's."]
    gaps = [gap for gap in trace.gaps if result.verdict == "unscored" or "replies" in gap.hides]
    return [] if is_blind else [f"The steps may be incomplete: {gap.reason}" for gap in gaps]


def _blinded(trace: Trace, targets: Sequence[Target]) -> Trace:
    calls = (call for call in trace.tool_calls if not call.parent)
    return Trace(
        outputs=trace.outputs,
        messages=[message for message in trace.messages if not message.internal],
        tool_calls=[call.model_copy(update={"stand_in": None, "agent": None}) for call in calls],
        contexts=[
            p.model_copy(update={"source": None, "node": None, "member": None})
            for p in trace.contexts
            if p.shown
        ],
        interrupts=trace.interrupts,
        targets=[each for each in trace.targets if each.target in map(str, targets)],
        changes=[change.model_copy(update={"call": None}) for change in trace.changes],
    )


def _flat_steps(trace: Trace) -> list[dict[str, Any]]:
    """Return the steps as a flat list, with each call's arguments as (name, JSON, False)."""
    steps = [step.shown for step in steps_of(trace)]
    for step, call in zip((s for s in steps if "tool" in s), trace.tool_calls, strict=True):
        args = call.args if isinstance(call.args, dict) else {"(not JSON)": call.args}
        step["args"] = [(name, quote(value, 10**9), False) for name, value in args.items()]
    return steps
