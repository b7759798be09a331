"""Metrics that read text for its meaning, and the choice of their engine."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import PrivateAttr

from agent_evals.adapters.dialogue import files_in, has_system_image, without_files
from agent_evals.core.gaps import Basis, Parts
from agent_evals.core.metric import Metric, Sample
from agent_evals.core.score import Score
from agent_evals.core.values import digest
from agent_evals.judge.questions import Question
from agent_evals.language.detection import ENGLISH, languages_in
from agent_evals.metrics.base import BuiltIn
from agent_evals.metrics.engines.protocol import KeylessEngine

if TYPE_CHECKING:
    from agent_evals.metrics.engines.lexical import Lexical
    from agent_evals.metrics.engines.local import Local

Engine = Literal["judge", "local", "lexical"]

KEYLESS_VERSION = 2  # of `local` and `lexical`; raise it when they would score a text otherwise


class TextMetric(BuiltIn):
    """With no `threshold`, the engine's own bar applies; `threshold: null` only informs."""

    bounds = (0.0, 1.0)
    needs_answer = True
    rests_on: ClassVar[Parts] = ("replies", "inputs")

    engines: ClassVar[tuple[Engine, ...]] = ("judge",)
    models: ClassVar[tuple[Literal["nli", "reranker"], ...]] = ()  # that `local` needs
    _reads_results: ClassVar[bool] = False  # whether the judge is shown what tools returned

    engine: Engine | None = None

    _by_default: bool = PrivateAttr(False)
    _identity: Any = PrivateAttr(None)

    @abstractmethod
    async def _measure(self, sample: Sample) -> Score: ...

    async def score(self, sample: Sample) -> Score:
        ready = self if self.engine else self.bind(sample.judge)
        assert isinstance(ready, TextMetric)
        files = {file.kind for file in files_in(sample.trace, with_results=self._reads_results)}
        if files and ready.engine != "judge":
            sample = replace(sample, trace=without_files(sample.trace))
        score = await ready._measure(sample)
        if score.status == "scored" and score.details.setdefault("engine", ready.engine) != "exact":
            score.caveats = ready._caveats(sample, files)
            score.reason = "; ".join([score.reason, *score.caveats])
        return score

    def basis(self, sample: Sample, score: Score) -> list[Basis]:
        shown_calls = self._reads_results and not sample.trace.answer_only
        calls = [Basis(["calls", "arguments", "results"])] if shown_calls else []
        return super().basis(sample, score) + calls

    def _caveats(self, sample: Sample, files: set[str]) -> list[str]:
        """What the engine could not read. `files` are the kinds of file that the run holds."""
        if self.engine == "judge":
            unshown = sorted(files - {"image"})
            if "image" in files and has_system_image(sample.trace):
                unshown.append("image in the system message")
            return [f"the judge was not shown the {kind}" for kind in unshown]
        unseen = [f"the {self.engine} engine cannot read the {kind}" for kind in sorted(files)]
        if self.engine == "local":
            return unseen + self._local(languages_in(sample.trace)).caveats(self.models)
        return unseen + self._lexical(sample).caveats(of_relevance="reranker" in self.models)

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
            bound._identity = [KEYLESS_VERSION, *names]
        else:
            bound._identity = KEYLESS_VERSION
        return bound

    def _prompts(self) -> tuple[str, ...]:
        """The names of the prompts that a judge is given for it."""
        return (self.kind(),)

    def measured_by(self) -> str | None:
        return self.engine

    def only_informs(self) -> bool:
        """Whether it gives no verdict because nobody chose its engine."""
        return self._by_default and self.engine == "lexical" and not self._has_threshold()

    def parameters(self) -> dict[str, Any]:
        given = {"threshold": self.threshold} if self._has_threshold() else {}
        return super().parameters() | given

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), self._identity, self.only_informs()])

    def _former_fingerprint(self) -> str:
        """Where no engine was needed, a lexical metric scores as it did then."""
        if self.engine != "lexical":
            return self.fingerprint()
        return digest([digest([self.kind(), 1, self.parameters()]), None, self.only_informs()])

    def _has_threshold(self) -> bool:
        return "threshold" in self.model_fields_set

    def _passes(self, value: float, bar: float, *, exact: bool = False) -> bool | None:
        """The verdict by the default bar. `exact` marks a value that no engine had to guess."""
        if self._has_threshold() or (self.only_informs() and not exact):
            return None
        return self.meets(value, bar)

    def _local(self, languages: list[str]) -> "Local":
        from agent_evals.metrics.engines.local import Local

        return Local(languages, getattr(self, "nli", None), getattr(self, "reranker", None))

    def _lexical(self, sample: Sample) -> "Lexical":
        from agent_evals.metrics.engines.lexical import Lexical

        return Lexical(languages_in(sample.trace))

    def _keyless(self, sample: Sample) -> KeylessEngine:
        """The engine, made for the languages of this sample."""
        if self.engine == "local":
            return self._local(languages_in(sample.trace))
        return self._lexical(sample)


async def ask(sample: Sample, question: Question) -> dict[str, Any]:
    verdicts: dict[str, Any] = await sample.judge._asker.verdicts(question)
    return verdicts
