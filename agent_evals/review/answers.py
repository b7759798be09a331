"""Read and append to a review's file: a header with the sample, then a line for each answer."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agent_evals.analysis.statistics import interval
from agent_evals.core.errors import UsageError, refuse_newer
from agent_evals.core.values import count
from agent_evals.files.disk import append_line, json_bytes, locked, read_bytes

FORMAT = 2
DISPUTED = "disputed"  # the label of an item on which no answer has a majority

Answer = dict[str, Any]


def append_answer(path: Path, answer: Answer) -> None:
    with locked(path):  # several servers may share one file
        append_line(path, json_bytes(answer), sync=True)


@dataclass(frozen=True)
class ReviewFile:
    header: dict[str, Any]
    answers: dict[int, dict[str, Answer]]  # by item, then by reviewer: the latest of each

    @classmethod
    def read(cls, path: Path) -> Self:
        lines = []
        for line in read_bytes(path).splitlines():
            with suppress(ValueError):  # a line that a killed process left unfinished
                lines.append(json.loads(line))
        if not lines or not isinstance(lines[0], dict) or "review_format" not in lines[0]:
            raise UsageError(f"{path} is not a review")
        refuse_newer(path, lines[0], "review_format", FORMAT)
        answers: dict[int, dict[str, Answer]] = defaultdict(dict)
        for answer in lines[1:]:
            answers[answer["item"]][answer.setdefault("reviewer", "")] = answer
        return cls(lines[0], dict(sorted(answers.items())))

    @property
    def items(self) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = self.header["items"]
        return items

    @property
    def reviewers(self) -> dict[str, int]:
        """How many items each reviewer has answered."""
        return dict(Counter(name for given in self.answers.values() for name in given))

    def known_as(self, name: str) -> str:
        """Return a reviewer's name as the file has it, whatever its case and spacing."""
        known = self.reviewers
        same = (each for each in known if each.casefold().split() == name.casefold().split())
        return name.strip() if name.strip() in known else next(same, name.strip())

    def of_reviewer(self, name: str) -> dict[int, Answer]:
        return {number: given[name] for number, given in self.answers.items() if name in given}

    def label(self, number: int) -> str:
        votes = Counter(answer["label"] for answer in self.answers[number].values())
        label, most = votes.most_common(1)[0]
        return label if 2 * most > votes.total() else DISPUTED

    def answers_to(self, number: int) -> list[Answer]:
        keys = ("reviewer", "label", "reason")
        return [{key: answer[key] for key in keys} for answer in self.answers[number].values()]

    def summary(self) -> dict[str, Any]:
        """Return the review's counts, rate and agreement.

        `rate` is b's share of the wins without ties, or the share of passes. An item counts once,
        by the majority. A disputed one is neither a pass nor a win.
        """
        counts = Counter(map(self.label, self.answers))
        is_comparison = len(self.items[0]["seen"]) > 1
        good, bad = (
            (counts["b"], counts["a"]) if is_comparison else (counts["pass"], counts["fail"])
        )
        outcomes = [[1.0]] * good + [[0.0]] * (bad if is_comparison else bad + counts[DISPUTED])
        low, high = interval(outcomes, (0, 1)) or (None, None)
        answered = [
            {"number": n, "case_id": self.items[n]["case_id"], "answers": self.answers_to(n)}
            for n in self.answers
        ]
        labels = [[answer["label"] for answer in each["answers"]] for each in answered]
        return {
            "total": len(self.items),
            "answered": len(self.answers),
            "counts": dict(counts),
            "rate": good / len(outcomes) if outcomes else None,
            "low": low,
            "high": high,
            "is_comparison": is_comparison,
            "conclusion": self._conclusion(counts, low, high) if is_comparison else None,
            "runs": self.header.get("runs", []),
            "seed": self.header.get("seed"),
            "left_out": self.header.get("left_out", {}),
            "reviewers": self.reviewers,
            "agreement": _agreement([given for given in labels if len(given) > 1]),
            "disputes": [e for e in answered if len({a["label"] for a in e["answers"]}) > 1],
            "reasons": [each for each in answered if any(a["reason"] for a in each["answers"])],
        }

    def _conclusion(self, counts: Counter[str], low: float | None, high: float | None) -> str:
        """Say which of two runs is better. The interval is that of b's share of the wins."""
        names = self.header.get("runs") or ["a", "b"]
        roles = ["first", "second"]
        if len(set(started := self.header.get("started", []))) == 2:
            roles = ["earlier", "later"] if started[0] < started[1] else ["later", "earlier"]
        a, b = (f"The {role} run ({name})" for role, name in zip(roles, names, strict=True))
        (fewest, _), (most, leader) = sorted([(counts["a"], a), (counts["b"], b)])
        if most == fewest:
            return f"Neither run is better so far: each won {count(most, 'case')}."
        wins = f"won {count(most, 'case')} and lost {fewest}"
        if low is None or high is None or low <= 0.5 <= high:
            return f"{leader} {wins}, which may be chance: neither is shown to be better."
        return f"{leader} is better: it {wins}."


def _agreement(items: Collection[list[str]]) -> dict[str, Any] | None:
    """Return Krippendorff's alpha, which allows for chance and for missing answers."""
    if not items:
        return None

    def disagreement(labels: list[str]) -> float:
        alike = sum(size**2 for size in Counter(labels).values())
        return (len(labels) ** 2 - alike) / (len(labels) - 1)

    by_chance = disagreement([label for labels in items for label in labels])
    return {
        "items": len(items),
        "unanimous": sum(len(set(labels)) == 1 for labels in items),
        "alpha": 1 - sum(map(disagreement, items)) / by_chance if by_chance else None,
    }
