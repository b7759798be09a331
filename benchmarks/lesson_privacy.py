"""Count the personal values that a worked example still holds, and the topics that it has lost.

python benchmarks/lesson_privacy.py [CASES]

Each line of lesson_privacy.txt is measured by itself, so no other line and no tool call helps.
CASES is a dataset with no personal data. The lines are measured again among its cases and each
other, whose words then count as shared, and each of its inputs that is changed is counted.

Many lines have lower-case names and streets of everyday words, or repeat a name in three cases.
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

VALUE, TOPIC = re.compile("«(.*?)»"), re.compile("‹(.*?)›")
UNRELATED = Case(input="?", expected={"output": "Another kind of case."})


def is_left(value: str, text: str) -> bool:
    """Whether a number, or a word of four letters, is left of it."""
    # Beyond the Latin, Greek and Cyrillic scripts, two letters make a word.
    parts = re.findall(r"\d+|[^\W\d]{4,}|[^\x00-\u052f]{2,}", value) or [value]
    return any(part in text for part in parts)


def cases_of(line: str) -> list[tuple[str, Case]]:
    """Return each marked message with its case. A turn is given the turns before it."""
    found = []
    for thread in line.split(" | "):
        earlier: list[dict[str, str]] = []
        for marked in thread.split(" > "):
            text = re.sub("[«»‹›]", "", marked)
            case = Case(input=text, given={"messages": earlier}, expected={"must_include": "ok"})
            found.append((marked, case))
            earlier = [*earlier, {"role": "user", "content": text}]
            earlier.append({"role": "assistant", "content": "ok"})
    return found


def measure(name: str, lines: list[str], others: list[Case]) -> None:
    groups, good, total = list(map(cases_of, lines)), Counter[str](), Counter[str]()
    among = Anonymizer([*others, *(case for group in groups for _, case in group)], [])
    for group in groups:
        anonymizer = among if others else Anonymizer([UNRELATED, *(c for _, c in group)], [])
        for marked, case in group:
            shown = anonymizer.apply(worked_example(case)).example.input
            text, rest = PLACEHOLDER.sub(" ", shown), Counter(words(VALUE.sub(" ", marked)))
            replaced = [not is_left(value, text) for value in VALUE.findall(marked)]
            topics = [topic in text for topic in TOPIC.findall(marked)]
            kept = (rest & Counter(words(text))).total()
            good.update(values=sum(replaced), topics=sum(topics), words=kept)
            total.update(values=len(replaced), topics=len(topics), words=rest.total())
            print(" " * 4 if all(replaced) else "LEFT", " " * 4 if all(topics) else "LOST", shown)
    print(
        f"{name}, among {len(others)} cases: {good['values']} of {total['values']} values "
        f"replaced, {good['topics']} of {total['topics']} topic words kept, and {good['words']} "
        f"of all {total['words']} other words, in {sum(map(len, groups))} messages"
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
