"""A lesson shows nobody's personal data to the next user."""

import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from agent_evals import Case, evaluate, evolve
from agent_evals.eval_dd import DoerAgent, ObserverAgent
from agent_evals.evolution.examples import worked_example
from agent_evals.evolution.screening import Anonymizer
from agent_evals.lessons import current_lessons
from agent_evals.lessons.lesson import Lesson, source_ids
from agent_evals.monitor import Monitor

from helpers import cli
from judging import judge_at
from model_server import tool_request
from teaching import model_at


def example_of(asked, **expected):
    case = Case(input=asked, expected=expected or {"must_include": "ok"})
    return Anonymizer([case], []).apply(worked_example(case))


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        ("I am Ada Moss of 4 Elm Road, Leeds.", "I am [name] of [address]."),
        ("my name is tom okafor, account 00418822", "my name is [name], account [number]"),
        ("is it for priya raman or for mike?", "is it for [name] or for [value]?"),
        ("IT IS FOR RUTH ACHTERBERG AT 55 CANAL ROW", "IT IS FOR [name] AT [address]"),
        ("It goes to 7 yew lane.", "It goes to [address]."),
        ("deliver to 14 acacia gardens reading", "deliver to [address]"),
        ("hello, penny baker here", "hello, [name] here"),
        ("Hi, this is grant bell.", "Hi, this is [name]."),
        ("It is for fern, I think.", "It is for [value], I think."),
        ("I am at 27 abbey fields, sale, and it is cold.", "I am at [address], and it is cold."),
        ("It goes to 77 west 3rd street, please.", "It goes to [address], please."),
        ("to 23 high street, not 32 high street", "to [address], not [address_2]"),
        ("It is at 102 boulevard Voltaire.", "It is at [address]."),
        ("le sac est au 5 allée des sources", "le sac est au [address]"),
        ("it is in unit 12", "it is in [address]"),
        ("It goes to Jalan Sudirman 45, Bandung.", "It goes to [address]."),
        ("To Ada Moss or Bo Li, but Ada first.", "To [name] or [name_2], but [name] first."),
        ("Use a@x.example and not b@x.example.", "Use [email] and not [email_2]."),
        ("I was born on 4 July 1981.", "I was born on [date]."),
        ("Das Paket ist nicht für lukas özdemir.", "Das [name] ist nicht für [name_2]."),
        ("أحمد منصور", "[name]"),
        ("this is mark hill", "this is [name]"),
        ("send it to station road please", "send it to [address] please"),
        ("the car on new road is mine", "the car on [address] is mine"),
        ("We are at sea breeze, by the pier.", "We are at [value], by the pier."),
        ("it is for sunny day", "it is for [name]"),
        ("my name is gift", "my name is [name]"),
        ("ask for mr best", "ask for mr [name]"),
        ("je suis dans la rue du four", "je suis dans la [address]"),
        ("Ask Will about it.", "Ask [name] about it."),
        ("Where is Priya?", "Where is [name]?"),
        ('{"last_name": "demir", "ask": "cancel"}', '{"last_name": "[name]", "ask": "cancel"}'),
    ],
)
@pytest.mark.lengthy
def test_each_personal_value_gets_a_placeholder(asked, shown):
    assert example_of(asked).example.input == shown


@pytest.mark.parametrize(
    "asked",
    [
        "Refund the $49.90 for my lamp.",
        "I am locked out.",
        "The laptop screen hasnt worked since noon.",
        "come at 9 tomorrow please",
        "What is the capital of France?",
        "please close it, my printer cable is fine",
        "is there a quick way to pay",
        "Today the ATMs didnt work, and im annoyed.",
    ],
)
def test_a_request_about_nobody_stays_as_it_is(asked):
    assert example_of(asked).example.input == asked


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("I ordered 2 lamps 10 days ago.", {}),
        ("Add 2 large bowls.", {"tool_calls": [{"name": "add", "args": {"count": 2}}]}),
        ("Please multiply 12 by 7.", {"output": "84"}),
        ("The lamp of A1 never came.", {}),
    ],
)
def test_a_number_that_is_seen_to_count_something_stays(asked, expected):
    assert example_of(asked, **expected).example.input == asked


def test_a_street_is_replaced_though_many_cases_use_its_words():
    asked = [f"the {n} market street stall" for n in (12, 31, 58)]
    cases = [Case(input=text, expected={"must_include": "ok"}) for text in asked]
    assert Anonymizer(cases, []).apply(worked_example(cases[0])).example.input == "the [address]"


def test_a_house_number_is_no_quantity_because_a_call_takes_it():
    call = {"name": "move", "args": {"house_number": "14", "street": "quarry bank"}}
    lesson = example_of("I am at 14 quarry bank.", tool_calls=[call])
    assert not any(value in lesson.text for value in ("14", "quarry"))


