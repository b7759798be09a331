"""Whether passages support each sentence of a text, by any engine."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_evals.core.metric import Sample
from agent_evals.core.threads import call
from agent_evals.judge.questions import NUMBER, Question, one_of, record
from agent_evals.metrics.text.base import TextMetric, ask
from agent_evals.metrics.text.claims import claim_in
from agent_evals.metrics.text.scorer import Rating
from agent_evals.metrics.text.sentences import split

GROUP_CHARACTERS = 48_000  # of passages in one request

_VERDICT = record(
    verdict=one_of("supported", "contradicted", "unsupported", "no_claim"), passage=NUMBER
)
_WHY = {"contradicted": "a passage contradicts it", "unsupported": "no passage says so"}


@dataclass(frozen=True)
class Claim:
    """A sentence, by its place in its text."""

    place: int
    text: str
    rating: Rating


def numbered(texts: Sequence[str]) -> dict[str, str]:
    return {str(number): text for number, text in enumerate(texts, 1)}


def groups(passages: Sequence[str]) -> Iterator[dict[str, str]]:
    """The passages by number, in parts that each fit a request. Nothing is left out."""
    group: dict[str, str] = {}
    size = 0
    for number, passage in numbered(passages).items():
        for start in range(0, len(passage), GROUP_CHARACTERS):
            part = passage[max(start - 500, 0) : start + GROUP_CHARACTERS]
            if group and size + len(part) > GROUP_CHARACTERS:
                yield group
                group, size = {}, 0
            group[number] = part
            size += len(part)
    yield group


async def all_of(sample: Sample, questions: Sequence[Question]) -> list[dict[str, Any]]:
    return await asyncio.gather(*(ask(sample, question) for question in questions))


async def support(
    metric: TextMetric,
    sample: Sample,
    text: str,
    passages: Sequence[str],
    about: Mapping[str, Any],
    *,
    is_reference: bool = False,
) -> list[Claim]:
    """The sentences that claim something. `about` holds the question, and what led up to it."""
    sentences = split(text)
    ratings: Sequence[Rating | None]
    if not passages:
        nothing = Rating(0.0, False, None, "there is no passage")
        ratings = [nothing if claim_in(sentence) else None for sentence in sentences]
    elif metric.engine == "judge":
        ratings = await _judged(sample, sentences, passages, about, is_reference)
    else:
        claims = [claim_in(sentence) for sentence in sentences]
        asked = list(filter(None, claims))
        found = iter(await call(metric._scorer().support, asked, passages, about["question"]))
        ratings = [next(found) if claim else None for claim in claims]
    return [
        Claim(place, sentence, rating)
        for place, (sentence, rating) in enumerate(zip(sentences, ratings, strict=True))
        if rating
    ]


async def _judged(
    sample: Sample,
    sentences: Sequence[str],
    passages: Sequence[str],
    about: Mapping[str, Any],
    is_reference: bool,
) -> list[Rating | None]:
    prompt, topic, key = (
        ("context_recall", "retrieval", "reference")
        if is_reference
        else ("faithfulness", "answer", "answer")
    )
    text = numbered(sentences)
    slots = dict.fromkeys(text, _VERDICT)
    questions = [
        Question(prompt, topic, {**about, "passages": group, key: text}, slots)
        for group in groups(passages)
    ]
    replies = await all_of(sample, questions) if text else []
    return [_rating([reply[number] for reply in replies], len(passages)) for number in text]


def _rating(verdicts: list[dict[str, Any]], passages: int) -> Rating | None:
    """Support in any group of passages is support."""
    order = ["supported", "contradicted", "unsupported", "no_claim"]
    best = min(verdicts, key=lambda verdict: order.index(verdict["verdict"]))
    if best["verdict"] == "no_claim":
        return None
    source = int(best["passage"]) - 1 if 1 <= best["passage"] <= passages else None
    holds = best["verdict"] == "supported"
    return Rating(float(holds), holds, source, _WHY.get(best["verdict"], ""))
