"""Mask secrets in results before they are stored, without changing a case's digests."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from agent_evals.analysis.summary import Summary
from agent_evals.analysis.tally import identity
from agent_evals.core.case import Case, expected_data
from agent_evals.core.score import Result
from agent_evals.core.values import digest, plain
from agent_evals.runner.storage.results import OnDisk
from agent_evals.runner.storage.store import Header, Run
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import (
    BEFORE_MASKING,
    SHORTEST,
    Secrets,
    before_masking,
    masked,
    secrets_in,
    settings_of,
)

_URL_PASSWORD = re.compile(r"(?<=://)([^/\s:@\"\\]{0,200}:)[^/\s@\"\\]{1,200}(?=@)")


def stored_result(result: Result, text: str, secrets: Secrets) -> Result:
    """Return a result with its secrets masked. `text` is the result's JSON.

    A masked case keeps its earlier digests in its metadata.
    """
    stored = secrets.redact_result(result, text)
    old, new = result.case, stored.case
    if stored is not result and whole_digest(new) != whole_digest(old):
        new.metadata.pop(BEFORE_MASKING, None)
        new.metadata[BEFORE_MASKING] = {
            identity(new): identity(_masked_as_in_format_1(old, secrets.known)),
            stimulus_digest(new): stimulus_digest(old),
            whole_digest(new): whole_digest(old),
        }
    return stored


def stimulus_digest(case: Case) -> str:
    return before_masking(case, digest(masked(plain(case.stimulus()))))


def whole_digest(case: Case) -> str:
    fields = case.model_dump(exclude_defaults=True)
    fields["metadata"] = {k: v for k, v in case.metadata.items() if k != BEFORE_MASKING}
    return before_masking(case, digest([masked(plain(fields)), expected_data(case)]))


def _masked_as_in_format_1(case: Case, known: Collection[str]) -> Case:
    """Mask only the secrets that format 1 masked, so that its baselines still match."""
    named = [*known, *secrets_in(plain(settings_of(case)))]
    longest_first = sorted((each for each in named if len(each) >= SHORTEST), key=len, reverse=True)

    def apply(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [apply(item) for item in value]
        if isinstance(value, str):
            value = _URL_PASSWORD.sub(rf"\1{MASK}", value)
            for secret in longest_first:
                value = value.replace(secret, MASK)
        return value

    return Case.model_validate(apply(plain(case.model_dump(exclude_defaults=True))))


def without_secrets(run: Run) -> Run:
    """Return a run masked for a report. It may have been stored before a secret was known."""
    secrets = Secrets().with_secrets_of(run.header.suite)
    header, summary = secrets.redact(
        [each.model_dump(mode="json", exclude={"planned"}) for each in (run.header, run.summary)]
    )
    return replace(
        run,
        header=Header.model_validate(header | {"planned": run.header.planned}),
        summary=Summary.model_validate(summary),
        results=replace(run.results, mask=secrets.redact_result)
        if isinstance(run.results, OnDisk)
        else list(map(secrets.redact_result, run.results)),
    )
