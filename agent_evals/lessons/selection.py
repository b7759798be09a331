"""Rank lessons for a request: by the user's message, and with `per: step` by tool results too."""

import math
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from agent_evals.core.errors import UsageError, describe
from agent_evals.core.models import Strict
from agent_evals.core.trace import Demonstration, ShownReply
from agent_evals.core.values import compact
from agent_evals.language.anonymize import PLACEHOLDER
from agent_evals.language.detection import ENGLISH, language_of_all
from agent_evals.language.words import term, words
from agent_evals.metrics.engines.cross_encoders import in_32_bits_on_a_cpu

EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"
STEP_TOP_K = 2  # few, since each step's prompt is read anew

Per = Literal["turn", "step"]

_encoding = threading.Lock()  # a fast tokenizer cannot be shared between threads
Results = dict[str | None, list[str]]  # by tool; under None if the prompt does not name the tool
Called = frozenset[tuple[str | None, int]]  # how many results each tool has given

RESULTS_WEIGHT = 2  # against 1 for the message
LONGEST_TEXT = 20_000  # characters of a message or a result that are compared
_VALUE = re.compile(r"([A-Za-z0-9]+(?:[-_/.:][A-Za-z0-9]+)*)")
_DIGIT = re.compile(r"\d")


class Select(Strict):
    key_kind = "select option"

    top_k: int = Field(ge=1)
    by: Literal["bm25", "embeddings"] = "bm25"
    model: str | None = None  # of sentence-transformers: its name on the hub, or its folder
    per: Per = Field("turn", exclude_if=lambda per: per == "turn")

    @model_validator(mode="before")
    @classmethod
    def _default_top_k(cls, given: Any) -> Any:
        is_per_step = isinstance(given, dict) and given.get("per") == "step"
        return {"top_k": STEP_TOP_K, **given} if is_per_step else given

    @model_validator(mode="after")
    def _model_is_used(self) -> Self:
        if self.model and self.by != "embeddings":
            raise ValueError("`model` is used only with `by: embeddings`")
        return self


class Index:
    def __init__(self, scores: Callable[[str], Any]) -> None:
        self.scores = scores

    def closest(self, message: str) -> Iterator[int]:
        """Return the position of every text, the closest first. Ties keep their order."""
        import numpy

        return map(int, numpy.argsort(-numpy.asarray(self.scores(message)), kind="stable"))


def index_of(texts: Sequence[str], select: Select | None) -> Index:
    if select and texts and select.by == "embeddings":
        return _by_embeddings(texts, select.model or EMBEDDINGS)
    return _by_bm25(texts)


def _by_bm25(texts: Sequence[str]) -> Index:
    import bm25s

    from agent_evals.language.detection import ENGLISH, language_of_all
    from agent_evals.language.words import terms

    language = language_of_all(texts) or ENGLISH
    corpus, nothing = [terms(text, language) for text in texts], [0.0] * len(texts)
    if not any(corpus):
        return Index(lambda message: nothing)
    bm25 = bm25s.BM25()
    # Its progress bar, though hidden, starts a lasting thread, which would keep a trial's patches.
    Context().run(bm25.index, corpus, show_progress=False)
    return Index(lambda message: bm25.get_scores(q) if (q := terms(message, language)) else nothing)


def _by_embeddings(texts: Sequence[str], name: str) -> Index:
    def encode(given: Any) -> Any:
        with _encoding:
            return _encoder(name).encode(given, normalize_embeddings=True, show_progress_bar=False)

    vectors = encode(list(texts))
    return Index(lambda message: vectors @ encode(message))


@cache
def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise UsageError("`by: embeddings` needs: pip install 'agent-evals[local]'") from None
    try:
        return SentenceTransformer(name, model_kwargs=in_32_bits_on_a_cpu())
    except Exception as error:
        raise UsageError(f"cannot load the model {name!r}: {describe(error)}") from error


def user_message(given: Any) -> str | None:
    """Return the user's latest message in an agent's input, or None, as when it resumes."""
    from langgraph.types import Command

    from agent_evals.adapters.inspection import QUESTION_KEYS
    from agent_evals.adapters.live.answers import as_text, is_from_user, is_message

    if given is None or isinstance(given, str):
        return given
    if isinstance(given, Command):
        return user_message(given.update)
    if is_message(given):
        return as_text(given) if is_from_user(given) else None
    if isinstance(given, list | tuple):
        if len(given) == 2 and given[0] in ("user", "human", "assistant", "ai", "system"):
            return user_message({"role": given[0], "content": given[1]})
        return next((words for item in given[::-1] if (words := user_message(item))), None)
    fields = given if isinstance(given, Mapping) else getattr(given, "__dict__", None)
    if not fields:
        return compact(given)
    named = [fields[key] for key in ("messages", *QUESTION_KEYS) if fields.get(key)]
    if named or len(fields) == 1:
        return user_message((named or list(fields.values()))[0])
    return compact(fields)


