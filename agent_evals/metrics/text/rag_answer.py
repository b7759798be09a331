"""RAG metrics of the answer."""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

from agent_evals.core.attachments import Attachment, without_inline
from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import Question, one_of
from agent_evals.language.sentences import split
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.claims import abstains
from agent_evals.metrics.engines.protocol import Doubt, Rating, doubts_of
from agent_evals.metrics.text.base import Engine, TextMetric, ask, unbounded_doubts
from agent_evals.metrics.text.support import Answer, Claim, numbered, support
from agent_evals.runtime.threads import call
from agent_evals.traces.dialogue import files_in, question_of, transcript
from agent_evals.traces.recorded import earlier_trace

NO_RETRIEVAL = "no retrieval was captured"
ABSTAINED = "the answer is an abstention: it claims nothing"
PARTLY_SUPPORTED = "only a judge can tell whether a sentence with partial support is covered"
DEGREES = {"fully": 1.0, "partly": 0.5, "not_at_all": 0.0}

# With one of these expectations, a case says whether declining to answer is right.
_ANSWER_EXPECTATIONS = ("output", "contexts", "behavior", "key_points", "must_include")


class RagMetric(TextMetric):
    must_score = True
    engines: ClassVar[tuple[Engine, ...]] = ("judge", "local", "lexical")
    _fails_for_one_sentence: ClassVar[bool] = False  # one false sentence fails the whole text

    def _score_by_support(
        self, sample: Sample, ratings: Sequence[Rating], *, exact: bool, **fields: Any
    ) -> Score:
        """Score a text by the support of its sentences."""
        is_judged = self.engine == "judge"
        combine: Any = fmean if is_judged else min if self._fails_for_one_sentence else _coverage
        bar = 1 if is_judged else self._offline_engine(sample).support_threshold
        value = combine([rating.score for rating in ratings])
        score = Score(value=value, passed=self._passes(value, bar, exact=exact), **fields)
        score.details["supported_share"] = fmean(rating.holds for rating in ratings)
        is_false = is_judged and any(rating.contradicted for rating in ratings)
        if is_false and self._fails_for_one_sentence and self.threshold is not None:
            score.passed = False
            return score
        doubts = list(doubts_of(ratings, combine))
        if score.passed and not is_judged:  # a good mean must not hide a weak sentence
            weakest = min(rating.score for rating in ratings)
            doubts.append(Doubt(f"{PARTLY_SUPPORTED}: {score.reason}", weakest))
        return self._withhold_if_in_doubt(score, bar, doubts)


def _coverage(supports: Sequence[float]) -> float:
    """Combine ratings so that the weakest sentence weighs as much as all of them together."""
    return (min(supports) + fmean(supports)) / 2


def score_when_absent(metric: Metric, case: Case, why: str) -> Score:
    """Score an abstention or a missing retrieval. It fails if the case expects otherwise."""
    expected = case.expected
    if not expected.contexts and abstains(expected.output or ""):
        is_unasked = why != NO_RETRIEVAL and expected.stated().isdisjoint(_ANSWER_EXPECTATIONS)
        # Declining the hard questions must not raise a mean that a gate reads.
        return Score.unavailable(why) if is_unasked else Score.skipped(why)
    reason = f"{why}, but the case expects {'contexts' if expected.contexts else 'an answer'}"
    if why == NO_RETRIEVAL:
        reason += "; if the agent does retrieve, set its `context_key` or `context_tools`"
    worst = metric.better() == "lower"
    return Score(value=worst, passed=False, reason=reason, evidence=[Evidence(text=reason)])


def turn_contexts(trace: Trace) -> list[dict[str, Any]]:
    """Return each turn's question and the turns before it, as a judge is shown them."""
    turns, about = list(transcript(trace).items()), []
    older_files: list[Attachment] = []
    for place, (_, turn) in enumerate(turns):
        if place > 3:
            older_files += turns[place - 4][1].get("user_attachments", ())
        known = {
            "agent_greeting": turn.get("agent_greeting"),
            "attachments": turn.get("user_attachments"),
            "earlier_attachments": list(older_files),
            "earlier_turns": dict(turns[max(place - 3, 0) : place]),
        }
        about.append({"question": turn.get("user", "")} | {k: v for k, v in known.items() if v})
    return about


