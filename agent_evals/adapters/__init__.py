"""Run an agent of any kind, and export traces to other systems."""

from agent_evals.adapters.agents import LangGraphAgent
from agent_evals.adapters.otel_export import export_otlp
from agent_evals.adapters.ragas_deepeval import to_deepeval, to_ragas

__all__ = ["LangGraphAgent", "export_otlp", "to_deepeval", "to_ragas"]
