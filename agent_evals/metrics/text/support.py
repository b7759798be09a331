"""Rate how well passages support each sentence of a text, with any engine."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from agent_evals.core.attachments import inline_in, replace_inline, without_inline
from agent_evals.core.metric import Sample
from agent_evals.judge.questions import MOST_SLOTS, NUMBERS, TEXT, Question, one_of, record
from agent_evals.language.citations import is_attribution
from agent_evals.language.detection import ENGLISH, likely_language
from agent_evals.language.headings import may_invent
from agent_evals.language.markdown import Role, outline_of
from agent_evals.language.sentences import spans, split
from agent_evals.language.words import terms
from agent_evals.metrics.engines.claims import claim_in, is_yes_or_no
from agent_evals.metrics.engines.protocol import OfflineEngine, Rating, Statement
from agent_evals.metrics.text.base import TextMetric, ask
from agent_evals.runtime.threads import call

GROUP_CHARACTERS = 48_000  # of passages in one request

_VERDICT = record(
    first_words=TEXT,  # or a small model loses track of which sentence a number stands for
    reason=TEXT,
    verdict=one_of("supported", "contradicted", "unsupported", "no_claim"),
    passages=NUMBERS,
)
_WHY = {"contradicted": "a passage contradicts it", "unsupported": "no passage says so"}
_NO_PASSAGE = Rating(0.0, False, (), "there is no passage")
_BARE_REPLY = "only a judge can check a bare yes or no against the passages"
_BARE_HEADING = "only a judge can tell whether the heading {!r} claims what no passage says"
_UNCITED = "the judge called a sentence supported, but named no passage that it was shown"


@dataclass(frozen=True)
class Claim:
    """A sentence that claims something, with its number and its offset in the text."""

    place: int
    text: str
    rating: Rating
    start: int


@dataclass(frozen=True)
class _Piece:
    """A sentence, or a line of Markdown that stands for one."""

    text: str
    start: int
    role: Role

    @property
    def claim(self) -> str:
        return "" if self.role == "source" else claim_in(self.text)


@dataclass(frozen=True)
class Attribution:
    """A sentence, and the texts that it cites."""

    sentence: str
    sources: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    """A text to check against the first `passages` passages."""

    text: str
    about: Mapping[str, Any]  # its question, and what led up to that
    passages: int
    is_reference: bool = False


def numbered(texts: Sequence[str]) -> dict[str, str]:
    return {str(number): text for number, text in enumerate(texts, 1)}


def passage_batches(passages: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yield the numbered passages in batches that each fit one request. Nothing is left out."""
    group: dict[str, str] = {}
    size = 0
    for number, passage in numbered(passages).items():
        words = without_inline(passage)
        for start in range(0, len(words), GROUP_CHARACTERS):
            part = words[max(start - 500, 0) : start + GROUP_CHARACTERS]
            if group and size + len(part) > GROUP_CHARACTERS:
                yield group
                group, size = {}, 0
            size += len(part)
            if words != passage:  # base64 must not be cut, so each part comes with all the files
                files = " ".join(file.url or "" for file in inline_in(passage))
                part = passage if part == words else f"{part} {files}"
            group[number] = part
    yield group


async def ask_all(sample: Sample, questions: Sequence[Question]) -> list[dict[str, Any]]:
    return await asyncio.gather(*(ask(sample, question) for question in questions))


async def support(
    metric: TextMetric, sample: Sample, answers: Sequence[Answer], passages: Sequence[str]
) -> list[list[Claim]]:
    """Return the rated claims of each answer."""
    written = [answer.text for answer in answers]
    if metric.engine != "judge":
        answers = [replace(a, text=replace_inline(a.text, lambda _: "")) for a in answers]
    pieces = [_pieces(answer.text, text) for answer, text in zip(answers, written, strict=True)]
    both = list(zip(answers, pieces, strict=True))
    if metric.engine == "judge":
        asked = (
            _rate_with_judge(sample, answer, own, passages[: answer.passages])
            for answer, own in both
        )
        ratings = await asyncio.gather(*asked)
    else:
        texts = list(map(without_inline, passages))
        ratings = await call(_rate_offline, metric._offline_engine(sample), both, texts)
    unread = metric._unread_in(passages)
    return [
        [
            Claim(place, own[place].text, _doubted_if_unread(unread, rating), own[place].start)
            for place, rating in enumerate(rated)
            if rating
        ]
        for own, rated in zip(pieces, ratings, strict=True)
    ]


