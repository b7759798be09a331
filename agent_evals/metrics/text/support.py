"""Rate how well passages support each sentence of a text, with any engine."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agent_evals.core.attachments import inline_in, replace_inline, without_inline
from agent_evals.core.metric import Sample
from agent_evals.judge.questions import NUMBERS, TEXT, Question, one_of, record
from agent_evals.language.sentences import labels, split
from agent_evals.metrics.engines.claims import claim_in, is_yes_or_no
from agent_evals.metrics.engines.protocol import OfflineEngine, Rating, Statement
from agent_evals.metrics.text.base import TextMetric, ask
from agent_evals.runtime.threads import call

GROUP_CHARACTERS = 48_000  # of passages in one request

_VERDICT = record(
    reason=TEXT,
    verdict=one_of("supported", "contradicted", "unsupported", "no_claim"),
    passages=NUMBERS,
)
_WHY = {"contradicted": "a passage contradicts it", "unsupported": "no passage says so"}
_NO_PASSAGE = Rating(0.0, False, (), "there is no passage")
_BARE_REPLY = "only a judge can check a bare yes or no against the passages"
_UNCITED = "the judge called a sentence supported, but named no passage that it was shown"


@dataclass(frozen=True)
class Claim:
    """A sentence that claims something, with its position in the text and its rating."""

    place: int
    text: str
    rating: Rating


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
    if metric.engine != "judge":
        answers = [replace(a, text=replace_inline(a.text, lambda _: "")) for a in answers]
    sentences = [split(answer.text) for answer in answers]
    both = list(zip(answers, sentences, strict=True))
    if metric.engine == "judge":
        asked = (_judged(sample, answer, own, passages[: answer.passages]) for answer, own in both)
        ratings = await asyncio.gather(*asked)
    else:
        texts = list(map(without_inline, passages))
        ratings = await call(_rate_offline, metric._offline_engine(sample), both, texts)
    unread = metric._unread_in(passages)
    return [
        [Claim(place, own[place], _with(unread, r)) for place, r in enumerate(rated) if r]
        for own, rated in zip(sentences, ratings, strict=True)
    ]


def _with(unread: str, rating: Rating) -> Rating:
    """Mark a rating as doubtful if an unread file could support it, unless it is contradicted."""
    return replace(rating, may_be_higher=unread) if unread and not rating.contradicted else rating


def _rate_offline(
    engine: OfflineEngine, answers: list[tuple[Answer, list[str]]], passages: Sequence[str]
) -> list[list[Rating | None]]:
    claims = [(answer, list(map(claim_in, sentences))) for answer, sentences in answers]
    statements = [
        Statement(claim, answer.text, without_inline(answer.about["question"]), answer.passages)
        for answer, own in claims
        for claim in own
        if claim and answer.passages
    ]
    found = iter(engine.support(statements, passages))
    return [
        _drop_non_claims(
            answer,
            sentences,
            [(next(found) if answer.passages else _NO_PASSAGE) if claim else None for claim in own],
        )
        for (answer, own), (_, sentences) in zip(claims, answers, strict=True)
    ]


def _drop_non_claims(
    answer: Answer, sentences: Sequence[str], ratings: Sequence[Rating | None]
) -> list[Rating | None]:
    """Drop the ratings of headings that no passage contradicts, and of a bare "Yes."."""
    headings = labels(answer.text)
    kept = [
        None if not r or is_yes_or_no(text) or (text in headings and not r.contradicted) else r
        for text, r in zip(sentences, ratings, strict=True)
    ]
    if any(kept) or not answer.passages:
        return kept if any(kept) else list(ratings)
    unsure = Rating(0.0, False, (), _BARE_REPLY, may_be_higher=_BARE_REPLY)
    return [unsure if is_yes_or_no(text) else None for text in sentences]


async def _judged(
    sample: Sample, answer: Answer, sentences: Sequence[str], passages: Sequence[str]
) -> list[Rating | None]:
    if not passages:
        ratings = [_NO_PASSAGE if claim_in(sentence) else None for sentence in sentences]
        return _drop_non_claims(answer, sentences, ratings)
    prompt, topic, key = (
        ("context_recall", "retrieval", "reference")
        if answer.is_reference
        else ("faithfulness", "answer", "answer")
    )
    text = numbered(sentences)
    slots = dict.fromkeys(text, _VERDICT)
    questions = [
        Question(prompt, topic, {**answer.about, "passages": group, key: text}, slots)
        for group in passage_batches(passages)
    ]
    replies = await ask_all(sample, questions) if text else []
    shown = [question.material["passages"] for question in questions]
    return [
        _best([_rating(reply[number], group) for reply, group in zip(replies, shown, strict=True)])
        for number in text
    ]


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
