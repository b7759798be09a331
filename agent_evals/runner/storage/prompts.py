"""The system prompts of a run. Each is stored once, and a result's message holds its id."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.values import digest
from agent_evals.files.disk import append_line, json_bytes

PROMPTS = "prompts.jsonl"


class StoredPrompts:
    """Only offsets are kept in memory: a prompt with passages in it may differ for each trial."""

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
        """All of them, as JSON Lines."""
        return self.path.read_text("utf-8", errors="replace") if self.path.exists() else ""

    def put_aside(self, result: Result) -> Result:
        """The result as it is written. It must have been masked already."""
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

    def put_back(self, result: Result) -> Result:
        for message in result.trace.messages:
            if key := message.prompt_id:
                if key not in self._offsets:
                    raise UsageError(f"{self.path} lacks the system prompt of {result.case_id!r}")
                with self.path.open("rb") as file:
                    file.seek(self._offsets[key])
                    message.content, message.prompt_id = json.loads(file.readline())["text"], None
        return result
