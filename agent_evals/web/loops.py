"""Build the JSON of a learning loop's page from its outcome.json."""

from collections import Counter
from pathlib import Path

from agent_evals.core.errors import refuse_newer
from agent_evals.files.disk import read_json
from agent_evals.reports.trials import JsonObject
from agent_evals.runner.storage.store import HEADER, OUTCOME, read_header

FORMAT = 1
LISTED = 200  # the most kept lessons that are listed, and the most dropped ones


def loop_view(folder: Path, key: str) -> JsonObject:
    outcome = read_json(folder / OUTCOME)
    refuse_newer(folder / OUTCOME, outcome, "format", FORMAT)
    names, before, after = _compared_runs(folder, outcome), outcome["before"], outcome["after"]
    kept, dropped = outcome.pop("lessons"), outcome.pop("dropped")
    all_lessons = [*kept, *(each["lesson"] for each in dropped)]
    together = Counter((lesson["round"], lesson["effect"]) for lesson in all_lessons)

    def shown(lesson: JsonObject, is_kept: bool, why: str) -> JsonObject:
        """Return a lesson's row. A round's lessons share one effect, unless tested alone."""
        alone = lesson["id"] in outcome.get("tested_alone", ())
        with_others = 0 if alone else together[lesson["round"], lesson["effect"]] - 1
        facts = {n: lesson.get(n) for n in ("id", "text", "round", "effect", "helped", "hurt")}
        return facts | {"is_kept": is_kept, "why": why, "with_others": with_others}

    by_impact = sorted(kept, key=lambda each: -each.get("helped", 0) - each.get("hurt", 0))
    lessons = [shown(each, True, _sources(each)) for each in by_impact[:LISTED]]
    lessons += [shown(each["lesson"], False, each["why"]) for each in dropped[:LISTED]]
    view: JsonObject = outcome | {
        "name": read_header(folder / "runs" / names[0]).suite["name"] if names else folder.name,
        "runs": [f"{key}/runs/{name}" for name in names],
        "got_worse": bool(after and after["pass_rate"] < before["pass_rate"]),
        "kept": len(kept),
        "lessons": lessons,
        "texts": [(lesson["id"], lesson["text"]) for lesson in reversed(all_lessons)],
        "unlisted": len(all_lessons) - len(lessons),
        "comparison": None,
        "path": None,
    }
    return view


def _compared_runs(folder: Path, outcome: JsonObject) -> list[str]:
    """Return the names of the runs before and after. The first release stored none."""
    tests = [n for n in ("test-before", "test-after") if (folder / "runs" / n / HEADER).exists()]
    return outcome.get("runs") or (tests[:1] + tests[-1:] if outcome["confirmed"] else [])


def _sources(lesson: JsonObject) -> str:
    return f"from {', '.join(lesson['sources'][:3])}" if lesson["sources"] else ""
