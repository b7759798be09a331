"""Files of cases as other tools write them."""

import csv
import json
from pathlib import Path

import pytest
import yaml

from agent_evals import Case, Dataset, UsageError, capture, evaluate

from helpers import ROOT, cli, write_lines

SAVED = ROOT / "tests/support/foreign"
ASKED, ANSWER = "Which river runs through Ghent?", "The Leie."
PASSAGES = ["The Leie flows through Ghent.", "It joins the Scheldt, in the town."]
FIND = {"name": "find_river", "args": {"town": "Ghent"}}
USE = {"tool_name": "find_river", "tool_input": {"town": "Ghent"}}
USER = {"role": "user", "content": ASKED}


def written(name, data):
    Path(name).write_text(data if isinstance(data, str) else json.dumps(data))
    return name


def table(*rows):
    with Path("cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "cases.csv"


def only(source, **keys):
    path = write_lines("cases.jsonl", [source]) if isinstance(source, dict) else source
    (case,) = Dataset.load(path, **keys)
    return case


def expects(case):
    return case.expected.model_dump(exclude_defaults=True)


def verdict(cases, answer, calls=()):
    run = evaluate(lambda given: {"output": answer, "tool_calls": list(calls)}, cases)
    return run.results[0].verdict


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
@pytest.mark.parametrize("path", sorted(SAVED.glob("[a-z]*")), ids=lambda path: path.name)
def test_what_was_read_can_be_saved(path, ending):
    dataset = Dataset.load(path)
    dataset.save(f"ours.{ending}")
    assert Dataset.load(f"ours.{ending}").cases == dataset.cases


# LangSmith


def test_a_langsmith_example():
    case = only(SAVED / "langsmith.jsonl")
    assert (case.input, expects(case), case.output) == (ASKED, {"output": ANSWER}, None)
    assert (case.id[-4:], case.split, case.last_updated[:10]) == ("0001", "test", "2026-03-02")


@pytest.mark.parametrize(
    "rows",
    [
        [["input_question", "output_answer"], [ASKED, ANSWER]],
        [["Input Question", "OUTPUT_ANSWER"], [ASKED, ANSWER]],
        [["inputs.question", "outputs.answer"], [ASKED, ANSWER]],
        [["inputs", "outputs"], [json.dumps({"query": ASKED}), str({"river": ANSWER})]],
        [["input_messages", "output_output"], [json.dumps([USER]), ANSWER]],
    ],
)
def test_a_langsmith_table(rows):
    assert only(table(*rows)) == Case(input=ASKED, expected={"output": ANSWER})


def test_langsmith_chats_and_expectations_by_name():
    reply = [
        {"type": "ai", "content": "", "tool_calls": [{**FIND, "id": "c1"}]},
        {"type": "tool", "content": "Leie", "tool_call_id": "c1"},
        {"type": "ai", "content": ANSWER},
    ]
    inputs = {"messages": [{"role": "system", "content": "Be brief"}, USER]}
    case = only({"inputs": inputs, "outputs": {"messages": [USER, *reply], "nodes": ["a"]}})
    assert case.input == inputs
    assert expects(case) == {"output": ANSWER, "tool_calls": [FIND], "nodes": ["a"]}


def test_the_outputs_of_a_run_are_no_reference():
    run = {"inputs": {"question": ASKED}, "outputs": {"answer": "The Maas."}, "input_tokens": 7}
    case = only(run | {"reference_outputs": {"answer": ANSWER}})
    assert (case.input, case.output, expects(case)) == (ASKED, "The Maas.", {"output": ANSWER})
    case = only(run | {"run_type": "chain", "error": "timed out"})
    assert (expects(case), case.run_error) == ({}, "timed out")


# Naming the keys

TICKET = {"inputs": {"ticket": ASKED, "tier": "gold"}, "outputs": {"team": "maps", "why": "Rivers"}}
KEYS = {"inputs.ticket": "input", "outputs.team": "expected.output", "outputs.why": "metadata"}


def test_named_keys_lose_nothing():
    case = only(TICKET, keys=KEYS)
    assert (case.input, expects(case)) == (ASKED, {"output": "maps"})
    assert case.metadata == {"inputs": TICKET["inputs"], "outputs.why": "Rivers"}


def test_naming_the_input_does_not_turn_the_reference_into_metadata():
    path = table(["input_ticket", "output_team"], [ASKED, "maps"])
    case = only(path, keys={"input_ticket": "input"})
    assert (case.input, expects(case)) == (ASKED, {"output": "maps"})


def test_named_columns_are_read_as_their_fields():
    path = table(["Prüfung"], ["Frage", "Verboten"], [ASKED, "book, pay"])
    case = only(path, keys={"Frage": "input", "Verboten": "forbidden_tools"})
    assert case == Case(input=ASKED, expected={"forbidden_tools": ["book", "pay"]})
    with pytest.raises(UsageError, match=r"'Frage', 'Verboten'.*--key"):
        only(path)


def test_a_name_of_ours_can_be_given_another_meaning():
    case = only({"question": ASKED, "answer": ANSWER}, keys={"answer": "expected_output"})
    assert case == Case(input=ASKED, expected={"output": ANSWER})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "'outputs.team' is part of a LangSmith example's reference"),
        ({"outputs.team": "expected.output"}, "'outputs.why' is part of"),
        (KEYS | {"outputs.banned": "must_not_include"}, "no case has the key 'outputs.banned'"),
        ({"input": "inputs.ticket"}, "the file's key comes first"),
        (KEYS | {"outputs.why": "reference"}, "outputs.why gives expected.output, and so does"),
    ],
)
def test_keys_are_used_or_refused(keys, message):
    with pytest.raises(UsageError, match=message):
        only(TICKET, keys=keys)


