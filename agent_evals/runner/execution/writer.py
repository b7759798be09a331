"""Start or resume the stored run of a plan."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.values import digest
from agent_evals.files.disk import write_atomically
from agent_evals.runner.execution.code_digests import (
    Code,
    SourceLog,
    code_of,
    edited_since,
)
from agent_evals.runner.options import OPTIONS
from agent_evals.runner.planning.plan import Plan, Trial
from agent_evals.runner.storage.folder import RUN_FILES, FolderWriter
from agent_evals.runner.storage.store import (
    FORMAT,
    NAME_TIME,
    RESULTS,
    RUNS,
    Header,
    new_header,
    read_header,
    stored_runs,
)
from agent_evals.runtime.user_files import watching_files


class RunWriter(FolderWriter):
    """Stores the run of a plan, and refuses to resume one whose suite or code has changed.

    A caller that writes several runs passes `code`, taken before the agent first ran.
    """

    def __init__(
        self, plan: Plan, out: str | PathLike[str] | None, resume: bool, code: Code | None = None
    ) -> None:
        if out:
            path = Path(out)
        else:
            path = latest_of(plan, "resume") if resume else new_folder(plan.source.name)
        secrets = plan.agent.secrets() if plan.agent else []
        if judge := plan.scorer.judge:
            judge._for_run()  # refuses a judge that cannot work, before a folder is made
            secrets += filter(None, [judge._secret])
        if plan.user_model:
            plan.user_model.start()
        self._code, agent = code or code_of(plan), plan.agent
        self._is_unversioned_server = bool(
            agent and not agent.runs_here and agent.options.version is None
        )
        header = _header(plan, self._code.objects)
        super().__init__(header, path, plan.baseline, resume=resume, secrets=secrets)
        self._code.accepted.add(self.path)
        self._sources = SourceLog(self.path, header.root, self._code.files, self._secrets)
        self._held.enter_context(watching_files(self._sources.note))

    def _resume_from(self, earlier: Header) -> None:
        if earlier.format < FORMAT and earlier.planned.keys() == self.header.planned.keys():
            self._archive(earlier)
            return
        super()._resume_from(earlier)
        if self.path in self._code.accepted:
            self.header.code = earlier.code
            return
        edited = edited_since(self.path, [self.header.root, earlier.root])
        if why := self._code.why_not_resumed(earlier.code or {}, edited):
            raise UsageError(f"cannot resume {self.path}: {why}")
        if self._is_unversioned_server:
            raise UsageError(
                f"cannot resume {self.path}: a change to the code on a server cannot be seen. If "
                "it is the same, give the agent a `version`, and change that with each deployment"
            )

    def _archive(self, earlier: Header) -> None:
        """Move a run of an older format into a subfolder, so that every trial runs again.

        Such a run did not record which files it read, so a change to them cannot be detected.
        """
        kept = self.path / f"format-{earlier.format}"
        kept.mkdir(exist_ok=True)
        for name in RUN_FILES:
            if (self.path / name).exists() and not (kept / name).exists():
                write_atomically(kept / name, (self.path / name).read_bytes())
        (self.path / RESULTS).unlink(missing_ok=True)

    def add(self, result: Result) -> None:
        try:
            self._sources.save()
        except OSError as error:
            raise self._cannot_write(error) from None
        super().add(result)

    def is_due(self, trial: Trial) -> bool:
        """Return whether a trial has yet to run. With `repeats: auto`, only planned ones do."""
        is_asked = not self.tally.max_repeats or trial.number < self.header.planned[trial.case.id]
        return is_asked and not self.has(trial.case.id, trial.number)


def _header(plan: Plan, code: dict[str, str]) -> Header:
    scorer = plan.scorer
    header = new_header(
        plan.source,
        plan.settings,
        scorer.infos(),
        plan.planned,
        judge=scorer.judge._spec() if scorer.judge else None,
        lessons=[lesson.text for lesson in plan.lessons] if plan.lesson_setup else None,
    )
    header.code, header.shard = code, plan.shard
    header.graph = plan.agent.diagram() if plan.agent else plan.source.graph
    header.lesson_ids = [lesson.id for lesson in plan.lessons]
    header.identity = identity_of(plan)
    return header


def identity_of(plan: Plan) -> dict[str, str]:
    """Return digests of all that must be unchanged for a run to be resumed."""
    scorer = plan.scorer
    free = {name for name, option in OPTIONS.items() if not option.fixed_on_resume}
    settings = plan.settings.model_dump(exclude=free, exclude_defaults=True)
    fixtures = [found for fixture in plan.fixtures if (found := fixture.identity()) is not None]
    agent = plan.source.agent
    if isinstance(agent, dict):  # `Code` checks the version, which may be added on resuming
        agent = {key: value for key, value in agent.items() if key != "version"}
    return ({"scenario": digest(fixtures)} if fixtures else {}) | {
        "agent": digest([agent, plan.source.agent_digest]),
        "cases": plan.cases_digest,
        "metrics": digest({metric.name: metric.fingerprint() for metric in scorer.metrics}),
        "settings": digest(settings),
        "lessons": plan.lessons.identity(),
        "judge": digest(scorer.judge and scorer.judge._identity()),
    }


def new_folder(name: str) -> Path:
    with suppress(OSError):  # if it cannot be made, making the run's folder says why
        RUNS.mkdir(parents=True, exist_ok=True)
        with (RUNS / ".gitignore").open("x") as file:
            file.write("*\n")
    name = re.sub(r"\W+", "-", name)[:40].strip("-") or "run"
    return RUNS / f"{datetime.now(UTC):{NAME_TIME}}-{name}"


def latest_of(plan: Plan, purpose: str) -> Path:
    """Return the folder of the latest run of a plan's suite."""
    name, root = plan.source.name, str(plan.source.root.resolve())
    for folder in stored_runs():
        with suppress(UsageError):
            header = read_header(folder)
            if header.suite["name"] == name and header.root == root:
                return folder
    raise UsageError(f"there is no run of {name!r} under {RUNS} to {purpose}; name its folder")
