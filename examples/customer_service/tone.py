"""A rough measure of tone that needs no model."""

import re

from agent_evals import Sample, Score

RUDE = re.compile(r"\b(obviously|read the|not my problem|as i (already )?said|stop asking)\b", re.I)
KIND = re.compile(r"\b(please|thanks?|sorry|happy to|glad)\b", re.I)


def courtesy(sample: Sample) -> Score:
    reply = sample.trace.output or ""
    if rude := RUDE.search(reply):
        return Score(value=0, reason=f"{rude[0]!r} is rude")
    return (
        Score(value=1, reason="courteous")
        if KIND.search(reply)
        else Score(value=0.6, reason="curt")
    )