def test_keys_on_the_command_line():
    options = [f"--key={key}={field}" for key, field in KEYS.items()]
    write_lines("export.jsonl", [TICKET])
    assert cli("dataset", "check", "export.jsonl", *options).returncode == 0
    assert cli("dataset", "convert", "export.jsonl", "ours.yaml", *options).returncode == 0
    assert (verdict("ours.yaml", "maps"), verdict("ours.yaml", "sales")) == ("pass", "fail")


# Google ADK


@pytest.mark.parametrize("name", ["adk", "adk-camel"])
def test_an_adk_eval_set(name):
    single, chat = Dataset.load(SAVED / f"{name}.evalset.json")
    wanted = {"output": ANSWER, "tool_calls": [FIND]}
    assert (single.id, single.input, expects(single)) == ("ghent", ASKED, wanted)
    assert [(turn.input, expects(turn)) for turn in chat.turns] == [
        ("Hello", {"output": "Hi", "tool_calls": []}),
        (ASKED, wanted),
    ]
    assert expects(chat) == {"behavior": "Stays polite"}


@pytest.mark.parametrize(
    ("uses", "calls", "result"),
    [([USE], [FIND], "pass"), ([USE], [], "fail"), ([], [FIND], "fail"), ([], [], "pass")],
)
def test_adks_expected_tool_use_is_checked(uses, calls, result):
    rows = [{"query": ASKED, "expected_tool_use": uses, "reference": ANSWER}]
    assert verdict(written("rivers.test.json", rows), ANSWER, calls) == result


def test_old_adk_rows_are_one_conversation():
    rows = [
        {"query": "Hello", "expected_tool_use": [], "expected_intermediate_agent_responses": []},
        {"query": ASKED, "expected_tool_use": [USE], "reference": ANSWER},
    ]
    case = only(written("rivers.test.json", rows))
    assert [expects(turn) for turn in case.turns] == [
        {"tool_calls": []},
        {"output": ANSWER, "tool_calls": [FIND]},
    ]
    assert only({"name": "rivers", "data": rows}) == case
    assert len(Dataset.load(written("plain.test.json", [{"query": "a"}, {"query": "b"}]))) == 2


def adk_case(part=None, **more):
    turn = {"user_content": {"parts": [{"text": ASKED, **(part or {})}]}}
    return {"eval_id": "ghent", "conversation": [turn], **more}


def test_a_refused_part_can_be_given_a_place():
    row = adk_case(session_input={"state": {"tier": "gold"}})
    assert only(row, keys={"session_input.state": "context"}).context == {"tier": "gold"}


