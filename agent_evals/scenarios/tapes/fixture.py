"""The `replay` setting, and the fixtures that give each trial its tape and block its network."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agent_evals.adapters.protocol import Agent
from agent_evals.adapters.stage import Fixture, Stage, StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.models import Strict, as_list
from agent_evals.core.scenario import Mocks
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.scenarios.tapes.files import Recordings, TapeFile, owner_of, read_tape
from agent_evals.scenarios.tapes.tool_code import ToolCode

_KINDS = {"models": {"model", "user"}, "tools": {"tool"}}


class Replay(Strict):
    key_kind = "replay option"

    dir: str = "tapes"
    mode: Literal["auto", "record", "strict"] = "auto"
    calls: Annotated[
        list[Literal["models", "tools"]], BeforeValidator(as_list), Field(min_length=1)
    ] = ["models", "tools"]

    def kinds(self) -> set[str]:
        """Return the kinds of tape entry that are recorded and replayed."""
        return {kind for name in self.calls for kind in _KINDS[name]}

    def guarding_a_build(self, *, may_connect: bool) -> AbstractContextManager[None]:
        from agent_evals.scenarios.tapes import network  # it imports LangChain

        guard = network.guarding_set_up if may_connect else network.guarding_a_build
        return guard(self.kinds()) if self.mode == "strict" else nullcontext()


@dataclass
class TapeFixture(Fixture):
    """Gives each trial its tape, and prunes the entries that a run did not use."""

    replay: Replay
    root: Path
    has_world: bool
    is_remote: bool
    suite: str = "run"  # whose tapes these are
    mocks: Mocks = field(default_factory=dict)  # the suite's
    copies: Path | None = None  # if given, it records on copies of the tapes in this folder
    code: ToolCode = field(default_factory=ToolCode)

    def __post_init__(self) -> None:
        self.folder = (self.root / self.replay.dir).absolute()
        self._unused: dict[str, dict[int, Counter[str]]] = defaultdict(dict)  # by case and trial

    def identity(self) -> Any:
        return self.replay.model_dump()

    def file_of(self, case_id: str) -> TapeFile:
        return TapeFile(self.folder, self.suite, case_id)

    def check(self, case: Case, agent: Agent) -> None:
        if agent.uses_a_server():
            raise UsageError(
                "`replay` cannot reach the calls of an agent on a server. "
                "Run it in process, with `agent: langgraph.json:NAME`"
            )
        if "tools" in self.replay.calls and self.has_world:
            raise UsageError(
                "replayed tools do not act on a world; "
                "let them run, with `replay: {calls: [models]}`"
            )
        if self.is_remote and self.replay.mode != "strict":
            raise UsageError(
                "tapes that are recorded on a Ray cluster would stay there; "
                "record here, and use `--replay strict` on the cluster"
            )
        if self.folder.exists() and not self.folder.is_dir():
            raise UsageError(f"replay.dir: {self.folder} is no folder")
        read_tape(self.file_of(case.id).path(may_borrow=self.replay.mode == "strict"))

    async def set_up(self, stage: Stage) -> None:
        from agent_evals.scenarios.tapes.hook import TapeHook

        case_id = stage.case.id
        try:
            self.check(stage.case, stage.agent)  # a world may have brought another agent
            file = self.file_of(case_id)
            file = file.copy_in(self.copies) if self.copies else file
            mode, kinds = self.replay.mode, self.replay.kinds()
            stage.tape = hook = TapeHook(stage, file, mode, kinds, self.mocks, self.code)
        except UsageError as error:
            raise StageFault(str(error)) from None

        def finish(trace: Trace) -> None:
            hook.save(trace)
            if not trace.fault and trace.status not in ("error", "timeout"):
                self._unused[case_id][stage.number] = hook.tape.unused_digests()

        stage.on_trace.append(finish)

    def prune(self, planned: Mapping[str, int]) -> int | None:
        """Drop the entries that the run did not need, and count them.

        None, and nothing is dropped, unless each planned trial ran to its end in this process.
        """
        if any(len(self._unused[case_id]) < due for case_id, due in planned.items()):
            return None
        dropped, kinds = 0, self.replay.kinds()

        def drop(unused: dict[int, Counter[str]], recordings: Recordings) -> None:
            nonlocal dropped
            for number, recording in list(recordings.items()):
                left = unused.get(number, Counter(map(digest, recording.entries)))
                for index, entry in reversed(list(enumerate(recording.entries))):
                    if entry.kind in kinds and left[key := digest(entry)]:
                        left[key] -= 1
                        del recording.entries[index]
                        dropped += 1
                if not recording.entries and number not in unused:
                    del recordings[number]

        for case_id in planned:
            if (file := self.file_of(case_id)).path().exists():
                file.edit(partial(drop, self._unused[case_id]))
        return dropped

    def files_of_other_cases(self, planned: Mapping[str, int]) -> list[Path]:
        """Return the suite's tapes of other cases."""
        own = {self.file_of(case_id).path() for case_id in planned}
        others = sorted(set(self.folder.glob("*.json")) - own)
        return [path for path in others if owner_of(path) in (None, self.suite)]


@dataclass
class NetworkGuardFixture(Fixture):
    """Puts a network guard around each trial of a strict replay."""

    replayed: Collection[str]  # the kinds of calls that come from tapes

    async def set_up(self, stage: Stage) -> None:
        from agent_evals.scenarios.tapes.network import NetworkGuard  # it imports LangChain

        NetworkGuard(stage, self.replayed)
