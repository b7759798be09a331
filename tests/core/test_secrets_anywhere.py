"""Put a marked secret in any field: no written file holds it."""

import json
import os
import string
import tempfile
from contextlib import chdir
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_evals import Case, Score, Trace, evaluate, evolve, load_run, metric, rescore
from agent_evals.core.score import Result
from agent_evals.datasets.append import Incident, add_cases
from agent_evals.lessons import current_lessons
from agent_evals.monitor import Monitor
from agent_evals.monitor.history import export
from agent_evals.monitor.store import MonitorStore
from agent_evals.reports import formats
from agent_evals.review import ReviewQueue
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.storage.baselines import save_baseline
from agent_evals.runner.storage.masking import without_secrets
from agent_evals.runtime.secrets import Secrets, redacted
from agent_evals.web import pages

pytestmark = pytest.mark.lengthy

MARK = "x7q2z9"
SECRETS = st.text(string.ascii_letters + string.digits, min_size=4, max_size=40).map(
    lambda rest: f"m4k-{MARK}-{rest}"
)
# The text that holds the secret, and where else it is set, if the text does not tell.
WAYS = st.sampled_from(
    [
        ("so {} it is", "environment"),
        ("so {} it is", "context"),
        ("https://api.example/find?q=1&api_key={}", None),
        ("host=db user=app password={}", None),
        ("postgresql://app:{}@db/shop", None),
        ("Authorization: Bearer {}", None),
        ('{{"access_token": "{}"}}', None),
    ]
)
CALL = {"name": "find", "args": {"query": "lamp", "filter": {"tags": ["new"]}}}
SCENE = {
    "case": {
        "input": {"question": "Where is my lamp?", "history": ["Hi"]},
        "context": {"tier": "gold"},
        "config": {"configurable": {"region": "north"}},
        "metadata": {"source": "mail"},
        "tags": ["orders"],
        "category": "delivery",
        "notes": "Seen twice",
        "expected": {
            "output": "Shipped",
            "must_include": ["Shipped"],
            "must_not_include": ["Lost"],
            "tool_calls": [CALL],
        },
    },
    "reply": {
        "output": "No idea",
        "contexts": ["Lamps ship on Mondays"],
        "tool_calls": [{**deepcopy(CALL), "result": "Error: none found"}],
    },
    "score": {"reason": "Too vague", "evidence": ["No idea"], "details": {"seen": "little"}},
    "error": "",
    "name": "shop",
    "lesson": "Be exact",
    "comment": "Not helpful",
}


def paths(data, path=()):
    if isinstance(data, str):
        return [path]
    keys = data if isinstance(data, dict) else range(len(data))
    return [found for key in keys for found in paths(data[key], (*path, key))]


def with_text(scene, chosen, text):
    scene = deepcopy(scene)
    for *outer, last in chosen:
        holder = scene
        for key in outer:
            holder = holder[key]
        holder[last] = text
    return scene


def write_everything(scene):
    def agent(given, config):
        if scene["error"]:
            raise RuntimeError(scene["error"])
        return scene["reply"] | ({"output": "Shipped"} if len(current_lessons()) > 1 else {})

    case, lessons = scene["case"], [scene["lesson"]]
    own = metric(name="own")(lambda _: Score(passed=False, **scene["score"]))
    run = evaluate(agent, [case], [own], name=scene["name"], lessons=lessons, out="run")
    for kind in (pages.run_page, formats.markdown):
        Path(f"{kind.__name__}.txt").write_text(kind(without_secrets(run), None), "utf-8")
    for kind in (formats.junit, formats.as_csv):
        Path(f"{kind.__name__}.txt").write_text(kind(without_secrets(run)), "utf-8")
    save_baseline(tally_of(run), Path("baseline.json"))
    rescore(run, [own], out="rescored")
    ReviewQueue(run).answer(0, "fail", scene["comment"])
    stored = load_run("run").results[0]
    add_cases(Path("golden.jsonl"), [Incident(stored.case, {"output": stored.trace.output})])
    evolve(agent, [case], lessons=lessons, max_rounds=1, out="loop")
    with Monitor([own], store="monitor.sqlite", sample_rate=1, alerts=[]) as monitor:
        event = monitor.record(case | scene["reply"] | {"run_error": scene["error"] or None})
        monitor.feedback(event, comment=scene["comment"])
    assert monitor.stats["scored"] == 1
    store = MonitorStore("monitor.sqlite")
    export(store, 0, 1e12, Path("period"))
    store.close()


