"""To and from other systems' data."""

from agent_evals.adapters.agents import LangGraphAgent
from agent_evals.adapters.peers import to_deepeval, to_ragas

__all__ = ["LangGraphAgent", "to_deepeval", "to_ragas"]
