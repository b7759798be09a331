"""Check that each citation points at something that was retrieved, and that supports it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from statistics import fmean
from typing import Any, Literal

from agent_evals.core.case import Case
from agent_evals.core.gaps import Basis, Part
from agent_evals.core.metric import Sample
from agent_evals.core.score import Evidence, Score
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.values import clip, count, quote
from agent_evals.language.citations import (
    Citation,
    citations_in,
    has_source_list,
    is_same_file,
    without_page,
)
from agent_evals.language.detection import languages_in
from agent_evals.language.markdown import URL
from agent_evals.language.sentences import split
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.engines.claims import abstains, mentions
from agent_evals.metrics.engines.passages import PassageIndex
from agent_evals.metrics.engines.protocol import Rating, doubts_of
from agent_evals.metrics.text.rag_answer import (
    ABSTAINED,
    NO_RETRIEVAL,
    RagMetric,
    score_when_absent,
)
from agent_evals.metrics.text.support import Attribution, support_each
from agent_evals.traces.recorded import earlier_trace
from agent_evals.traces.sources import Source, may_be_own, same_page, sources_in, wrote_to

Fault = Literal["dangling", "not_retrieved", "unsupported"]

_FAULTS: dict[Fault, str] = {
    "dangling": "points nowhere",
    "not_retrieved": "was never retrieved",
    "unsupported": "does not support its sentence",
}
_UNNAMED = "some passages do not say where they came from, so {} cannot be looked up among them"
_CITED_OR_MENTIONED = "{} was never retrieved, but its sentence may only mention it, not cite it"
_OWN_WORDS = "the agent may have written {} itself, and its own words are no source"


@dataclass
class _Check:
    """One citation in one turn's text, with the sources that it names and the finding on it."""

    turn: int
    text: str
    citation: Citation
    sources: list[Source]
    fault: Fault | None = None
    rating: Rating = Rating(1.0, True)  # noqa: RUF009

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source.text for source in self.sources))

    @property
    def written(self) -> str:
        """Return its sentence as it was written, with the marks."""
        return self.text[slice(*self.citation.sentence or self.citation.mark)]


