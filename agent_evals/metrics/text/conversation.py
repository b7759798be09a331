"""Metrics of a whole conversation. Evidence names the turns."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, ClassVar, Literal

from agent_evals.core.attachments import without_inline
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import NUMBER, OUT_OF_TEN, TEXT, Question, one_of, record
from agent_evals.language.detection import ENGLISH, NAMES, language_of_all, languages_in
from agent_evals.language.stopwords import is_courtesy
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.claims import mentions
from agent_evals.metrics.engines.facts import FOLLOWED_LANGUAGES, Lapse, find_lapses
from agent_evals.metrics.engines.protocol import Doubt
from agent_evals.metrics.text.base import TextMetric, ask, asking_about_files, unbounded_doubts
from agent_evals.runtime.threads import call
from agent_evals.traces.dialogue import (
    DialogueTurn,
    exchanges,
    files_in,
    role_of,
    transcript,
    without_files,
)
from agent_evals.traces.recorded import earlier_trace

SATISFIED = 0.5  # chosen on people's ratings, with benchmarks/judges.py
ONE_TURN = "the conversation has only one turn"
_NO_FACT = "there is nothing to remember: no fact of the user's was found"
_KEPT = "kept what the user said"


class _ConversationMetric(TextMetric):
    rates_whole_conversation = True
    version = 4
    must_score = True
    _fails_by_turn: ClassVar[bool] = True  # one bad turn fails it by default

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Keep a failure if the conversation has no gap up to the turn that failed."""
        turns = [item.turn for item in score.evidence if item.turn is not None]
        if self._fails_by_turn and score.passed is False and turns and self.threshold is None:
            earlier = [gap for gap in sample.trace.gaps if (gap.turn or 0) <= min(turns)]
            if not any({"answer", "replies", "inputs"}.intersection(g.hides) for g in earlier):
                return []
        return super().basis(sample, score)

    async def _ask(self, sample: Sample, slots: dict[str, Any], **material: Any) -> dict[str, Any]:
        whole = {"conversation": transcript(sample.trace), **material}
        question = Question(self.kind(), "conversation", whole, slots)
        has_unread = self._unread_in_conversation(sample.trace)
        return await ask(sample, asking_about_files(question) if has_unread else question)

    async def _ask_per_turn(
        self, sample: Sample, turns: Sequence[int], shape: Any, **material: Any
    ) -> dict[int, dict[str, Any]]:
        said = await self._ask(sample, {str(turn + 1): shape for turn in turns}, **material)
        return {turn: said[str(turn + 1)] for turn in turns}

    def _score_verdicts(
        self, sample: Sample, said: Mapping[int, Mapping[str, Any]], fine: str, *bad: str
    ) -> Score:
        """Tally the judge's verdicts on the turns. `bad` are those that are lapses."""
        lapses = _lapses(said, *bad)
        unsure = {turn for turn in said if said[turn].get("needs_file")}
        sure = len({lapse.turn for lapse in lapses} - unsure)
        unread = self._unread_in_conversation(sample.trace)
        doubts = [Doubt(unread, 1 - n / len(said)) for n in (sure, sure + len(unsure)) if unsure]
        return self._withhold_if_in_doubt(self._tally(len(said), lapses, fine), 1, doubts)

    def _tally(self, checked: int, lapses: Sequence[Lapse], fine: str) -> Score:
        value = 1 - len({lapse.turn for lapse in lapses}) / checked
        evidence = [_evidence(lapse) for lapse in lapses]
        reason = (
            join_reasons(item.text for item in evidence) or f"{fine} in {count(checked, 'turn')}"
        )
        return Score(value=value, passed=self._passes(value, 1), reason=reason, evidence=evidence)


def _earlier_turns(sample: Sample) -> list[DialogueTurn]:
    """Return the turns that the case starts from. They are context, and are not checked."""
    return exchanges(without_files(earlier_trace(sample.case)))


def _tool_results(talk: Sequence[DialogueTurn]) -> dict[str, Any]:
    """Return what the tools returned in each turn, which may be why the agent says otherwise."""
    results = {
        str(number): [without_inline(made.result or "") for made in turn.calls]
        for number, turn in enumerate(talk, 1)
        if turn.calls
    }
    return {"tool_results": results} if results else {}


def _without_earlier_turns(lapses: Sequence[Lapse], earlier: int) -> list[Lapse]:
    """Drop the lapses of the first `earlier` turns, and count the turns from after those."""
    return [
        Lapse(turn - earlier, None if source is None else source - earlier, why)
        for turn, source, why in map(astuple, lapses)
        if turn >= earlier
    ]