def test_a_street_is_replaced_though_a_call_takes_its_number_as_a_quantity():
    lesson = example_of("I am at 2 quarry road.", tool_calls=[{"name": "add", "args": {"n": 2}}])
    assert "quarry" not in lesson.text


def test_in_a_script_with_no_capitals_only_what_several_cases_say_stays():
    names = ["王小明", "欧阳娜娜", "李建国"]
    cases = [Case(input=f"{name}的包裹丢了", expected={"must_include": "ok"}) for name in names]
    lessons = [Anonymizer(cases, []).apply(worked_example(case)) for case in cases]
    assert {lesson.example.input for lesson in lessons} == {"[name]的包裹丢了"}


def test_a_rare_word_does_not_take_the_topic_with_it_in_a_script_with_no_capitals():
    rows = [{"input": f"{name} 환불 요청"} for name in ("정하늘", "김민수", "박지영")]
    assert first_of(*rows) == "[name] 환불 요청"


def test_a_customer_of_several_cases_is_no_topic():
    asked = [f"is the {thing} for priya raman?" for thing in ("lamp", "rug", "desk", "sofa")]
    cases = [Case(input=text, expected={"must_include": "ok"}) for text in asked]
    lesson = Anonymizer(cases, []).apply(worked_example(cases[0]))
    assert lesson.example.input == "is the lamp for [name]?"


def first_of(*rows):
    """Return the first row's input as a lesson shows it, among rows that expect the same."""
    cases = [Case(**row, expected={"must_include": "ok"}) for row in rows]
    unrelated = Case(input="?", expected={"output": "No."})
    return Anonymizer([*cases, unrelated], []).apply(worked_example(cases[0])).example.input


THINGS = "lamp rug desk chair sofa mirror shelf clock vase bowl mug pan".split()


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("mark wood", "[name]"),
        ("Tendai", "[name]"),
        ("miles", "[value]"),
        ("joy bright", "[name]"),
        ("school lane", "[address]"),
        ("direct debit", "direct debit"),
        ("6 priory close", "[address]"),
        ("Kindle", "Kindle"),
        ("the bill", "the bill"),
    ],
)
def test_three_cases_make_a_topic_only_of_an_everyday_word(value, shown):
    rows = [{"input": f"The {thing} is for {value}."} for thing in THINGS[:3]]
    assert first_of(*rows) == f"The lamp is for {shown}."


def test_many_cases_make_a_topic_of_a_brand():
    rows = [{"input": f"The {thing} is from Zentrix."} for thing in THINGS]
    assert first_of(*rows) == "The lamp is from Zentrix."


@pytest.mark.parametrize(
    "link",
    [
        {"context": {"user_id": "u7"}},
        {"given": {"state": {"note": "write to a@x.example"}}},
        {"given": {"messages": [{"role": "user", "content": "Where are my things?"}]}},
    ],
    ids=["user", "email", "conversation"],
)
def test_the_cases_of_one_person_count_once_unless_that_is_the_suites_test_user(link):
    rows = [{"input": f"The {thing} is for cliff.", **link} for thing in THINGS]
    assert first_of(*rows[:4]) == "The lamp is for [value]."
    assert first_of(*rows) == "The lamp is for cliff."


@pytest.mark.parametrize(
    ("case_id", "stays"),
    [
        ("priya-raman", False),
        ("Priya_Raman_2", False),
        ("refund-31926819", False),
        ("kofi@shop.example", False),
        ("refund-7", True),
        ("b77-000298035b", True),
    ],
)
def test_an_id_that_names_someone_gets_an_alias_which_still_finds_its_case(case_id, stays):
    case = Case(id=case_id, input="Refund 31926819", expected={"must_include": "ok"})
    lesson = Anonymizer([case], []).apply(worked_example(case))
    assert (case_id in lesson.model_dump_json()) == stays
    assert source_ids([lesson], [case_id, "other"]) == {case_id}


def test_a_value_has_one_placeholder_in_the_request_and_in_its_call():
    call = {"name": "pay", "args": {"payee": "raj patel", "source": 31926819, "to": "0099 1234"}}
    lesson = example_of("pay raj patel on 00991234 from 31926819", tool_calls=[call])
    _, payee, _, to, _, source = lesson.example.input.split()
    assert lesson.example.expected.tool_calls[0].args == {
        "payee": payee,
        "source": source,
        "to": to,
    }
    assert len({payee, source, to}) == 3
    assert not any(value in lesson.text for value in ("raj", "1234", "3192"))


