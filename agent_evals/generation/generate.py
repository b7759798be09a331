"""Have a model draft cases until the file holds as many as were asked for."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from agent_evals.core.case import GENERATED, Case
from agent_evals.core.usage import JudgeUsage
from agent_evals.core.values import clip, digest
from agent_evals.datasets.append import Appender
from agent_evals.datasets.checks import REVIEW_TAG
from agent_evals.datasets.near_duplicates import NearDuplicates, input_text
from agent_evals.judge.errors import JudgeError, Stopped
from agent_evals.judge.judge import RunningJudge
from agent_evals.runtime.secrets import redacted

BATCH_SIZE = 4
PATIENCE = 8  # drafts of one kind that may fail in a row before the others take its place


class Rejected(Exception):
    """A draft failed a check. The message completes the sentence "N drafts ..."."""


async def ask(model: RunningJudge, prompt: str, data: Any, schema: Mapping[str, Any]) -> Any:
    system = f"{model.prompts['writer']}\n\n{model.prompts[prompt]}"
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": json.dumps(data, ensure_ascii=False)},
    ]
    return await model._asker.complete(messages, schema)


def with_source(row: dict[str, Any], source: dict[str, Any], made_by: str) -> Case:
    """Return the row as a case, with tags and metadata that say where it came from."""
    tags = list(dict.fromkeys([*row.get("tags", ()), GENERATED, source["kind"]]))
    about = {"tags": tags, "created_by": made_by, "created_at": date.today().isoformat()}
    kept = {
        "original_source" if k == "source" else k: v for k, v in row.get("metadata", {}).items()
    }
    return Case.model_validate(row | about | {"metadata": kept | {"source": source}})


class CaseGenerator(ABC):
    shares: dict[str, float]  # of each kind of case
    material: Any  # the source; its digest finds the cases that an earlier call wrote from it

    @abstractmethod
    async def draft(
        self, model: RunningJudge, kind: str, attempt: int, asked: list[Case]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a checked case and its source, or raise `Rejected`. `asked` are earlier cases."""


@dataclass
class Generated:
    wanted: int
    earlier: int  # cases that the file held already
    new: list[Case] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    given_up: list[str] = field(default_factory=list)  # kinds
    stopped: str | None = None
    copy: Path | None = None  # a backup of the file, if it had to be rewritten
    usage: JudgeUsage = field(default_factory=JudgeUsage)

    @property
    def lacking(self) -> int:
        return max(self.wanted - self.earlier - len(self.new), 0)


async def generate_cases(
    path: Path,
    generator: CaseGenerator,
    model: RunningJudge,
    wanted: int,
    on_case: Callable[[Case], object],
) -> Generated:
    """Generate cases until the file has `wanted`, and save each batch once it is checked."""
    file, batch = Appender(path), digest(generator.material)[:12]
    known = NearDuplicates(map(input_text, file.cases))
    own = [case for case in file.cases if _source_of(case).get("batch") == batch]
    generated, failures = Generated(wanted, len(own)), Counter[str]()
    attempt = max((_source_of(case)["attempt"] for case in own), default=0)

    def accept(row: dict[str, Any], source: dict[str, Any]) -> Case:
        row = redacted(row) | {
            "id": f"{source['kind']}-{digest(row['input'])[:8]}",
            "tags": [REVIEW_TAG],
        }
        case = with_source(row, redacted(source), f"agent-evals dataset generate ({model.model})")
        if known.first_like(input_text(case)) is not None or case.id in file.ids:
            raise Rejected("were nearly the same as another case")
        known.add(input_text(case))
        return case

    while generated.lacking and not generated.stopped:
        shares = {k: share for k, share in generator.shares.items() if failures[k] < PATIENCE}
        if not shares:
            break
        kinds = _next_kinds(shares, own, min(generated.lacking, BATCH_SIZE))
        numbered = list(enumerate(kinds, attempt + 1))
        drafts = (generator.draft(model, kind, number, own) for number, kind in numbered)
        outcomes, new = await asyncio.gather(*drafts, return_exceptions=True), []
        for (attempt, kind), outcome in zip(numbered, outcomes, strict=True):
            try:
                if isinstance(outcome, BaseException):
                    raise outcome
                row, source = outcome
                new.append(accept(row, source | {"kind": kind, "batch": batch, "attempt": attempt}))
                failures[kind] = 0
            except Stopped as error:
                generated.stopped = f"the model {error}"
            except (Rejected, JudgeError) as error:
                generated.rejected[why_rejected(error)] += 1
                failures[kind] += 1
        new = file.add(new)
        own += new
        generated.new += new
        for case in new:
            on_case(case)
    generated.given_up = [kind for kind, times in failures.items() if times >= PATIENCE]
    generated.usage, generated.copy = model._asker.usage, file.copy
    return generated


def why_rejected(error: Exception) -> str:
    if isinstance(error, Rejected):
        return str(error)
    return f"were lost, as the model {clip(str(error).partition(':')[0], 100)}"


def _source_of(case: Case) -> dict[str, Any]:
    source = case.metadata.get("source")
    return source if isinstance(source, dict) else {}


def _next_kinds(shares: Mapping[str, float], cases: list[Case], size: int) -> list[str]:
    """Return the kinds of the next `size` drafts: those furthest below their share."""
    counts, kinds = Counter(_source_of(case)["kind"] for case in cases), []
    for _ in range(size):
        kinds.append(min(shares, key=lambda kind: (counts[kind] + 0.5) / shares[kind]))
        counts[kinds[-1]] += 1
    return kinds
