"""Results as OpenInference spans, sent over OTLP."""

import time
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from agent_evals.core.errors import UsageError
from agent_evals.core.score import Result
from agent_evals.core.trace import Trace
from agent_evals.core.usage import Usage
from agent_evals.core.values import compact
from agent_evals.runtime.secrets import Secrets, redacted
from agent_evals.traces.dialogue import question_of
from agent_evals.traces.otel.cases import GAPS_KEY, REPLIES_KEY
from agent_evals.traces.recorded import run_error_of

RESULTS_A_REQUEST = 50

Part = tuple[str, str, dict[str, Any], str | None]  # name, kind, attributes, error


def export_otlp(run: Any, endpoint: str, *, headers: Mapping[str, str] | None = None) -> None:
    """Send a run's traces and scores to an OpenTelemetry collector, as OpenInference spans.

    Args:
        run: The `Run` to send.
        endpoint: An OTLP/HTTP traces URL, such as `http://localhost:6006/v1/traces`.
        headers: HTTP headers to send, such as one for authorization.

    Raises:
        UsageError: The `otel` extra is not installed, or the endpoint did not accept the spans.
    """
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk import resources, trace
        from opentelemetry.sdk.trace import export, sampling
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    except ImportError:
        raise UsageError("exporting needs: pip install 'agent-evals[otel]'") from None
    name, made = redacted(run.header.suite["name"]), InMemorySpanExporter()
    provider = trace.TracerProvider(
        sampler=sampling.ALWAYS_ON,
        resource=resources.Resource({"service.name": name, "openinference.project.name": name}),
        span_limits=trace.SpanLimits(max_span_attributes=10_000),
        shutdown_on_exit=False,
    )
    provider.add_span_processor(export.SimpleSpanProcessor(made))
    exporter, results = (
        OTLPSpanExporter(endpoint, headers=dict(headers or {}) or None),
        iter(run.results),
    )
    secrets = Secrets().with_secrets_of(run.header.suite)
    try:
        while batch := list(islice(results, RESULTS_A_REQUEST)):
            made.clear()
            for result in batch:
                _record(provider.get_tracer("agent_evals"), secrets.redact_result(result))
            if exporter.export(made.get_finished_spans()) != export.SpanExportResult.SUCCESS:
                raise UsageError(
                    f"{endpoint} did not take the spans; is it an OTLP/HTTP traces URL?"
                )
    finally:
        exporter.shutdown()


def _record(tracer: Any, result: Result) -> None:
    """A trace holds the whole run's time only, so its steps share that evenly."""
    from opentelemetry.context import Context
    from opentelemetry.trace import StatusCode, set_span_in_context

    trace = result.trace
    parts = [*_steps(trace), *_scores(result)]
    length = max(int((trace.latency or 0) * 1e9), 1000 * len(parts))
    start, slot = time.time_ns() - length, length // max(len(parts), 1)

    def span(part: Part, context: Any, begins: int, lasts: int) -> Any:
        name, kind, attributes, error = part
        given = {key: value for key, value in attributes.items() if value is not None}
        made = tracer.start_span(
            name, context, attributes={"openinference.span.kind": kind, **given}, start_time=begins
        )
        made.set_status(StatusCode.ERROR if error else StatusCode.OK, error)
        made.end(begins + lasts)
        return made

    about = {"case_id": result.case_id, "trial": result.trial, "verdict": result.verdict}
    about |= {name: score.value for name, score in result.scores.items() if name not in about}
    whole = {
        "input.value": question_of(trace),
        "output.value": trace.output,
        "metadata": compact(about),
        GAPS_KEY: compact(trace.gaps),
        REPLIES_KEY: compact([text for _, text in trace.replies]),
    }
    root = span((result.case_id, "AGENT", whole, run_error_of(trace)), Context(), start, length)
    for place, part in enumerate(parts):
        span(part, set_span_in_context(root), start + place * slot, slot)


def _steps(trace: Trace) -> Iterator[Part]:
    if trace.retrieved:
        found = {
            f"retrieval.documents.{n}.document.content": p.text
            for n, p in enumerate(trace.contexts)
        }
        yield "retrieve", "RETRIEVER", found, None
    steps, reply = trace.call_steps(), "llm.output_messages.0.message"
    texts: dict[int, str] = {}
    for message in trace.messages:
        if message.role == "assistant" and message.step is not None:
            texts[message.step] = texts.get(message.step, "") + message.content
    counts = _token_counts(trace.usage, len(texts))
    for step in sorted({*texts, *steps}, key=abs):
        calls = [call for call, own in zip(trace.tool_calls, steps, strict=True) if own == step]
        said = {f"{reply}.role": "assistant", f"{reply}.content": texts.get(step)}
        for n, call in enumerate(calls):
            said[f"{reply}.tool_calls.{n}.tool_call.function.name"] = call.name
            said[f"{reply}.tool_calls.{n}.tool_call.function.arguments"] = compact(call.args)
        if step in texts:
            yield "model", "LLM", said | counts.pop(0), None
        for call in calls:
            ran = {
                "tool.name": call.name,
                "input.value": compact(call.args),
                "output.value": call.result,
            }
            yield call.name, "TOOL", ran, call.status if call.failed else None
    for rest in counts:
        yield "model", "LLM", {f"{reply}.role": "assistant", **rest}, None


def _token_counts(usage: Usage, replies: int) -> list[dict[str, Any]]:
    """One for each model call. Where only a model's total was kept, one call carries all of it."""
    requests = [
        (model, tokens)
        for model, total in usage.models.items()
        for tokens in usage.requests_to(model) or [total]
    ]
    counts: list[dict[str, Any]] = [
        {
            "llm.model_name": model,
            "llm.token_count.prompt": tokens.input_tokens,
            "llm.token_count.completion": tokens.output_tokens,
            "llm.token_count.total": tokens.input_tokens + tokens.output_tokens,
            "llm.token_count.prompt_details.cache_read": tokens.cached_tokens,
            "llm.token_count.prompt_details.cache_write": tokens.cache_write_tokens,
        }
        for model, tokens in requests
    ]
    return counts + [{}] * (max(replies, usage.model_calls) - len(counts))


def _scores(result: Result) -> Iterator[Part]:
    for name, score in result.scores.items():
        label = score.status if score.passed is None else "pass" if score.passed else "fail"
        facts = {"eval.name": name, "eval.score": score.value, "eval.label": label}
        fault = score.reason if label in ("fail", "error") else None
        yield name, "EVALUATOR", {**facts, "output.value": f"{label}: {score.reason}"}, fault