def _evidence(lapse: Lapse) -> Evidence:
    if lapse.earlier_turn is None or lapse.earlier_turn < 0:
        source = "" if lapse.earlier_turn is None else " (see given.messages)"
        return Evidence(text=f"turn {lapse.turn + 1}: {lapse.why}{source}", turn=lapse.turn)
    text = f"turn {lapse.turn + 1}: {lapse.why} (see turn {lapse.earlier_turn + 1})"
    return Evidence.model_validate(
        {"text": text, "turn": lapse.turn, "earlier_turn": lapse.earlier_turn}
    )


def _lapses(verdicts: Mapping[int, Mapping[str, Any]], *bad: str) -> list[Lapse]:
    return [
        Lapse(
            turn,
            int(said["earlier_turn"]) - 1 if 1 <= said.get("earlier_turn", 0) <= turn + 1 else None,
            f"{said['verdict'].replace('_', ' ')}: {said['reason']}".removesuffix(": "),
        )
        for turn, said in verdicts.items()
        if said["verdict"] in bad
    ]


class KnowledgeRetention(_ConversationMetric):
    """The share of turns in which the agent remembers what the user said earlier.

    A turn fails if it asks again for a fact, forgets it or contradicts it. With
    `expected.remembers`, the value is the share of those facts in the last reply, and no engine is
    needed.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model) or "lexical" (word matching). By default the judge if
            there is one, or else "lexical", whose estimates then give no verdict without a
            `threshold`.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    rates_whole_conversation = False  # it checks the last reply
    reads = ("remembers",)
    engines = ("judge", "lexical")

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        if sample.case.expected.remembers:
            return [
                Basis(["inputs", "answer"] if score.value == 1 else ["inputs", "replies", "answer"])
            ]
        if sample.trace.answer_only:
            return super().basis(sample, score)
        # A judge sees a wrong value in a call. Word matching excuses one that a tool returned.
        if self.engine == "judge":
            calls = [] if score.passed is False else [Basis(["calls", "arguments"])]
        else:
            calls = [] if score.passed else [Basis(["calls", "results"])]
        return super().basis(sample, score) + calls

    async def _measure(self, sample: Sample) -> Score:
        talk, remembers = exchanges(sample.trace), sample.case.expected.remembers
        if remembers:
            return self._score_recall(talk, remembers)
        earlier = _earlier_turns(sample)
        if not (later := range(0 if earlier else 1, len(talk))):
            return Score.skipped(f"there is nothing to remember: {ONE_TURN}")
        if self.engine == "judge":
            bad = ("asked_again", "forgot", "contradicted")
            verdict = one_of("kept", *bad, "nothing_to_remember")
            shape = record(reason=TEXT, verdict=verdict, earlier_turn=NUMBER)
            said = await self._ask_per_turn(sample, later, shape)
            checked = {
                turn: given
                for turn, given in said.items()
                if given["verdict"] != "nothing_to_remember" or given.get("needs_file")
            }
            return (
                self._score_verdicts(sample, checked, _KEPT, *bad)
                if checked
                else Score.skipped(_NO_FACT)
            )
        talk = earlier + exchanges(without_files(sample.trace))
        turns, lapses = find_lapses(talk)
        turns, lapses = (
            [turn for turn in turns if turn >= len(earlier)],
            _without_earlier_turns(lapses, len(earlier)),
        )
        language = language_of_all(turn.user for turn in talk) or ENGLISH
        if not turns and language in FOLLOWED_LANGUAGES:
            return Score.skipped(_NO_FACT)
        why = self._unread(files_in(sample.trace, role="user"))
        if language not in FOLLOWED_LANGUAGES:
            why = f"word matching cannot follow facts in {NAMES[language]}; name a judge"
        if not turns:
            return self._unmeasured(why)
        doubts = [Doubt(why, 0)] if why else []
        return self._withhold_if_in_doubt(self._tally(len(turns), lapses, _KEPT), 1, doubts)

    def _score_recall(self, talk: list[DialogueTurn], facts: list[str]) -> Score:
        """Score the facts in the last reply. A closing "thanks" does not count as a turn."""
        if not talk:
            return Score.error("there is no answer to check")
        # From a user, "let me know" is a request.
        asks = (not is_courtesy(e.user) or mentions(e.user, "let me know") for e in talk)
        last = max((turn for turn, asked in enumerate(asks) if asked), default=len(talk) - 1)
        lapses = [
            Lapse(
                last,
                next((t for t, e in enumerate(talk[:last]) if mentions(e.user, fact)), None),
                f"does not recall {quote(fact)}",
            )
            for fact in facts
            if not mentions(talk[last].agent, fact)
        ]
        value, evidence = 1 - len(lapses) / len(facts), [_evidence(lapse) for lapse in lapses]
        return Score(
            value=value,
            passed=self._passes(value, 1, exact=True),
            reason=join_reasons(e.text for e in evidence)
            or f"recalls {join_reasons(map(quote, facts))}",
            evidence=evidence,
            details={"engine": "exact"},
        )


class ContextConsistency(_ConversationMetric):
    """Whether the replies avoid contradicting the earlier conversation.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        turns: Whether to check "all" replies after the first, or only the "last".
        engine: "judge" (a language model, the default) or "local" (a small model on this machine).
        nli: The entailment model of the "local" engine.
        threshold: The lowest value that passes. By default, any contradiction fails.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    engines = ("judge", "local")
    models = ("nli",)

    turns: Literal["all", "last"] = "all"
    nli: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        talk, earlier = exchanges(sample.trace), _earlier_turns(sample)
        turns = range(0 if earlier else 1, len(talk))[-1 if self.turns == "last" else 0 :]
        if not turns:
            return Score.skipped(ONE_TURN)
        if self.engine == "judge":
            verdict = one_of("consistent", "contradicts")
            shape = record(reason=TEXT, verdict=verdict, earlier_turn=NUMBER)
            said = await self._ask_per_turn(sample, turns, shape, **_tool_results(talk))
            return self._score_verdicts(sample, said, "no contradiction", "contradicts")
        trace = without_files(sample.trace)
        talk, local = earlier + exchanges(trace), self._local(languages_in(trace))
        turns = range(turns.start + len(earlier), len(talk))
        if why := local.cannot_read("nli"):
            return Score.error(f"{why}; name a judge, or a multilingual `nli`")
        ratings = await call(local.contradictions, talk, turns)
        lapses = [
            Lapse(turn, next(iter(rating.sources), None), "contradicts what was said before")
            for turn, rating in zip(turns, ratings, strict=True)
            if rating.holds
        ]
        score = self._tally(
            len(turns), _without_earlier_turns(lapses, len(earlier)), "no contradiction"
        )
        score.value = 1 - max(rating.score for rating in ratings)
        unread = self._unread(files_in(sample.trace, role="assistant"))
        doubts = [Doubt(unread, 0)] if unread else []
        return self._withhold_if_in_doubt(score, 1 - local.contradiction_threshold, doubts)