class Citations(RagMetric):
    """The share of the text's citations that name a retrieved source that supports their sentence.

    Numbers, footnotes, links, bare URLs and file names in brackets count. A text that makes claims
    and cites nothing fails.

    Attributes:
        target: What to read in place of the answer, such as `{"file": "/report.md"}`.
        engine: "judge" (a language model), "local" (small models on this machine) or "lexical"
            (word matching). By default the judge if there is one, or else "lexical", which then
            fails only a citation that points nowhere or was never retrieved.
        nli: The entailment model of the "local" engine.
        threshold: The lowest value that passes. By default, 1.
        name: The name of its score in results and gates. By default, the metric's own.
    """

    version = 3
    models = ("nli",)
    rests_on = ("replies", "passages")

    nli: str | None = None

    def _needs(self, case: Case) -> set[Part]:
        return {"replies"}

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """More sources could mend a failure, but could not undo a pass."""
        if score.passed:
            return [Basis(["answer", "replies"])]
        results = [] if sample.trace.answer_only else [Basis(["calls", "results"])]
        return super().basis(sample, score) + results

    async def _measure(self, sample: Sample) -> Score:
        trace, case = sample.trace, sample.case
        before = earlier_trace(case)
        earlier = sources_in(before) + [Source((), t) for t in trace.earlier_contexts]
        sources = [replace(each, turn=0, passage=None, result=None) for each in earlier]
        sources += sources_in(trace)
        texts = list(enumerate(trace.outputs))[-1 if self.target else 0 :]
        names = {name.casefold() for source in sources for name in source.names}
        checks = [
            self._look_up(
                turn, text or "", citation, [s for s in sources if s.turn <= turn], sample
            )
            for turn, text in texts
            for citation in citations_in(text or "", names)
        ]
        # An unused entry of the list of sources counts only if it is at fault.
        checks = [check for check in checks if check.fault or not check.citation.is_unused]
        checks = await self._without_mentions(sample, checks, sources)
        if all(_cites_nothing(check, trace) for check in checks):
            return self._score_without_citations(sample, texts, sources)
        rated = [check for check in checks if check.sources and check.citation.claim]
        if self.engine != "judge":
            rated = [check for check in rated if check.citation.form != "pointer"]
        await self._rate(sample, rated)
        _doubt_own_words(rated, [*before.tool_calls, *trace.tool_calls])
        return self._tally(sample, checks)

    def _look_up(
        self, turn: int, text: str, citation: Citation, sources: list[Source], sample: Sample
    ) -> _Check:
        check = _Check(turn, text, citation, [])
        if citation.is_file:
            file = citation.source or ""
            check.sources = [s for s in sources if any(is_same_file(n, file) for n in s.names)]
        elif citation.source is not None:
            check.sources = _named_by(citation.source, sources)
        elif not (self.target and (self.target.file or self.target.tool)):
            # An app shows a reply's passages beside it, so a reply needs no list of its own.
            check.sources = (
                [] if has_source_list(text) else _sources_by_number(citation, sources, sample)
            )
        if not check.sources:
            check.fault = "dangling" if citation.source is None else "not_retrieved"
            doubt = _why_unsure(citation, sources, sample.trace)
            check.rating = Rating(0.0, False, may_be_higher=doubt)
        return check

    async def _without_mentions(
        self, sample: Sample, checks: list[_Check], sources: list[Source]
    ) -> list[_Check]:
        """Drop each unretrieved file whose sentence says no more than the run shows about it.

        What it shows are the retrieved sentences that name the file, and that the agent wrote it.
        """
        asked: dict[int, Attribution] = {}
        for place, check in enumerate(checks):
            citation, file = check.citation, check.citation.source or ""
            if check.sources or not citation.may_be_mention:
                continue
            known = [s.text for s in sources if s.turn <= check.turn and _names_file(s.text, file)]
            shown = [each for text in known for each in split(text) if _names_file(each, file)]
            is_noun = citation.is_noun and citation.form != "pointer"
            doubt = _CITED_OR_MENTIONED if shown or is_noun or citation.is_aside else ""
            if not (citation.is_aside or any(c.sources for c in _in_same_sentence(check, checks))):
                shown = []  # as its sentence's only mark, it may cite the file at second hand
            if _was_written(check, sample.trace):
                doubt = _OWN_WORDS
                shown = [f"The author wrote and saved {file}."] if self.engine == "judge" else []
            if doubt:
                check.rating = replace(check.rating, may_be_higher=doubt.format(quote(file)))
            if shown and citation.claim:
                asked[place] = Attribution(self._wording(check), tuple(dict.fromkeys(shown)))
        ratings = await support_each(self, sample, list(asked.values()))
        mentioned = {at for at, r in zip(asked, ratings, strict=True) if r.holds and not r.doubt}
        return [check for place, check in enumerate(checks) if place not in mentioned]

    def _wording(self, check: _Check) -> str:
        """Return what to rate. A judge has to see a source's name, as in "It is in [a.pdf]"."""
        citation = check.citation
        needs_name = self.engine == "judge" and citation.key is None
        return (
            check.written if needs_name and citation.clause == citation.claim else citation.clause
        )

    async def _rate(self, sample: Sample, checks: list[_Check]) -> None:
        """Rate whether each source supports its clause.

        One that does not is tried on the whole sentence, and together with the clause's other
        sources.
        """
        own = [Attribution(self._wording(check), check.texts) for check in checks]
        for check, rating in zip(checks, await support_each(self, sample, own), strict=True):
            check.rating = rating
        retries = []
        for check in (each for each in checks if not each.rating.holds):
            citation = check.citation
            if citation.clause != citation.claim:
                retries.append((check, Attribution(citation.claim, check.texts)))
            if others := self._other_sources_of_clause(check, checks, sample):
                retries.append((check, Attribution(citation.clause, (*check.texts, *others))))
        again = await support_each(self, sample, [asked for _, asked in retries])
        for (check, _), rating in zip(retries, again, strict=True):
            is_used = self.engine != "judge" or min(rating.sources, default=0) < len(check.texts)
            if rating.holds and is_used:
                check.rating = rating
        for check in checks:
            check.fault = None if check.rating.holds else "unsupported"
        if self.engine != "judge":
            self._doubt_misses(sample, [check for check in checks if check.fault])

    def _doubt_misses(self, sample: Sample, misses: list[_Check]) -> None:
        """Doubt each miss with no wrong fact that may be a paraphrase or a pointer."""
        bar = self._offline_engine(sample).support_threshold / 2
        for check in misses:
            citation, rating = check.citation, check.rating
            if rating.contradicted or rating.has_new_number or rating.doubt:
                continue
            claim = quote(citation.claim)
            if rating.score >= bar and not self._has_threshold():
                unknown = f"{_mark(check)} supports {claim}"
            elif citation.form == "unclear":
                unknown = f"{claim} makes a claim, or only points at {_mark(check)}"
            else:
                continue
            check.rating = replace(rating, may_be_higher=f"only a judge can tell whether {unknown}")

    def _other_sources_of_clause(
        self, check: _Check, checks: list[_Check], sample: Sample
    ) -> list[str]:
        """Return the other sources of a clause, if this one may support a part of it."""
        clause = check.citation.clause
        beside = [c for c in _in_same_sentence(check, checks) if c.citation.clause == clause]
        others = [text for each in beside for text in each.texts if text not in check.texts]
        if self.engine == "judge" or not others:
            return others
        # Without a judge to say which sources it used, this one has to bring words of its own.
        language = languages_in(sample.trace)[0]
        own, rest = (PassageIndex(texts, language) for texts in (check.texts, others))
        adds = sum(term in own and term not in rest for term in set(own.terms(clause)))
        return others if adds > 1 else []

    def _score_without_citations(
        self, sample: Sample, texts: Sequence[tuple[int, str | None]], sources: list[Source]
    ) -> Score:
        claiming = [turn for turn, text in texts if not abstains(text or "")]
        if not claiming:
            return score_when_absent(self, sample.case, ABSTAINED)
        if not sample.trace.retrieved and all(s.passage is s.result is None for s in sources):
            return score_when_absent(self, sample.case, NO_RETRIEVAL)
        reason = "it makes claims, and no sentence has a citation"
        item = Evidence.model_validate({"text": reason, "turn": claiming[-1], "fault": "uncited"})
        return Score(value=0, passed=self._passes(0, 1, exact=True), reason=reason, evidence=[item])

    def _tally(self, sample: Sample, checks: list[_Check]) -> Score:
        ratings = [replace(check.rating, score=float(check.rating.holds)) for check in checks]
        value, bad = fmean(r.score for r in ratings), [check for check in checks if check.fault]
        language = languages_in(sample.trace)[0]
        bad.sort(key=lambda check: bool(check.rating.doubt))
        evidence = [_evidence(check, language) for check in bad]
        is_exact = any(check.fault != "unsupported" and not check.rating.doubt for check in bad)
        tally = f"{len(checks) - len(bad)} of {count(len(checks), 'citation')} right"
        score = Score(
            value=value,
            passed=self._passes(value, 1, exact=is_exact),
            reason=join_reasons([tally, *(item.text for item in evidence)], limit=4),
            evidence=evidence,
            details={
                "faults": Counter(check.fault for check in bad),
                "citations": [
                    {"turn": c.turn, "mark": _mark(c), "source": c.citation.source}
                    | {"fault": c.fault, "support": round(c.rating.score, 4)}
                    | {"in_doubt": bool(c.rating.doubt)}
                    for c in checks
                ],
            },
        )
        return self._withhold_if_in_doubt(score, 1, doubts_of(ratings, fmean))


