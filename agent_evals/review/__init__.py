"""People's judgement: blind review of runs, and metrics held against their labels."""

from agent_evals.review.calibration import calibrate
from agent_evals.review.queue import ReviewQueue

__all__ = ["ReviewQueue", "calibrate"]
