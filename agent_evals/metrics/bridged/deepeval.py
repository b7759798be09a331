"""Run deepeval's metrics."""

from collections.abc import Mapping
from copy import copy
from functools import cache
from typing import Any

from agent_evals.adapters.ragas_deepeval import import_extra, to_deepeval
from agent_evals.core.errors import unknown
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Sample
from agent_evals.core.models import as_list
from agent_evals.core.score import Score
from agent_evals.metrics.base import metric_error
from agent_evals.metrics.bridged.base import (
    CALL_PARTS,
    CHAT_PARTS,
    Bridged,
    Relay,
    parts_for_inputs,
)
from agent_evals.metrics.bridged.table import KnownMetric
from agent_evals.runtime.threads import run_sync


@cache
def _model_class() -> Any:
    base = import_extra("deepeval.models").DeepEvalBaseLLM

    class RelayedModel(base):  # type: ignore[misc, valid-type]
        def __init__(self, relay: Relay) -> None:
            self.relay = relay
            super().__init__()

        def load_model(self) -> None:
            return None

        def get_model_name(self) -> str:
            return "agent-evals judge"

        def generate(self, prompt: str, schema: Any = None) -> Any:
            return run_sync(self.relay.ask(prompt, schema))

        async def a_generate(self, prompt: str, schema: Any = None) -> Any:
            return await self.relay.ask(prompt, schema)

    return RelayedModel


def _members(enum: Any, names: Any) -> list[Any]:
    known = {member.value: member for member in enum}
    if stray := [
        name for name in as_list(names) if name not in known and name not in known.values()
    ]:
        raise ValueError(unknown("evaluation parameter", stray[0], known))
    return [enum(name) for name in as_list(names)]


class DeepevalMetric(Bridged):
    library = "deepeval"

    @staticmethod
    def make(entry: KnownMetric, name: str, options: Mapping[str, Any]) -> Any:
        given, cases = dict(options), import_extra("deepeval.test_case")
        given.pop("role", None)
        if entry.their_class == "GEval":
            if not given.get("criteria") and not given.get("evaluation_steps"):
                raise ValueError("give `criteria` or `evaluation_steps`")
            wanted = given.get("evaluation_params", ["input", "actual_output"])
            given |= {"name": name, "evaluation_params": _members(cases.SingleTurnParams, wanted)}
        elif entry.family == "tools":
            wanted = given.get("evaluation_params", ["input_parameters"])
            given["evaluation_params"] = _members(cases.ToolCallParams, wanted)
        their_class = getattr(import_extra("deepeval.metrics"), entry.their_class)
        return their_class(model=_model_class()(Relay(None)), **given)

    def _needs_judge(self) -> bool:
        return bool(self.named) and self.entry.family != "tools"

    async def _measure(self, sample: Sample, relay: Relay) -> Score:
        metric = copy(self.theirs)
        if (sample.judge or self.named) and getattr(metric, "model", None) is not None:
            metric.model, metric.using_native_model = _model_class()(relay), False
        case = to_deepeval(sample, conversational=self._is_chat())
        if self._is_chat():
            case.chatbot_role = self.options.get("role", case.chatbot_role)
        elif sample.trace.answer_only and not self._declared():
            case.tools_called = None  # unknown, which an empty list would not say
        if lacking := self._score_if_input_missing(sample, self._inputs(case)):
            return lacking
        if self.entry.verdict_for_each:
            if not (items := getattr(case, self.entry.verdict_for_each)):
                return Score.skipped(f"there are no {self.entry.verdict_for_each} to judge")
            relay.counts.add(len(items))
        is_theirs = type(metric).a_measure.__module__.startswith("deepeval.")
        await metric.a_measure(case, **{"_show_indicator": False} if is_theirs else {})
        if metric.error:
            return metric_error(str(metric.error))
        if self.entry.family != "other" and getattr(metric, "verdicts", None) == []:
            return self._score_without_items(sample, "deepeval found nothing to give a verdict on")
        return self._scored(metric.score, str(metric.reason or "").strip(), (0, 1), [])

    def parts(self) -> Parts:
        names = self._declared()
        if self.entry.family == "tools":
            return CALL_PARTS if "output" in names else ("calls", "arguments")
        if self._is_chat():
            required = getattr(self.theirs, "_required_test_case_params", None) or ()
            return CHAT_PARTS + parts_for_inputs([*names, *(param.value for param in required)])
        if getattr(self.theirs, "requires_trace", False):
            return CHAT_PARTS + CALL_PARTS + parts_for_inputs(names)
        return parts_for_inputs(names) if names else (*CHAT_PARTS, "passages", *CALL_PARTS)

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        """A metric that declares no inputs can still judge an agent whose calls are unknown."""
        declares = self._declared() or getattr(self.theirs, "requires_trace", False)
        if sample.trace.answer_only and not declares and not self._is_chat():
            return [Basis((*CHAT_PARTS, "passages"))]
        return super().basis(sample, score)

    def _is_chat(self) -> bool:
        return isinstance(self.theirs, import_extra("deepeval.metrics").BaseConversationalMetric)

    def _declared(self) -> list[str]:
        keys = ("_required_params", "evaluation_params")
        listed = (getattr(self.theirs, key, None) for key in keys)
        return [param.value for params in listed if isinstance(params, list) for param in params]

    def _inputs(self, case: Any) -> dict[str, Any]:
        names = self._declared()
        if self.entry.their_class == "RoleAdherenceMetric":
            names.append("chatbot_role")
        inputs = {name: getattr(case, name) for name in names if hasattr(case, name)}
        if self.entry.family == "tools":
            inputs.pop("input", None)
        return inputs
