"""`criteria` with a scale of the user's own, and with judged examples."""

import pytest

from agent_evals import UsageError, evaluate, load_run, rescore
from agent_evals.metrics import Criteria

from judging import GREETING, approving, judge_at, material_of, schema_of, scored

LEVELS = {5: "Warm", 1: "Rude", 3: "Correct but cold"}
RUDE = {"input": "Hi", "output": "What now?", "verdict": 1, "reason": "It snaps."}


@pytest.mark.parametrize(("level", "value"), [("1", 0), ("3", 0.5), ("5", 1)])
def test_the_lowest_level_earns_nothing_and_the_highest_all(server, level, value):
    server.respond = approving(criteria={"1": {"verdict": level}})
    found = scored(Criteria(criteria="Tone", levels=LEVELS), GREETING, judge_at(server))
    assert (found.value, found.passed) == (value, value == 1)
    assert value == 1 or f"at level {level} of 5: because" in found.reason
    verdict = schema_of(server.requests[0])["$defs"]["v0"]["properties"]["verdict"]
    assert verdict["enum"] == [*"531", "cannot_tell"]  # the recording does not list its calls


def test_examples_reach_only_their_own_metric_and_survive_storing(server):
    server.respond, judge = approving(), judge_at(server, cache=False)
    tone = {"criteria": {"criteria": "Tone", "levels": LEVELS, "examples": [RUDE]}}
    run = evaluate(None, [GREETING], [tone, "quality"], judge=judge)
    (guided,) = (request for request in server.requests if "examples" in material_of(request))
    assert material_of(guided)["examples"] == [RUDE | {"verdict": "1"}]
    assert list(schema_of(guided)["properties"]) == ["criteria"]
    assert rescore(load_run(run.path), judge=judge).header.metrics == run.header.metrics


def test_another_example_makes_another_metric(server):
    made = [Criteria(criteria="Tone", levels=LEVELS, examples=each) for each in ([], [RUDE])]
    assert len({metric.bind(judge_at(server)).fingerprint() for metric in made}) == 2


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"levels": {1: "Rude"}}, "at least two"),
        ({"levels": ["Rude", "Warm"]}, "should be a mapping"),
        ({"examples": [RUDE]}, "unknown verdict '1'"),
        ({"levels": LEVELS, "examples": [RUDE] * 11}, "at most 10"),
        ({"levels": LEVELS, "examples": [RUDE], "criteria": ["Tone", "Brevity"]}, "name each"),
        ({"levels": LEVELS, "examples": [RUDE | {"criterion": "Tones"}]}, "did you mean 'Tone'"),
        ({"levels": LEVELS, "examples": [RUDE], "criteria": []}, "need the `criteria`"),
    ],
)
def test_what_could_not_be_used_is_refused(server, parameters, words):
    with pytest.raises(UsageError, match=words):
        scored({"criteria": {"criteria": "Tone"} | parameters}, GREETING, judge_at(server))
