"""`DoerAgent` answers queries and logs them, and `ObserverAgent` learns from the log offline."""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError
from agent_evals.core.score import FEEDBACK, Result, Score, failed_scores
from agent_evals.core.values import quote
from agent_evals.datasets.checks import input_key
from agent_evals.datasets.dataset import Dataset
from agent_evals.eval_dd.runner import CREATED_BY
from agent_evals.evolution import observers
from agent_evals.evolution.api import DEFAULT_MAX_LESSONS, evolve
from agent_evals.evolution.causes import group_failures
from agent_evals.evolution.examples import examples
from agent_evals.evolution.lesson_search import MAX_LESSONS_PER_REQUEST
from agent_evals.evolution.reflection import reflect
from agent_evals.evolution.rollouts import is_unmeasured
from agent_evals.evolution.screening import Anonymizer, LessonFilter
from agent_evals.evolution.splits import taught_inputs
from agent_evals.files.disk import append_line, json_bytes, locked, read_json, write_atomically
from agent_evals.judge.clients import OpenAIClient
from agent_evals.judge.judge import as_judge
from agent_evals.judge.options import JudgeOptions
from agent_evals.language.anonymize import PLACEHOLDER
from agent_evals.language.pii import mask_pii
from agent_evals.language.words import term, words
from agent_evals.lessons.delivery import Delivery, current_lessons
from agent_evals.lessons.lesson import Lesson, LessonSet, LessonsFile, read_file, update_lessons
from agent_evals.lessons.placement import as_prompt
from agent_evals.reports.text import print_safely
from agent_evals.runner.api import capture
from agent_evals.runner.config import Cases
from agent_evals.runner.storage.store import load_run, stored_runs
from agent_evals.traces.dialogue import question_of

HOME = ".agent-evals"
GROUPS_AT_ONCE = 10
LONGEST_QUOTE = 5  # words in a row that a rule may share with a user's question or feedback
MOST_KEYWORDS = 12


def _model() -> str:
    return os.environ.get("OPENAI_MODEL", "gpt-4o-mini")


def _chat(query: str) -> str:
    client = OpenAIClient(JudgeOptions(model=_model(), temperature=None), None)
    system = f"You are a helpful assistant.\n\n{as_prompt(current_lessons())}".strip()
    messages = [{"role": "system", "content": system}, {"role": "user", "content": query}]
    client.check()
    return client.send(messages, None, 120).text


class _AgentFolder:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._events, self._lessons = self._folder / "events.jsonl", self._folder / "lessons.yaml"

    def _read(self) -> LessonsFile:
        return read_file(self._lessons) if self._lessons.exists() else LessonsFile(version=0)


class DoerAgent(_AgentFolder):
    """Answers queries with the latest lessons, and logs each one for an `ObserverAgent`.

    Args:
        agent: A graph or a function. By default, the OpenAI model that `OPENAI_MODEL` names, or
            else gpt-4o-mini.
        folder: Where events.jsonl and lessons.yaml are kept. Give the observer the same folder.
    """

    def __init__(self, agent: Any = None, *, folder: str | PathLike[str] = HOME) -> None:
        super().__init__(folder)
        self._agent = _chat if agent is None else agent

    def run(
        self, query: str, verbose: bool = True, user_feedback: str | None = None
    ) -> dict[str, Any]:
        """Answer one query, and log it as an event.

        Args:
            query: The user's message.
            verbose: Print the answer.
            user_feedback: A complaint about the answer, for the observer to learn from.

        Returns:
            The event: `query`, `response`, `instructions_version`, `user_feedback` and `timestamp`.

        Raises:
            RuntimeError: The agent failed. The event is still logged.
        """
        file = self._read()
        with Delivery(file.as_set()).step():
            trace = capture(self._agent, query)
        event = {
            "query": query,
            "response": trace.output,
            "instructions_version": file.version + 1,
            "user_feedback": user_feedback,
            "timestamp": datetime.now(UTC).isoformat(),
        }
        logged = {"id": uuid4().hex, **mask_pii({**event, "error": trace.error})}
        with locked(self._events):
            append_line(self._events, json_bytes(logged))
        if trace.status != "ok":
            raise RuntimeError(trace.error)
        if verbose:
            print_safely(trace.output or "")
        return event


