"""Build the HTML pages, and the single-file reports that hold all their data.

A page works offline. Its script builds it from JSON, and adds text only as text nodes.
"""

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from agent_evals.analysis.tally import Tally
from agent_evals.auditing.findings import stored_audit
from agent_evals.diagnosis.api import references_of
from agent_evals.reports.text import visible
from agent_evals.reports.trials import JsonObject
from agent_evals.runner.comparing import baseline_run, tally_of
from agent_evals.runner.experiments import Experiment
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runner.storage.store import Run, load_run
from agent_evals.web.data import (
    OF_BASELINE,
    UNSEARCHED,
    causes_view,
    comparison_view,
    lesson_texts,
    overview,
    row,
    trial_view,
)
from agent_evals.web.experiments import experiment_view
from agent_evals.web.loops import loop_view

_SHARED = ("dom", "texts", "steps", "team", "review-summary")
REVIEW = (*_SHARED, "review")
VIEWER = (
    *_SHARED,
    "source",
    "graph",
    "cases",
    "causes",
    "metrics",
    "audit",
    "run",
    "vendor/uplot",
    "charts",
    "experiment",
    "loop",
    "home",
    "production",
    "viewer",
)

MOST_CASES = 10_000  # a report holds the steps of this many, failures first, and rows for all


def _asset(name: str) -> str:
    return (files("agent_evals.web") / "assets" / name).read_text(encoding="utf-8")


def _script(name: str) -> str:
    """Return a script. A bundled library gets its licence as a comment on top."""
    licence = f"/*\n{_asset(f'{name}.LICENSE')}*/\n" if name.startswith("vendor/") else ""
    return licence + _asset(f"{name}.js")


def page(title: str, scripts: Sequence[str], data: Any, *, is_served: bool = False) -> str:
    """Return an HTML page. With `is_served`, its script may call its own server, and no other."""
    script = "\n".join(map(_script, scripts))
    sheets = ("style", "vendor/uplot", "overviews") if "charts" in scripts else ("style",)
    style = "\n".join(_asset(f"{name}.css") for name in sheets)
    allowed = b64encode(sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    policy += f"; script-src 'sha256-{allowed}'"
    if is_served:
        policy += "; connect-src 'self'"
    title = visible(title)
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>{escape(title)}</title>
<style>{style}</style>
<noscript>{escape(title)}. The rest of this page needs JavaScript.</noscript>
<main></main>
<script type="application/json" id="data">{payload}</script>
<script>{script}</script>
</html>
"""


@dataclass
class ReportData:
    """The reply to every request that the viewer's script can make, to embed in a file."""

    by_request: dict[str, Any] = field(default_factory=dict)
    prompts: dict[str, int] = field(default_factory=dict)  # each is stored once

    def add(self, answer: Any, *request: str) -> None:
        self.by_request[json.dumps(request)] = answer

    def add_run(self, key: str, run: Run, earlier: Run | None) -> Collection[str]:
        """Add a run, and return the ids of the cases whose steps were included.

        Failures are diagnosed against the trials that passed in this run and in `earlier`.
        """
        masked = without_secrets(run)
        references = references_of(masked, earlier and without_secrets(earlier))
        rows = [row(result, run.header, references) for result in masked.results]
        audit = stored_audit(run.path, run.header)
        self.add(overview(run.header, run.summary) | {"has_audit": bool(audit)}, "run", key)
        self.add(audit, "audit", key)
        self.add(rows, "rows", key)
        worst_first = (each["id"] for each in sorted(rows, key=lambda r: r["verdict"] == "pass"))
        chosen = set(list(dict.fromkeys(worst_first))[:MOST_CASES])
        self.add_cases(key, run, chosen, earlier)
        return chosen

    def add_cases(self, key: str, run: Run, case_ids: Collection[str], other: Run | None) -> None:
        masked = without_secrets(run)
        references = references_of(masked, other and without_secrets(other))
        trials: dict[str, list[JsonObject]] = defaultdict(list)
        for result in masked.results:
            if result.case_id in case_ids:
                shown = trial_view(result, run.header, references)
                places = [self.prompts.setdefault(t, len(self.prompts)) for t in shown["prompts"]]
                trials[result.case_id].append(shown | {"prompts": places})
        self.add(list(trials.items()), "cases", key)
        self.add(lesson_texts(run.header), "lessons", key)

    def page(self, verdict: str, name: str, start: dict[str, str]) -> str:
        data = {"answers": self.by_request, "prompts": list(self.prompts), "start": start}
        return page(f"{verdict.upper()}: {name}", VIEWER, data | {"unsearched": UNSEARCHED})


def run_page(run: Run, baseline: Tally | None) -> str:
    report, earlier = ReportData(), None
    before = load_run(folder) if (folder := baseline_run(baseline)) else None
    chosen = report.add_run("run", run, before)
    report.add(causes_view(run, baseline), "causes", "run", "")
    if baseline:
        if before:
            report.add_cases(earlier := f"run{OF_BASELINE}", before, chosen, run)
        report.add(comparison_view(baseline, tally_of(run), earlier), "comparison", "run", "")
    return report.page(run.summary.verdict, overview(run.header, None)["name"], {"run": "run"})


def experiment_page(experiment: Experiment) -> str:
    report = ReportData()
    report.add(experiment_view(experiment, "."), "experiment", ".")
    tallies = {f"./{name}": tally_of(run) for name, run in experiment.runs.items()}
    for key, run in zip(tallies, experiment.runs.values(), strict=True):
        others = (each for each in experiment.runs.values() if each is not run)
        report.add_run(key, run, next(others, None))
        for other in tallies.keys() - {key}:
            view = comparison_view(tallies[other], tallies[key], other, len(tallies) - 1)
            report.add(view, "comparison", key, other)
            report.add(causes_view(run, tallies[other]), "causes", key, other)
    verdict, ship = experiment.summary.verdict, experiment.summary.ship
    name = f"{ship} ({experiment.name})" if ship else experiment.name
    return report.page("ship" if ship else verdict, name, {"experiment": "."})


def loop_page(folder: Path) -> str:
    report, loop = ReportData(), loop_view(folder, ".")
    report.add(loop, "loop", ".")
    if loop["runs"]:
        earlier, later = loop["runs"]
        before, after = load_run(folder / earlier), load_run(folder / later)
        report.add_cases(earlier, before, report.add_run(later, after, before), after)
        view = comparison_view(tally_of(before), tally_of(after), earlier)
        report.add(view, "comparison", later, earlier)
    return report.page(loop["verdict"], loop["name"], {"loop": "."})