def _in_same_sentence(check: _Check, checks: list[_Check]) -> list[_Check]:
    place = (check.turn, check.citation.sentence)
    return [each for each in checks if (each.turn, each.citation.sentence) == place]


def _was_written(check: _Check, trace: Trace) -> bool:
    worked = (call for call in trace.tool_calls if not call.failed and call.turn <= check.turn)
    return any(wrote_to(call, check.citation.source or "") for call in worked)


def _cites_nothing(check: _Check, trace: Trace) -> bool:
    """Return whether it names an unretrieved file in passing, or one that the agent wrote."""
    citation = check.citation
    is_mention = citation.is_aside or (citation.is_noun and _was_written(check, trace))
    return is_mention and not check.sources


def _doubt_own_words(checks: list[_Check], calls: list[ToolCall]) -> None:
    """Doubt the support of a file that came back with what the agent had put in it."""
    own = {s for s in {s for check in checks for s in check.sources} if may_be_own(s, calls)}
    for check in checks:
        if check.rating.holds and (found := next((s for s in check.sources if s in own), None)):
            why = _OWN_WORDS.format(quote(found.names[0]))
            check.rating = replace(check.rating, may_be_lower=why)


def _named_by(entry: str, sources: list[Source]) -> list[Source]:
    """Return the sources that an entry names: by its URL if it has one, or else by their names."""
    if urls := set(map(same_page, URL.findall(entry))):
        return [source for source in sources if not urls.isdisjoint(source.urls)]
    # The longest name decides, so that "Policy 2024" does not stand for "Policy" too.
    fits = [max((len(n) for n in _names(s) if mentions(entry, n)), default=0) for s in sources]
    return [source for source, fit in zip(sources, fits, strict=True) if fit == max(fits) > 0]


