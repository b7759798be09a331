"""Build the JSON of the home page: what a folder holds, by suite."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path

from agent_evals.analysis.comparison import compare_tallies
from agent_evals.analysis.tally import Tally
from agent_evals.core.errors import UsageError
from agent_evals.monitor.store import DEFAULT_STORE
from agent_evals.reports.history import PastRun, by_suite, checked_header
from agent_evals.reports.trials import JsonObject
from agent_evals.runner.experiments import read_manifest
from agent_evals.runner.storage.results import by_case, with_verdict
from agent_evals.runner.storage.store import EXPERIMENT, HEADER, OUTCOME, RESULTS, Header, Run
from agent_evals.runtime.secrets import redacted
from agent_evals.web.stored import StoredResults, stamp_of

STORE = Path(DEFAULT_STORE).name
MOST_COMPARED = 500  # cases that are checked for having newly broken

_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def home_view(root: Path) -> JsonObject:
    """Return the suites, the one that ran last first. A key is a path within `root`."""

    def key(path: Path) -> str:
        return path.relative_to(root).as_posix()

    found = defaultdict(list)
    for path in _marker_files(root):
        found[path.name].append(path.parent)
    histories, damaged = by_suite(((key(run), run) for run in found[HEADER]), _header)
    parts = ("runs", "variants", "experiments", "loops", "reviews")
    suites: dict[str, JsonObject] = defaultdict(lambda: {part: [] for part in parts})
    for name, past in sorted(histories.items(), key=lambda h: h[1][-1].header.started_at)[::-1]:
        variant = past[-1].header.variant
        suite = suites[name.removesuffix(f"/{variant}") if variant else name]
        if variant:
            suite["variants"].insert(0, {"variant": variant, "runs": list(map(_run_row, past))})
        else:
            suite["runs"] = list(map(_run_row, past))
        reviews = (path for run in past[::-1] for path in (root / run.name).glob("review*.jsonl"))
        suite["reviews"] += map(key, reviews)
    for folder in found[EXPERIMENT]:
        try:
            suites[read_manifest(folder).name]["experiments"].append(key(folder))
        except UsageError as error:
            damaged.append(str(error))
    for folder in found[OUTCOME]:
        suites[_suite_of_loop(folder)]["loops"].append(key(folder))
    view: JsonObject = redacted(
        {
            "folder": str(root),
            "suites": [{"name": name, **suite} for name, suite in suites.items()],
            "damaged": damaged,
            "stores": [(key(folder / STORE),) * 2 for folder in found[STORE]],
        }
    )
    return view


def _marker_files(root: Path) -> Iterator[Path]:
    """Yield a monitor's stores, and the files that mark a run, an experiment or a loop."""
    for folder, inner, files in os.walk(root):
        names = (HEADER, EXPERIMENT, OUTCOME, STORE)
        yield from (Path(folder, name) for name in names if name in files)
        is_leaf = HEADER in files or "rollouts.count" in files  # a loop's own runs are not listed
        wanted = (n for n in inner if n == ".agent-evals" or not n.startswith("."))
        inner[:] = [] if is_leaf else sorted(set(wanted).difference(_NOT_SEARCHED))[::-1]


def _header(folder: Path) -> Header:
    """Read a header only once, since the page asks every few seconds."""
    try:
        return _cached_header(folder, f"{stamp_of(folder)} {(folder / RESULTS).stat().st_size}")
    except OSError:  # it was deleted meanwhile
        return checked_header(folder)


@lru_cache(maxsize=4096)
def _cached_header(folder: Path, stamp: str) -> Header:
    header = checked_header(folder)
    if header.filtered is not None:  # its case ids are then not needed, and may take megabytes
        header.planned = {}
    return header


def _suite_of_loop(folder: Path) -> str:
    for path in folder.glob(f"runs/*/{HEADER}"):
        with suppress(UsageError):
            return str(_header(path.parent).suite["name"])
    return folder.name


def _run_row(run: PastRun) -> JsonObject:
    header, summary = run.header, run.header.summary
    shown = {"verdict", "passed", "unscored", "total", "pass_rate", "gates"}
    return {
        "key": run.name,
        "name": header.suite["name"],
        "started": header.started_at,
        "commit": header.commit and header.commit[:8],
        "partial": run.partial,
        "summary": summary and summary.model_dump(include=shown),
    }


def newly_broken(folder: Path, earlier: Path) -> JsonObject:
    """Return the cases that pass less often than in an earlier run.

    `uncompared` counts the failed cases that are new or edited, or had no verdict then.
    """
    return _newly_broken(folder, earlier, f"{stamp_of(folder)} {stamp_of(earlier)}")


@lru_cache(maxsize=256)
def _newly_broken(folder: Path, earlier: Path, stamps: str) -> JsonObject:
    """Only a case that fails now and passed then can be broken, so no other result is parsed."""
    before, after = StoredResults(earlier).run(), StoredResults(folder).run()
    passed = by_case(before.results, "pass").keys()
    failed, failed_before = by_case(after.results, "fail"), by_case(before.results, "fail")
    suspects = [case_id for case_id in failed if case_id in passed]
    compared = suspects[:MOST_COMPARED]
    found = compare_tallies(_tally(before, compared), _tally(after, compared))
    return {
        "broken": redacted(found.broken),
        "uncompared": len(found.changed) + len(failed.keys() - passed - failed_before.keys()),
        "has_more": len(suspects) > MOST_COMPARED,
        "is_comparable": not after.header.planned.keys().isdisjoint(before.header.planned),
    }


def _tally(run: Run, case_ids: list[str]) -> Tally:
    planned = {case_id: run.header.planned[case_id] for case_id in case_ids}
    trials = (with_verdict(run.results, each, planned) for each in ("pass", "fail", "unscored"))
    return run.header.model_copy(update={"planned": planned}).tally().add_all(chain(*trials))
