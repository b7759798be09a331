"""The learning loop: learn on train, choose and stop on validation, and run test at the end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agent_evals.analysis.comparison import Comparison
from agent_evals.core.errors import UsageError, describe
from agent_evals.core.models import validated
from agent_evals.core.values import count, digest
from agent_evals.evolution.causes import UNTEACHABLE, as_cause_count, cause_changes, causes_in
from agent_evals.evolution.examples import is_harmful
from agent_evals.evolution.lesson_search import LessonSetSearch
from agent_evals.evolution.observers import Observer, Proposal, TrainingRound
from agent_evals.evolution.outcome import (
    CauseCount,
    DemonstrationCounts,
    Dropped,
    LoopEnded,
    Outcome,
    RequestCost,
    Round,
)
from agent_evals.evolution.rollouts import OutOfBudget, Rollouts
from agent_evals.evolution.screening import Anonymizer, LessonFilter
from agent_evals.evolution.splits import Splits, interleaved
from agent_evals.evolution.validation import Candidate, Validator, validation_sample
from agent_evals.files.disk import json_bytes, read_json, write_atomically
from agent_evals.judge.errors import Stopped
from agent_evals.lessons.lesson import Lesson, LessonSet, demonstrated_calls
from agent_evals.runner.comparing import compare
from agent_evals.runner.planning.plan import LessonSetup
from agent_evals.runner.storage.store import Run
from agent_evals.runtime.secrets import redacted

PATIENCE = 3  # rounds without a win before the working set falls back; twice that is a stall


class StoredProposal(Proposal):
    """A round's screened proposal. It is stored, so that resuming does not ask for it again."""

    rejected: list[Dropped] = []
    studied: list[str] = []  # the train cases that ran
    train: float | None = None  # their pass rate
    causes: list[CauseCount] = []  # of their failures, and of the faults that forks revealed
    demonstrations: DemonstrationCounts = DemonstrationCounts()


