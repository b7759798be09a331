"""Count the personal values that a worked example still holds.

python benchmarks/lesson_privacy.py [CASES]

Each message is a case by itself, so no other case and no tool call helps to find its values.
CASES is a dataset with no personal data. The messages are measured again among its cases, whose
words then count as shared, and each of its inputs that is changed is counted.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from agent_evals import Case, Dataset
from agent_evals.evolution.examples import worked_example
from agent_evals.evolution.screening import Anonymizer
from agent_evals.language.anonymize import PLACEHOLDER
from agent_evals.language.words import words

VALUE = re.compile("«(.*?)»")


def is_left(value: str, text: str) -> bool:
    """Whether a number, or a word of four letters, is left of it."""
    # Beyond the Latin, Greek and Cyrillic scripts, two letters make a word.
    parts = re.findall(r"\d+|[^\W\d]{4,}|[^\x00-\u052f]{2,}", value) or [value]
    return any(part in PLACEHOLDER.sub("", text) for part in parts)


def measure(name: str, messages: list[str], others: list[Case]) -> None:
    total = left = plain = kept = 0
    shared = Anonymizer(others, [])
    for marked in messages:
        case = Case(input=VALUE.sub(r"\1", marked), expected={"must_include": "ok"})
        anonymizer = shared if others else Anonymizer([case], [])
        text = anonymizer.apply(worked_example(case)).example.input
        missed = [value for value in VALUE.findall(marked) if is_left(value, text)]
        total, left = total + len(VALUE.findall(marked)), left + len(missed)
        rest = Counter(words(VALUE.sub(" ", marked)))
        plain += rest.total()
        kept += (rest & Counter(words(PLACEHOLDER.sub(" ", text)))).total()
        print(f"  {'LEFT' if missed else '    '} {text}")
    print(
        f"{name}, among {len(others)} cases: {total - left} of {total} values replaced and "
        f"{kept} of {plain} other words kept, in {len(messages)} messages"
    )


if __name__ == "__main__":
    _, *sections = re.split(r"\n\[(\w+)\]\n", Path(__file__).with_suffix(".txt").read_text("utf-8"))
    cases = list(Dataset.load(sys.argv[1])) if sys.argv[1:] else []
    for others in [[], cases] if cases else [[]]:
        for name, lines in zip(sections[::2], sections[1::2], strict=True):
            measure(name, lines.splitlines(), others)
    anonymizer = Anonymizer(cases, [])
    changed = sum(anonymizer.apply(worked_example(c)).example.input != c.input for c in cases)
    print(f"{changed} of the dataset's {len(cases)} inputs changed")
