"""A lesson, and the versioned file that holds them."""

from collections.abc import Iterable
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_validator

from agent_evals.core.case import Case
from agent_evals.core.errors import refuse_newer
from agent_evals.core.models import Strict, Strings, validated
from agent_evals.core.trace import Demonstration, ShownCall
from agent_evals.core.values import digest, plain
from agent_evals.files.disk import json_bytes, locked, read_bytes, read_text, write_atomically
from agent_evals.files.yaml_text import dump_yaml, parse_yaml
from agent_evals.language.anonymize import without_placeholders
from agent_evals.lessons.call_sites import CallSite
from agent_evals.lessons.selection import (
    Entry,
    Index,
    Per,
    Select,
    StepIndex,
    index_of,
    user_message,
)
from agent_evals.runtime.secrets import Secrets, settings_of

FORMAT = 3  # a file is written in the oldest format that can hold it

DeliveryMode = Literal["system", "turns"]


def alias_of(case_id: str) -> str:
    """Return what a lesson's `sources` hold in place of an id that may name a person."""
    return f"case-{digest(case_id)[:12]}"


class Lesson(Strict):
    """A rule or a worked example to add to an agent's prompts.

    Attributes:
        id: The lesson's name. By default, a hash of its text.
        text: What the model is told.
        sources: The ids of the cases that it was learned from, or their aliases.
        example: The case that it shows, if it is a worked example.
        round: The round of `evolve` that wrote it.
        effect: The change in the validation pass rate when it was added or last tested. None if it
            was never tested.
        helped: How many validation cases got better when they were given it.
        hurt: How many got worse.
        always: Give it to every request, even when only the closest lessons are selected.
        demonstrations: The requests and replies to show when lessons are delivered as turns. With
            None, they are made from `example`. With an empty list, the lesson stays a text.
        agent: The only member of a team that gets it: the name given to `create_agent`, or that of
            the node or the tool that runs the member.
    """

    synonyms = {"source_case_ids": "sources", "source": "sources"}

    id: str = ""
    text: str = Field(pattern=r"\S")
    sources: Strings = []
    example: Case | None = None
    round: int | None = None
    effect: float | None = None
    helped: int = 0
    hurt: int = 0
    always: bool = False
    demonstrations: list[Demonstration] | None = None
    agent: str | None = Field(None, exclude_if=lambda name: name is None)

    @model_validator(mode="after")
    def _default_id(self) -> Self:
        self.id = self.id or digest(self.text)[:8]
        return self

    @field_serializer("example")
    def _as_written(self, example: Case | None) -> Any:
        return example and plain(example.model_dump(exclude_defaults=True))

    def __str__(self) -> str:
        return self.text

    def _topic(self) -> str:
        """Return the text that a user's message is compared with to select this lesson."""
        asked = map(user_message, self.example.stimulus()[0] if self.example else ())
        shown = (each.request for each in self.demonstrations or ())
        return without_placeholders(" ".join(filter(None, asked)) or " ".join(shown) or self.text)


class LessonSet(list[Lesson]):
    """A list of lessons that knows how they are selected and delivered."""

    def __init__(
        self,
        lessons: Iterable[Lesson] = (),
        select: Select | None = None,
        delivery: DeliveryMode = "system",
    ) -> None:
        super().__init__(lessons)
        self.select, self.delivery = select, delivery

    def __getstate__(self) -> dict[str, Any]:
        """Leave the index out of a copy, such as one for a Ray worker, which builds its own."""
        return {"select": self.select, "delivery": self.delivery}

    def with_items(self, lessons: Iterable[Lesson]) -> "LessonSet":
        """Return a set of other lessons, with this set's selection and delivery."""
        return LessonSet(lessons, self.select, self.delivery)

    @property
    def is_plain(self) -> bool:
        """Return whether every lesson goes into the system message of every request."""
        return self.select is None and self.delivery == "system" and not self.names_members

    @property
    def top_k(self) -> int | None:
        return self.select.top_k if self.select else None

    @property
    def per(self) -> Per:
        return self.select.per if self.select else "turn"

    def identity(self) -> str:
        """Return a hash of everything that can change what an agent is sent."""
        if self.is_plain:
            return digest([lesson.text for lesson in self])
        sent = [[each.text, each.always, each.example, each.demonstrations] for each in self]
        members = [each.agent for each in self if self.names_members]
        return digest([sent, self.select, self.delivery, *members])

    @cached_property
    def always(self) -> list[Lesson]:
        return [lesson for lesson in self if lesson.always or self.select is None]

    @cached_property
    def selectable(self) -> tuple[list[Lesson], Index]:
        """Return the lessons to select from and their index, which ignores later changes."""
        lessons = [lesson for lesson in self if not lesson.always]
        return lessons, index_of([lesson._topic() for lesson in lessons], self.select)

    @cached_property
    def names_members(self) -> bool:
        """Return whether a lesson or a demonstration is for one member of a team."""
        shown = (each for lesson in self for each in lesson.demonstrations or ())
        return any(lesson.agent for lesson in self) or any(d.agent or d.tool for d in shown)

    def step_index(self, site: CallSite) -> StepIndex:
        """Return the index of the lessons in `selectable` that a request from `site` may get."""
        assert self.select
        indexes: dict[CallSite, StepIndex] = vars(self).setdefault("_step_indexes", {})
        if site not in indexes:
            entries = []
            for position, lesson in enumerate(self.selectable[0]):
                if not site.is_in(lesson.agent):
                    continue
                shown = lesson.demonstrations or ()
                entries += [Entry.of(position, each, shown) for each in filter(site.matches, shown)]
                entries += [] if shown else [Entry(position, lesson._topic(), (), {})]
            indexes[site] = StepIndex(entries, self.select)
        return indexes[site]


