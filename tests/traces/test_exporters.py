"""Real instrumentation's spans give what our own capture of the same run gives, or say why not."""

import gzip
import json
import re

import pytest

from agent_evals import Dataset, UsageError, capture

from helpers import ROOT, needs
from model_server import ModelServer
from spans.record import EXPORTERS
from spans.runs import RUNS, as_case

KEEPS_PHASES = needs("langchain-openai", "1.1.12")  # earlier ones drop the mark of commentary
FIXTURES = ROOT / "tests/support/spans"
COMMENTARY = (0, "Closing it.")

_ONLY_MODELS = "only requests to models were traced"
_NO_ANSWER = "no span holds the run's answer"
_MODEL_ONLY = {
    "tools": (_ONLY_MODELS, "passages"),
    "rag": (_ONLY_MODELS, "question answer replies calls results passages"),
    "nested": (_NO_ANSWER, "replies"),
    "crash": (_ONLY_MODELS, "calls"),
    "paused": (_NO_ANSWER, "status answer calls"),
    "hosted": (_ONLY_MODELS, ""),
}
_NO_PASSAGES = "does not record the text of passages"
_GEN_AI = dict.fromkeys(RUNS, (_NO_PASSAGES, "")) | {
    "tools": (_NO_PASSAGES, "passages"),
    "rag": (_NO_ANSWER, "answer replies passages"),
    "hosted": ("the calls that a provider runs itself", "answer replies calls results"),
}
_NO_RETRIEVERS = "does not trace retrievers"
# For each run that is not whole: words of a gap, and all that differs from our capture.
LACKS = {
    "openinference": {"rag": ("the names of the arguments of a call to weather", "calls")},
    "openinference-openai": _MODEL_ONLY,
    "openllmetry-numbered": dict.fromkeys(RUNS, (_NO_RETRIEVERS, ""))
    | dict.fromkeys(("tools", "rag"), (_NO_RETRIEVERS, "passages")),
    "genai-attributes": _GEN_AI,
    "genai-events": _GEN_AI
    | {"rag": ("arguments of a call to weather", "question answer replies calls results passages")},
    # With no tool's schema, a call that did not fit it cannot be told from one that failed.
    "genai-openai-logs": _MODEL_ONLY | {"tools": (_ONLY_MODELS, "calls passages")},
}


def gist(trace):
    return {
        "status": trace.status,
        "question": [m.content for m in trace.messages if m.role == "user"],
        "system": [m.content for m in trace.messages if m.role == "system"],
        "answer": trace.outputs,
        "replies": [reply for reply in trace.replies if reply != COMMENTARY],
        "calls": [(c.name, c.args, c.status, c.step) for c in trace.tool_calls],
        "results": [c.result for c in trace.tool_calls if c.status == "ok"],
        "passages": [passage.text for passage in trace.contexts],
        "tokens": trace.usage,
    }


@pytest.fixture(scope="module")
def captured():
    with ModelServer() as server:
        return {name: gist(capture(*as_case(server, name))) for name in RUNS}


def imported(exporter, run):
    (case,) = Dataset.load(FIXTURES / exporter / f"{run}.jsonl.gz")
    return capture(None, case)


@pytest.mark.parametrize(
    ("exporter", "run"),
    [
        pytest.param(exporter, run, marks=KEEPS_PHASES if run == "hosted" else ())
        for exporter in EXPORTERS
        for run in RUNS
        if exporter != "genai-no-content" and (exporter, run) != ("genai-openai-logs", "hosted")
    ],
)
def test_an_import_equals_our_capture_or_says_what_it_lacks(exporter, run, captured):
    trace = imported(exporter, run)
    words, parts = LACKS.get(exporter, {}).get(run, (None, ""))
    differing = {part for part, value in gist(trace).items() if value != captured[run][part]}
    assert differing == set(parts.split())
    reasons = "\n".join(gap.reason for gap in trace.gaps)
    assert words in reasons if words else trace.warnings == trace.gaps == []


@pytest.mark.parametrize("run", RUNS)
def test_spans_without_content_are_not_whole(run):
    trace = imported("genai-no-content", run)
    assert "its reply was not recorded" in trace.why_unseen("calls")
    assert trace.why_unseen("replies")


def test_a_run_of_which_nothing_was_traced_is_refused():
    with pytest.raises(UsageError, match="no span follows"):
        imported("genai-openai-logs", "hosted")


@pytest.mark.parametrize("exporter", [name for name in EXPORTERS if not name.startswith("genai")])
def test_commentary_is_a_reply_but_not_the_answer(exporter):
    assert imported(exporter, "hosted").replies == [COMMENTARY, (0, "It is closed.")]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_the_manual_names_the_version_that_was_run(exporter):
    package = EXPORTERS[exporter][0]
    version = json.loads((FIXTURES / exporter / "versions.json").read_text())[package]
    assert f"`{package}` {version}" in (ROOT / "docs/traces.md").read_text()


def test_no_fixture_describes_the_machine_that_made_it():
    for path in FIXTURES.glob("*/*.gz"):
        text = gzip.decompress(path.read_bytes()).decode()
        assert not re.search(r"/(home|Users|tmp|work|root)/|host\.name|api_key", text), path
