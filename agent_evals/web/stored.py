"""Read only the results that a page asks for, even while they are being written."""

import json
import math
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from agent_evals.core.score import Result
from agent_evals.diagnosis.references import Passing, References
from agent_evals.reports.trials import JsonObject
from agent_evals.runner.comparing import baseline_run
from agent_evals.runner.storage.results import (
    OnDisk,
    ResultIndex,
    StoredPrompts,
    parse_result,
    passed_by_case,
)
from agent_evals.runner.storage.store import (
    HEADER,
    RESULTS,
    Run,
    load_run,
    read_header,
    stored_baseline,
)
from agent_evals.runtime.garbage_collection import gc_paused
from agent_evals.runtime.secrets import Secrets
from agent_evals.web.data import has_word, row, texts_in, trial_view

ROWS_AT_ONCE = 2000
FIRST_FAILURES = 100


class StoredResults:
    """The masked results of a run that `view` has opened. Several threads may read them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.header = folder, read_header(folder)
        self._secrets = Secrets().with_secrets_of(self.header.suite)
        self._index, self._lock = ResultIndex(folder / RESULTS, math.inf), threading.RLock()
        self._results: OnDisk | None = None
        self._passes: Passing | None = None

    def _results_so_far(self) -> OnDisk:
        """Return the results in the order of the cases, with those written since the last call."""
        with self._lock, gc_paused():
            index, size = self._index, self._index.size
            index.prompts = StoredPrompts(self.folder)
            deque(index.read(skim=True), maxlen=0)
            if self._results is None or index.size > size:
                entries, mask = sorted(index.entries.values()), self._secrets.redact_result
                self._results, self._passes = OnDisk(index.path, index.prompts, entries, mask), None
            return self._results

    def passes(self) -> Passing:
        with self._lock, gc_paused():
            results = self._results_so_far()
            self._passes = self._passes or passed_by_case(results)
            return self._passes

    def run(self) -> Run:
        summary = self.header.summary
        if summary is None:
            return load_run(self.folder)
        return Run(self.folder, summary, self._results_so_far(), self.header)

    @cached_property
    def baseline_folder(self) -> Path | None:
        return baseline_run(stored_baseline(self.folder))

    def _lines(self, start: int = 0) -> Iterator[bytes]:
        """Yield the lines from a byte offset on, except a last one that is still being written."""
        if (self.folder / RESULTS).exists():
            with (self.folder / RESULTS).open("rb") as file:
                file.seek(start)
                yield from (line for line in file if line.endswith(b"\n") or _is_whole(line))

    def _parsed(self, lines: Iterable[bytes]) -> Iterator[Result]:
        path, prompts = self.folder / RESULTS, StoredPrompts(self.folder)
        results = (parse_result(line, path, prompts) for line in lines if not line.isspace())
        return map(self._secrets.redact_result, results)

    def rows(self, start: int, earlier: "StoredResults | None") -> JsonObject:
        """Return a batch of rows from the byte offset `start`, and the offset of the next batch."""
        lines = list(islice(self._lines(start), ROWS_AT_ONCE))
        results = list(self._parsed(lines))
        references = self._references(results, earlier)
        return {
            "rows": [row(result, self.header, references) for result in results],
            "next": start + sum(map(len, lines)),
            "has_more": len(lines) == ROWS_AT_ONCE,
        }

    def first_failures(self) -> list[JsonObject]:
        """Return rows to show while the others load. For speed, they are not diagnosed."""
        failed = self._results_so_far().with_verdict("fail")[:FIRST_FAILURES]
        return [row(result, self.header, None) for result in failed]

    def case(self, case_id: str, earlier: "StoredResults | None") -> list[JsonObject]:
        results = self._results_so_far()
        own = replace(results, entries=[e for e in results.entries if e.case_id == case_id])
        trials = sorted(own, key=lambda result: result.trial)
        references = self._references(trials, earlier)
        return [trial_view(result, self.header, references) for result in trials]

    def _references(
        self, results: list[Result], earlier: "StoredResults | None"
    ) -> References | None:
        """Return the passes of this run and the earlier one, if there is a failure to explain."""
        if all(result.verdict != "fail" for result in results):
            return None
        return References(self.passes(), earlier.passes() if earlier else None)

    def search(self, query: str) -> list[str]:
        """Return the ids of the cases that have a trial with every word of the query."""
        words, found = query.lower().split(), dict[str, None]()
        prompts = StoredPrompts(self.folder).as_stored().lower()
        # Parse only the lines that hold the query's ASCII words.
        hints = [h.encode() for h in re.findall("[a-z0-9]{3,}", query.lower()) if h not in prompts]
        lines = (line for line in self._lines() if all(map(line.lower().__contains__, hints)))
        for result in self._parsed(lines):
            shown = [result.case_id, result.case.tags, trial_view(result, self.header, None)]
            text = "\n".join(texts_in(shown)).lower()
            if all(has_word(text, word) for word in words):
                found[result.case_id] = None
        return list(found)


def stamp_of(folder: Path) -> str:
    """Return a value that changes whenever a run starts, resumes or ends."""
    stat = (folder / HEADER).stat()
    return f"{stat.st_mtime_ns} {stat.st_size}"


def _is_whole(line: bytes) -> bool:
    try:
        return bool(json.loads(line))
    except ValueError:
        return False
