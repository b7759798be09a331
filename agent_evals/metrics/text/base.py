"""The base class of text metrics, which chooses their engine."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import PrivateAttr

from agent_evals.core.attachments import Attachment, inline_in
from agent_evals.core.gaps import Parts
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Score
from agent_evals.core.trace import Trace
from agent_evals.core.values import digest
from agent_evals.judge.questions import YES_NO, Question, record
from agent_evals.language.detection import ENGLISH, languages_in
from agent_evals.metrics.base import BuiltIn, metric_error
from agent_evals.metrics.engines.protocol import Doubt, OfflineEngine
from agent_evals.traces.dialogue import files_in, has_system_image, transcript, without_files
from agent_evals.traces.recorded import earlier_trace

if TYPE_CHECKING:
    from agent_evals.metrics.engines.local import Local

Engine = Literal["judge", "local", "lexical"]

OFFLINE_VERSION = 3  # of `local` and `lexical`; raise it when they would score a text otherwise

NO_ENGINE = (
    "by default, shared words give a value but no verdict; "
    "name a judge, an `engine` or a `threshold`"
)


class TextMetric(BuiltIn):
    """A metric that reads text. Its engine has a default threshold; `null` gives no verdict."""

    bounds = (0.0, 1.0)
    needs_answer = True
    rests_on: ClassVar[Parts] = ("replies", "inputs")

    rates_whole_conversation: ClassVar[bool] = False  # so it needs no closing reply from the agent
    engines: ClassVar[tuple[Engine, ...]] = ("judge",)
    models: ClassVar[tuple[Literal["nli", "reranker"], ...]] = ()  # that the `local` engine loads

    engine: Engine | None = None

    _by_default: bool = PrivateAttr(False)
    _identity: Any = PrivateAttr(None)

    @abstractmethod
    async def _measure(self, sample: Sample) -> Score: ...

    async def score(self, sample: Sample) -> Score:
        ready = self if self.engine else self.bind(sample.judge)
        assert isinstance(ready, TextMetric)
        score = await ready._measure(sample)
        if score.status == "scored":
            score.details.setdefault("engine", ready.engine)
            if ready.only_informs() and score.passed is None:
                score.caveats = [NO_ENGINE]
        return score

    def _withhold_if_in_doubt(self, score: Score, bar: float, doubts: Iterable[Doubt]) -> Score:
        """Return the score, or an unmeasured one if a doubt could change its verdict.

        Args:
            score: What the engine found.
            bar: The threshold that applies if the user set none.
            doubts: What the engine could not read.
        """
        assert score.value is not None
        bar = bar if self.threshold is None else self.threshold
        passes = score.passed is not False and self.meets(score.value, bar)
        doubt = next((each for each in doubts if self.meets(each.could_be, bar) != passes), None)
        if doubt is None or (self.only_informs() and score.passed is None):
            return score
        unmeasured = self._unmeasured(doubt.reason)
        unmeasured.details |= score.details | {"estimate": score.value}
        return unmeasured

    def _unmeasured(self, reason: str) -> Score:
        """Return an error, or a skip if the user turned the verdict off with `threshold: null`."""
        if self._has_threshold() and self.threshold is None:
            return Score.unavailable(reason)
        return metric_error(reason) if self.engine == "judge" else Score.error(reason)

    def _unread(self, files: Iterable[Attachment]) -> str:
        """Return why the engine cannot read one of these files, or "" if it reads them all."""
        kinds = sorted({file.kind for file in files})
        if self.engine != "judge":
            return f"the {self.engine} engine cannot read the {kinds[0]}" if kinds else ""
        return next((f"the judge was not shown the {k}" for k in kinds if k != "image"), "")

    def _unread_in_conversation(self, trace: Trace, *, with_results: bool = False) -> str:
        """Return why the engine cannot read a file in the conversation, or "" if it reads all."""
        if self.engine == "judge" and has_system_image(trace):
            return "the judge was not shown the image in the system message"
        results = [call.result or "" for call in trace.tool_calls if with_results]
        return self._unread(files_in(trace)) or self._unread_in(results)

    def _unread_in(self, texts: Iterable[str]) -> str:
        return self._unread(file for text in texts for file in inline_in(text))

    def bind(self, judge: Any) -> Metric:
        engine = self.engine or ("judge" if judge else "lexical")
        if self.engine and engine not in self.engines:
            raise ValueError(
                f"the {engine} engine cannot measure it; use {' or '.join(self.engines)}"
            )
        if engine not in self.engines or (engine == "judge" and not judge):
            other = (
                ", or set `engine: local`" if "local" in self.engines and not self.engine else ""
            )
            raise ValueError(f"it needs a judge: name one{other}")
        bound = self.model_copy(update={"engine": engine})
        bound._by_default = self._by_default or self.engine is None
        if engine == "judge":
            bound._identity = judge._identity(*self._prompts())
        elif engine == "local":
            local = self._local([ENGLISH])
            names = [local.names[kind] for kind in self.models if local.load(kind)]
            bound._identity = [OFFLINE_VERSION, *names]
        else:
            bound._identity = OFFLINE_VERSION
        return bound

    def _prompts(self) -> tuple[str, ...]:
        """Return the names of the judge's prompts for this metric."""
        return (self.kind(),)

    def measured_by(self) -> str | None:
        return self.engine

    def only_informs(self) -> bool:
        """Return whether the metric gives no verdict, because it fell back to word matching."""
        return self._by_default and self.engine == "lexical" and not self._has_threshold()

    def parameters(self) -> dict[str, Any]:
        given = {"threshold": self.threshold} if self._has_threshold() else {}
        return super().parameters() | given

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), self._identity, self.only_informs()])

    def _former_fingerprint(self) -> str:
        """Match the first release for a lexical metric, whose exact scores have not changed."""
        if self.engine != "lexical":
            return self.fingerprint()
        return digest([digest([self.kind(), 1, self.parameters()]), None, self.only_informs()])

    def _has_threshold(self) -> bool:
        return "threshold" in self.model_fields_set

    def _passes(self, value: float, bar: float, *, exact: bool = False) -> bool | None:
        """Return the verdict by the default threshold. `exact` means that no engine was needed."""
        if self._has_threshold() or (self.only_informs() and not exact):
            return None
        return self.meets(value, bar)

    def _local(self, languages: list[str]) -> "Local":
        from agent_evals.metrics.engines.local import Local

        return Local(languages, getattr(self, "nli", None), getattr(self, "reranker", None))

    def _offline_engine(self, sample: Sample) -> OfflineEngine:
        """Build the `local` or `lexical` engine for the languages of this sample."""
        from agent_evals.metrics.engines.lexical import Lexical

        languages = languages_in(without_files(sample.trace))
        return self._local(languages) if self.engine == "local" else Lexical(languages)


async def ask(sample: Sample, question: Question) -> dict[str, Any]:
    """Ask the judge, and show it the earlier turns that the case starts from."""
    if sample.case.given.messages:
        earlier = transcript(earlier_trace(sample.case), with_work=True)
        material = {"earlier_conversation": earlier, **question.material}
        question = replace(question, material=material).with_prompts("earlier_conversation")
    verdicts: dict[str, Any] = await sample.judge._asker.verdicts(question)
    return verdicts


def unbounded_doubts(reason: str) -> list[Doubt]:
    """Return the doubts for something unread that could make the value anything."""
    return [Doubt(reason, 0), Doubt(reason, 1)] if reason else []


def asking_about_files(question: Question) -> Question:
    """Have the judge say of each verdict whether it depends on a file that it is not shown."""
    slots = {
        key: record(**shape["properties"], needs_file=YES_NO)
        for key, shape in question.slots.items()
    }
    return replace(question, slots=slots).with_prompts("files_unseen")