PLACES = paths(SCENE)
OF_THE_RUN = {("name",), ("lesson",)}  # a key in one case's context is not known to these


@settings(max_examples=20)
@given(SECRETS, WAYS, st.sets(st.sampled_from(PLACES), min_size=1))
def test_no_written_file_holds_a_secret(secret, way, chosen):
    text, set_in = way
    scene = with_text(
        SCENE, chosen - OF_THE_RUN if set_in == "context" else chosen, text.format(secret)
    )
    if set_in == "context":
        scene["case"]["context"]["api_key"] = secret
    variables = {"SHOP_API_KEY": secret} if set_in == "environment" else {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ, variables):
        write_everything(scene)
        files = [path for path in Path().rglob("*") if path.is_file()]
        assert len(files) > 20
        assert [str(p) for p in files if MARK.encode() in str(p).encode() + p.read_bytes()] == []


def filled(schema, root, within=()):
    """A value with each optional part, so that a field that is added later is covered too."""
    if ref := schema.get("$ref"):
        return filled(root["$defs"][ref.rpartition("/")[2]], root, (*within, ref))
    if "anyOf" in schema:
        return filled(schema["anyOf"][0], root, within)
    if "enum" in schema or schema.get("type") in ("integer", "number", "boolean"):
        return schema.get("enum", [0])[0]
    if "properties" in schema:
        return {name: filled(part, root, within) for name, part in schema["properties"].items()}
    if schema.get("type") == "object":
        inner = schema.get("additionalProperties")
        return {"some": filled(inner if isinstance(inner, dict) else {}, root, within)}
    if schema.get("type") != "array":
        return "TEXT"
    if schema["items"].get("$ref") == "#/$defs/Edit":  # each one changes only one thing
        fields = list(filled(schema["items"], root, within).items())
        return [dict(fields[n : n + 2]) for n in range(0, len(fields), 2)]
    is_nested_twice = within.count(schema["items"].get("$ref")) > 1  # a trace holds earlier ones
    return [] if is_nested_twice else [filled(schema["items"], root, within)]


FULL_TRACE = json.dumps(filled(Trace.model_json_schema(), Trace.model_json_schema()))


@settings(max_examples=15)
@given(SECRETS, WAYS)
@pytest.mark.lengthy
def test_each_text_of_a_trace_is_masked_even_if_no_other_holds_the_secret(secret, way):
    text, set_in = way
    parts = FULL_TRACE.split('"TEXT"')
    case = Case(input="q", context={"api_key": secret} if set_in else None)
    assert len(parts) > 15
    for place in range(1, len(parts)):
        pieces = ['"TEXT"'.join(parts[:place]), '"TEXT"'.join(parts[place:])]
        trace = Trace.model_validate_json(json.dumps(text.format(secret)).join(pieces))
        result = Result(case_id="c", case=case, trace=trace, scores={}, verdict="pass")
        assert MARK in result.model_dump_json()
        assert MARK not in Secrets().redact_result(result).model_dump_json()


WORDS = st.sampled_from(
    "password token secret key api_key cookie is : = , \" ' created_at required the Bearer "
    "ETH 12 getUserName Straße 密码".split()
)


@given(st.lists(WORDS).map(" ".join), st.sampled_from(["token", "password", "note"]))
def test_words_are_never_altered(text, name):
    assert redacted({name: f"a {text} b"}) == {name: f"a {text} b"}
