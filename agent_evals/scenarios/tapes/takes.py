"""The recording of one trial, while that trial reads it and adds to it."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from agent_evals.core.case import Case, expected_parts
from agent_evals.core.values import digest, plain
from agent_evals.runtime.secrets import Secrets, remember, settings_of
from agent_evals.scenarios.tapes.cards import Cards
from agent_evals.scenarios.tapes.clock import Clock, readings
from agent_evals.scenarios.tapes.files import Take, Takes, TapeEntry, TapeFile, read_tape
from agent_evals.scenarios.tapes.frozen import texts_in
from agent_evals.scenarios.tapes.ids import are_alike, in_order, with_numbered_ids
from agent_evals.scenarios.tapes.matching import Fills, Matcher
from agent_evals.scenarios.tapes.replies import joined_if_secret

WhyStale = Callable[[TapeEntry], str | None]


class TapeInUse:
    """Each entry answers once, so that equal requests get their results in turn."""

    def __init__(
        self, file: TapeFile, case: Case, number: int, mode: str, secrets: list[str]
    ) -> None:
        self.file, self.case, self.number = file, case, number
        self.path = file.path(may_borrow=mode == "strict")
        takes = {} if mode == "record" else read_tape(self.path)
        self.exists, take = number in takes, takes.get(number, Take())
        # `auto` mode makes again the calls that an outage or a cancellation left unanswered.
        self.old = [e for e in take.entries if mode == "strict" or not (e.outage or e.cancelled)]
        self.unused = dict(enumerate(self.old))
        self.new: list[TapeEntry] = []
        self._clock = take.clock
        self._matcher = Matcher(plain(case.stimulus()), Clock(take.clock))
        remember(secrets)
        self._secrets = Secrets().knowing(settings_of(case))
        self._expected = plain([part.model_dump() for part in expected_parts(case)])
        self._whole_case = [plain(case.stimulus()), self._expected]
        self._cards = Cards(self._whole_case)

    def find(self, wanted: TapeEntry, why_stale: WhyStale) -> tuple[TapeEntry, Fills] | None:
        """Take the entry for a request. Of equal ones, that from the same place comes first."""
        unused = [(n, e) for n, e in self.unused.items() if e.kind == wanted.kind]
        unused.sort(key=lambda p: (p[1].place != wanted.place, p[1].request != wanted.request))
        for is_hidden in (False, True):
            form = self._secrets.hide(wanted.request) if is_hidden and unused else wanted.request
            for index, entry in unused:
                fills = self._matcher.fit(entry.request, form)
                if fills is not None and not why_stale(entry):
                    del self.unused[index]
                    self._settle(fills)
                    return entry, fills
        return None

    def _settle(self, fills: Fills) -> None:
        self._matcher.settle(fills)
        for then, now in fills:
            if then.startswith("[card "):
                self._cards.learn(then, now)

    def restored(self, data: Any, fills: Fills, *, reaches_agent: bool = True) -> Any:
        """Part of an entry, with this run's ids and with the secrets and cards that are known."""
        data = self._matcher.filled(data, fills)
        if reaches_agent:
            self._matcher.keep(data)
        return self._cards.restore(data)

    def why_missing(self, wanted: TapeEntry, why_stale: WhyStale) -> str:
        if not self.exists:
            return self.why_empty()
        if not (recorded := [entry for entry in self.old if entry.kind == wanted.kind]):
            return f"no {wanted.kind} call was recorded"
        request = self._hide(wanted.request)
        fitting = (e for e in recorded if self._matcher.fit(e.request, request) is not None)
        stale = next(filter(None, map(why_stale, fitting)), None)
        return stale or self._matcher.nearest_difference([e.request for e in recorded], request)

    def why_empty(self) -> str:
        what = f"repeat {self.number + 1}" if self.path.exists() else "the case"
        return f"{what} was never recorded; run it with `--replay auto`"

    def case_has_secrets(self) -> bool:
        return bool(self._secrets.hide(self._expected) != self._expected)

    def drop(self, entries: Iterable[TapeEntry]) -> None:
        """Leave these out when the recording is saved."""
        ids = set(map(id, entries))
        self.old = [entry for entry in self.old if id(entry) not in ids]
        self.new = [entry for entry in self.new if id(entry) not in ids]

    def would_replace(self) -> bool:
        """Whether saving would drop an earlier recording of this trial."""
        return not self.exists and self.number in read_tape(self.path)

    def _hide(self, data: Any) -> Any:
        return self._cards.hide(self._secrets.hide(data))

    def save(self, ran_well: bool) -> None:
        """A trial that broke before its first call leaves an earlier recording as it is."""
        if not self.new and (self.exists or (self.path.exists() and not ran_well)):
            return
        case = json.dumps(self._whole_case, ensure_ascii=False)
        take = self._to_save(case)

        def put(takes: Takes) -> None:
            if not (self.number in takes and are_alike(takes[self.number], take, case)):
                takes[self.number] = take

        self.file.edit(put)

    def _to_save(self, case: str) -> Take:
        new = Take(self.new).as_data()
        clock = sorted({*self._clock, *readings(texts_in(new))})
        new = in_order(new, Clock(clock))
        for each in new:
            if "chunks" in each:
                each["chunks"] = joined_if_secret(each["chunks"], self._hide, new)
        data = self._cards.hide(Take(self.old).as_data())  # format 1 kept card numbers
        data += self._matcher.as_recorded(self._hide(new))
        data = with_numbered_ids(in_order(data, Clock(clock)) if self.old else data, case)
        return Take([TapeEntry(**each) for each in data], clock)

    def unused_digests(self) -> Counter[str]:
        return Counter(map(digest, self.unused.values()))
