"""Keep out lessons that memorise, leak or run on."""

import re
from collections import Counter
from collections.abc import Iterable

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.values import compact
from agent_evals.datasets.personal import find
from agent_evals.datasets.upkeep import input_key
from agent_evals.lessons.lesson import Lesson

LONGEST_RULE = 600
LONGEST_EXAMPLE = 2000

_TOKEN = re.compile(r"[a-z0-9]+(?:[-_/.][a-z0-9]+)*")


def _values(text: str) -> set[str]:
    return {t for t in _TOKEN.findall(text.lower()) if len(t) > 2 and re.search(r"\d", t)}


def _answers(case: Case) -> str:
    due = [
        [part.output, part.must_include, part.remembers, part.key_points]
        + [list((call.args or {}).values()) for call in part.tool_calls or ()]
        for part in expected_parts(case)
    ]
    return compact(due).replace("\\n", " ")


class Screen:
    def __init__(self, train: Iterable[Case], held_out: Iterable[Case] = ()) -> None:
        cases, unseen = list(train), list(held_out)
        self.held_out = set(map(input_key, unseen)) - set(map(input_key, cases))
        given = (compact(case.stimulus()).replace("\\n", " ") for case in (*cases, *unseen))
        seen = Counter(value for text in given for value in _values(text))
        # A plain number that many cases share, such as a limit, is no case's own.
        self.own = {
            v for v, times in seen.items() if times < 3 or not re.fullmatch(r"[\d.]{1,4}", v)
        }
        # What several cases expect is a rule of the job, such as the name of a form.
        due = Counter(value for case in cases for value in _values(_answers(case)))
        self.own |= {value for value, times in due.items() if times < 3 and value not in seen}

    def fault(self, lesson: Lesson) -> str | None:
        """A worked example is meant to quote its case; a written rule is not."""
        longest = LONGEST_EXAMPLE if lesson.example else LONGEST_RULE
        if len(lesson.text) > longest:
            return f"it is over {longest} characters long"
        if lesson.example:
            is_leak = input_key(lesson.example) in self.held_out
            return "its example is a held-out case" if is_leak else None
        if personal := find(lesson.text):
            return f"it holds personal data ({personal[0].kind})"
        if quoted := sorted(_values(lesson.text) & self.own):
            return f"it memorises a case's own value, {quoted[0]}"
        return None
