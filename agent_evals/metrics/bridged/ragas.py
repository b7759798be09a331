"""Run ragas's metrics."""

import inspect
from collections.abc import Mapping
from copy import copy
from functools import cache
from typing import Any

from agent_evals.adapters.ragas_deepeval import import_extra, to_ragas
from agent_evals.core.gaps import Parts
from agent_evals.core.metric import Sample
from agent_evals.core.models import validated
from agent_evals.core.score import Score
from agent_evals.judge.clients import OpenAIClient
from agent_evals.judge.options import JudgeOptions
from agent_evals.metrics.base import join_reasons
from agent_evals.metrics.bridged.base import (
    CALL_PARTS,
    CHAT_PARTS,
    Bridged,
    Relay,
    parts_for_inputs,
)
from agent_evals.metrics.bridged.table import KnownMetric
from agent_evals.runtime.threads import run_sync

EMBEDDINGS = "text-embedding-3-small"


@cache
def _model_class() -> Any:
    base = import_extra("ragas.llms.base").InstructorBaseRagasLLM

    class RelayedModel(base):  # type: ignore[misc, valid-type]
        is_async = True

        def __init__(self, relay: Relay) -> None:
            self.relay = relay

        def generate(self, prompt: str, response_model: Any) -> Any:
            return run_sync(self.relay.ask(prompt, response_model))

        async def agenerate(self, prompt: str, response_model: Any) -> Any:
            return await self.relay.ask(prompt, response_model)

    return RelayedModel


@cache
def _embeddings_class() -> Any:
    base = import_extra("ragas.embeddings.base").BaseRagasEmbedding

    class RelayedEmbeddings(base):  # type: ignore[misc, valid-type]
        def __init__(self, source: Any, judge: Any = None) -> None:
            super().__init__()
            self.source, self.judge = source, judge

        def embed_text(self, text: str, **_: Any) -> Any:
            return run_sync(self.aembed_text(text))

        async def aembed_text(self, text: str, **_: Any) -> Any:
            return (await self.aembed_texts([text]))[0]

        async def aembed_texts(self, texts: list[str], **_: Any) -> Any:
            if hasattr(self.source, "aembed_documents"):
                return await self.source.aembed_documents(texts)
            return await self.judge._asker.embed(self.source, texts)

    return RelayedEmbeddings


def _embeddings(given: Any) -> Any:
    """Build embeddings from a model's name on the judge's server, from options or an object."""
    if hasattr(given, "aembed_text"):
        return given
    if isinstance(given, Mapping):
        given = OpenAIClient(validated(JudgeOptions, given, "embeddings"), None)
    return _embeddings_class()(given)


class RagasMetric(Bridged):
    library = "ragas"

    @staticmethod
    def make(entry: KnownMetric, name: str, options: Mapping[str, Any]) -> Any:
        their_class = getattr(import_extra("ragas.metrics.collections"), entry.their_class)
        takes = inspect.signature(their_class).parameters
        given = {key: value for key, value in options.items() if key != "threshold"}
        if "llm" in takes:
            given["llm"] = _model_class()(Relay(None))
        if "embeddings" in takes:
            given["embeddings"] = _embeddings(given.get("embeddings", EMBEDDINGS))
        return their_class(**given)

    def _needs_judge(self) -> bool:
        return hasattr(self.theirs, "llm") and (bool(self.named) or self.theirs.llm is None)

    def parts(self) -> Parts:
        if self.entry.family == "tools":
            return ("calls", "arguments")
        return CHAT_PARTS + CALL_PARTS if self._is_chat() else parts_for_inputs(self._declared())

    def _is_chat(self) -> bool:
        if hasattr(self.theirs, "required_columns"):
            return not hasattr(self.theirs, "single_turn_ascore")
        asked = inspect.signature(self.theirs.ascore).parameters.get("user_input")
        return asked is not None and "Message" in str(asked.annotation)

    def _declared(self) -> list[str]:
        if hasattr(self.theirs, "required_columns"):
            kind = "MULTI_TURN" if self._is_chat() else "SINGLE_TURN"
            optional = self.theirs.get_required_columns(with_optional=True)
            return sorted(optional[kind])
        return list(inspect.signature(self.theirs.ascore).parameters)

    async def _measure(self, sample: Sample, relay: Relay) -> Score:
        metric = copy(self.theirs)
        if sample.judge and hasattr(metric, "llm"):
            metric.llm = _model_class()(relay)
        if isinstance(getattr(metric, "embeddings", None), _embeddings_class()):
            metric.embeddings = _embeddings_class()(metric.embeddings.source, sample.judge)
        if hasattr(metric, "required_columns"):
            return await self._measure_older(metric, sample, relay)
        wanted = inspect.signature(metric.ascore).parameters
        theirs = to_ragas(sample, conversational=self._is_chat())
        inputs = {
            name: getattr(theirs, name, None)
            or sample.case.metadata.get(name, getattr(theirs, name, None))
            for name, parameter in wanted.items()
            if parameter.kind != parameter.VAR_KEYWORD
        }
        needed = {k: v for k, v in inputs.items() if wanted[k].default is inspect.Parameter.empty}
        if lacking := self._score_if_input_missing(sample, needed):
            return lacking
        result = await metric.ascore(**inputs)
        limits = (
            -1 if hasattr(metric, "embeddings") else 0,
            getattr(metric, "allowed_values", (0, 1))[1],
        )
        return self._scored(
            result.value, result.reason or join_reasons(relay.reasons), limits, relay.reasons
        )

    async def _measure_older(self, metric: Any, sample: Sample, relay: Relay) -> Score:
        """Score with a legacy metric from `ragas.metrics`, which takes a whole sample."""
        is_chat = self._is_chat()
        theirs = to_ragas(sample, conversational=is_chat)
        columns = sorted(metric.required_columns["MULTI_TURN" if is_chat else "SINGLE_TURN"])
        if lacking := self._score_if_input_missing(
            sample, {name: getattr(theirs, name) for name in columns}
        ):
            return lacking
        value = await (metric.multi_turn_ascore if is_chat else metric.single_turn_ascore)(theirs)
        return self._scored(value, join_reasons(relay.reasons), (-1, float("inf")), relay.reasons)