class ObserverAgent(_AgentFolder):
    """Learns lessons offline, from a `DoerAgent`'s log and from failed evaluations.

    Args:
        judge: The model that writes general rules. By default OpenAI's, if `OPENAI_API_KEY` or
            `OPENAI_BASE_URL` is set. With no judge, the lessons are worked examples.
        folder: Where the log, the runs and lessons.yaml are kept.
    """

    def __init__(self, judge: Any = None, *, folder: str | PathLike[str] = HOME) -> None:
        super().__init__(folder)
        has_openai = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
        self._judge = as_judge(judge or (_model() if has_openai else None))

    def process_events(
        self, verbose: bool = True, runs: Iterable[str | PathLike[str]] = ()
    ) -> dict[str, Any]:
        """Learn from the logged feedback and `EvaluationRunner` failures not yet studied.

        Args:
            verbose: Print how much was studied and learned.
            runs: The folders of other runs whose failures to study.

        Returns:
            The counts `events_processed` and `lessons_learned`.
        """
        state = self._folder / "observed.json"
        with locked(state):
            seen = set(read_json(state)) if state.exists() else set()
            new = {
                key: found
                for key, found in self._observations([Path(run) for run in runs])
                if key not in seen
            }
            keys = {id(failure): key for key, failure in new.items() if failure}
            groups = group_failures([failure for failure in new.values() if failure])
            learned, size = 0, GROUPS_AT_ONCE
            for start in range(0, len(groups), size):
                batch = [failure for group in groups[start : start + size] for failure in group]
                learned += self._learn(batch)
                seen.update(keys[id(failure)] for failure in batch)
                write_atomically(state, json_bytes(sorted(seen)))
            write_atomically(state, json_bytes(sorted(seen | new.keys())))
        if verbose:
            print_safely(f"Studied {len(new)} events and learned {learned} lessons.")
            if untested := sum(lesson.effect is None for lesson in self._read().lessons):
                print_safely(f"Untested lessons: {untested}. `validate` tries them on cases.")
        return {"events_processed": len(new), "lessons_learned": learned}

    def validate(
        self, agent: Any, cases: Cases, metrics: Iterable[Any] | None = None, **settings: Any
    ) -> dict[str, list[str]]:
        """Run cases with and without each lesson, and drop the lessons that do harm.

        Args:
            agent: The agent, as for `evaluate`.
            cases: The cases to test on. Those that a lesson was learned from are left out.
            metrics: The metrics, as for `evaluate`.
            **settings: Further arguments of `evolve`.

        Returns:
            The ids of the lessons that are `validated`, `dropped`, or still `untested` because no
            case depended on them.

        Raises:
            UsageError: The lessons could not be tested on these cases.
        """
        with locked(self._folder / "observed.json"):
            lessons = self._read().as_set()
            found = {
                lesson.id: lesson
                for lesson in _test_lessons(agent, cases, metrics, lessons, settings)
            }
            harmful = {key for key, each in found.items() if each.hurt > each.helped}
            helpful = {key for key, each in found.items() if each.helped > each.hurt}
            kept = [found[e.id] if e.id in helpful else e for e in lessons if e.id not in harmful]
            if kept != lessons:
                update_lessons(self._lessons, lessons, lessons.with_items(kept))
        return {
            "validated": [each.id for each in kept if each.effect is not None],
            "dropped": [each.id for each in lessons if each.id in harmful],
            "untested": [each.id for each in kept if each.effect is None],
        }

    def _learn(self, failures: list[Result]) -> int:
        lessons = self._read().as_set()
        anonymizer, lesson_filter = Anonymizer((), failures), LessonFilter(f.case for f in failures)
        proposal = self._propose(failures, lessons, anonymizer)
        usable = (
            anonymizer.apply(each) for each in proposal.add if not lesson_filter.why_rejected(each)
        )
        known = {each.text for each in lessons}
        added = list({each.text: each for each in usable if each.text not in known}.values())
        gone = {*proposal.retire, *(each.id for each in added)}
        kept = [each for each in lessons if each.id not in gone]
        most = DEFAULT_MAX_LESSONS if lessons.select else MAX_LESSONS_PER_REQUEST
        added = added[: max(most - len(kept), 0)]
        if kept + added != lessons:
            update_lessons(self._lessons, lessons, lessons.with_items(kept + added))
        return len(added)

    def _observations(self, named: list[Path]) -> Iterator[tuple[str, Result | None]]:
        for line in self._events.read_bytes().splitlines() if self._events.exists() else ():
            try:
                event = json.loads(line)
            except ValueError:
                continue
            yield event["id"], _complaint_as_result(event) if event["user_feedback"] else None
        for run in (*stored_runs(self._folder / "runs"), *named):
            for result in load_run(run).results:
                if result.case.created_by != CREATED_BY and run not in named:
                    break
                if result.verdict == "fail" and not is_unmeasured(result):
                    yield f"{run.name}/{result.case_id}/{result.trial}", result

    def _propose(
        self, failures: list[Result], lessons: list[Lesson], anonymizer: Anonymizer
    ) -> observers.Proposal:
        complaints = list(filter(_is_complaint, failures))
        if self._judge:
            proposal = reflect(self._judge._for_run(), failures, lessons, [])
            quotes = {
                run for each in complaints for text in _user_texts(each) for run in _ngrams(text)
            }
            proposal.add = [rule for rule in proposal.add if quotes.isdisjoint(_ngrams(rule.text))]
            return proposal
        proposal = examples([failure for failure in failures if not _is_complaint(failure)])
        logged = (each for each in complaints if each.case.expected.behavior)
        proposal.add += filter(None, (_keyword_lesson(each, anonymizer) for each in logged))
        return proposal