def results_in(prompt: Sequence[Any]) -> Results:
    """Return what the tools have returned since the last user message of a prompt."""
    results: Results = {}
    names: dict[str, str] = {}
    for message in prompt:
        if message.type == "human":
            results = {}
        elif message.type == "ai":
            names |= {call["id"]: call["name"] for call in message.tool_calls}
        elif message.type == "tool":
            name = names.get(message.tool_call_id, message.name)
            results.setdefault(name, []).append(str(message.text))
    return results


@dataclass(frozen=True)
class Entry:
    """A lesson as one node sees it. Without a demonstration, `request` is the lesson's topic."""

    position: int
    request: str
    replies: Sequence[ShownReply]
    results: Results

    @classmethod
    def of(cls, position: int, shown: Demonstration, beside: Sequence[Demonstration]) -> "Entry":
        """Include other nodes' results, which a node sees if they share their messages."""
        results: Results = {}
        for each in (*beside, shown):
            own: Results = {}
            for call in (call for reply in each.replies for call in reply.calls):
                for key in (call.name, None) if call.result is not None else ():
                    own.setdefault(key, []).append(str(call.result))
            results |= own
        return cls(position, shown.request, shown.replies, results)

    def next_reply(self, called: Called) -> ShownReply | None:
        """Return the first reply that is still to come after these calls."""
        left = Counter(dict(called))
        for reply in self.replies:
            due = Counter(call.name if None not in left else None for call in reply.calls)
            if not due or due - left:
                return reply
            left -= due
        return None


class StepIndex:
    """Ranks the entries of one node.

    Entries whose tools returned the same as in this turn come first, ordered by the user's message.
    But if there are results, and those entries all take the same next action, they keep their
    order, so that prompts recur and stay cached.
    """

    def __init__(self, entries: Sequence[Entry], select: Select) -> None:
        self._entries, requests = entries, [entry.request for entry in entries]
        self._language = language_of_all(requests) or ENGLISH
        self._by_meaning = index_of(requests, select) if select.by == "embeddings" else None
        self._most: dict[str | None, int] = defaultdict(int)
        for tool, texts in (item for entry in entries for item in entry.results.items()):
            self._most[tool] = max(self._most[tool], len(texts))
        self._features = lru_cache(maxsize=4 * len(entries))(self._features_of)
        self._after = lru_cache(maxsize=64)(self._indexes_after)
        self._after(frozenset())

    def closest(self, message: str, results: Results) -> Iterator[int]:
        """Return the position of each lesson, the closest first."""
        import numpy

        if not self._entries:
            return iter(())
        latest = {t: texts[-self._most[t] :] for t, texts in results.items() if t in self._most}
        actions, by_message, by_tool = self._after(frozenset((t, len(latest[t])) for t in latest))
        sameness, score = numpy.zeros((2, len(self._entries)))
        for tool, texts in latest.items():
            similarity, is_equal = by_tool[tool].compare(self._features_in(texts))
            sameness += (similarity > 1 - 1e-9) * 1.0 + is_equal
            score += RESULTS_WEIGHT * similarity / len(latest)
        leaders = numpy.flatnonzero(sameness == sameness.max())
        if not latest or len(leaders) == 1 or len({actions[place] for place in leaders}) > 1:
            if self._by_meaning:
                score += self._by_meaning.scores(message)
            else:
                score += by_message.compare(self._features(message))[0]
        order = numpy.lexsort((-score.round(6), -sameness))
        return iter(dict.fromkeys(self._entries[place].position for place in order))

    def _indexes_after(
        self, called: Called
    ) -> tuple[list[Hashable], "_Similarity", dict[str | None, "_Similarity"]]:
        """Return what each entry does next, and the indexes of the messages and of each tool."""
        actions = [self._action(entry, called) for entry in self._entries]

        def index(texts_of: Callable[[Entry], list[str]]) -> _Similarity:
            found = map(texts_of, self._entries)
            return _Similarity([self._features_in(t) if t else None for t in found], actions)

        def of_tool(tool: str | None, times: int) -> _Similarity:
            return index(lambda entry: entry.results.get(tool, [])[:times])

        return actions, index(lambda entry: [entry.request]), {t: of_tool(t, n) for t, n in called}

    def _action(self, entry: Entry, called: Called) -> Hashable:
        """Return the next reply's tools and words, without the values that it only passes on."""
        if not entry.replies:
            return entry.position
        if (reply := entry.next_reply(called)) is None:
            return None
        given = [text for tool, times in called for text in entry.results.get(tool, [])[:times]]
        values = [compact(value) for call in reply.calls for value in call.args.values()]
        own = self._features_in(values if reply.calls else [reply.text])
        own -= self._features_in([entry.request, *given])
        return tuple(call.name for call in reply.calls), frozenset(w for w in own if " " not in w)

    def _features_in(self, texts: Sequence[str]) -> frozenset[str]:
        return frozenset[str]().union(*map(self._features, texts))

    def _features_of(self, text: str) -> frozenset[str]:
        """Return the words, and the pairs of neighbours that tie a value to its key.

        Stop words are kept, as a result may be just "on" or "off". An id stays in one piece.
        """
        found: list[str] = []
        for part in PLACEHOLDER.split(text[:LONGEST_TEXT]):
            tokens = [
                (term(word, self._language) if not _DIGIT.search(word) else "") or word.casefold()
                for piece in _VALUE.split(part)
                for word in ([piece] if _is_id(piece) else words(piece))
            ]
            found += [*tokens, *map(" ".join, pairwise(tokens))]
        return frozenset(found)


