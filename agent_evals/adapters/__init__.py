"""Turn other systems' runs into traces."""

from agent_evals.adapters.agents import LangGraphAgent

__all__ = ["LangGraphAgent"]