def _pieces(text: str, written: str) -> list[_Piece]:
    """Split a text, giving offsets in `written`, which is the same with any inline files."""
    found = spans(text)
    roles = outline_of(text).roles_at([start for start, _ in found])
    return [
        _Piece(
            text[a:b],
            max(written.find(text[a:b], a), a),
            "source" if is_attribution(text, a, b) else role,
        )
        for (a, b), role in zip(found, roles, strict=True)
    ]


def _doubted_if_unread(unread: str, rating: Rating) -> Rating:
    """Mark a rating as doubtful if an unread file could support it, unless it is contradicted."""
    return replace(rating, may_be_higher=unread) if unread and not rating.contradicted else rating


def _rate_offline(
    engine: OfflineEngine, answers: list[tuple[Answer, list[_Piece]]], passages: Sequence[str]
) -> list[list[Rating | None]]:
    claims = [(answer, [piece.claim for piece in pieces]) for answer, pieces in answers]
    statements = [
        Statement(claim, answer.text, without_inline(answer.about["question"]), answer.passages)
        for answer, own in claims
        for claim in own
        if claim and answer.passages
    ]
    found = iter(engine.support(statements, passages))
    rated = []
    for (answer, own), (_, pieces) in zip(claims, answers, strict=True):
        ratings = [(next(found) if answer.passages else _NO_PASSAGE) if c else None for c in own]
        kept = _drop_non_claims(answer, pieces, ratings)
        rated.append(_with_doubtful_headings(answer, pieces, kept, passages))
    return rated


def _with_doubtful_headings(
    answer: Answer, pieces: Sequence[_Piece], ratings: list[Rating | None], passages: Sequence[str]
) -> list[Rating | None]:
    """Doubt each heading with a qualifier that no passage, question or prose has."""
    if answer.is_reference or not any(ratings) or all(p.role != "heading" for p in pieces):
        return ratings
    if likely_language(answer.text) not in (ENGLISH, None):
        return ratings
    earlier = (turn.get("user", "") for turn in answer.about.get("earlier_turns", {}).values())
    own = [answer.about["question"], *earlier, *(p.text for p in pieces if p.role == "prose")]
    found = (sentence for passage in passages[: answer.passages] for sentence in split(passage))
    known, sentences = set(terms("\n".join(own))), [set(terms(each)) for each in (*own, *found)]
    return [
        Rating(1.0, True, may_be_lower=_BARE_HEADING.format(piece.text))
        if rating is None and piece.role == "heading" and may_invent(piece.text, known, sentences)
        else rating
        for piece, rating in zip(pieces, ratings, strict=True)
    ]


def _drop_non_claims(
    answer: Answer, pieces: Sequence[_Piece], ratings: Sequence[Rating | None]
) -> list[Rating | None]:
    """Drop the ratings of a bare "Yes.", and of headings, tables and code that are not false."""
    without_yes_or_no = [
        None if is_yes_or_no(p.text) else r for p, r in zip(pieces, ratings, strict=True)
    ]
    kept = _only_prose(pieces, without_yes_or_no, ("heading", "header", "row", "code"))
    if any(kept) or not answer.passages:
        return kept if any(kept) else list(ratings)
    unsure = Rating(0.0, False, (), _BARE_REPLY, may_be_higher=_BARE_REPLY)
    return [unsure if is_yes_or_no(piece.text) else None for piece in pieces]


def _only_prose(
    pieces: Sequence[_Piece], ratings: Sequence[Rating | None], excused: Collection[Role]
) -> list[Rating | None]:
    """Drop the ratings of the list of sources, and of `excused` roles unless they are false.

    A table or a block of code counts in full if it is all that the text has to say.
    """
    rated = [
        (p.role, None if p.role == "source" else r) for p, r in zip(pieces, ratings, strict=True)
    ]
    kept = [
        r
        if r and (role not in excused or r.contradicted or (role == "row" and r.has_new_number))
        else None
        for role, r in rated
    ]
    return kept if any(kept) else [r if role in ("row", "code") else None for role, r in rated]