@dataclass
class Loop:
    """The state of one call of `evolve`: its rounds so far, and the best set of lessons."""

    rollouts: Rollouts
    splits: Splits
    search: LessonSetSearch
    max_rounds: int
    max_lessons: int
    protected: Sequence[str]
    approve: Callable[[Lesson], bool] | None
    on_round: Callable[[Round], object] | None
    rounds: list[Round] = field(default_factory=list)
    proposed: list[Lesson] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    studied: dict[str, int] = field(default_factory=dict)  # the last round that ran each case
    tested_alone: list[str] = field(default_factory=list)
    demonstrations: DemonstrationCounts = field(default_factory=DemonstrationCounts)
    first: Candidate | None = None
    best: Candidate = field(init=False)
    validator: Validator = field(init=False)

    @property
    def start(self) -> LessonSet:
        return self.search.start

    def run(self, observer: Observer | None) -> Outcome:
        """Learn with the observer, or prune the lessons if there is none."""
        self.rollouts.reserved = 2 * self.rollouts.cost(self.splits.test)
        cases = validation_sample(self.splits, self.rollouts)
        self.validator = Validator(self.rollouts, cases, self.protected)
        self.best = Candidate("", self.start, [])
        try:
            self.first = self.best = self.validator.measure("0-validation", self.start)
            self._record(_round(0, self.start, validation=self.best.rate, note="start"))
            ended = self._learn(observer) if observer else self._prune()
            if observer and ended.stop == "stalled" and len(self.best.lessons) >= self.max_lessons:
                ended = LoopEnded("lesson_cap", f"{ended.reason}, and max_lessons is reached")
        except LoopEnded as early:
            ended = early
        except Stopped as error:
            ended = LoopEnded("budget" if error.by_cap else "error", str(error))
        return self._conclude(ended, is_pruning=observer is None)

    def _learn(self, observer: Observer) -> LoopEnded:
        working, losses = self.best, 0
        for number in range(1, self.max_rounds + 1):
            if self.best.passes:
                break
            change = self._propose(number, observer, working.lessons)
            sets = self._candidates(change, working)
            if sets:
                made, working = self._try(number, sets, working)
            else:
                made = _round(number, working.lessons, note="nothing new to try")
            made.train, losses = change.train, 0 if made.won else losses + 1
            made.causes = change.causes
            self._record(made)
            if not sets and change.causes and all(c.kind in UNTEACHABLE for c in change.causes):
                return LoopEnded("stalled", "no lesson can remove the failures that are left")
            has_more = change.rejected or (
                change.studied and len(self.studied) < len(self.splits.train)
            )
            if not sets and working is self.best and not has_more:
                return LoopEnded("stalled", "the observer has nothing new to propose")
            if losses >= 2 * PATIENCE:
                return LoopEnded("stalled", f"{losses} rounds in a row brought no win")
            if not sets or (losses and losses % PATIENCE == 0):
                working = self.best
        if self.best.passes:
            return LoopEnded("passed", "the gates pass on validation")
        return LoopEnded("max_rounds", f"it ran all of its {count(self.max_rounds, 'round')}")

    def _propose(self, number: int, observer: Observer, working: LessonSet) -> StoredProposal:
        path = self.rollouts.folder / f"{number}-proposal.json"
        if not path.exists():
            train = sorted(interleaved(self.splits.train), key=lambda c: self.studied.get(c.id, 0))
            training = TrainingRound(
                number,
                self.rollouts,
                self.validator.cases_to_confirm,
                train,
                set(self.studied),
                working,
                self.proposed,
            )
            stored = self._screened(_observe(observer, training), training)
            stored.studied, stored.train = training.ran, training.pass_rate
            stored.demonstrations = training.counts
            if training.ran:
                revealed = causes_in(training.unteachable, training.run_info)
                stored.causes = [as_cause_count(cause) for cause in (*training.causes(), *revealed)]
            write_atomically(
                path, json_bytes(redacted(stored.model_dump(exclude_defaults=True)), indent=2)
            )
        stored = validated(StoredProposal, read_json(path), str(path))
        for lesson in stored.add:
            lesson.round = number
        self.studied |= dict.fromkeys(stored.studied, number)
        self.proposed += [*stored.add, *(each.lesson for each in stored.rejected)]
        self.dropped += stored.rejected
        self.demonstrations += stored.demonstrations
        return stored

    def _screened(self, proposal: Proposal, training: TrainingRound) -> StoredProposal:
        held_out = [*self.splits.validation, *self.splits.test]
        lesson_filter = LessonFilter(self.splits.train, held_out)
        anonymizer = Anonymizer([*self.splits.train, *held_out], training.seen())
        stored, known = (
            StoredProposal(retire=proposal.retire),
            set(map(_text_and_results, training.lessons)),
        )
        for proposed in proposal.add:
            lesson, why = anonymizer.apply(proposed), lesson_filter.why_rejected(proposed)
            if _text_and_results(lesson) in known:
                if not lesson.example or lesson.text == proposed.text:
                    continue
                why = "without its personal data, it is the same as another lesson"
            if not why and self.approve and not self.approve(lesson):
                why = "it was not approved"
            text, results = _text_and_results(lesson)
            if results is not None and any(t == text and r is not None for t, r in known):
                lesson.id = digest([text, results])[:8]  # the same words, and other results
            known.add((text, results))
            if why:
                stored.rejected.append(Dropped(lesson=lesson, why=why))
            else:
                stored.add.append(lesson)
        return stored

    def _candidates(self, change: StoredProposal, working: Candidate) -> list[LessonSet]:
        """Return the lesson sets to try. If no lesson changed, they vary `top_k`.

        A lesson with the id of an earlier one replaces it.
        """
        gone = {*change.retire, *(lesson.id for lesson in change.add)}
        kept = [lesson for lesson in working.lessons if lesson.id not in gone]
        room = max(self.max_lessons - len(kept), 0)
        self.dropped += [
            Dropped(lesson=each, why="max_lessons was reached") for each in change.add[room:]
        ]
        if change.add and not room and working is self.best:
            raise LoopEnded("lesson_cap", f"it has {count(len(kept), 'lesson')}, the most allowed")
        changed = working.lessons.with_items(kept + change.add[:room])
        self.search.tried.add(self.start.identity())
        is_changed = change.add[:room] or len(kept) < len(working.lessons)
        sets = self.search.after_change(changed, working.lessons) if is_changed else []
        return sets or self.search.near(self.best.lessons) or self.search.wider(changed)

    def _try(
        self, number: int, sets: list[LessonSet], working: Candidate
    ) -> tuple[Round, Candidate]:
        """Validate the sets, and return the round and the set that the next one builds on."""
        new, tried = self.validator.best_of(f"{number}-validation", sets, self.best)
        if new is None:
            note = "behind the best set on a part of validation"
            return _round(number, sets[0], note=note, tried=tried), working
        made = _round(number, new.lessons, validation=new.rate, note="", tried=tried)
        added = [
            lesson for lesson in new.lessons if lesson.round == number and lesson.effect is None
        ]
        for lesson in added:
            lesson.effect = round(new.rate - working.validations[0].rate, 6)
        effects = {lesson.text: lesson.effect for lesson in added}
        for lesson in (each for each in self.proposed if each.round == number):
            lesson.effect = effects.get(lesson.text)  # for the report, should the set lose
        new.credit(added, against=working)
        if new.lessons.select and self.first:
            new.credit([each for each in new.lessons if not each.always], against=self.first)
        made.won, made.note = self._challenge(new)
        return made, new

    def _challenge(self, new: Candidate) -> tuple[bool, str]:
        won, objection = self.validator.challenge(new, self.best)
        if objection:
            return False, objection
        self.best = new
        return won, "the new best set" if won else "as good as the best set, and shorter"

    def _prune(self) -> LoopEnded:
        """Try the set without each lesson in turn, the longest first.

        With `select`, validation uses few of the lessons, so only harmful ones and the ones that
        every request gets are tried.
        """
        suspects = (
            [each for each in self.start if each.always or is_harmful(each)]
            if self.start.select
            else self.start
        )
        for number, lesson in enumerate(sorted(suspects, key=lambda each: -len(each.text)), 1):
            with_it = self.best
            rest = with_it.lessons.with_items(
                each for each in with_it.lessons if each is not lesson
            )
            without = self.validator.measure(f"{number}-validation", rest)
            lesson.effect = round(with_it.rate - without.rate, 6)
            self.tested_alone.append(lesson.id)
            with_it.credit([lesson], against=without)
            won, _ = self._challenge(without)
            note = f"{'dropped' if self.best is without else 'kept'} {lesson.id}"
            self._record(_round(number, rest, validation=without.rate, won=won, note=note))
            if self.best is without:
                self.dropped.append(Dropped(lesson=lesson, why="it no longer helps"))
        return LoopEnded("passed" if self.best.passes else "stalled", "every lesson was tested")

    def _record(self, made: Round) -> None:
        made.rollouts = self.rollouts.stored_choice(
            f"{made.number}-used", lambda: self.rollouts.used
        )
        self.rounds.append(made)
        if self.on_round:
            self.on_round(made)

    def _conclude(self, ended: LoopEnded, *, is_pruning: bool) -> Outcome:
        lessons, test = self.best.lessons, self.splits.test
        runs = [self.first.validations[0].run, self.best.validations[-1].run] if self.first else []
        is_changed, confirmed = lessons.identity() != self.start.identity(), False
        self.rollouts.begin_test(self.rollouts.cost(test) * (1 + is_changed))
        try:
            if test:
                before = after = self.rollouts.test("before", test, LessonSetup(self.start))
                if is_changed:
                    after = self.rollouts.test("after", test, LessonSetup(lessons))
                runs, confirmed = [before, after], True
        except OutOfBudget as error:
            ended = LoopEnded("budget", f"{ended.reason}; the test split was not run, as {error}")
        comparison = compare(*runs) if runs else None
        verdict = runs[1].summary.verdict if runs and (confirmed or not test) else "inconclusive"
        if verdict == "pass" and lessons and not confirmed:  # a pass on validation is no proof
            verdict = "inconclusive"
        gain = runs[1].summary.pass_rate - runs[0].summary.pass_rate if runs else -1
        return Outcome(
            stop=ended.stop,
            reason=ended.reason,
            verdict=verdict,
            confirmed=confirmed,
            improved=bool(confirmed and comparison and comparison.pass_rate.winner == "b"),
            worth_saving=gain >= 0 if is_pruning else confirmed and _helped(runs, comparison),
            lessons=lessons,
            top_k=lessons.top_k,
            delivery=lessons.delivery,
            per=lessons.per,
            before=runs[0].summary if runs else None,
            after=runs[1].summary if runs else None,
            comparison=comparison,
            cost_before=RequestCost.of(runs[0]) if runs else None,
            cost_after=RequestCost.of(runs[1]) if runs else None,
            causes=cause_changes(*runs) if runs else [],
            to_mend=self._to_mend(),
            demonstrations=self.demonstrations,
            rounds=self.rounds,
            dropped=self.dropped + self._unused(),
            tested_alone=self.tested_alone,
            runs=[run.path.name for run in runs],
            rollouts=self.rollouts.used,
            path=self.rollouts.folder,
        )

    def _to_mend(self) -> list[CauseCount]:
        """Return the causes that are not the model's, each with its cases of all rounds."""
        found: dict[object, CauseCount] = {}
        for cause in (cause for made in self.rounds for cause in made.causes):
            if cause.kind in UNTEACHABLE:
                key = cause.kind, cause.agent, cause.node, cause.tool
                known = found.setdefault(key, cause.model_copy())
                known.cases = list(dict.fromkeys([*known.cases, *cause.cases]))
        return sorted(found.values(), key=lambda cause: -len(cause.cases))

    def _unused(self) -> list[Dropped]:
        notes = {made.number: made.note for made in self.rounds if not made.won}
        explained = {each.text for each in (*self.best.lessons, *(d.lesson for d in self.dropped))}
        return [
            Dropped(lesson=lesson, why=notes.get(lesson.round or -1, "it is not in the best set"))
            for lesson in (*self.start, *self.proposed)
            if lesson.text not in explained
        ]


def _helped(runs: list[Run], comparison: Comparison | None) -> bool:
    """Return whether the test shows a gain beyond chance, or one that makes its gates pass."""
    if comparison is None:
        return False
    passed_before, passes = (run.summary.verdict == "pass" for run in runs)
    rate = comparison.pass_rate
    return rate.winner == "b" or ((rate.difference or 0) > 0 and passes and not passed_before)


def _round(number: int, lessons: LessonSet, **more: object) -> Round:
    how = {"top_k": lessons.top_k, "delivery": lessons.delivery, "per": lessons.per}
    return Round.model_validate({"number": number, "lessons": len(lessons), **how, **more})


def _text_and_results(lesson: Lesson) -> tuple[str, tuple[str | None, ...] | None]:
    """Return a lesson's text, and the tool results in its demonstrations if it has any."""
    results = tuple(call.result for call in demonstrated_calls(lesson))
    return lesson.text, results if lesson.demonstrations else None


def _observe(observer: Observer, training: TrainingRound) -> Proposal:
    try:
        return observer(training)
    except (LoopEnded, Stopped):
        raise
    except Exception as error:
        said = str(error) if isinstance(error, UsageError) else describe(error)
        raise LoopEnded("error", f"the observer failed: {said}") from None
