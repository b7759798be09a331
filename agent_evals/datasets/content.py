"""What a file of cases holds, before its rows are checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agent_evals.core.models import Strict

Row = tuple[str, Any]  # its place, and its data or the UsageError that reading it gave


class SavedRow(dict[str, Any]):
    """A row of a table that earlier releases may have saved, with metadata in unmarked columns."""


class About(Strict):
    key_kind = "dataset field"

    name: str = ""
    version: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}


@dataclass(frozen=True)
class Content:
    about: Any
    rows: Iterable[Row]
    unknown: Sequence[str] = ()  # lists and mappings that stand beside the cases