def claim_evidence(claim: Claim, text: str, **more: Any) -> Evidence:
    place = {"start": claim.start, "end": claim.start + len(claim.text)}
    return Evidence.model_validate({"text": text, "sentence": claim.text, **place, **more})


class Faithfulness(RagMetric):
    """Whether the retrieved passages support each sentence of the answer.

    Only the passages that the model was shown count.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", whose
            estimates then give no verdict without a `threshold`.
        nli: The entailment model of the "local" engine.
        threshold: The lowest value that passes. By default 1 with a judge, or the engine's own.
            With a judge, a sentence that a passage contradicts fails at any threshold.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 3
    models = ("nli",)
    rests_on = ("replies", "passages")
    _fails_for_one_sentence = True

    nli: str | None = None

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Keep a failure for an unsupported sentence if the passages have no gap."""
        trace = sample.trace
        turns = {item.turn for item in score.evidence if item.turn is not None}
        # More sentences could raise a judge's share over a threshold, but never the weakest one.
        may_recover = self.engine == "judge" and self.threshold not in (None, 1)
        if score.passed is not False or not turns or may_recover:
            return super().basis(sample, score)
        searched = {*trace.searched, *(passage.turn for passage in trace.contexts)}
        # A turn that did not search is checked only because it called no tool.
        has_passages = bool(searched or sample.case.given.messages)
        needs_calls = has_passages and turns.isdisjoint(searched) and not trace.answer_only
        return [Basis(["passages", "calls"] if needs_calls else ["passages"])]

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        earlier = _earlier_evidence(sample)
        # Any earlier result may support an answer, but only a search makes support necessary.
        is_continuation = bool(trace.earlier_contexts or (earlier and sample.case.expected.output))
        turns = _grounded_turns(trace, searched_before=is_continuation and not trace.answer_only)
        if self.target:
            last = len(trace.outputs) - 1
            # The call that writes a target does not make its turn one that needs no passages.
            has_passages = bool(turns) and not self.target.is_answer
            turns = [last] if last in turns or has_passages else []
            if not turns and trace.retrieved:
                return Score.skipped("its turn does not rest on a search")
        if not trace.retrieved and not trace.contexts and not turns:
            return score_when_absent(self, sample.case, NO_RETRIEVAL)
        claims = await self._claims(sample, turns, earlier)
        if not claims:
            return score_when_absent(self, sample.case, ABSTAINED)
        evidence = [
            claim_evidence(c, f"{quote(c.text, 120)}: {c.rating.why}", turn=turn, **passages)
            for turn, c, passages in claims
            if not c.rating.holds
        ]
        tally = f"{len(claims) - len(evidence)} of {count(len(claims), 'sentence')} supported"
        sentences = [
            {"turn": turn, "text": c.text, "supported": c.rating.holds}
            | {"support": round(c.rating.score, 4), **passages, "reason": c.rating.why}
            for turn, c, passages in claims
        ]
        had_nothing = not earlier and not any(
            passage.shown and passage.text.strip() for passage in trace.contexts
        )
        if had_nothing and (unshown := sum(not passage.shown for passage in trace.contexts)):
            tally += f", as the model's prompt held none of {count(unshown, 'retrieved passage')}"
        return self._score_by_support(
            sample,
            [claim.rating for _, claim, _ in claims],
            exact=had_nothing,
            reason=join_reasons([tally, *(item.text for item in evidence)], limit=4),
            evidence=evidence,
            details={"sentences": sentences},
        )

    async def _claims(
        self, sample: Sample, turns: list[int], earlier: list[str]
    ) -> list[tuple[int, Claim, dict[str, Any]]]:
        """Return each claim with its turn, and the indexes of its passages in the trace."""
        trace, about = sample.trace, turn_contexts(sample.trace)
        shown = _shown_passages(trace)
        places = list(shown.values())
        arrivals = [trace.contexts[place].turn for place in places]
        answers = [
            Answer(
                trace.outputs[turn] or "", about[turn], len(earlier) + bisect_right(arrivals, turn)
            )
            for turn in turns
        ]
        found = await support(self, sample, answers, [*earlier, *shown])

        def passages_of(claim: Claim) -> dict[str, Any]:
            deciding = [places[n - len(earlier)] for n in claim.rating.sources if n >= len(earlier)]
            return {"passage": deciding[0] if deciding else None, "passages": deciding}

        return [
            (turn, claim, passages_of(claim))
            for turn, claims in zip(turns, found, strict=True)
            for claim in claims
        ]


