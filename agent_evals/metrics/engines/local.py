"""The `local` engine, which runs an NLI model and a reranker on this machine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from agent_evals.core.errors import UsageError
from agent_evals.language.detection import ENGLISH, NAMES
from agent_evals.metrics.engines import cross_encoders
from agent_evals.metrics.engines.claims import without_citations
from agent_evals.metrics.engines.cross_encoders import Model, Pair
from agent_evals.metrics.engines.lexical import Lexical
from agent_evals.metrics.engines.passages import LONGEST, PassageIndex, premises, windows
from agent_evals.metrics.engines.protocol import Rating, Statement
from agent_evals.traces.dialogue import DialogueTurn

ModelKind = Literal["nli", "reranker"]

NLI = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
SMALL_NLI = "cross-encoder/nli-deberta-v3-small"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
ONLY_ENGLISH = (NLI, SMALL_NLI, RERANKER)

FEW_WORDS = 0.4  # with less word overlap than this, wider evidence is not tried


@dataclass
class _Check:
    """One claim, with the model's best entailment and least contradiction so far."""

    claim: str
    words: Rating
    premises: Iterator[str]
    implied: float = 0.0
    denied: float = 1.0


class Local:
    """The engine of small local models. The texts' `languages` decide the default models."""

    contradiction_threshold = 0.5

    def __init__(self, languages: Sequence[str], nli: str | None, reranker: str | None) -> None:
        self._lexical = Lexical(languages)
        self._foreign = sorted(NAMES[language] for language in languages if language != ENGLISH)
        self.names: dict[ModelKind, str] = {
            "nli": nli or NLI,
            "reranker": reranker or (MULTILINGUAL_RERANKER if self._foreign else RERANKER),
        }
        self.support_threshold = Lexical.support_threshold if self.cannot_read("nli") else 0.5
        self.relevance_threshold = self._relevance_threshold()

    def _relevance_threshold(self) -> float:
        if self.cannot_read("reranker"):
            return self._lexical.relevance_threshold
        if self.names["reranker"] != MULTILINGUAL_RERANKER:
            return 0.3
        # Only Chinese had labels to choose a bar by. The others have the model's own midpoint.
        return 0.98 if self._lexical.language == "zh" else 0.5

    def load(self, kind: ModelKind) -> Model:
        """Load a model now, or raise `UsageError` with the cause."""
        name = self.names[kind]
        model = cross_encoders.load(name)
        if kind == "nli" and not {"entailment", "contradiction"} <= set(model.labels):
            raise UsageError(f"{name!r} is no NLI model: its labels are {model.labels}")
        if kind == "reranker" and len(model.labels) != 1:
            raise UsageError(f"{name!r} is no reranker: it has {len(model.labels)} outputs")
        return model

    def cannot_read(self, kind: ModelKind) -> str | None:
        """Return why this model cannot read the texts' languages, or None if it can."""
        if self._foreign and self.names[kind] in ONLY_ENGLISH:
            return f"the `{kind}` model reads only English, not {' or '.join(self._foreign)}"
        return None

    def support(self, statements: Sequence[Statement], passages: Sequence[str]) -> list[Rating]:
        """Rate each statement by the mean of entailment and word overlap, whose errors differ.

        Word overlap counts less where the model sees a contradiction, since a claim that swaps
        two words still shares them all.
        """
        if why := self.cannot_read("nli"):
            return [
                replace(each, why=each.why and f"{each.why} (by shared words, as {why})")
                for each in self._lexical.support(statements, passages)
            ]
        everything, checks = PassageIndex(passages, self._lexical.language), []
        for statement in statements:
            claim, sources = without_citations(statement.text), everything.first(statement.passages)
            checks.append(
                _Check(claim, self._lexical.rate(statement, sources), premises(claim, sources))
            )
        unsettled = checks
        while asked := [(c, premise) for c in unsettled if (premise := next(c.premises, None))]:
            rows = self._probabilities([(premise, check.claim) for check, premise in asked])
            for (check, _), row in zip(asked, rows, strict=True):
                check.implied = max(check.implied, row["entailment"])
                check.denied = min(check.denied, row["contradiction"])
            unsettled = [c for c, _ in asked if c.implied <= 0.5 and c.words.score >= FEW_WORDS]
        return [self._rating(check) for check in checks]

    def _rating(self, check: _Check) -> Rating:
        score = (check.implied + check.words.score * (1 - check.denied)) / 2
        holds = score >= self.support_threshold
        fault = "a passage contradicts it" if check.denied > 0.5 else "the passages do not imply it"
        why = "" if holds else check.words.why or fault
        words = check.words
        denied = words.contradicted and not holds
        return Rating(score, holds, words.sources, why, denied, has_new_number=words.has_new_number)

    def relevance(self, question: str, texts: Sequence[str]) -> list[Rating]:
        if self.cannot_read("reranker"):
            return self._lexical.relevance(question, texts)
        groups = [[(question, part) for part in self._parts(text, question)] for text in texts]
        rows = iter(self.load("reranker").logits([pair for group in groups for pair in group]))
        scores = [_softmax([max(row[0] for row in islice(rows, len(g))), 0])[0] for g in groups]
        return [Rating(score, score >= self.relevance_threshold) for score in scores]

    def answer_relevance(self, question: str, answer: str) -> Rating:
        if self.cannot_read("reranker"):
            return self._lexical.answer_relevance(question, answer)
        return self.relevance(question, [answer])[0]

    def _parts(self, text: str, question: str) -> list[str]:
        """Split a long text into windows, and add the sentence that is closest to the question."""
        parts = windows(text)
        if len(parts) > 1:
            parts += islice(premises(question, PassageIndex([text], self._lexical.language)), 1)
        return parts

    def contradictions(self, talk: Sequence[DialogueTurn], turns: Sequence[int]) -> list[Rating]:
        """Rate how far each turn's reply contradicts the conversation before it."""
        replies = PassageIndex([f"{e.greeting}\n{e.agent}" for e in talk], self._lexical.language)
        nears, pairs = [], []
        for turn in turns:
            reply, earlier = talk[turn].agent, replies.first(turn)
            near = [earlier.sentences[index] for index in earlier.nearest(earlier.terms(reply), 4)]
            history = " ".join(f"{e.user} {e.agent}" for e in talk[max(turn - 20, 0) : turn])
            pairs += [(history[-LONGEST:], reply), *((sentence.text, reply) for sentence in near)]
            nears.append(near)
        denials = (row["contradiction"] for row in self._probabilities(pairs))
        ratings = []
        for near in nears:
            whole, *each = islice(denials, 1 + len(near))
            score = (max(each, default=whole) + whole) / 2
            source = (near[each.index(max(each))].passage,) if near else ()
            ratings.append(Rating(score, score > self.contradiction_threshold, source))
        return ratings

    def _probabilities(self, pairs: Sequence[Pair]) -> list[dict[str, float]]:
        return probabilities(self.load("nli"), pairs)


def probabilities(model: Model, pairs: Sequence[Pair]) -> list[dict[str, float]]:
    """Return the probability of each of the model's labels, for each pair."""
    return [dict(zip(model.labels, _softmax(row), strict=True)) for row in model.logits(pairs)]


def _softmax(logits: Sequence[float]) -> list[float]:
    powers = [math.exp(logit - max(logits)) for logit in logits]
    return [power / sum(powers) for power in powers]