# promptfoo


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ("The Leie.", "The Leie.", "It is the Leie."),
        ("Note: a river", "Note: a river", "a river"),
        ('{"river": "Leie"}', '{"river":"Leie"}', '{"river":"Maas"}'),
        ("equals: Leie", "Leie", "leie"),
        ("not-equals: Maas", "Leie", "Maas"),
        ("contains: Leie", "It is the Leie.", "It is the leie."),
        ('contains: say "é" \\', 'I say "é" \\ now', "I say é"),
        ("icontains: LÉ(I.E", "the lé(i.e", "the lé(ixe"),
        ("not-contains: Maas", "maas", "The Maas"),
        ("not-contains: Maas", "Leie", ""),
        ("not-contains: Rückgabe", json.dumps("rückgabe"), json.dumps({"reply": "Rückgabe"})),
        ("not-contains: Rückgabe", "Leie", json.dumps({"a": json.dumps(["Rückgabe"])})),
        ("not-contains: Rückgabe", "Leie", ""),
        ("not-contains-any: a/b,c", '"a"', r'"a\/b"'),
        ("not-regex: R.ckgabe", "Leie", r'"R\u00FCckgabe"'),
        ("not-icontains: MAAS, or so", "Maas", "The maas, or so"),
        ('contains-all: Leie, "1,000"', "Leie: 1,000", "Leie: 1 000"),
        ("icontains-any: leie,lys", "The LYS", "The Maas"),
        ("not-contains-all: a,b", "a", "a b"),
        ("starts-with: The", "The Leie", "It is The Leie"),
        (r"regex: L\w+e", "It is the Leie.", "It is the Maas."),
        ("is-json", "[1]", "one"),
        ("is-json: {required: [river]}", '{"river": 1}', "{}"),
        ("contains: {{question}}", f"You ask: {ASKED}", "{{question}}"),
    ],
)
@pytest.mark.lengthy
def test_a_promptfoo_assertion_keeps_its_meaning(check, right, wrong):
    path = table(["question", "__expected"], [ASKED, check])
    assert (verdict(path, right), verdict(path, wrong)) == ("pass", "fail")


def test_promptfoos_other_columns():
    case = only(
        table(
            ["town", "tone", "__expected1", "__expected2", "__description", "__metadata:of[]"],
            ["Ghent", "", "llm-rubric: names one river", "grade: is short", "A river", r"a\,b,c"],
        )
    )
    assert (case.input, case.notes) == ({"town": "Ghent"}, "A river")
    assert case.metadata == {"of": ["a,b", "c"]}
    assert expects(case) == {"behavior": "All of these hold:\n- names one river\n- is short"}


def test_a_promptfoo_configuration():
    own = [
        {"type": "assert-set", "assert": [{"type": "contains", "value": "{{ town }}"}]},
        {"type": "trajectory:tool-used", "value": "find_river"},
    ]
    whole = {
        "prompts": ["The river of {{town}}?"],
        "defaultTest": {"assert": [{"type": "not-icontains", "value": "sorry"}]},
        "tests": [{"vars": {"town": "Ghent"}, "assert": own}],
    }
    path = written("promptfooconfig.yaml", yaml.dump(whole))
    assert only(path).input == only(path, keys={"vars.town": "input"}).input == "Ghent"
    assert verdict(path, "Ghent has the Leie", [FIND]) == "pass"
    assert verdict(path, "Ghent has the Leie") == verdict(path, "Sorry, Ghent", [FIND]) == "fail"


@pytest.mark.parametrize(
    ("more", "message"),
    [({"tests": "file://a.csv"}, "file://a.csv"), ({"scenarios": [{}], "tests": []}, "scenarios")],
)
def test_tests_that_stand_elsewhere_are_refused(more, message):
    with pytest.raises(UsageError, match=message):
        Dataset.load(written("a.json", {"prompts": ["a"], **more}))


def asserting(**check):
    return {"vars": {"q": ASKED}, "assert": [{"type": "contains", "value": "a", **check}]}


# OpenAI evals


@pytest.mark.parametrize(
    "row",
    [
        {"item": {"input": ASKED, "ground_truth": ANSWER}},
        {"item": {"question": ASKED, "answer": ANSWER}},
        {"input": [USER], "ideal": ANSWER},
        {"input": ASKED, "ideal": [ANSWER]},
    ],
)
def test_an_openai_row(row):
    assert only(row) == Case(input=ASKED, expected={"output": ANSWER})


def test_an_openai_sample_is_a_recording():
    row = {"item": {"ticket": ASKED, "correct_label": "maps"}, "sample": {"output_text": "sales"}}
    case = only(row, keys={"item.ticket": "input", "item.correct_label": "expected.output"})
    assert case == Case(input=ASKED, expected={"output": "maps"}, output="sales")


def test_several_ideal_answers_and_a_system_message():
    chat = [{"role": "system", "content": "One word"}, USER]
    case = only({"input": chat, "ideal": ["Leie", "Lys"]})
    assert case.input == {"messages": chat}
    assert [verdict([case], answer) for answer in ("Lys", "Maas")] == ["pass", "fail"]


# deepeval and ragas


