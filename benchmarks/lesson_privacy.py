"""Count the personal values that a worked example still holds.

python benchmarks/lesson_privacy.py [CASES]

Each message is a case by itself, so no other case and no tool call helps to find its values.
CASES is a dataset with no personal data. Each of its inputs that is changed is counted too.
"""

import re
import sys
from pathlib import Path

from agent_evals import Case, Dataset
from agent_evals.evolution.examples import worked_example
from agent_evals.evolution.screening import Anonymizer
from agent_evals.language.anonymize import PLACEHOLDER

VALUE = re.compile("«(.*?)»")


def is_left(value: str, text: str) -> bool:
    """Whether a number of two digits, or a word of four letters, is left of it."""
    # Beyond the Latin, Greek and Cyrillic scripts, two letters make a word.
    parts = re.findall(r"\d{2,}|[^\W\d]{4,}|[^\x00-\u052f]{2,}", value) or [value]
    return any(part in PLACEHOLDER.sub("", text) for part in parts)


def measure(name: str, messages: list[str]) -> None:
    total = left = 0
    for marked in messages:
        case = Case(input=VALUE.sub(r"\1", marked), expected={"must_include": "ok"})
        text = Anonymizer([case], []).apply(worked_example(case)).example.input
        missed = [value for value in VALUE.findall(marked) if is_left(value, text)]
        total, left = total + len(VALUE.findall(marked)), left + len(missed)
        print(f"  {'LEFT' if missed else '    '} {text}")
    print(f"{name}: {total - left} of {total} values replaced, in {len(messages)} messages")


if __name__ == "__main__":
    _, *sections = re.split(r"\n\[(\w+)\]\n", Path(__file__).with_suffix(".txt").read_text("utf-8"))
    for name, lines in zip(sections[::2], sections[1::2], strict=True):
        measure(name, lines.splitlines())
    for path in sys.argv[1:]:
        cases = list(Dataset.load(path))
        anonymizer = Anonymizer(cases, [])
        changed = sum(anonymizer.apply(worked_example(c)).example.input != c.input for c in cases)
        print(f"{path}: {changed} of {len(cases)} inputs changed")