def _is_id(piece: str) -> bool:
    return bool(_DIGIT.search(piece) and _VALUE.fullmatch(piece))


class _Similarity:
    """The cosine between sets of features, in which values that never recur do not count.

    A feature weighs more if it is rare, and if the entries that have it take the same next action.
    So a status counts for more than a city.
    """

    def __init__(self, texts: Sequence[frozenset[str] | None], actions: Sequence[Hashable]) -> None:
        import numpy

        holders: dict[str, list[int]] = defaultdict(list)
        for place, features in enumerate(texts):
            for feature in features or ():
                holders[feature].append(place)
        present = [place for place, features in enumerate(texts) if features is not None]

        def agreement(places: list[int], prior: float) -> float:
            """Return the share of pairs with one action, drawn towards `prior` if they are few."""
            agreeing = sum(math.comb(n, 2) for n in Counter(actions[p] for p in places).values())
            return (agreeing + 2 * prior) / (math.comb(len(places), 2) + 2)

        usual = agreement(present, 0)
        self._weights: dict[str, tuple[float, list[int]]] = {}
        self._lengths = numpy.zeros(len(texts))
        for feature, places in holders.items():
            if places[1:] or not _DIGIT.search(feature):
                rarity = math.log((len(present) + 1) / (len(places) + 0.5))
                weight = (rarity * (agreement(places, usual) + 0.05)) ** 2
                self._weights[feature] = weight, places
                self._lengths[places] += weight if places[1:] else 0
        self._is_present = numpy.array([features is not None for features in texts])
        self._equal: dict[frozenset[str], list[int]] = defaultdict(list)
        for place in present:
            self._equal[self._counted(texts[place] or frozenset())].append(place)

    def _counted(self, features: frozenset[str]) -> frozenset[str]:
        return frozenset(f for f in features if f in self._weights or not _DIGIT.search(f))

    def compare(self, features: frozenset[str]) -> tuple[Any, Any]:
        """Return each entry's similarity, and whether it is equal apart from its ids."""
        import numpy

        (shared, is_equal), lengths = numpy.zeros((2, len(self._lengths))), self._lengths.copy()
        is_equal[self._equal.get(self._counted(features), [])] = 1
        known = [self._weights[feature] for feature in sorted(features & self._weights.keys())]
        if not known:
            return self._is_present * (lengths == 0) * 1.0, is_equal
        for weight, places in known:
            shared[places] += weight
            lengths[places] += 0 if places[1:] else weight  # it has recurred now
        total = sum(weight for weight, _ in known)
        return shared / numpy.sqrt(numpy.maximum(lengths, 1e-30) * total), is_equal


def results_differ(demonstrations: Sequence[Sequence[Demonstration]]) -> bool:
    """Return whether one tool gave different results, and a model was asked again afterwards."""
    seen: dict[str, set[str]] = defaultdict(set)
    for shown in demonstrations:
        for reply in [reply for each in shown for reply in each.replies][:-1]:
            for call in (call for call in reply.calls if call.result is not None):
                seen[call.name].add(str(call.result))
    return any(len(results) > 1 for results in seen.values())