def _is_complaint(result: Result) -> bool:
    return FEEDBACK in failed_scores(result)


def _user_texts(complaint: Result) -> list[str]:
    return [question_of(complaint.trace), complaint.scores[FEEDBACK].reason]


def _ngrams(text: str) -> set[tuple[str, ...]]:
    """Return each sequence of words that is too long to be shared by chance."""
    found, size = words(text.casefold()), LONGEST_QUOTE + 1
    return {tuple(found[start : start + size]) for start in range(len(found) - size + 1)}


def _keyword_lesson(complaint: Result, anonymizer: Anonymizer) -> Lesson | None:
    """Return a lesson with only the feedback's keywords, for use when there is no judge."""
    feedback = anonymizer.apply(Lesson(text=f"- {complaint.scores[FEEDBACK].reason}")).text
    content = (word for word in words(PLACEHOLDER.sub(" ", feedback).casefold()) if term(word))
    if not (keywords := list(content)[:MOST_KEYWORDS]):
        return None
    text = f"Heed this feedback on an earlier answer, given in keywords: {', '.join(keywords)}."
    return Lesson(text=text, sources=[complaint.case_id])


def _test_lessons(
    agent: Any, cases: Cases, metrics: Any, lessons: LessonSet, settings: dict[str, Any]
) -> list[Lesson]:
    if not lessons:
        return []
    given = Dataset.load(cases) if isinstance(cases, str | PathLike) else Dataset(cases)
    unsplit = [case.model_copy(update={"split": None}) for case in given]
    sources = taught_inputs(unsplit, lessons)
    fresh = [
        c.model_copy(update={"split": "validation"}) for c in unsplit if input_key(c) not in sources
    ]
    if not fresh:
        raise UsageError("a lesson was learned from each of these cases, so none can test them")
    outcome = evolve(agent, fresh, metrics, lessons=lessons, prune=True, **settings)
    if outcome.stop not in ("passed", "stalled"):
        raise UsageError(f"the lessons could not be tested: {outcome.reason}")
    return [*outcome.lessons, *(each.lesson for each in outcome.dropped)]


def _complaint_as_result(event: dict[str, Any]) -> Result:
    wish = f"heed this feedback: {quote(event['user_feedback'], 400)}"
    row = {"id": event["id"], "input": event["query"], "output": event["response"] or ""}
    case = Case.model_validate({**row, "category": wish, "expected": {"behavior": wish}})
    scores = {FEEDBACK: Score(passed=False, reason=str(event["user_feedback"]))}
    return Result(
        case_id=case.id, case=case, trace=capture(None, case), scores=scores, verdict="fail"
    )