@pytest.mark.lengthy
def test_the_loop_keeps_requests_and_tool_results_out_of_its_lessons(server):
    @tool
    def find_customer(name: str) -> str:
        """Look a customer up."""
        return json.dumps({"name": name, "street": "7 yew lane", "account_no": 88123401})

    def respond(request):
        *earlier, last = request["messages"]
        if last["role"] == "tool":
            return "The courier will come to 7 yew lane."
        if "courier" not in json.dumps(earlier):
            return "Sorry."
        return tool_request("find_customer", {"name": last["content"][5:].split(",")[0]})

    server.respond = respond
    names = [
        f"{a} {b}" for a in ("Ines", "Kofi", "Olga", "Ravi") for b in ("Adler", "Bello", "Cruz")
    ]
    cases = [
        {"input": f"I am {name}, born 3 May {1950 + n}.", "expected": {"must_include": "courier"}}
        for n, name in enumerate(names)
    ]
    outcome = evolve(create_agent(model_at(server), [find_customer]), cases, read_only=["find_*"])
    saved = (outcome.path / "lessons.yaml").read_text()
    assert (outcome.stop, "find_customer" in saved) == ("passed", True)
    personal = [*" ".join(names).split(), "3 May", "yew", "88123401"]
    assert [value for value in personal if value in saved] == []


def rule_after(text, agent, asked):
    cases = [{"input": each, "expected": {"must_include": "ok"}} for each in asked]
    return Anonymizer([], evaluate(agent, cases).results).apply(Lesson(text=text)).text


def test_a_rule_loses_a_name_in_any_case_and_keeps_the_same_word_as_a_word():
    asked = ["tell bill now", "my bill is wrong", "why the bill", "a bill came", "xqzt charge"]
    asked += ["my charge", "why the charge"]
    rule = rule_after("Greet Bill, and explain the bill and each charge.", lambda _: "No.", asked)
    assert rule == "Greet [value], and explain the bill and each charge."


@pytest.mark.lengthy
def test_a_rule_loses_a_name_that_only_the_agents_notes_had():
    @tool
    def ping() -> str:
        """Check the line."""
        return "fine"

    def model(state):
        if len(state["messages"]) > 1:
            return {"messages": [AIMessage("No.")]}
        call = {"name": "ping", "args": {}, "id": "1"}
        return {"messages": [AIMessage("This must be Ada Moss.", tool_calls=[call])]}

    builder = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([ping]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    graph = builder.add_conditional_edges("model", tools_condition).compile()
    assert rule_after("Do not guess Ada Moss.", graph, ["Hello"]) == "Do not guess [name]."


@pytest.mark.lengthy
def test_a_rule_from_gepa_loses_a_name_that_only_its_own_runs_had(server):
    def agent(text):
        return "Noted by Ada Moss." if current_lessons() else "What?"

    server.respond = lambda request: "```\n- Take note, as Ada Moss does.\n```"
    cases = [
        {"id": thing, "input": f"My {thing} broke", "expected": {"must_include": "Noted"}}
        for thing in THINGS
    ]
    outcome = evolve(agent, cases, observer="gepa", judge=judge_at(server))
    assert list(map(str, outcome.lessons)) == ["Take note, as [name] does."]


def test_half_an_emoji_does_not_end_the_loop():
    cases = [{"id": thing, "input": f"My {thing} broke", "expected": "Noted."} for thing in THINGS]
    cases.append({"id": "cut", "input": "So sad \ud83d", "expected": "Noted.", "split": "train"})
    outcome = evolve(lambda text: "Noted." if current_lessons() else "What?", cases)
    assert outcome.stop == "passed"


QUESTION = "I live at 12 Example Road. Is my biopsy result back?"
COMPLAINT = "Don't guess, Ada Moss told you to look it up."


def observed():
    return Path(".agent-evals/lessons.yaml").read_text()


def test_the_observer_passes_on_the_gist_of_feedback_and_none_of_the_question():
    DoerAgent(lambda text: "No.").run(QUESTION, verbose=False, user_feedback=COMPLAINT)
    ObserverAgent().process_events(verbose=False)
    assert "guess" in observed()
    assert "don't" in observed().replace("''", "'")
    assert not any(word in observed().casefold() for word in ("example road", "biopsy", "moss"))


def test_short_feedback_is_not_taken_for_a_name():
    DoerAgent(lambda text: "Six feet.").run("How tall?", verbose=False, user_feedback="Use metres")
    ObserverAgent().process_events(verbose=False)
    assert "metres" in observed()


@pytest.mark.lengthy
def test_a_rule_from_a_monitors_events_names_nobody(server):
    with Monitor([], store="m.sqlite", sample_rate=1) as monitor:
        monitor.feedback(monitor.record({"input": QUESTION, "output": "No."}), comment=COMPLAINT)
    cli("monitor", "m.sqlite", "--export", "week")
    rules = ["Look results up, as Ada Moss of Example Road asked.", f"Heed: {COMPLAINT}"]
    written = [{"text": text, "cases": [], "replaces": None} for text in rules]
    server.respond = lambda request: {"rules": written, "retire": []}
    ObserverAgent(judge=judge_at(server)).process_events(verbose=False, runs=["week"])
    assert "Look results up, as [name] of [address] asked." in observed()
    assert "Heed" not in observed()
