"""Read only as much of a run's results as a page asks for, even while they are being written."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.secrets import Secrets
from agent_evals.reports.runs import row
from agent_evals.reports.trials import Shown, has_word, texts_in, trial_view
from agent_evals.runner.storage.results import StoredPrompts
from agent_evals.runner.storage.store import RESULTS, read_header

ROWS_AT_ONCE = 2000
FIRST_FAILURES = 100

_FAILED = re.compile(rb'"verdict": ?"fail"')
_TAIL = 300  # bytes; the verdict is among the last fields of a line


class StoredResults:
    def __init__(self, folder: Path) -> None:
        self.folder, self.header = folder, read_header(folder)
        self._secrets = Secrets().knowing(self.header.suite)

    def _lines(self, start: int = 0) -> Iterator[bytes]:
        """A last line that is still being written is left for later."""
        if (self.folder / RESULTS).exists():
            with (self.folder / RESULTS).open("rb") as file:
                file.seek(start)
                yield from (line for line in file if line.endswith(b"\n") or _is_whole(line))

    def _parsed(self, lines: Iterator[bytes]) -> Iterator[Result]:
        prompts = StoredPrompts(self.folder)
        for line in lines:
            if not line.isspace():
                try:
                    result = Result.model_validate(json.loads(line))
                except ValueError:
                    raise UsageError(f"{self.folder / RESULTS} has a damaged line") from None
                yield self._secrets.hidden_result(prompts.restore(result))

    def rows(self, start: int) -> Shown:
        """Those from the byte `start` on, and where to go on from."""
        lines = list(islice(self._lines(start), ROWS_AT_ONCE))
        return {
            "rows": [row(result, self.header) for result in self._parsed(iter(lines))],
            "next": start + sum(map(len, lines)),
            "has_more": len(lines) == ROWS_AT_ONCE,
        }

    def first_failures(self) -> list[Shown]:
        lines = (line for line in self._lines() if _FAILED.search(line, max(len(line) - _TAIL, 0)))
        return [row(result, self.header) for result in islice(self._parsed(lines), FIRST_FAILURES)]

    def case(self, case_id: str) -> list[Shown]:
        """Its trials. A line starts with the id, and a later one replaces an earlier."""
        spellings = (json.dumps(case_id, ensure_ascii=escapes) for escapes in (True, False))
        either = b"|".join(re.escape(each.encode(errors="backslashreplace")) for each in spellings)
        lines = filter(re.compile(rb'{"case_id": ?(%b)' % either).match, self._lines())
        latest = {result.trial: result for result in self._parsed(lines)}
        return [trial_view(latest[trial], self.header.graph) for trial in sorted(latest)]

    def search(self, query: str) -> list[str]:
        """The cases of which some trial shows every word."""
        words, found = query.lower().split(), dict[str, None]()
        prompts = StoredPrompts(self.folder).as_stored().lower()
        # Only lines that hold the query's plain letters and digits are worth taking apart.
        hints = [h.encode() for h in re.findall("[a-z0-9]{3,}", query.lower()) if h not in prompts]
        lines = (line for line in self._lines() if all(map(line.lower().__contains__, hints)))
        for result in self._parsed(lines):
            shown = [result.case_id, result.case.tags, trial_view(result, None)]
            text = "\n".join(texts_in(shown)).lower()
            if all(has_word(text, word) for word in words):
                found[result.case_id] = None
        return list(found)


def _is_whole(line: bytes) -> bool:
    try:
        return bool(json.loads(line))
    except ValueError:
        return False
