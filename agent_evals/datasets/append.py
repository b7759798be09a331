"""Add cases to a dataset file, such as new golden cases made from failures."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import Trace
from agent_evals.datasets.checks import REVIEW_TAG, input_key
from agent_evals.datasets.dataset import Dataset, encode_case_file, file_stamp, format_of
from agent_evals.datasets.fields import canonical
from agent_evals.datasets.json_yaml import first_row, log_format_of
from agent_evals.datasets.keys import AS_METADATA
from agent_evals.datasets.rows import to_row
from agent_evals.files.disk import locked, read_text, write_atomically
from agent_evals.language.pii import mask_pii
from agent_evals.traces.calls import ResultRules
from agent_evals.traces.inputs import Given, WithAttachments, content_of
from agent_evals.traces.recorded import case_inputs, recorded_trace

_RECORDING = (
    "messages",
    "output",
    "contexts",
    "tool_calls",
    "tools",
    "run_error",
    "trace_gaps",
    "team_members",
    "trial",
)
_FEEDBACK = {"feedback", "user_feedback", "rating", "thumbs", "thumb", "vote"}
_PRAISE = {"up", "thumbs_up", "positive", "good", "like", "true"}


@dataclass(frozen=True)
class Incident:
    """A failure that may become a golden case."""

    case: Case
    origin: dict[str, Any]  # where it came from, and what went wrong


def incidents_in_log(path: Path) -> Iterator[Incident]:
    """Yield every row of a log, except those that got a thumbs-up."""
    for case in Dataset.load(path, keys=AS_METADATA):
        said = [str(v) for key, v in case.metadata.items() if canonical(key) in _FEEDBACK]
        if not any(canonical(word) in _PRAISE or word == "👍" for word in said):
            answer = recorded_trace(case, ResultRules()).output if case.recorded else None
            yield Incident(case, {"log": path.name, "case": case.id, "output": answer})


def with_scripted_user(case: Case, trace: Trace) -> Case:
    """Return the case with its simulated user replaced by a script of what that user said."""
    said = [message.content for message in trace.messages if message.simulated]
    if not case.user or not (said or case_inputs(case)):  # an agent may fail before any turn
        return case
    row = {key: value for key, value in to_row(case).items() if key != "user"}
    opening = row.pop("turns", None) or ([row.pop("input")] if "input" in row else [])
    if case_inputs(case)[:1] == [""]:  # only with a `user` does the agent speak first
        replies = [{"say": text} for text in said]
        row["user"] = {"replies": replies, "max_turns": len(opening) + len(said)}
        said = []
    return Case.model_validate(row | {"turns": opening + said})


def _as_case_input(given: Given) -> Given:
    """Return an input as a case writes it. One with attachments becomes a `messages` mapping."""
    if not isinstance(given, WithAttachments):
        return given
    return {"messages": [{"role": "user", "content": content_of(given)}]}


def as_golden(incident: Incident, today: date, masking: bool) -> Case:
    """Return the incident as a case to run, without its recording and tagged for review."""
    case = incident.case
    row = {key: value for key, value in to_row(case).items() if key not in _RECORDING}
    if case.input is None and not (case.turns or case.user):
        first, *more = inputs = [_as_case_input(given) for given in case_inputs(case)]
        row |= {"turns": inputs} if more else {"input": first}
    origin = {key: value for key, value in incident.origin.items() if value}
    row["metadata"] = {**row.get("metadata", {}), "origin": origin}
    row["tags"] = list(dict.fromkeys([*case.tags, REVIEW_TAG]))
    row["created_at"] = today.isoformat()
    row.pop("last_updated", None)
    return Case.model_validate(mask_pii(row) if masking else row)


def add_cases(
    path: Path, incidents: Iterable[Incident], *, masking: bool = True
) -> tuple[list[Case], int]:
    """Add the incidents whose input is new. Return the new cases, and the number skipped."""
    file, today = Appender(path), date.today()
    found = [(as_golden(incident, today, masking), incident.case) for incident in incidents]
    with file.locked():
        inputs, ids, new = set(map(input_key, file.cases)), set(file.ids), []
        for case, original in found:
            if not inputs & {input_key(case), input_key(original)}:
                if case.id in ids:
                    case.id = f"{case.id}-{input_key(case)[:6]}"
                inputs.add(input_key(case))
                ids.add(case.id)
                new.append(case)
        file.write(new)
    return new, len(found) - len(new)


class Appender:
    """Appends cases to a file.

    JSON Lines keeps its old lines. Other formats are rewritten, so a backup is made first.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._is_new = path, not path.exists()
        self.copy: Path | None = None
        self._format = format_of(path)
        self._read()

    def _read(self) -> None:
        self._stamp = file_stamp(self._path)
        keys = AS_METADATA if self._format == "jsonl" else None  # its lines stay as they are
        self._dataset = Dataset.load(self._path, keys=keys) if self._path.exists() else Dataset()
        self.cases = self._dataset.cases
        self.ids = {case.id for case in self.cases}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the file, and reload it if another process has changed it."""
        with locked(self._path):
            if self._stamp != file_stamp(self._path):
                self._read()
            yield

    def add(self, new: list[Case]) -> list[Case]:
        """Add the cases that the file does not hold yet, and return them."""
        if not new:
            return []
        with self.locked():
            held = {case.id: case for case in self.cases}
            for case in new:
                other = held.get(case.id, case)
                if not (case.created_by or case.recorded) and input_key(other) != input_key(case):
                    raise UsageError(f"{self._path} has another case with the id {case.id!r}")
            self.write(new := [case for case in new if case.id not in held])
        return new

    def write(self, new: list[Case]) -> None:
        """Append cases. The caller must be inside `locked()`."""
        if not new:
            return
        path = self._path
        old = read_text(path).rstrip() if path.exists() and self._format == "jsonl" else ""
        first = first_row(old.split("\n"))  # an error, if it is one JSON document of several lines
        if log_format := log_format_of(first):
            raise UsageError(f"{path} holds {log_format}; add the cases to another file")
        self.cases += new
        self.ids.update(case.id for case in new)
        if isinstance(first, dict):
            added = encode_case_file(path, {}, [to_row(case) for case in new])
            write_atomically(path, f"{old}\n".encode() + added)
        else:
            self._keep_a_copy()
            self._dataset.save(path)
        self._stamp = file_stamp(self._path)

    def _keep_a_copy(self) -> None:
        """Back the file up under a new name: an older backup may hold the only comments."""
        if self._is_new or self.copy:
            return
        names = (self._path.with_name(f"{self._path.name}.bak{n or ''}") for n in count())
        self.copy = next(name for name in names if not name.exists())
        try:
            shutil.copy(self._path, self.copy)
        except OSError as error:
            raise UsageError(f"cannot keep a copy of {self._path}: {error.strerror}") from None
