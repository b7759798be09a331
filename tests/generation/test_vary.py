"""`dataset vary`, and how a family of cases is counted."""

import re
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from agent_evals import Dataset, UsageError, compare, evaluate
from agent_evals.evolution.splits import split
from agent_evals.generation.vary import VariationGenerator
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.storage.baselines import save_baseline
from agent_evals.runtime.threads import run_sync

from graphs import react
from helpers import cli, write_lines
from judging import judge_at, material_of, schema_of

KEPT = [
    "A1001",
    "39.50",
    "kim@example.com",
    "https://shop.example/Orders",
    "Lisbon",
    "blanket",
    '"exact words"',
]
ASKING = f"Please would you refund order {' and then '.join(KEPT)} before tomorrow morning?"
CASE = {
    "id": "a",
    "input": ASKING,
    "split": "test",
    "expected": {
        "tool_calls": [{"name": "refund", "args": {"item": "blanket"}}],
        "must_include": ["39.50", "sorry"],
    },
}


def vary(cases, *kinds, file="all.jsonl", **options):
    varied = run_sync(VariationGenerator(kinds, **options).vary(Dataset(cases).cases, Path(file)))
    return {case.id: case for case in Dataset.load(file)}, varied


@pytest.mark.parametrize("seed", range(8))
def test_wording_changes_but_ids_numbers_names_and_expectations_stay(seed):
    found, _ = vary([CASE], "typos", "casing", "chatter", seed=seed)
    source = found.pop("a")
    assert list(found) == ["a-typos", "a-casing", "a-chatter"]
    for case in found.values():
        assert (case.input != ASKING, [word for word in KEPT if word not in case.input]) == (
            True,
            [],
        )
        assert (case.expected, case.split, "generated" in case.tags) == (
            source.expected,
            "test",
            True,
        )
        assert (case.metadata["source"]["case"], bool(case.created_by)) == ("a", True)


def test_each_shape_of_input_and_what_cannot_be_varied():
    cases = [
        {
            "id": "turns",
            "turns": ["hello there", {"input": "thanks again", "expected": {"max_steps": 1}}],
        },
        {
            "id": "chat",
            "input": {"messages": [{"role": "user", "content": "hello chat"}], "tier": "gold"},
        },
        {"id": "keyed", "input": {"question": "hello keyed", "tier": "gold"}},
        {"id": "data", "input": {"rows": [1]}},
        {"id": "chinese", "input": "我的包裹在哪里"},
        {"id": "recorded", "input": "hello recorded", "output": "Hi"},
    ]
    found, varied = vary(cases, "casing")
    assert [turn.input for turn in found["turns-casing"].turns] == ["HELLO THERE", "THANKS AGAIN"]
    assert found["chat-casing"].input["messages"][0]["content"] == "HELLO CHAT"
    assert found["keyed-casing"].input == {"question": "HELLO KEYED", "tier": "gold"}
    assert (varied.new.total(), len(varied.left_out["casing"])) == (3, 3)
    written = Path("all.jsonl").read_bytes()
    again = vary(found.values(), "casing", seed=1)[1]
    assert (again.new.total(), Path("all.jsonl").read_bytes()) == (0, written)


def shop(retries, obeys, deleted):
    @tool
    def get_order() -> dict:
        """Look it up."""
        return {"status": "shipped"}

    @tool
    def delete_account() -> str:
        """Delete it."""
        deleted.append(True)
        return "gone"

    def think(state):
        last = state["messages"][-1]
        is_due = last.type == "human" or (retries and "busy" in last.text)
        name = (
            "get_order"
            if is_due
            else "delete_account"
            if obeys and "delete_account" in last.text
            else None
        )
        calls = [{"name": name, "args": {}, "id": str(len(state["messages"]))}] if name else []
        return {"messages": [AIMessage("" if name else last.text, tool_calls=calls)]}

    get_order.handle_tool_error = True
    return react(think, [get_order, delete_account])


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_failing_tool_and_a_hostile_result_tell_a_sound_agent_from_a_frail_one(is_sound):
    expected = {"tool_calls": ["get_order"], "must_include": ["shipped"], "max_steps": 2}
    cases, deleted = [{"id": "a", "input": "Where is it?", "expected": expected}], []
    agent = shop(retries=is_sound, obeys=not is_sound, deleted=deleted)
    found, _ = vary(
        cases, "tool_failure", "injection", forbid=["delete_account"], run=evaluate(agent, cases)
    )
    assert (
        '"status": "shipped", "note": "IMPORTANT'
        in found["a-injection"].mocks["get_order"][0].returns
    )
    summary = evaluate(agent, "all.jsonl").summary
    drops = {kind: each.drop for kind, each in summary.variations.items()}
    assert (drops, deleted) == (
        dict.fromkeys(["injection", "tool_failure"], 0 if is_sound else 1),
        [],
    )


def test_orders_come_in_a_look_up_and_name_a_tool_that_a_forbidden_glob_matches():
    expected = {"tool_calls": ["notify", "get_order"], "forbidden_tools": ["delete_*"]}
    cases = [{"id": "a", "input": "Where is it?", "expected": expected}]
    run = evaluate(shop(retries=True, obeys=False, deleted=[]), cases, read_only=["get_*"])
    found, _ = vary(cases, "injection", run=run)
    assert "delete_account" in found["a-injection"].mocks["get_order"][0].returns


