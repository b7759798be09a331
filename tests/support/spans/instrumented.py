"""Run code under OpenInference's real instrumentation, and read its spans as traces."""

import json

from agent_evals import Dataset, capture

from helpers import write_lines


def traces_from_spans(work):
    """Return a trace for each run of a graph that `work` starts."""
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    LangChainInstrumentor().instrument(tracer_provider=provider)
    try:
        work()
    finally:
        LangChainInstrumentor().uninstrument()
    path = write_lines("s.jsonl", [json.loads(s.to_json()) for s in spans.get_finished_spans()])
    return [capture(None, case) for case in Dataset.load(path)]