def _names_file(text: str, file: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(file)}", text, re.IGNORECASE))


def _was_opened(citation: Citation, trace: Trace) -> bool:
    """Return whether a call that worked names the file, so that its result may hold that file."""
    worked = (call for call in trace.tool_calls if not call.failed)
    return any(_names_file(f"{call.args} {call.result}", citation.source or "") for call in worked)


def _why_unsure(citation: Citation, sources: list[Source], trace: Trace) -> str:
    """Return why a citation that names none of the sources may still be no fault, or ""."""
    if not citation.source:
        return ""
    was_opened = citation.is_file and _was_opened(citation, trace)
    is_unsure = was_opened or _has_unnamed(citation.source, sources)
    return _UNNAMED.format(quote(citation.source)) if is_unsure else ""


def _names(source: Source) -> list[str]:
    files = [PurePosixPath(without_page(name)) for name in source.names if not URL.match(name)]
    stems = [re.sub("[_-]", " ", file.stem) for file in files if file.suffix[1:].isalpha()]
    return [*source.names, *(file.name for file in files), *stems]


def _sources_by_number(citation: Citation, sources: list[Source], sample: Sample) -> list[Source]:
    """Return the source that starts with the mark's number, or else the passage at that place."""
    key, contexts = citation.key or "", sample.trace.contexts
    sources = [source for source in sources if source.passage is not None]
    latest = max((source.turn for source in sources), default=0)
    sources = [s for s in sources if s.turn == latest and contexts[s.passage or 0].shown]
    labelled = [
        replace(source, text=part)
        for source in sources
        for part in re.split(r"(?m)^(?=\[\d+\])", source.text)
        if re.match(r"\[\d+\]", part)
    ]
    if labelled:
        return [source for source in labelled if source.text.startswith(f"[{key}]")]
    places = dict(enumerate(dict.fromkeys(source.passage for source in sources), 1))
    return [s for s in sources if key.isdecimal() and s.passage == places.get(int(key))][:1]


def _has_unnamed(entry: str, sources: list[Source]) -> bool:
    """Return whether the entry could mean a passage whose name, or URL, the trace does not have."""
    if URL.search(entry):
        named = [source.text for source in sources if source.urls]
    else:
        named = [source.text for source in sources if source.names]
    unknown = (s for s in sources if s.result is None and not s.urls)
    return any(not any(s.text in text or text in s.text for text in named) for s in unknown)


def _mark(check: _Check) -> str:
    return check.text[slice(*check.citation.mark)]


def _evidence(check: _Check, language: str) -> Evidence:
    assert check.fault
    citation, url = check.citation, URL.search(check.citation.source or "")
    source = url[0] if url else citation.source
    label = f"[{citation.key}]" if citation.key else ""
    name = f"{label} {clip((source or '').removeprefix(label).lstrip(), 120)}".strip()
    start, end = citation.sentence or citation.mark
    is_unsure = check.fault == "unsupported" and check.rating.doubt
    said = f"{name} {'may not support its sentence' if is_unsure else _FAULTS[check.fault]}"
    said += f": {quote(citation.claim, 120)}" if citation.claim else ""
    fields: dict[str, Any] = {"turn": check.turn, "fault": check.fault, "source": source}
    fields |= {"sentence": check.written, "start": start, "end": end}
    fields |= {"mark": _mark(check), "mark_start": citation.mark[0], "mark_end": citation.mark[1]}
    if check.sources:
        index = PassageIndex(check.texts, language)
        near = [index.sentences[n] for n in index.nearest(index.terms(citation.claim), 2)]
        text = check.texts[near[0].passage if near else 0]
        closest = next(each for each in check.sources if each.text == text)
        fields["excerpt"] = clip(" ".join(each.text for each in near) or text, 500)
        fields |= {"passage": closest.passage, "result": closest.result}
        said += f" ({check.rating.why})" if check.rating.why else ""
    return Evidence.model_validate({"text": said, **fields})