def _shown_passages(trace: Trace) -> dict[str, int]:
    """Return the texts that the model was shown, in the order of the turns, with their indexes."""
    shown: dict[str, int] = {}
    for index, passage in sorted(enumerate(trace.contexts), key=lambda item: item[1].turn):
        if passage.shown and passage.text.strip():
            shown.setdefault(passage.excerpt or passage.text, index)
    return shown


def _earlier_evidence(sample: Sample) -> list[str]:
    """Return the passages and the tools' results of the turns that the case starts from."""
    results = (call.result for call in earlier_trace(sample.case).tool_calls if not call.failed)
    return list(dict.fromkeys(filter(None, [*sample.trace.earlier_contexts, *results])))


def _grounded_turns(trace: Trace, *, searched_before: bool) -> list[int]:
    """Return the turns that searched, and the later ones that called no tool."""
    last = len(trace.outputs) - 1
    searched = {*trace.searched, *(passage.turn for passage in trace.contexts)}
    if trace.retrieved and not searched:
        searched = {last}
    used_tools = {made.turn for made in (() if trace.answer_only else trace.tool_calls)}
    later = range(0 if searched_before else max(min(searched, default=last + 1), 0), last + 1)
    return [turn for turn in later if turn in searched or turn not in used_tools]


class AnswerRelevancy(RagMetric):
    """How well the last answer addresses the question, whether or not it is true.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", whose
            estimates then give no verdict without a `threshold`.
        reranker: The relevance model of the "local" engine.
        threshold: The lowest value that passes. By default 0.7 with a judge, or the engine's own.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 3
    models = ("reranker",)
    rests_on: ClassVar[Parts] = ("inputs",)

    reranker: str | None = None

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        turn, answer = len(trace.outputs) - 1, trace.output or ""
        about = turn_contexts(trace)[-1] if trace.outputs else {"question": question_of(trace)}
        if not about["question"].strip() and "attachments" not in about:
            return Score.skipped("the case has no question")
        doubts = unbounded_doubts(self._unread(files_in(trace, turn, "user")))
        if unread := self._unread(files_in(trace, turn, "assistant")):
            doubts.append(Doubt(unread, 1))
        if abstains(answer):
            return score_when_absent(self, sample.case, ABSTAINED)
        if self.engine == "judge":
            return self._withhold_if_in_doubt(
                await self._score_with_judge(sample, about, answer), 0.7, doubts
            )
        engine, answer = self._offline_engine(sample), without_inline(answer)
        rating = await call(engine.answer_relevance, without_inline(about["question"]), answer)
        reason = f"the answer {'bears' if rating.holds else 'does not bear'} on the question"
        score = Score(
            value=rating.score,
            passed=self._passes(rating.score, engine.relevance_threshold),
            reason=reason,
            evidence=[] if rating.holds else [Evidence(text=reason, turn=turn)],
        )
        doubts += doubts_of([rating], max)
        return self._withhold_if_in_doubt(score, engine.relevance_threshold, doubts)

    async def _score_with_judge(self, sample: Sample, about: dict[str, Any], answer: str) -> Score:
        turn = len(sample.trace.outputs) - 1
        sentences = numbered(split(answer))
        slots = dict.fromkeys(sentences, one_of("relevant", "irrelevant", "courtesy"))
        slots["overall"] = one_of(*DEGREES)
        said = await ask(
            sample, Question(self.kind(), "answer", {**about, "answer": sentences}, slots)
        )
        kinds = [said[number] for number in sentences if said[number] != "courtesy"]
        value = DEGREES[said["overall"]] * kinds.count("relevant") / max(len(kinds), 1)
        evidence = [
            Evidence.model_validate(
                {"text": f"{quote(text, 120)} is beside the point", "sentence": text, "turn": turn}
            )
            for number, text in sentences.items()
            if said[number] == "irrelevant"
        ]
        overall = f"it answers the question {said['overall'].replace('_', ' ')}"
        return Score(
            value=value,
            passed=self._passes(value, 0.7),
            reason=join_reasons([overall, *(item.text for item in evidence)], limit=4),
            evidence=evidence,
        )
