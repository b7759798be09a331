"""Build the JSON of the production page from a monitor's store, and turn events into cases."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from agent_evals.analysis.trials import failure_text
from agent_evals.core.errors import UsageError
from agent_evals.core.score import FEEDBACK, Result, failed_scores
from agent_evals.core.values import clip, count
from agent_evals.datasets.append import add_cases
from agent_evals.datasets.dataset import format_of
from agent_evals.diagnosis.api import run_info_of
from agent_evals.diagnosis.findings import group
from agent_evals.diagnosis.references import References
from agent_evals.diagnosis.suspects import examine
from agent_evals.monitor import history
from agent_evals.monitor.monitor import DAY
from agent_evals.monitor.store import DEFAULT_STORE, day_of, open_store
from agent_evals.reports.causes import cause_notes
from agent_evals.reports.text import cli_command
from agent_evals.reports.trials import JsonObject, with_question
from agent_evals.runner.storage.results import passed_by_case
from agent_evals.runtime.secrets import Secrets
from agent_evals.web.data import trial_view
from agent_evals.web.pages import ReportData

CASES_FILE = Path("production-cases.jsonl")
MOST_READ = 5000  # events, the latest of the period
MOST_CAUSES = 10
WORST, WORST_OF_A_CAUSE = 30, 10  # conversations that the page holds

Period = tuple[float, float]  # from one time up to another, in seconds since the epoch


@dataclass(frozen=True)
class Production:
    """A monitor's store, and the file to which its events are added as cases."""

    store: str
    cases_file: Path = CASES_FILE

    def last_days(self, days: str) -> Period:
        """Return the period that ends with the last day on which anything was stored."""
        if not (days.isdecimal() and 1 <= int(days) <= 3660):
            raise UsageError(f"a period has from 1 to 3,660 days, got {days!r}")
        with closing(open_store(self.store)) as store:
            end = (history.last_active(store) or time.time()) // DAY * DAY + DAY
        return end - int(days) * DAY, end

    def trends(self, period: Period) -> JsonObject:
        with closing(open_store(self.store)) as store:
            found = history.trends(store, *period)
            last_active = history.last_active(store) or 0
            view: JsonObject = found | {
                "name": self.name,
                "first": day_of(period[0]),
                "last": day_of(period[1] - 1),
                "is_silent": last_active < period[1] < time.time() - DAY,
                "changes": history.metric_changes(store, *period),
                "ceilings": history.ceilings(store, *period),
                "cases_file": str(self.cases_file),
                "is_rewritten": self.cases_file.exists() and format_of(self.cases_file) != "jsonl",
            }
        return view | {"alerts": self._secrets.redact(found["alerts"])}

    @property
    def name(self) -> str:
        """The store as the page names it. A URL may hold a password, so it is never shown."""
        return "PostgreSQL" if "://" in self.store else self.store

    @property
    def _secrets(self) -> Secrets:
        return Secrets().with_secrets_of(self.store)

    def conversations(self, period: Period) -> JsonObject:
        """Return the causes of the period's failures, and its worst conversations."""
        with closing(open_store(self.store)) as store:
            times = history.latest_times(store, *period, MOST_READ + 1)
            oldest_read = list(times.values())[-2] if len(times) > MOST_READ else None
            header, stored = history.read_period(store, oldest_read or period[0], period[1])
        results = list(map(self._secrets.redact_result, stored))
        references, run_info = References(passed_by_case(results)), run_info_of(header)
        failed = [result for result in results if result.verdict == "fail"]
        failed.sort(key=lambda r: (_severity(r), times.get(r.case_id, 0)), reverse=True)
        causes = group(examine(result, references, run_info, thorough=False) for result in failed)
        ranks = {result.case_id: rank for rank, result in enumerate(failed)}
        listed: list[JsonObject] = [
            {
                **cause.model_dump(include={"title", "advice"}),
                "notes": cause_notes(cause),
                "size": len(cause.cases),
                "worst": sorted(cause.cases, key=ranks.__getitem__)[:WORST_OF_A_CAUSE],
            }
            for cause in causes[:MOST_CAUSES]
        ]
        worst = list(ranks)[:WORST]
        shown = {*worst, *(event for cause in listed for event in cause["worst"])}
        heading = f"{count(len(causes), 'cause')} of {count(len(failed), 'failure')}"
        return {
            "read": len(results),
            "since": _iso(oldest_read),
            "failed": len(failed),
            "unscored": sum(result.verdict == "unscored" for result in results),
            "heading": heading + f"; the {MOST_CAUSES} largest" * (len(causes) > MOST_CAUSES),
            "causes": listed,
            "worst": worst,
            "events": [
                self._event(result, times.get(result.case_id))
                | {"trial": trial_view(result, header, references)}
                for result in failed
                if result.case_id in shown
            ],
        }

    def _event(self, result: Result, at: float | None) -> JsonObject:
        messages = with_question(result.case, result.trace).messages
        asked = [message.content for message in messages if message.role == "user"]
        place = "URL" if "://" in self.store else self.store  # a URL may hold a password
        store = [] if place == DEFAULT_STORE else [place]
        words = "monitor", *store, "--add", str(self.cases_file), f"--id={result.case_id}"
        return {
            "id": result.case_id,
            "at": _iso(at),
            "question": clip(asked[-1], 200) if asked else "",
            "why": clip(failure_text(result), 200),
            "has_input": any(history.incidents([result])),
            "command": cli_command(*words),
        }

    def page(self, period: Period) -> str:
        """Return the period's page as one file."""
        data, question = ReportData(), ("store", "14")  # as the page asks by default
        data.add(self.trends(period), "production", *question)
        data.add(self.conversations(period), "conversations", *question)
        return data.page("production", day_of(period[1] - 1), {"production": question[0]})

    def add_case(self, event: str) -> JsonObject:
        """Add an event as `monitor --add` does: under a lock, and only if its input is new."""
        with closing(open_store(self.store)) as store:
            new, _ = add_cases(self.cases_file, [history.incident_of_event(store, event)])
        return {"is_new": bool(new), "notes": new[0].notes if new else None}


def _severity(result: Result) -> tuple[int, int]:
    """Rank by what the user noticed, a thumbs-down or a crash, and then by the checks failed."""
    missed = failed_scores(result)
    return (FEEDBACK in missed) + (result.trace.status != "ok"), len(missed)


def _iso(at: float | None) -> str | None:
    return None if at is None else datetime.fromtimestamp(at, UTC).isoformat()
