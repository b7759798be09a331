"""Tell the cases of several people from several cases of one person."""

from collections import Counter
from collections.abc import Iterable, Mapping

from agent_evals.lessons.copied_ids import SHARED

MANY = 10  # more cases than one person is likely to have


class People:
    """Takes cases for one person's if they have a mark in common, such as a phone number.

    A mark that most of many cases have is a suite's test user, and says nothing.
    """

    def __init__(self, marks: Mapping[str, set[str]]) -> None:
        times = Counter(mark for each in marks.values() for mark in each)
        most = max(MANY - 1, len(marks) / 2)
        self._marks = {key: {m for m in each if times[m] <= most} for key, each in marks.items()}

    def are_several(self, case_ids: Iterable[str], least: int = SHARED) -> bool:
        seen: set[str] = set()
        for key in sorted(case_ids):
            least -= seen.isdisjoint(self._marks[key])
            seen |= self._marks[key]
            if not least:
                return True
        return False
