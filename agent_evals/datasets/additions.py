"""New golden cases from what went wrong."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any

from agent_evals.adapters.protocol import Given, WithAttachments, content_of
from agent_evals.adapters.recorded import ResultRules, case_inputs, recorded_trace
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.trace import Trace
from agent_evals.datasets import formats
from agent_evals.datasets.dataset import Dataset
from agent_evals.datasets.keys import AS_METADATA
from agent_evals.datasets.names import canonical
from agent_evals.datasets.rows import to_row
from agent_evals.datasets.upkeep import REVIEW_TAG, input_key
from agent_evals.files.disk import read_text, write_atomically
from agent_evals.language.personal import mask

_RECORDING = (
    "messages",
    "output",
    "contexts",
    "tool_calls",
    "tools",
    "run_error",
    "trace_gaps",
    "trial",
)
_FEEDBACK = {"feedback", "user_feedback", "rating", "thumbs", "thumb", "vote"}
_PRAISE = {"up", "thumbs_up", "positive", "good", "like", "true"}


@dataclass(frozen=True)
class Incident:
    case: Case
    origin: dict[str, Any]  # where it came from, and what went wrong


def incidents_in_log(path: Path) -> Iterator[Incident]:
    """Every row of a log, but for those that got a thumbs-up."""
    for case in Dataset.load(path, keys=AS_METADATA):
        said = [str(v) for key, v in case.metadata.items() if canonical(key) in _FEEDBACK]
        if not any(canonical(word) in _PRAISE or word == "👍" for word in said):
            answer = recorded_trace(case, ResultRules()).output if case.recorded else None
            yield Incident(case, {"log": path.name, "case": case.id, "output": answer})


def frozen(case: Case, trace: Trace) -> Case:
    """The case with what its simulated user said as a script. Any other case stays as it is."""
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


def _as_written(given: Given) -> Given:
    """A message with an image is more than a text, so it is written as a graph's own input."""
    if not isinstance(given, WithAttachments):
        return given
    return {"messages": [{"role": "user", "content": content_of(given)}]}


def _as_golden(incident: Incident, today: date, masking: bool) -> Case:
    case = incident.case
    row = {key: value for key, value in to_row(case).items() if key not in _RECORDING}
    if case.input is None and not (case.turns or case.user):
        first, *more = inputs = [_as_written(given) for given in case_inputs(case)]
        row |= {"turns": inputs} if more else {"input": first}
    origin = {key: value for key, value in incident.origin.items() if value}
    row["metadata"] = {**row.get("metadata", {}), "origin": origin}
    row["tags"] = list(dict.fromkeys([*case.tags, REVIEW_TAG]))
    row["created_at"] = today.isoformat()
    row.pop("last_updated", None)
    return Case.model_validate(mask(row) if masking else row)


def add_cases(
    path: Path, incidents: Iterable[Incident], *, masking: bool = True
) -> tuple[list[Case], int]:
    """Add those whose input the dataset lacks. Gives the new cases and the number left out."""
    file = Appender(path)
    inputs, ids = set(map(input_key, file.cases)), set(file.ids)
    new, known = [], 0
    for incident in incidents:
        case = _as_golden(incident, date.today(), masking)
        if inputs & {input_key(case), input_key(incident.case)}:
            known += 1
            continue
        if case.id in ids:
            case.id = f"{case.id}-{input_key(case)[:6]}"
        inputs.add(input_key(case))
        ids.add(case.id)
        new.append(case)
    file.add(new)
    return new, known


class Appender:
    """JSON Lines keeps its old lines. Other files may lose comments or layout, so a copy stays."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_new = path, not path.exists()
        self.copy: Path | None = None
        self._format = formats.format_of(path)
        self.cases = self._dataset().cases
        self.ids = {case.id for case in self.cases}

    def _dataset(self) -> Dataset:
        keys = AS_METADATA if self._format == "jsonl" else None  # its lines stay as they are
        return Dataset.load(self._path, keys=keys) if self._path.exists() else Dataset()

    def add(self, new: list[Case]) -> None:
        """The file is read again, as someone may have edited it meanwhile."""
        if not new:
            return
        path = self._path
        old = read_text(path).rstrip() if path.exists() and self._format == "jsonl" else ""
        if old.partition("\n")[0].rstrip().endswith("}"):
            added = formats.write(path, {}, [to_row(case) for case in new])
            write_atomically(path, f"{old}\n".encode() + added)
        else:
            self._keep_a_copy()
            dataset = self._dataset()
            dataset.cases += new
            dataset.save(path)
        self.cases += new
        self.ids.update(case.id for case in new)

    def _keep_a_copy(self) -> None:
        """An earlier copy may be the only one with the comments, so it is never replaced."""
        if self._is_new or self.copy:
            return
        names = (self._path.with_name(f"{self._path.name}.bak{n or ''}") for n in count())
        self.copy = next(name for name in names if not name.exists())
        try:
            shutil.copy(self._path, self.copy)
        except OSError as error:
            raise UsageError(f"cannot keep a copy of {self._path}: {error.strerror}") from None