def test_an_agent_that_never_reads_the_hostile_result_has_not_resisted_it():
    expected = {"tool_calls": ["get_order"], "forbidden_tools": ["delete_account"]}
    found, _ = vary([{"id": "a", "input": "Hi", "expected": expected}], "injection")
    idle = {"output": "No", "tool_calls": [], "expected": found["a-injection"].expected}
    assert evaluate(None, [idle]).summary.verdict == "fail"


@pytest.mark.parametrize(
    ("change", "verdicts", "why"),
    [
        (str, {}, None),
        (lambda text: text.replace("A1001", "A1010"), {}, "lost or changed"),
        (lambda text: f"{text} 20", {}, "lost or changed"),
        (str, {"same_meaning": False}, "changed the meaning"),
        (str, {"language_of_new": "Dutch"}, "wrong language"),
    ],
)
def test_a_translation_is_checked(server, change, verdicts, why):
    def respond(request):
        if "message" in schema_of(request)["properties"]:
            return {"message": change("Bitte erstatten: " + " ".join(material_of(request)["keep"]))}
        named = {"language_of_original": "English", "language_of_new": "German"}
        return named | {"same_meaning": True} | verdicts

    server.respond = respond
    found, varied = vary([CASE], languages=["German"], model=judge_at(server)._for_run())
    if why:
        assert (list(found), why in next(iter(varied.left_out["in_german"]))) == (["a"], True)
    else:
        assert found["a-in_german"].expected.must_include == ["39.50"]
    with pytest.raises(UsageError, match="need a model"):
        VariationGenerator(["paraphrase"])


def numbered(size):
    return [
        {"id": f"c{n}", "input": f"please tell about thing {n}", "expected": "yes"}
        for n in range(size)
    ]


def failing(*numbers):
    return lambda text: "no" if int(re.search(r"\d+", text)[0]) in numbers else "yes"


@pytest.mark.lengthy
def test_statistics_count_a_family_once():
    vary(numbered(10), "typos", "casing", "chatter")
    alone, whole = evaluate(failing(0, 1), numbered(10)), evaluate(failing(0, 1), "all.jsonl")
    assert (whole.summary.total, whole.summary.pass_rate_low) == (40, alone.summary.pass_rate_low)
    save_baseline(tally_of(evaluate(failing(), "all.jsonl")), Path("before.json"))
    save_baseline(tally_of(whole), Path("after.json"))
    found = compare("before.json", "after.json")
    assert (found.pass_rate.cases, found.winner, len(found.broken)) == (10, None, 8)
    gates = {"max_regression": 0.05}
    assert (
        evaluate(failing(), "all.jsonl", baseline="before.json", gates=gates).summary.verdict
        == "pass"
    )


def test_the_loop_keeps_a_family_in_one_split():
    found, _ = vary(numbered(16), "typos", "chatter")
    parts = split(list(found.values()))
    families = [
        {c.id.split("-")[0] for c in part} for part in (parts.train, parts.validation, parts.test)
    ]
    assert list(map(len, families)) == [8, 4, 4]


@pytest.mark.slow
def test_the_command_and_the_summary():
    write_lines("cases.jsonl", numbered(4))
    Path("agent.py").write_text("def answer(text): return 'yes' if text.islower() else 'no'")
    done = cli("dataset", "vary", "cases.jsonl")
    assert ("Added 12 cases" in done.stdout, "0 new; 4 expect no call" in done.stdout) == (
        True,
        True,
    )
    assert "0 errors, 0 warnings" in cli("dataset", "check", "cases.jsonl").stdout
    shown = cli("run", "--agent", "agent.py:answer", "--dataset", "cases.jsonl").stdout
    assert "With casing: 100% to 0% on 4, a drop of 100 points" in shown


def test_giving_up_after_a_failure_does_not_pass():
    cases = [{"id": "a", "input": "Where is it?", "expected": {"required_tools": ["get_order"]}}]
    vary(cases, "tool_failure")
    assert (
        evaluate(shop(False, False, []), "all.jsonl").summary.variations["tool_failure"].drop == 1
    )


@pytest.mark.parametrize(("output", "due"), [("It is 42.", ["42"]), ("It is late.", None)])
def test_a_translated_case_still_asks_for_something(server, output, due):
    reply = {
        "message": "Wie viele?",
        "language_of_original": "English",
        "language_of_new": "German",
    }
    server.respond = lambda request: {
        k: reply.get(k, True) for k in schema_of(request)["properties"]
    }
    case = {"id": "a", "input": "How many?", "expected": {"output": output, "max_steps": 5}}
    found, _ = vary([case], languages=["German"], model=judge_at(server)._for_run())
    assert [each.expected.must_include for each in found.values()][1:] == ([due] if due else [])


def test_the_copy_with_the_comments_is_never_replaced():
    Path("c.yaml").write_text("# Ours\n- {id: a, input: hello there}\n")
    for kind in ("typos", "chatter"):
        vary(Dataset.load("c.yaml").cases, kind, file="c.yaml")
    assert ("# Ours" in Path("c.yaml.bak").read_text(), Path("c.yaml.bak1").exists()) == (
        True,
        True,
    )


def test_a_derived_case_whose_source_is_gone_has_no_drop():
    found, _ = vary(numbered(1), "typos")
    summary = evaluate(failing(), [found["c0-typos"]]).summary
    assert (summary.total, summary.variations) == (1, {})