Lessons = str | PathLike[str] | Iterable[Lesson | str]


def _from_text(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


class LessonsFile(Strict):
    format: int = FORMAT
    version: int = 1
    select: Select | None = None
    delivery: DeliveryMode = "system"
    lessons: list[Annotated[Lesson, BeforeValidator(_from_text)]] = []

    def as_set(self) -> LessonSet:
        return LessonSet(self.lessons, self.select, self.delivery)


def read_file(path: Path) -> LessonsFile:
    data = parse_yaml(read_text(path), str(path)).data or []
    refuse_newer(path, data, "format", FORMAT)
    return validated(LessonsFile, {"lessons": data} if isinstance(data, list) else data, str(path))


def load_lessons(source: Lessons) -> LessonSet:
    """Read lessons from a file, or make them from texts.

    Args:
        source: The path of a lessons file, or `Lesson` objects and texts.

    Returns:
        A list of lessons. It carries the file's `select` and `delivery` settings with it.

    Raises:
        UsageError: The file cannot be read, or a lesson is not valid.
    """
    if isinstance(source, str | PathLike):
        return read_file(Path(source)).as_set()
    lessons = validated(LessonsFile, {"lessons": list(source)}).lessons
    return source.with_items(lessons) if isinstance(source, LessonSet) else LessonSet(lessons)


def earlier_versions(path: Path) -> dict[int, Path]:
    kept = path.with_name(f"{path.name}.history").glob(f"[0-9]*{path.suffix}")
    return dict(sorted((int(old.stem), old) for old in kept if old.stem.isdigit()))


def save_lessons(lessons: Iterable[Lesson | str], path: str | PathLike[str]) -> None:
    """Write lessons as the next version of a file. The previous one is kept in `PATH.history`.

    Args:
        lessons: `Lesson` objects or texts.
        path: The file. It is written as JSON if it ends in .json, and otherwise as YAML.
    """
    with locked(Path(path)):
        _save(lessons, Path(path))


def update_lessons(path: Path, before: LessonSet, after: LessonSet) -> None:
    """Save the change from `before` to `after`, and keep what others have changed in the file."""
    with locked(path):
        current = read_file(path).as_set() if path.exists() else before
        old, now = ({each.id: each for each in found} for found in (before, current))
        merged = {
            each.id: now[each.id] if old.get(each.id) == each else each
            for each in after
            if each.id in now or old.get(each.id) != each
        }
        theirs = [each for each in current if each.id not in merged and old.get(each.id) != each]
        keeps_settings = (after.select, after.delivery) == (before.select, before.delivery)
        _save((current if keeps_settings else after).with_items([*merged.values(), *theirs]), path)


def _save(lessons: Iterable[Lesson | str], path: Path) -> None:
    version = 1
    if path.exists():
        earlier = read_file(path)
        old = max(earlier.version, max(earlier_versions(path), default=0) + 1)
        history = path.with_name(f"{path.name}.history")
        has_secrets = _stored_rows(earlier.lessons) != _rows(earlier.lessons)
        kept = _content(earlier.as_set(), old, path) if has_secrets else read_bytes(path)
        write_atomically(history / f"{old}{path.suffix}", kept)
        version = old + 1
    write_atomically(path, _content(load_lessons(lessons), version, path))


def _rows(lessons: list[Lesson]) -> Any:
    return [lesson.model_dump(exclude_defaults=True) for lesson in lessons]


def _stored_rows(lessons: list[Lesson]) -> Any:
    given = [settings_of(lesson.example) for lesson in lessons if lesson.example]
    return Secrets().with_secrets_of(given).redact(_rows(lessons))


def _content(lessons: LessonSet, version: int, path: Path) -> bytes:
    head = LessonsFile(select=lessons.select, delivery=lessons.delivery)
    how, rows = head.model_dump(exclude_defaults=True), _stored_rows(lessons)
    is_new = how or any(row.keys() & {"helped", "hurt", "always", "demonstrations"} for row in rows)
    is_newest = lessons.per == "step" or lessons.names_members
    data = {
        "format": FORMAT if is_newest else 2 if is_new else 1,
        "version": version,
        **how,
        "lessons": rows,
    }
    return json_bytes(data, indent=2) if path.suffix == ".json" else dump_yaml(data).encode()


def demonstrated_calls(lesson: Lesson) -> list[ShownCall]:
    replies = (reply for each in lesson.demonstrations or () for reply in each.replies)
    return [call for reply in replies for call in reply.calls]


def source_ids(lessons: Iterable[Lesson], case_ids: Iterable[str]) -> set[str]:
    """Return the ids in `case_ids` that any of the lessons was learned from."""
    sources = {source for lesson in lessons for source in lesson.sources}
    return {each for each in case_ids if each in sources or alias_of(each) in sources}
