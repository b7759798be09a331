"""Blind review of runs by people, and calibration of metrics against their labels."""

from agent_evals.review.calibration import calibrate
from agent_evals.review.queue import ReviewQueue

__all__ = ["ReviewQueue", "calibrate"]
