"""A run's results. Those of a large run stay on disk, and are read when they are asked for."""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, overload

from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.score import Result
from agent_evals.core.values import digest
from agent_evals.files.disk import append_line, json_bytes

PROMPTS = "prompts.jsonl"


class StoredPrompts:
    """A run's system prompts. Each is stored once, and a result's message holds its id.

    Only offsets are kept in memory, as a prompt with passages in it may differ for each trial.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / PROMPTS

    @cached_property
    def _offsets(self) -> dict[str, int]:
        offsets, offset = {}, 0
        if self.path.exists():
            with self.path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, LookupError, TypeError):  # a kill cut it short
                        offsets[json.loads(line)["id"]] = offset
                    offset += len(line)
        return offsets

    def as_stored(self) -> str:
        """Return all prompts as JSON Lines."""
        return self.path.read_text("utf-8", errors="replace") if self.path.exists() else ""

    def extract(self, result: Result) -> Result:
        """Store the prompts of a masked result, and return it with ids in their place."""
        if not any(message.role == "system" for message in result.trace.messages):
            return result
        messages = [
            message.model_copy(update={"content": "", "prompt_id": self._store(message.content)})
            if message.role == "system"
            else message
            for message in result.trace.messages
        ]
        trace = result.trace.model_copy(update={"messages": messages})
        return result.model_copy(update={"trace": trace})

    def _store(self, text: str) -> str:
        if (key := digest(text)) not in self._offsets:
            self._offsets[key] = append_line(self.path, json_bytes({"id": key, "text": text}))
        return key

    def restore(self, result: Result) -> Result:
        for message in result.trace.messages:
            if key := message.prompt_id:
                if key not in self._offsets:
                    raise UsageError(f"{self.path} lacks the system prompt of {result.case_id!r}")
                with self.path.open("rb") as file:
                    file.seek(self._offsets[key])
                    message.content, message.prompt_id = json.loads(file.readline())["text"], None
        return result


KEPT_IN_MEMORY = 2000

# How the line of a result starts and ends, as this package writes it.
_HEAD = re.compile(rb'{"case_id":"([^"\\]*)","trial":(\d+),"index":(\d+),')
_TAIL = re.compile(rb',"verdict":"(\w+)","judge":(?:null|{[^{}]*}),"unfinished":\w+}\n')


class ResultLine(NamedTuple):
    place: int  # the result's `index`
    offset: int
    case_id: str
    verdict: str
    kept: Result | None  # only in a run that is small enough to keep in memory


class ResultIndex:
    """The position in results.jsonl of each trial's latest result."""

    def __init__(self, path: Path, total: float) -> None:
        self.path, self.is_in_memory = path, total <= KEPT_IN_MEMORY
        self.prompts = StoredPrompts(path.parent)
        self.entries: dict[tuple[str, int], ResultLine] = {}
        self.size = 0  # the bytes of whole lines
        self.lines = 0

    def add(self, result: Result, length: int) -> None:
        kept = result if self.is_in_memory else None
        self.entries[result.case_id, result.trial] = ResultLine(
            result.index, self.size, result.case_id, result.verdict, kept
        )
        self.size += length
        self.lines += 1

    def _add_unparsed(self, line: bytes) -> bool:
        """Index a line by its first and last fields. Return whether they were found."""
        head, tail = _HEAD.match(line), _TAIL.match(line, line.rfind(b',"verdict":'))
        if head and tail:
            case_id = head[1].decode(errors="replace")
            entry = ResultLine(int(head[3]), self.size, case_id, tail[1].decode(), None)
            self.entries[case_id, int(head[2])] = entry
            self.size += len(line)
            self.lines += 1
        return bool(head and tail)

    def read(self, *, skim: bool = False) -> Iterator[Result]:
        """Index the rest of the file. A last line that a kill cut short is left out.

        With `skim`, a line is parsed and yielded only if it cannot be indexed without that.
        """
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.size)
            for number, line in enumerate(file, self.lines + 1):
                if skim and self._add_unparsed(line):
                    continue
                if line.isspace():
                    self.size += len(line)
                    continue
                try:
                    data = json.loads(line)
                except ValueError:
                    if not line.endswith(b"\n"):
                        return
                    raise UsageError(
                        f"{self.path}:{number}: the line is damaged; delete it and resume"
                    ) from None
                result = self.prompts.restore(validated(Result, data, f"{self.path}:{number}"))
                self.add(result, len(line))
                yield result

    def results(self) -> Sequence[Result]:
        entries = sorted(self.entries.values(), key=lambda entry: entry.place)
        if self.is_in_memory:
            return [entry.kept for entry in entries if entry.kept]
        return OnDisk(self.path, self.prompts, entries)


@dataclass(eq=False, repr=False)
class OnDisk(Sequence[Result]):
    """Results that are parsed, and passed through any `mask`, when they are read."""

    path: Path
    prompts: StoredPrompts
    entries: list[ResultLine]
    mask: Callable[[Result], Result] | None = None

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return list(replace(self, entries=self.entries[index]))
        return next(iter(replace(self, entries=[self.entries[index]])))

    def __iter__(self) -> Iterator[Result]:
        with self.path.open("rb") as file:
            for entry in self.entries:
                file.seek(entry.offset)
                result = parse_result(file.readline(), self.path, self.prompts)
                yield self.mask(result) if self.mask else result

    def with_verdict(self, verdict: str, cases: Container[str] | None = None) -> "OnDisk":
        return replace(self, entries=[e for e in self.entries if _is_among(e, verdict, cases)])

    def by_case(self) -> dict[str, "OnDisk"]:
        found: dict[str, list[ResultLine]] = {}
        for entry in self.entries:
            found.setdefault(entry.case_id, []).append(entry)
        return {key: OnDisk(self.path, self.prompts, own, self.mask) for key, own in found.items()}


def parse_result(line: bytes, path: Path, prompts: StoredPrompts) -> Result:
    try:
        result = Result.model_validate(json.loads(line))
    except ValueError:
        raise UsageError(f"{path} has a damaged line") from None
    return prompts.restore(result)


def _is_among(trial: Result | ResultLine, verdict: str, cases: Container[str] | None) -> bool:
    return trial.verdict == verdict and (cases is None or trial.case_id in cases)


def with_verdict(
    results: Sequence[Result], verdict: str, cases: Container[str] | None = None
) -> Iterator[Result]:
    """Yield the trials that have a verdict, of all cases or of those with these ids."""
    if isinstance(results, OnDisk):
        return iter(results.with_verdict(verdict, cases))
    return (result for result in results if _is_among(result, verdict, cases))


def unpassed(results: Sequence[Result]) -> Iterator[Result]:
    """Yield the failed results, and then the unscored ones."""
    for verdict in ("fail", "unscored"):
        yield from with_verdict(results, verdict)


def by_case(results: Sequence[Result], verdict: str) -> Mapping[str, Sequence[Result]]:
    """Return the trials that have a verdict, by the id of their case. Those on disk stay there."""
    if isinstance(results, OnDisk):
        return results.with_verdict(verdict).by_case()
    found: dict[str, list[Result]] = {}
    for result in with_verdict(results, verdict):
        found.setdefault(result.case_id, []).append(result)
    return found


def passed_by_case(results: Sequence[Result]) -> Mapping[str, Sequence[Result]]:
    return by_case(results, "pass")
