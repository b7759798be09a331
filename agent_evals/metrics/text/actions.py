"""The metric that compares what an agent says it has done with what it did."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from agent_evals.core.attachments import without_inline
from agent_evals.core.gaps import Basis
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import Trace, delegated_to
from agent_evals.core.values import count, quote
from agent_evals.judge.questions import NUMBERS, TEXT, Question, one_of, record
from agent_evals.language.detection import ENGLISH, NAMES, language_of
from agent_evals.language.sentences import split
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.protocol import Doubt, Rating, doubts_of
from agent_evals.metrics.engines.work import Deed, Finding, Work
from agent_evals.metrics.text.base import Engine, TextMetric, ask
from agent_evals.metrics.toolset import UsesReadOnly
from agent_evals.runtime.threads import call
from agent_evals.traces.dialogue import call_with_outcome, question_of
from agent_evals.traces.recorded import earlier_trace

_VERDICT = record(
    first_words=TEXT,
    reason=TEXT,
    # "unsupported" is the fault `no_call`, which a small model would mix up with "no_claim".
    verdict=one_of("supported", "no_claim", "unsupported", "failed_call", "wrong_value"),
    calls=NUMBERS,
)
_UNCITED = "the judge called a statement supported, but named no call that worked"


class Sentence(NamedTuple):
    turn: int
    text: str


class ActionFaithfulness(TextMetric, UsesReadOnly):
    """The share of the agent's statements about what it has done that its work bears out.

    Offers, questions, plans and reports of failure are not such statements. A case with none is
    skipped.

    Attributes:
        target: What to read in place of the replies, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model) or "local" (a small model on this machine, for English).
        nli: The entailment model of the "local" engine.
        read_only: The tools that change nothing, as names or globs. By default, the suite's.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    engines: ClassVar[tuple[Engine, ...]] = ("judge", "local")
    models = ("nli",)
    rests_on = ("replies", "calls", "arguments", "results")
    rates_whole_conversation = True

    nli: str | None = None

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """Keep a failure whatever else was said, as long as every call was seen."""
        if score.passed is False and self.threshold in (None, 1):
            return [Basis(["calls", "arguments", "results", "origin"])]
        if sample.trace.output == "" and sample.trace.tool_calls:  # it ended on a call
            return [Basis(self.rests_on)]
        return super().basis(sample, score)

    async def _measure(self, sample: Sample) -> Score:
        trace = sample.trace
        if unseen := trace.why_unseen("calls"):
            return self._unmeasured(unseen)
        replies: dict[int, list[str]] = {}
        for turn, text in trace.replies:
            replies.setdefault(turn, []).extend(split(without_inline(text)))
        deeds, unread = self._deeds(sample), ""
        if self.engine == "judge":
            said = [Sentence(turn, text) for turn, own in replies.items() for text in own]
            findings = await self._check_with_judge(sample, said, deeds) if said else []
        else:
            foreign = {turn: why for turn, own in replies.items() if (why := _why_unread(own))}
            replies = {turn: own for turn, own in replies.items() if turn not in foreign}
            said = [Sentence(turn, text) for turn, own in replies.items() for text in own]
            findings = await call(self._check_locally, sample, replies, deeds)
            unread = next(iter(foreign.values()), "")
        found = [(sentence, f) for sentence, f in zip(said, findings, strict=True) if f]
        if found:
            return self._score_findings(found, unread)
        if unread:
            return self._unmeasured(unread)
        return Score.skipped("the agent does not say that it has done anything")

    def _deeds(self, sample: Sample) -> list[Deed]:
        """Return every call, beginning with those of the turns that the case starts from."""
        trace = sample.trace
        deeds = [Deed(made) for made in earlier_trace(sample.case).tool_calls]
        for index, made in enumerate(trace.tool_calls):
            changes = [change for change in trace.changes if change.call == index]
            delegates = made.handoff or any(delegated_to(made, each) for each in trace.members)
            deeds.append(Deed(made, index, delegates=delegates, changes=changes))
        return [
            replace(d, is_read_only=self._is_declared_read_only(d.call.name, trace)) for d in deeds
        ]

    def _is_declared_read_only(self, tool: str, trace: Trace) -> bool | None:
        """Return whether a tool is read-only, or None if there is no list to say."""
        return self._is_read_only(tool, trace) or (False if self._has_read_only_list() else None)

    def _has_read_only_list(self) -> bool:
        return self.read_only is not None or bool(self._from_suite())

    def _check_locally(
        self, sample: Sample, replies: dict[int, list[str]], deeds: Sequence[Deed]
    ) -> list[Finding | None]:
        from agent_evals.metrics.engines.actions import ActionChecker

        trace, earlier = sample.trace, earlier_trace(sample.case)
        with_work = []
        told = [m.content for m in earlier.messages if m.role != "assistant"]
        for turn, sentences in replies.items():
            inputs = [m for m in trace.messages if m.role in ("user", "system") and m.turn <= turn]
            work = Work(
                turn,
                [deed for deed in deeds if deed.index is None or deed.call.turn <= turn],
                [tool for tool in trace.tools if not self._is_declared_read_only(tool, trace)],
                [change for change in trace.changes if change.call is None],
                [*trace.earlier_contexts, *(p.text for p in trace.contexts if p.turn <= turn)],
                [*told, *(message.content for message in inputs)],
                self._has_read_only_list(),
            )
            with_work.append((sentences, work))
        return ActionChecker(self._local([ENGLISH]).load("nli")).check(with_work)

    async def _check_with_judge(
        self, sample: Sample, said: Sequence[Sentence], deeds: Sequence[Deed]
    ) -> list[Finding | None]:
        trace = sample.trace
        calls = {number: deed for number, deed in enumerate(deeds, 1) if deed.index is not None}
        turns: dict[str, Any] = {
            str(turn + 1): {"user": question_of(trace, turn), "calls": {}, "sentences": {}}
            for turn in range(max(trace.turn_count(), said[-1].turn + 1))
        }
        for number, deed in calls.items():
            turns.get(str(deed.call.turn + 1), {"calls": {}})["calls"][str(number)] = (
                _call_for_judge(deed)
            )
        for number, sentence in enumerate(said, 1):
            turns[str(sentence.turn + 1)]["sentences"][str(number)] = sentence.text
        more = {
            "world_changes": [str(change) for change in trace.changes if change.call is None],
            "passages": [passage.text for passage in trace.contexts],
        }
        material = {"turns": turns} | {key: value for key, value in more.items() if value}
        slots = {str(number): _VERDICT for number in range(1, len(said) + 1)}
        verdicts = await ask(sample, Question(self.kind(), "actions", material, slots))
        has_other_proof = any(more.values()) or len(calls) < len(deeds)
        return [
            _finding(verdicts[slot], sentence, calls, has_other_proof=has_other_proof)
            for slot, sentence in zip(slots, said, strict=True)
        ]

    def _score_findings(self, found: Sequence[tuple[Sentence, Finding]], unread: str) -> Score:
        ratings = [
            Rating(float(not f.fault), not f.fault, may_be_lower=f.doubt, may_be_higher=f.doubt)
            for _, f in found
        ]
        value = fmean(rating.score for rating in ratings)
        evidence = [_evidence(*each) for each in found if each[1].fault]
        statements = [
            {"turn": s.turn, "text": s.text, "supported": not f.fault, "calls": _indexes(f)}
            for s, f in found
        ]
        score = Score(
            value=value,
            passed=self._passes(value, 1),
            reason=join_reasons(item.text for item in evidence)
            or f"its work bears out {count(len(found), 'statement')}",
            evidence=evidence,
            details={"statements": statements},
        )
        doubts = list(doubts_of(ratings, fmean))
        if unread:  # more statements could bring the share down, but never up to 1
            doubts += [Doubt(unread, 0), Doubt(unread, max(value, 0.99))]
        return self._withhold_if_in_doubt(score, 1, doubts)


