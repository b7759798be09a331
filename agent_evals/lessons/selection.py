"""Find the lessons that are closest to a user's message."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context
from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from agent_evals.core.errors import UsageError, describe
from agent_evals.core.models import Strict
from agent_evals.core.values import compact
from agent_evals.metrics.engines.cross_encoders import in_32_bits_on_a_cpu

EMBEDDINGS = "sentence-transformers/all-MiniLM-L6-v2"
STEP_TOP_K = 2  # few, since each step's prompt is read anew

Per = Literal["turn", "step"]

_encoding = threading.Lock()  # a fast tokenizer cannot be shared between threads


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