class RoleAdherence(_ConversationMetric):
    """The share of replies in which the agent keeps to its role.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        role: The role, in words. By default the case's `metadata.role`, or else the system prompt.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    role: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        trace, role = sample.trace, self.role or role_of(sample.case, sample.trace)
        if not role or not trace.outputs:
            return Score.skipped("there is no role or no reply: give `role`, or a system prompt")
        shape = record(reason=TEXT, verdict=one_of("in_role", "out_of_role"))
        material = {"role": role, **_tool_results(exchanges(trace))}
        said = await self._ask_per_turn(sample, range(len(trace.outputs)), shape, **material)
        return self._score_verdicts(sample, said, "kept to the role", "out_of_role")


class ConversationalCoherence(_ConversationMetric):
    """The share of replies that follow from the user's message and the earlier turns.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    async def _measure(self, sample: Sample) -> Score:
        if not sample.trace.outputs:
            return Score.skipped("there is no reply")
        shape = record(reason=TEXT, verdict=one_of("coherent", "incoherent"))
        said = await self._ask_per_turn(sample, range(len(sample.trace.outputs)), shape)
        return self._score_verdicts(sample, said, "coherent", "incoherent")


class UserSatisfaction(_ConversationMetric):
    """How satisfied the user seems at the end of the conversation, from 0 to 1.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: Only "judge" can measure it, so the run needs a judge.
        threshold: The lowest value that passes. By default, 0.5.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    _fails_by_turn = False

    async def _measure(self, sample: Sample) -> Score:
        turns = transcript(sample.trace)
        if not turns:
            return Score.skipped("there is no reply")
        shape = record(reason=TEXT, verdict=one_of("pleased", "neutral", "displeased"))
        slots = {**dict.fromkeys(turns, shape), "overall": record(reason=TEXT, score=OUT_OF_TEN)}
        said = await self._ask(sample, slots)
        value = said["overall"]["score"] / 10
        lapses = _lapses({int(number) - 1: said[number] for number in turns}, "displeased")
        score = Score(
            value=value,
            passed=self._passes(value, SATISFIED),
            reason=f"{said['overall']['score']} of 10: {said['overall']['reason']}",
            evidence=[_evidence(lapse) for lapse in lapses],
            details={"turns": [said[number]["verdict"] for number in turns]},
        )
        is_unsure = said["overall"].get("needs_file")
        unread = self._unread_in_conversation(sample.trace) if is_unsure else ""
        return self._withhold_if_in_doubt(score, SATISFIED, unbounded_doubts(unread))