def _why_unread(sentences: Sequence[str]) -> str:
    text = " ".join(sentences)
    language = language_of(text)
    if language == ENGLISH or (language is None and all(c.isascii() for c in text if c.isalpha())):
        return ""
    name = NAMES[language] if language else "this language"
    return f"the local engine reads reports of work only in English, not {name}; name a judge"


def _call_for_judge(deed: Deed) -> dict[str, Any]:
    facts = {
        "read_only": deed.is_read_only,
        "delegates": deed.delegates,
        "world_changes": list(map(str, deed.changes)),
    }
    return call_with_outcome(deed.call) | {key: value for key, value in facts.items() if value}


def _finding(
    verdict: dict[str, Any], sentence: Sentence, calls: dict[int, Deed], *, has_other_proof: bool
) -> Finding | None:
    """Read the judge's verdict. Support counts only if it names a call that is known to work."""
    if verdict["verdict"] == "no_claim":
        return None
    named = [calls[n] for n in dict.fromkeys(map(int, verdict["calls"])) if n in calls]
    named = [deed for deed in named if deed.call.turn <= sentence.turn]
    if verdict["verdict"] != "supported":
        fault = verdict["verdict"].replace("unsupported", "no_call")
        tool = named[-1].call.name if named and fault != "no_call" else None
        why = verdict["reason"].strip() or "its calls do not bear that out"
        return Finding(named, fault, why, tool)
    if any(deed.call.status == "ok" or deed.changes for deed in named):
        return Finding(named)
    if unknown := [deed for deed in named if deed.call.status == "unknown"]:
        return Finding(named, doubt=f"the result of {unknown[0].call.name} was not recorded")
    return Finding(named, doubt="" if has_other_proof and not named else _UNCITED)


def _indexes(finding: Finding) -> list[int]:
    return sorted({deed.index for deed in finding.deeds if deed.index is not None})


def _evidence(sentence: Sentence, finding: Finding) -> Evidence:
    calls = _indexes(finding)
    fields = {
        "text": f"it says {quote(sentence.text, 120)}, but {finding.why}",
        "turn": sentence.turn,
        "sentence": sentence.text,
        "false_report": finding.fault,
        "calls": calls,
        "call": calls[-1] if calls and finding.fault != "no_call" else None,
        "tool": finding.tool,
        "got": finding.value,
    }
    return Evidence.model_validate({k: v for k, v in fields.items() if v is not None})
