"""Score a sample of production traffic, off the request path."""

from agent_evals.monitor.alerts import Alert
from agent_evals.monitor.history import case_from_event
from agent_evals.monitor.monitor import Monitor

__all__ = ["Alert", "Monitor", "case_from_event"]
