"""A sub-agent in the recorded spans of each library that traces LangGraph."""

import gzip
from pathlib import Path

import pytest

from agent_evals import Dataset, capture

from helpers import ROOT

LIBRARIES = "genai-attributes langfuse langsmith mlflow openinference openllmetry".split()


@pytest.mark.parametrize("library", [*LIBRARIES, "openllmetry-numbered"])
def test_the_sub_agents_call_is_its_own(library):
    recorded = ROOT / "tests/support/spans" / library / "nested.jsonl.gz"
    Path("spans.jsonl").write_bytes(gzip.decompress(recorded.read_bytes()))
    (case,) = Dataset.load("spans.jsonl")
    trace = capture(None, case)
    calls = [(call.name, call.agent, call.handoff) for call in trace.tool_calls]
    assert calls == [("forecaster", None, True), ("weather", "forecaster", False)]
    top, member = trace.members
    assert (member.via, member.asked, member.returned) == ("delegation", "Oslo", "It is 18C.")
    assert (top.usage.model_calls, member.usage.model_calls) == (2, 2)
