"""Results as OpenInference spans, sent over OTLP."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from agent_evals.core.errors import UsageError
from agent_evals.core.members import Member
from agent_evals.core.score import Result
from agent_evals.core.trace import ToolCall, Trace
from agent_evals.core.usage import Usage
from agent_evals.core.values import compact
from agent_evals.runtime.secrets import Secrets, redacted
from agent_evals.traces.dialogue import question_of
from agent_evals.traces.otel.cases import GAPS_KEY, REPLIES_KEY
from agent_evals.traces.otel.conventions import HANDOFF_KEY, MEMBER_KEY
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
    parts = [*_steps(trace), *((0, part) for part in _scores(result))]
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
    if trace.members or trace.team:
        top = trace.members[0] if trace.members else Member(id=0)
        whole[MEMBER_KEY] = _as_json(top.model_copy(update={"name": trace.top_name}))
    root = span((result.case_id, "AGENT", whole, run_error_of(trace)), Context(), start, length)
    inside = {0: set_span_in_context(root)}
    places: dict[int, list[int]] = defaultdict(list)  # of each member's parts, and its sub-agents'
    for place, (number, _) in enumerate(parts):
        places[number].append(place)
    for member in reversed(trace.members[1:]):
        places[member.parent or 0] += places[member.id]
    for member in trace.members[1:]:
        own = places[member.id] or places[member.parent or 0][:1] or [0]
        task = {"input.value": member.asked, "output.value": member.returned}
        part = (str(member.name), "AGENT", task | {MEMBER_KEY: _as_json(member)}, member.error)
        begins, lasts = start + min(own) * slot, (max(own) - min(own) + 1) * slot
        inside[member.id] = set_span_in_context(
            span(part, inside[member.parent or 0], begins, lasts)
        )
    for place, (number, part) in enumerate(parts):
        span(part, inside[number], start + place * slot, slot)


def _as_json(member: Member) -> str:
    return member.model_dump_json(exclude={"steps", "usage", "cost"}, exclude_none=True)


def _steps(trace: Trace) -> Iterator[tuple[int, Part]]:
    """Yield the searches, replies and calls, each with the id of its member."""
    searches = [(n, list(each)) for n, each in groupby(trace.contexts, lambda p: p.member or 0)]
    for member, passages in searches or [(0, [])] if trace.retrieved else ():
        found = {
            f"retrieval.documents.{n}.document.content": p.text for n, p in enumerate(passages)
        }
        yield member, ("retrieve", "RETRIEVER", found, None)
    reply = "llm.output_messages.0.message"
    texts: dict[tuple[int, int], str] = defaultdict(str)  # by step and member
    calls: dict[tuple[int, int], list[ToolCall]] = defaultdict(list)
    spoken = [m for m in trace.messages if m.role == "assistant"]
    takers = {m.step: m.member for m in spoken}  # another's code may have written before a step
    for message in spoken:
        if message.step is not None and message.member == takers[message.step]:
            texts[message.step, message.member or 0] += message.content
    for call, step in zip(trace.tool_calls, trace.call_steps(), strict=True):
        calls[step, call.member or 0].append(call)
    replies = Counter(member for _, member in texts)
    members = trace.members or [Member(id=0, usage=trace.usage)]
    counts = [_token_counts(each.usage, replies[each.id]) for each in members]
    delegating = {each.call_id for each in members}
    for key in sorted({*texts, *calls}, key=lambda key: (abs(key[0]), key[1])):
        member, said = key[1], {f"{reply}.role": "assistant", f"{reply}.content": texts.get(key)}
        for n, call in enumerate(calls[key]):
            request = f"{reply}.tool_calls.{n}.tool_call"
            said[f"{request}.id"] = call.id if call.id in delegating else None
            said[f"{request}.function.name"] = call.name
            said[f"{request}.function.arguments"] = compact(call.args)
        if key in texts:
            yield member, ("model", "LLM", said | counts[member].pop(0), None)
        for call in calls[key]:
            ran = {
                "tool.name": call.name,
                "input.value": compact(call.args),
                "output.value": call.result,
                HANDOFF_KEY: call.handoff or None,
            }
            yield member, (call.name, "TOOL", ran, call.status if call.failed else None)
    for member, unused in enumerate(counts):
        for rest in unused:
            yield member, ("model", "LLM", {f"{reply}.role": "assistant", **rest}, None)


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