async def _rate_with_judge(
    sample: Sample, answer: Answer, pieces: Sequence[_Piece], passages: Sequence[str]
) -> list[Rating | None]:
    if not passages:
        return _drop_non_claims(answer, pieces, [_NO_PASSAGE if p.claim else None for p in pieces])
    prompt, topic, key = (
        ("context_recall", "retrieval", "reference")
        if answer.is_reference
        else ("faithfulness", "answer", "answer")
    )
    text = numbered([piece.text for piece in pieces])
    slots = dict.fromkeys(text, _VERDICT)
    questions = [
        Question(prompt, topic, {**answer.about, "passages": group, key: text}, slots)
        for group in passage_batches(passages)
    ]
    replies = await ask_all(sample, questions) if text else []
    shown = [question.material["passages"] for question in questions]
    ratings = [
        _best([_rating(reply[number], group) for reply, group in zip(replies, shown, strict=True)])
        for number in text
    ]
    return _only_prose(pieces, ratings, ("header", "code"))


def _rating(verdict: dict[str, Any], shown: Mapping[str, str]) -> Rating | None:
    kind = verdict["verdict"]
    if kind == "no_claim":
        return None
    numbers = dict.fromkeys(map(int, verdict["passages"]))
    named = tuple(number - 1 for number in numbers if str(number) in shown)
    if kind == "supported":
        return Rating(1.0, True, named, may_be_lower="" if named else _UNCITED)
    why = f"{_WHY[kind]}: {verdict['reason'].strip()}".removesuffix(": ")
    return Rating(0.0, False, named, why, contradicted=kind == "contradicted")


def _best(ratings: Sequence[Rating | None]) -> Rating | None:
    """Return the best of a sentence's ratings. Support that names its passage comes first."""
    return max(
        filter(None, ratings),
        key=lambda each: (each.holds and not each.may_be_lower, each.contradicted, each.holds),
        default=None,
    )


async def support_each(
    metric: TextMetric, sample: Sample, asked: Sequence[Attribution]
) -> list[Rating]:
    """Rate each sentence against its own sources alone. `Rating.sources` indexes those."""
    distinct = sorted(set(asked), key=lambda each: (each.sources, each.sentence))
    if metric.engine == "judge":
        groups = await asyncio.gather(
            *(_rate_each_with_judge(sample, group) for group in _request_groups(distinct))
        )
        ratings = [rating for group in groups for rating in group]
    else:
        ratings = await _rate_each_offline(metric._offline_engine(sample), distinct)
    found = dict(zip(distinct, ratings, strict=True))
    return [_doubted_if_unread(metric._unread_in(each.sources), found[each]) for each in asked]


async def _rate_each_offline(engine: OfflineEngine, asked: Sequence[Attribution]) -> list[Rating]:
    """Rate the sentences of all sources at once, so that they share a model's batches."""
    jobs = []
    for sources, group in groupby(asked, key=lambda each: each.sources):
        statements = [Statement(each.sentence, each.sentence, "", len(sources)) for each in group]
        jobs.append(call(engine.support, statements, list(map(without_inline, sources))))
    return [rating for ratings in await asyncio.gather(*jobs) for rating in ratings]


def _request_groups(asked: Sequence[Attribution]) -> Iterator[list[Attribution]]:
    """Yield groups that fit one request each with their sources, unless one source is too long."""
    group: list[Attribution] = []
    texts: set[str] = set()
    for each in asked:
        is_too_long = sum(map(len, texts.union(each.sources))) > GROUP_CHARACTERS
        if len(group) == MOST_SLOTS or (group and is_too_long and set(each.sources) != texts):
            yield group
            group, texts = [], set()
        group.append(each)
        texts.update(each.sources)
    if group:
        yield group


async def _rate_each_with_judge(sample: Sample, asked: Sequence[Attribution]) -> list[Rating]:
    texts = list(dict.fromkeys(text for each in asked for text in each.sources))
    cited = [[texts.index(text) for text in each.sources] for each in asked]
    claims = {
        str(number): {"sentence": each.sentence, "cites": [place + 1 for place in own]}
        for number, (each, own) in enumerate(zip(asked, cited, strict=True), 1)
    }
    slots = dict.fromkeys(claims, _VERDICT)
    questions = [
        Question("citations", "citations", {"passages": batch, "claims": claims}, slots)
        for batch in passage_batches(texts)
    ]
    replies = list(zip(questions, await ask_all(sample, questions), strict=True))
    ratings = []
    for number, own in zip(claims, cited, strict=True):
        found = _best([_rating(reply[number], q.material["passages"]) for q, reply in replies])
        found = found or Rating(1.0, True)  # it claims nothing
        used = tuple(own.index(place) for place in found.sources if place in own)
        if found.holds and found.sources and not used:
            found = Rating(0.0, False, (), "only another source says so")
        ratings.append(replace(found, sources=used))
    return ratings