@pytest.mark.parametrize("ending", ["json", "jsonl", "csv"])
def test_deepevals_saved_files(ending):
    full, bare = Dataset.load(SAVED / f"deepeval.{ending}")
    assert expects(full) == {
        "output": ANSWER,
        "behavior": "All of these hold:\n- Names one river\n"
        "- This does not happen: Offers a boat trip",
        "tool_calls": [FIND],
        "contexts": PASSAGES,
    }
    assert (full.contexts, full.metadata) == (PASSAGES, {"retrieval_sources": ["ghent.md", None]})
    assert bare == Case(input="Hello")
    chat = only(SAVED / f"deepeval-chat.{ending}")
    assert (chat.contexts, chat.expected.contexts) == (PASSAGES[:1], PASSAGES)
    assert capture(None, chat).tool_calls[0].args == FIND["args"]


def test_deepevals_source_does_not_stop_a_passage_from_matching():
    marked = f"deepeval_source=ghent.md,deepeval_context={PASSAGES[0]}"
    row = {"input": ASKED, "actual_output": ANSWER, "retrieval_context": [marked]}
    (result,) = evaluate(
        None, [row | {"context": [f"{PASSAGES[0]} It is short."]}], ["context_precision"]
    ).results
    assert result.scores["context_precision"].value == 1


def test_deepevals_mcp_calls_meet_a_prohibition():
    reply = {"role": "assistant", "content": ANSWER, "mcp_tools_called": [FIND]}
    row = {"scenario": "s", "expected_outcome": None, "turns": [USER, reply]}
    assert evaluate(None, [row | {"forbidden_tools": "find_river"}]).results[0].verdict == "fail"


def test_a_bar_in_any_other_file_is_text():
    assert only({"input": ASKED, "retrieval_context": "a | b"}).contexts == ["a | b"]


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_ragas_hop_marks_go_and_the_id_stays(ending):
    case = only(SAVED / f"ragas.{ending}")
    marked = [f"<{n}-hop>\n\n{text}" for n, text in enumerate(PASSAGES, 1)]
    assert expects(case) == {"output": ANSWER, "contexts": PASSAGES}
    assert case.id == Case(input=ASKED, expected={"output": ANSWER, "contexts": marked}).id


OLD_RAGAS = {
    "question": ASKED,
    "contexts": PASSAGES,
    "ground_truth": ANSWER,
    "evolution_type": "simple",
    "metadata": [{"source": "ghent.md"}],
    "episode_done": True,
}


def test_old_ragas_test_sets():
    oldest = {"question": ASKED, "ground_truth_context": PASSAGES, "ground_truth": [ANSWER]}
    for row in (oldest | {"episode_done": True}, OLD_RAGAS):
        for case in (only(row), only(table(row, row.values()))):
            assert (expects(case), case.contexts) == (
                {"output": ANSWER, "contexts": PASSAGES},
                None,
            )
    assert only(OLD_RAGAS).metadata["documents"] == [{"source": "ghent.md"}]
    assert only(OLD_RAGAS | {"answer": "Leie"}).contexts == PASSAGES


@pytest.mark.parametrize(
    "mark", [float("nan"), "nan", "The answer to given question is not present in context"]
)
def test_an_answer_that_ragas_could_not_give_is_no_reference(mark):
    assert only(OLD_RAGAS | {"ground_truth": mark}).expected.output is None


