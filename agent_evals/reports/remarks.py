"""Mark what the metrics found in a reply or a document, and put the evidence beside it.

An unsupported sentence gets its closest passage, a bad citation its source, and a false report of
work the calls that contradict it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from pydantic import BaseModel, ValidationError

from agent_evals.core.score import Evidence, Score, text_behind
from agent_evals.core.targets import ANSWER, find_nearest
from agent_evals.core.trace import Trace
from agent_evals.core.values import clip
from agent_evals.language.detection import languages_in
from agent_evals.metrics.engines.passages import PassageIndex
from agent_evals.reports.trials import JsonObject, Mark, Step

DOCUMENT = "made"  # the `who` of a file, a value of the state or an argument that a metric reads
MOST_CALLS = 5  # beside one sentence


class _Quote(BaseModel):
    """The fields of evidence that quotes the agent. A user's metric may have other values."""

    text: str = ""
    sentence: str = ""
    start: int | None = None
    end: int | None = None
    turn: int | None = None
    target: str | None = None
    call: int | None = None
    passages: list[int] | None = None  # of `faithfulness`
    mark: str | None = None  # this and the next three are of `citations`
    mark_start: int = 0
    source: str | None = None
    excerpt: str | None = None
    false_report: str | None = None  # this and the next are of `action_faithfulness`
    calls: list[int] = []


class _Sentence(BaseModel):
    """An item of the `sentences` in the details of `faithfulness`."""

    turn: int
    text: str
    supported: bool
    passage: int | None


def add_remarks(trace: Trace, steps: Sequence[Step], scores: Collection[Score]) -> None:
    """Add `marks` and `remarks` to the steps whose text a score's evidence quotes."""
    texts = _Texts(trace, steps)
    for score in scores:
        for item in score.evidence:
            with suppress(ValidationError):
                texts.remark_on(item, score)
    for score in scores:
        listed = score.details.get("sentences")
        with suppress(ValidationError):
            texts.underline(
                list(map(_Sentence.model_validate, listed if type(listed) is list else ()))
            )


class _Texts:
    """The replies and documents among a trial's steps."""

    def __init__(self, trace: Trace, steps: Sequence[Step]) -> None:
        self.trace = trace
        self.calls = {s.source: s.shown for s in steps if isinstance(s.source, int)}
        self.by_turn: dict[int, list[JsonObject]] = defaultdict(list)  # replies first, latest first
        for who in ("agent", DOCUMENT):
            for step in reversed(steps):
                if step.shown["who"] == who:
                    self.by_turn[step.turn].append(step.shown)

    def remark_on(self, item: Evidence, score: Score) -> None:
        quote = _Quote.model_validate(item.model_dump())
        if quote.false_report:
            label, part = "False report", str(item.got or "")
        elif quote.mark:
            label, part = "Bad citation", quote.mark
        elif quote.sentence and quote.passages is not None:
            label, part = "Not supported", ""
        elif score.passed is False and quote.target and quote.start is not None:
            label, part = "Wrong", ""
            quote.sentence = (text_behind(item, self.trace) or "")[quote.start : quote.end]
        else:
            return
        label += " (no verdict)" if score.passed is None else ""
        candidates = self._candidates(quote)
        if not (candidates and quote.sentence):
            return
        step = next((each for each in candidates if quote.sentence in each["text"]), candidates[0])
        start = find_nearest(quote.sentence, step["text"], quote.start or 0)
        if start is not None:
            _mark(step, Mark(start, start + len(quote.sentence), True, label))
            near = quote.mark_start - (quote.start or 0)
            if part and (at := find_nearest(part, quote.sentence, max(near, 0))) is not None:
                _mark(step, Mark(start + at, start + at + len(part), True, label))
        remark = {"at": len(step["text"]) if start is None else start, "label": label}
        remark |= {"text": quote.text, "sources": list(self._sources(quote))}
        step.setdefault("remarks", []).append(remark | self._calls(quote))

    def _candidates(self, quote: _Quote) -> list[JsonObject]:
        own = self.by_turn[quote.turn or 0]
        if quote.target is None:
            return own
        name = None if quote.target == ANSWER else quote.target
        return [s for s in own if s.get("name") == name and s.get("of_call") in (None, quote.call)]

    def _calls(self, quote: _Quote) -> JsonObject:
        if not quote.false_report:
            return {}
        made = [self.calls[index] for index in quote.calls if index in self.calls]
        keys = ("who", "call", "status", "notes", "text")
        shown = [{key: step[key] for key in keys} for step in made[-MOST_CALLS:]]
        return {"calls": shown, "more_calls": len(made) - len(shown)}

    def _sources(self, quote: _Quote) -> Iterator[JsonObject]:
        if quote.mark and quote.excerpt:
            yield {"label": f"Its source, {quote.source or quote.mark}", "text": quote.excerpt}
        elif quote.passages is not None and not quote.mark:
            yield from self._closest(quote)

    def _closest(self, quote: _Quote) -> Iterator[JsonObject]:
        """Yield the passages that the metric cited, or else the closest, cut to two sentences."""
        index, passages = self._index, self.trace.contexts
        near = [index.sentences[n] for n in index.nearest(index.terms(quote.sentence), 50)]
        seen = [each for each in near if passages[each.passage].turn <= (quote.turn or 0)]
        cited = [place for place in quote.passages or () if 0 <= place < len(passages)]
        for place in cited[:2] or [each.passage for each in seen[:1]]:
            text = " ".join([each.text for each in near if each.passage == place][:2])
            name = ", ".join(filter(None, [f"passage {place + 1}", passages[place].source]))
            yield {"label": f"Closest: {name}", "text": clip(text or passages[place].text, 500)}

    @cached_property
    def _index(self) -> PassageIndex:
        shown = [(p.excerpt or p.text) if p.shown else "" for p in self.trace.contexts]
        return PassageIndex(shown, languages_in(self.trace)[0])

    def underline(self, sentences: Sequence[_Sentence]) -> None:
        """Mark the sentences that are supported, where no metric has found fault with them."""
        done: dict[int, int] = defaultdict(int)
        for sentence in (each for each in sentences if each.supported):
            title = "" if sentence.passage is None else f" by passage {sentence.passage + 1}"
            for step in self.by_turn[sentence.turn]:
                if (start := step["text"].find(sentence.text, done[id(step)])) >= 0:
                    done[id(step)] = start + len(sentence.text)
                    _mark(step, Mark(start, done[id(step)], False, f"Supported{title}"))


def _mark(step: JsonObject, mark: Mark) -> None:
    if all(each[:2] != mark[:2] for each in step.setdefault("marks", [])):
        step["marks"].append(mark)
