"""Read a suite file as a run's config."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationError

from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.metric import Metric
from agent_evals.core.models import as_list, first_fault, validated
from agent_evals.datasets.dataset import Dataset
from agent_evals.datasets.streaming import CaseStream, open_cases
from agent_evals.files.disk import read_text
from agent_evals.files.yaml_text import Document, parse_yaml
from agent_evals.judge.judge import Judge, as_judge
from agent_evals.judge.options import JudgeOptions
from agent_evals.runner.config import ConfigValues, RunConfig, plan_run
from agent_evals.runner.experiments import apply_variant, as_variant, check_variants, plan_variants
from agent_evals.runner.loading.agents import AgentSpec, as_agent_mapping
from agent_evals.runner.options import NULLABLE, OPTIONS
from agent_evals.runner.planning.plan import Plan
from agent_evals.runner.scorer import resolve_metric
from agent_evals.runner.settings import with_declared_fields
from agent_evals.runner.storage.store import Run


def _judge(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


def _variants(variants: dict[str, Any]) -> dict[str, Any]:
    check_variants(variants)
    return variants


_Judge = Annotated[JudgeOptions, BeforeValidator(_judge, JudgeOptions | str)]


@with_declared_fields("object")
class SuiteFile(ConfigValues):
    """A suite: an agent, its cases and metrics, and the settings of its runs."""

    _misplaced = {
        key: f"under `agent`, as in `agent: {{path: agent.py:graph, {key}: ...}}`"
        for key in ("context", "config", "input_key", "output_key", "context_key")
    }

    description: str | None = None
    agent: Annotated[AgentSpec, BeforeValidator(as_agent_mapping, AgentSpec | str)] | None = None
    dataset: str
    dataset_keys: dict[str, str] = {}
    metrics: Annotated[list[Any], BeforeValidator(as_list)] = []
    variants: Annotated[dict[str, dict[str, Any] | None], AfterValidator(_variants)] | None = None

    # How a file writes the options that may be any object in Python.
    name: str | None
    baseline: str | None
    lessons: str | None
    world: str | None
    judge: _Judge | None
    user_model: _Judge | None


@dataclass(frozen=True)
class Suite(RunConfig):
    """The config in a suite file, with the command line's flags applied over it.

    Paths in the file start at its folder, and paths in flags at the current folder.
    """

    content: SuiteFile
    path: Path | None
    document: Document | None
    flags: Mapping[str, Any]
    data: Mapping[str, Any]  # the file's raw content, with the flags applied
    variant: str | None = None
    typed_flags: Sequence[str] = ()  # the flags as they were typed

    @classmethod
    def load(cls, path: Path | None, **overrides: Any) -> "Suite":
        """Read a suite file. Each override that is not None replaces or extends its key."""
        overrides = {key: value for key, value in overrides.items() if value is not None}
        document = parse_yaml(read_text(path), str(path)) if path else None
        written = document.data if document else {}
        if not isinstance(written, Mapping):
            raise UsageError(
                f"{path}:1: a suite is a mapping with `agent`, `dataset` and `metrics`"
            )
        # A key with nothing after it means its default; `timeout: null` means none.
        data = {
            k: v
            for k, v in written.items()
            if v is not None or k in NULLABLE or k not in SuiteFile.model_fields
        }
        chosen = [name for name in overrides if name in OPTIONS and OPTIONS[name].kind == "filter"]
        filters = {name: overrides.pop(name) for name in chosen}
        flags = dict(overrides)
        if isinstance(data.get("judge"), Mapping) and "judge" in overrides:
            overrides["judge"] = {"model": overrides["judge"]}
        for key, value in overrides.items():
            if isinstance(value, Mapping) and isinstance(data.get(key), Mapping):
                overrides[key] = {**data[key], **value}
        if overrides.get("repeats", "auto") != "auto":
            data.pop("max_repeats", None)
        try:
            data |= overrides
            return cls(SuiteFile.model_validate(data), path, document, flags, data, filters=filters)
        except ValidationError as error:
            location, message = first_fault(error)
            in_file = document and not (location and location[0] in overrides)
            raise UsageError(
                f"{document.place(*location)}: {message}" if document and in_file else message
            ) from None

    def plans(self) -> list[Plan]:
        """Return a plan for each variant, or a single plan if one was chosen or there are none."""
        names = () if self.variant else self.content.variants or ()
        suites = [self.as_variant(name) for name in names] or [self]
        agents = (each.content.agent and each.content.agent.path for each in suites)
        return plan_variants(agents, [each.plan for each in suites])

    def as_variant(self, name: str | None) -> "Suite":
        if name is None:
            return self
        if name not in (self.content.variants or ()):
            raise UsageError(unknown("variant", name, self.content.variants or ()))
        changes = self._changes(name)
        with self.errors_at("variants", name):
            for key in changes.keys() & self.flags.keys():
                ours, theirs = changes[key], self.flags[key]
                are_mappings = isinstance(ours, Mapping) and isinstance(theirs, Mapping)
                if not are_mappings or ours.keys() & theirs.keys():
                    raise UsageError(f"{name} sets `{key}`, and so does the command line")
            content = validated(SuiteFile, apply_variant(self.data, name, changes), name)
        return replace(self, content=content, variant=name)

    def for_run(self, run: Run) -> "Suite":
        return self.as_variant(run.header.variant if self.content.variants else None)

    def _changes(self, name: str | None) -> dict[str, Any]:
        return (self.content.variants or {}).get(name or "") or {}

    def root(self, key: str) -> Path:
        return self.path.parent if self.path and key not in self.flags else Path()

    @contextmanager
    def errors_at(self, key: str, *location: int | str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            if self.document is None or key in self.flags:
                raise
            within = ("variants", str(self.variant)) if key in self._changes(self.variant) else ()
            raise UsageError(f"{self.document.place(*within, key, *location)}: {error}") from None

    def resolved(self, key: Literal["baseline", "lessons"]) -> Path | None:
        named: str | None = getattr(self.content, key)
        return None if named is None or (key == "lessons" and not named) else self.root(key) / named

    def load_cases(self, cases: Any = None) -> Dataset | CaseStream:
        path = self.root("dataset") / (cases or self.content.dataset)
        with self.errors_at("dataset"):
            if not path.exists():
                raise UsageError(f"there is no file {path}")
        return open_cases(path, self.filters, self.content.dataset_keys)

    def metrics(self) -> tuple[list[Metric], list[Any]]:
        metrics = []
        for index, spec in enumerate(self.content.metrics):
            with self.errors_at("metrics", index):
                metrics.append(resolve_metric(spec, self.root("metrics")))
        return metrics, self.content.metrics

    def judge(self, key: Literal["judge", "user_model"] = "judge") -> Judge | None:
        options = getattr(self.content, key)
        if options and isinstance(options.cache, str):
            options = options.model_copy(update={"cache": str(self.root(key) / options.cache)})
        return as_judge(options)

    def tape_name(self) -> str | None:
        """Return the suite's path relative to its tapes, which is the same in every checkout."""
        if not (self.path and self.content.replay):
            return None
        tapes = (self.root("world") / self.content.replay.dir).resolve()
        is_inside = tapes.is_relative_to(self.path.resolve().parent)
        start = self.path.resolve().parent if is_inside else tapes.parent
        return Path(os.path.relpath(self.path.resolve().with_suffix(""), start)).as_posix()

    def command_line(self) -> tuple[Path | None, Sequence[str]]:
        return self.path, self.typed_flags

    def name(self) -> str:
        if self.content.name or not self.path:
            return self.content.name or Path(self.content.dataset).name.split(".")[0]
        return self.path.resolve().parent.name if self.path.stem == "suite" else self.path.stem

    def plan(self) -> Plan:
        if self.content.variants and not self.variant:
            names = ", ".join(self.content.variants)
            raise UsageError(f"the suite has variants; choose one with --variant: {names}")
        plan = plan_run(self, self.content.dataset)
        return as_variant(plan, self.variant, self._changes(self.variant)) if self.variant else plan