# All of them


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"inputs": {"question": "q"}, "attachments": {"a": "b"}}, "attachments"),
        ({"inputs": {"question": "q"}, "outputs": {"trajectory": ["a"]}}, "outputs.trajectory"),
        ({"inputs": {"question": "q"}, "outputs": {"should_call": ["a"]}}, "outputs.should_call"),
        ({"inputs": {"question": "q", "must_include": "a"}}, "inputs.must_include"),
        (adk_case(session_input={"state": {"a": 1}}), "session_input.state"),
        (adk_case(finalSessionState={"a": 1}), "finalSessionState"),
        (adk_case(conversation_scenario={"starting_prompt": "a"}), "conversation_scenario"),
        (adk_case({"inline_data": {"data": "AA"}}), "conversation.user_content.parts.inline_data"),
        ({"name": "a", "data": [{"query": "q", "rules": ["true"]}]}, "data.rules"),
        (asserting(transform="output.trim()"), "assert.transform"),
        (asserting(weight=0), "assert.weight"),
        (asserting() | {"threshold": 0.5}, "threshold"),
        (asserting() | {"options": {"prefix": "a"}}, "options.prefix"),
        ({"q": "q", "__expected": "a", "__suffix": "b"}, "__suffix"),
        ({"item": {"input": "q", "correct_label": "a"}}, "item.correct_label"),
        ({"input": "q", "expectations": {"must": ["a"], "model": "m"}}, "expectations.model"),
    ],
)
def test_what_has_no_equivalent_is_refused_with_a_key_that_sets_it_aside(row, named):
    with pytest.raises(UsageError, match=f"--key {named}="):
        only(row)
    assert named in only(row, keys={named: "metadata"}).metadata


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (asserting(type="javascript"), "assertion 'javascript'"),
        (asserting(type="not-llm-rubric"), "assertion 'not-llm-rubric'"),
        (asserting(type="regex", value="a(?!b)"), "look-around"),
        (asserting(value="{{ q | upper }}"), "template"),
        (asserting(value="file://a.txt"), "file://a.txt"),
        (asserting(value=""), "has no value"),
        (asserting(type="not-trajectory:tool-used", value="pay*"), "a pattern"),
        ({"vars": {"q": ["a", "b"]}}, "a test of each item of 'vars.q'"),
        ({"vars": {"q": "file://a.txt"}}, "file://a.txt"),
        ({"q": "q", "__expected": "similar(0.8): a"}, "assertion 'similar'"),
        ({"q": "q", "__expected": "fn: true"}, "assertion 'javascript'"),
        ({"q": "q", "__expected": "file://check.py"}, "file://check.py"),
        ({"item": {"ticket": "q"}}, "has only ticket"),
        ({"scenario": "s", "expected_outcome": "o", "turns": None}, "`scenario` has no `turns`"),
    ],
)
def test_other_refusals_name_their_cause(row, message):
    with pytest.raises(UsageError, match=message):
        only(row)


@pytest.mark.parametrize("name", ["deepeval", "ragas", "langsmith", "promptfoo"])
def test_a_table_that_was_retyped_or_pasted(name):
    own = {
        "langsmith": "input_question,output_answer\nWhich river?,Leie\n",
        "promptfoo": "question,__expected1\nWhich river?,contains: Leie\n",
    }
    text = own.get(name) or (SAVED / f"{name}.csv").read_text()
    clean = [(case.id, case.expected) for case in Dataset.load(written("a.csv", text))]
    header, *rows = csv.reader(text.splitlines(keepends=True))
    with Path("b.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([map(str.upper, header), *rows])
    for path in ("b.csv", written("c.csv", f"```csv\n{text}```\n")):
        assert [(case.id, case.expected) for case in Dataset.load(path)] == clean


def test_a_title_or_a_case_is_not_taken_for_another_tools_header():
    row = ["Input is empty", "Output an error", "Forms"]
    case = only(
        table(["Input data"], ["question", "expected", "Area"], row), keys={"*": "metadata"}
    )
    assert (case.input, case.expected.output) == tuple(row[:2])


def spoilt(data):
    """Each copy of `data` in which one value has another type."""
    yield from (None, 7, "text", ["text"], {"key": "text"})
    if isinstance(data, dict):
        yield from (data | {key: new} for key, item in data.items() for new in spoilt(item))
    elif isinstance(data, list):
        yield from (
            [*data[:n], new, *data[n + 1 :]] for n, x in enumerate(data) for new in spoilt(x)
        )


@pytest.mark.parametrize(
    "data",
    [
        *(json.loads(path.read_text()) for path in sorted(SAVED.glob("[ad]*.json"))),
        [OLD_RAGAS, {"query": ASKED, "expected_tool_use": [USE]}],
        {"name": "a", "data": [{"query": ASKED, "expected_tool_use": [USE]}]},
        {"prompts": [], "defaultTest": asserting(), "tests": [asserting(type="is-json", value={})]},
        {"inputs": {"messages": [USER]}, "outputs": {"messages": [USER | {"role": "assistant"}]}},
        {"item": {"input": [USER], "ideal": ["a", "b"]}, "sample": {"output_text": "a"}},
    ],
)
@pytest.mark.lengthy
def test_a_damaged_file_loads_or_gets_a_plain_error(data):
    refusals = []
    for damaged in spoilt(data):
        try:
            Dataset.load(written("a.test.json", json.dumps(damaged)))
        except UsageError as error:
            refusals.append(str(error))
    assert refusals
    assert all(text.startswith("a.test.json") for text in refusals)


def test_a_run_type_alone_excuses_no_unknown_key():
    row = {"input": ASKED, "must_include": "is", "run_type": "smoke", "gold": ANSWER}
    with pytest.raises(UsageError, match="gold"):
        evaluate(str, write_lines("cases.jsonl", [row]))
