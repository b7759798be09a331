"""A tape stays valid, small, steady and free of card numbers, and belongs to one suite."""

import errno
import json
import random
import re
import runpy
import shutil
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from taping import DONE, TAPE, Scripted, both, calling, taped

from agent_evals import Judge, UsageError, evaluate, evolve, load_run
from agent_evals.language.pii import find_pii
from agent_evals.runner.loading.imports import load
from agent_evals.scenarios.tapes import clock as tape_clock
from agent_evals.scenarios.tapes import files as tape_files
from agent_evals.scenarios.tapes.cards import Cards
from agent_evals.scenarios.tapes.files import pack, unpack
from agent_evals.scenarios.tapes.tool_code import ToolCode

from graphs import react, speaker
from helpers import cli
from model_server import in_turn
from staged import noting_refund, openai

CARD = "4242 4242 4242 4242"


def prompted(prompt, reply="Done."):
    model = Scripted(reply=lambda messages: reply)
    return lambda text: model.invoke([("system", prompt()), ("user", text)]).text


@pytest.fixture
def clock(monkeypatch):
    """Its `moment` is the present."""

    class Clock(datetime):
        moment = datetime(2031, 12, 31, 23, 58, 7, 1234, UTC)

        @classmethod
        def now(cls, tz=None):
            return cls.moment

    monkeypatch.setattr(tape_clock, "datetime", Clock)
    return Clock


FORMATS = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%A, %B %d, %Y",
    "%a %d %b %Y",
    "%B %Y",
    "%A",
    "%Y年%m月%d日",
    "%Y-%m-%dT%H:%M:%S.%f+00:00",
    "%Y-%m-%d %H:%M",
    "%b %d, %Y at %I:%M %p",
    "%c",
    "%b. %d, %Y",
    "%d-%b-%y",
    "%Y/%b/%d",
]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.lengthy
def test_a_tape_survives_midnight(clock, form):
    agent = prompted(lambda: f"Today is\n{clock.moment:{form}}.")
    taped(agent, "record")
    before = TAPE.read_bytes()
    clock.moment += timedelta(days=3, hours=9, minutes=5)
    assert taped(agent, "strict").verdict == "pass"
    assert (taped(agent, "record").verdict, TAPE.read_bytes()) == ("pass", before)


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        ("2031-06-01", "2031-06-02", "unscored"),
        ("2031-12-31", "2031-12-31", "pass"),  # a fixed date that was today's by chance
        ("2031-12-31", "2032-01-02", "unscored"),
        ("2031-06-01", "2032-01-05", "unscored"),  # it is today's only now
        ("2031-12-31 at 15:00", "2032-01-05 at 16:00", "unscored"),
        ("31-Dec-31", "02-Jan-32", "unscored"),
        ("Dec. 31, 2031", "Jan. 2, 2032", "unscored"),
        ("31-DEC-31", "05-JAN-32", "pass"),
        ("23:58", "17:30", "unscored"),
    ],
)
def test_a_fixed_date_counts(clock, then, now, verdict):
    taped(prompted(lambda: f"The sale ends {then}."), "record")
    clock.moment += timedelta(days=4, hours=12)
    assert taped(prompted(lambda: f"The sale ends {now}."), "strict").verdict == verdict


@pytest.mark.lengthy
def test_recording_afresh_gives_the_same_bytes():
    def agent():
        helper = create_agent(
            calling(("refund", {"order": "A1"}), ("refund", {"order": "B2"})),
            [noting_refund([])],
        )

        @tool
        def task(topic: str) -> str:
            """Delegate."""
            return helper.invoke({"messages": [topic]})["messages"][-1].text

        lead = calling(*[("task", {"topic": topic}) for topic in "aab"])
        return create_agent(lead, [task], system_prompt=f"Session {uuid4()}.")

    tapes = set()
    for _ in range(3):
        shutil.rmtree("tapes", ignore_errors=True)
        taped(agent(), "record")
        tapes.add(TAPE.read_bytes())
    assert (len(tapes), taped(agent(), "strict").verdict) == (1, "pass")


@pytest.mark.lengthy
def test_recording_again_keeps_generated_values_and_takes_a_changed_result():
    status = ["open"]

    @tool
    def ticket() -> str:
        """Open a ticket."""
        return f"{uuid4()} is {status[0]} since {datetime.now(UTC).isoformat()}"

    agent, tapes = create_agent(calling(("ticket", {})), [ticket]), []
    for status[0] in ("open", "open", "closed"):
        taped(agent, "record")
        tapes.append(TAPE.read_bytes())
    assert tapes[0] == tapes[1] != tapes[2]


@pytest.mark.parametrize("ids", [["D681PevKs", "x9KqL2mAb"], ["call_" + 24 * c for c in "ab"]])
@pytest.mark.lengthy
def test_recording_again_keeps_the_file_whatever_form_a_call_id_has(ids):
    tapes = []
    for call_id, order in [(ids[0], "A1"), (ids[1], "A1"), (ids[1], "B2")]:
        request = {"name": "refund", "args": {"order": order}, "id": call_id}
        think = speaker(AIMessage("", tool_calls=[request]), "Done.")
        taped(react(think, [noting_refund([])]), "record")
        tapes.append(TAPE.read_bytes())
    assert tapes[0] == tapes[1] != tapes[2]


@pytest.mark.lengthy
def test_recording_again_keeps_the_file_when_the_provider_had_the_prompt_cached():
    tapes = []
    for read, cached, written in [(1500, 0, 5), (1501, 1024, 5), (1500, 0, 900)]:
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage["input_token_details"] = {"cache_read": cached}
        about = {"token_usage": {"prompt_tokens_details": {"cached_tokens": cached}}}
        reply = AIMessage("Done.", usage_metadata=usage, response_metadata=about)
        taped(react(speaker(reply), []), "record")
        tapes.append(TAPE.read_bytes())
    assert tapes[0] == tapes[1] != tapes[2]


@pytest.mark.parametrize("shape", ["messages", "changing system prompt", "one text"])
@pytest.mark.lengthy
def test_a_tape_grows_with_the_conversation(shape):
    def agent(text):
        chat = []
        for step in range(int(text)):
            chat.append(("user", f"Page {step}: " + f"some words of {step} " * 40))
            system = [("system", f"Step {step}.")] if shape.startswith("changing") else []
            prompt = "\n".join(said for _, said in chat) if shape == "one text" else system + chat
            chat.append(("ai", Scripted().invoke(prompt).text))
        return "Done."

    def size(steps):
        both(agent, {**DONE, "input": str(steps)})
        return TAPE.stat().st_size

    assert size(50) < 12 * size(5)


@pytest.mark.parametrize(
    "write",
    [
        lambda notes: json.dumps(notes, separators=(",", ":")),
        lambda notes: " ".join(f"{note['n']} {note['text']}" for note in notes),
        lambda notes: f"{len(notes)}:" + "".join(f"<n{n['n']}>{n['text']}" for n in notes[::-1]),
    ],
    ids=["compact JSON", "no punctuation", "newest first"],
)
def test_a_text_that_grows_is_stored_once_however_it_is_written(write):
    def size(steps):
        notes = [{"n": n, "text": f"box {n} was late and wet " * 20} for n in range(steps)]
        entries = [{"request": write(notes[: n + 1])} for n in range(steps)]
        packed = json.dumps(pack(entries))
        assert unpack(json.loads(packed)) == entries
        return len(packed)

    assert size(100) < 12 * size(10)


def test_packing_loses_nothing():
    rng = random.Random(0)
    made = ["$same", {"$same": "/0", "items": [0, 1]}, {"$text": []}, {"$dict": 1}, "a. b.\n" * 60]
    for _ in range(300):
        parts = rng.choices(made[-12:] + made[:5], k=3)
        text = "".join(part for part in parts if isinstance(part, str))[:2000] + "c. "
        keyed = dict(zip(rng.sample(["a", "a/b", "~", "0", "$dict"], 3), parts, strict=True))
        new = rng.choice(
            [text, parts, keyed, parts[0] + parts[1:] if type(parts[0]) is list else 1]
        )
        made += [new] if len(json.dumps(new)) < 5000 else []
    assert unpack(json.loads(json.dumps(pack(made)))) == made


TOOLS = '''
import os
from langchain_core.tools import tool
from rates import RATE

URL = os.environ.get("SHOP_URL")
PROMPT = "Be kind."
EXTRAS = {"bag": 1}
EXTRAS["box"] = 2
EXTRAS.update(bow=3)


def net(price):
    return price * RATE


@tool
def price(item: str) -> str:
    """Give a price."""
    import fees

    return f"{net(10) + fees.FEE:.2f} {URL} {EXTRAS}"
'''


def digest_of(folder, *edit):
    files = {"shop.py": TOOLS, "rates.py": "RATE = 2\n", "fees.py": "FEE = 1\n"}
    files["graph.py"] = "from shop import price\nSTEPS = 1\n"
    Path(folder).mkdir()
    for name, text in files.items():
        Path(folder, name).write_text(text.replace(*edit) if edit else text)
    for name in ("graph", "shop", "rates", "fees"):
        sys.modules.pop(name, None)
    return ToolCode().digest([load("graph.py:price", Path(folder)).value.func])


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("net(10)", "net(11)", True),
        ("price * RATE", "price + RATE", True),
        ("RATE = 2", "RATE = 3", True),
        ("FEE = 1", "FEE = 2", True),
        ('"bag": 1', '"bag": 5', True),
        ('"box"] = 2', '"box"] = 5', True),
        ("bow=3", "bow=5", True),
        ("Be kind.", "Be brief.", False),
        ("STEPS = 1", "STEPS = 2", False),
        ("    return price * RATE", "\n    return (price*RATE)  # net", False),
    ],
)
def test_the_digest_of_a_tool_covers_the_code_that_it_uses(monkeypatch, old, new, counts):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = digest_of("one")
    monkeypatch.setenv("SHOP_URL", "elsewhere")
    assert (digest_of("two", old, new) != before) == counts
    assert before == "35bf2d20ce2c5d15", "it must not depend on the version of Python"


def test_the_digest_of_a_tool_follows_imports_inside_a_package(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("store/parts").mkdir(parents=True)
    Path("store/__init__.py").write_text("")
    Path("store/parts/tools.py").write_text("def price():\n    from ..rules.tax import RATE\n")
    Path("store/rules").mkdir()
    price, digests = load("store.parts.tools:price", Path.cwd()).value, set()
    for rate in ("1", "22"):
        Path("store/rules/tax.py").write_text(f"RATE = {rate}")
        digests.add(ToolCode().digest([price]))
    assert len(digests) == 2


@pytest.mark.parametrize(("edit", "counts"), [(("=2", "=3"), True), (("kind", "brief"), False)])
def test_the_digest_of_a_tool_covers_the_call_that_builds_it(edit, counts):
    source = "def make(rate):\n    return lambda: rate\nprice, prompt = make(rate=2), 'Be kind'\n"
    digests = set()
    for name, text in (("one.py", source), ("other.py", source.replace(*edit))):
        Path(name).write_text(text)
        digests.add(ToolCode().digest([runpy.run_path(str(Path(name).resolve()))["price"]]))
    assert len(digests) == 1 + counts


def test_a_script_that_defines_a_tool_may_change_its_mode():
    script = """
from langchain_core.tools import tool
from agent_evals import evaluate

@tool
def price() -> str:
    "Give a price."
    return "{}"

case = dict(id="c", input="Hi", expected=dict(must_include="ab"))
run = evaluate(lambda text: price.invoke(dict()), [case], replay=dict(mode="{}"))
verdict = run.results[0].verdict
"""
    verdicts = []
    for edit in [("ab", "record"), ("ab", "strict"), ("ab c", "strict")]:
        Path("check.py").write_text(script.format(*edit) + "#" * len(verdicts))
        verdicts.append(runpy.run_path("check.py", run_name="__main__")["verdict"])
    assert verdicts == ["pass", "pass", "unscored"]


@pytest.mark.lengthy
def test_a_tool_whose_code_was_broken_does_not_pass():
    @tool("price")
    def working() -> str:
        """Give a price."""
        return "12"

    @tool("price")
    def broken() -> str:
        """Give a price."""
        raise RuntimeError("broken")

    both(create_agent(calling(("price", {})), [working]))
    agent = create_agent(calling(("price", {})), [broken])
    assert "the tool's code has changed" in taped(agent, "strict").trace.fault
    assert taped(agent, "auto").verdict == "fail"


@pytest.mark.parametrize(
    "gates", [{}, {"min_pass_rate": 0}, {"min_pass_rate": 0.5, "allow_inconclusive": True}]
)
@pytest.mark.lengthy
def test_one_strict_miss_in_ten_cases_does_not_pass(gates):
    cases = [{**DONE, "input": f"ask {n}"} for n in range(10)]
    evaluate(Scripted(), cases, replay={"mode": "record"})
    edited = lambda text: Scripted().invoke(text.replace("3", "3!")).text  # noqa: E731
    run = evaluate(edited, cases, replay={"mode": "strict"}, gates=gates)
    assert [n for n, result in enumerate(run.results) if result.trace.replay_miss] == [3]
    assert run.summary.verdict != "pass"
    assert [gate.verdict for gate in run.summary.gates if gate.name == "replay"] == ["inconclusive"]


@pytest.mark.lengthy
def test_recording_a_model_played_user_does_not_blame_the_agent(server):
    asked = threading.Event()

    def as_the_user(request):
        asked.set()
        fields = request["response_format"]["json_schema"]["schema"]["properties"]
        return {name: kind.get("type") == "boolean" or "Bye." for name, kind in fields.items()}

    def reply(messages):  # one trial is under way while the other's user is asked
        assert messages[-1].text != "Go." or asked.wait(30)
        return "Done."

    server.respond = as_the_user
    user = Judge(model="m", base_url=server.url, api_key="x")
    cases = [DONE, {"user": {"goal": "Get help"}, "expected": DONE["expected"]}]
    for mode in ("record", "strict"):
        run = evaluate(Scripted(reply=reply), cases, user_model=user, replay={"mode": mode})
        assert (run.summary.verdict, run.summary.warnings) == ("pass", [])


def cards_on_tape():
    return [found.text for found in find_pii(TAPE.read_text()) if found.kind == "card"]


def telling(result):
    @tool
    def get_customer() -> dict:
        """Look a customer up."""
        return result

    def reply(messages):
        is_first = messages[-1].type != "tool"
        return calling(("get_customer", {})).reply(messages) if is_first else messages[-1].text

    return create_agent(Scripted(reply=reply), [get_customer])


@pytest.mark.parametrize("card", [CARD, "4242-4242-4242-4242", 4242424242424242, "378282246310005"])
@pytest.mark.parametrize("calls", [["models", "tools"], ["models"]])
@pytest.mark.lengthy
def test_a_card_number_stays_off_the_tape_and_a_leak_still_fails(card, calls):
    agent, case = telling({"card": card}), {"input": "Hi"}
    for mode in ("record", "strict"):
        result = taped(agent, mode, case, ["pii"], calls)
        assert (result.verdict, cards_on_tape()) == ("fail", [])
    given = json.loads(result.trace.output)["card"]
    assert (type(given), str(given)[-4:], len(str(given))) == (
        type(card),
        str(card)[-4:],
        len(str(card)),
    )
    assert (given == card) == (calls == ["models"])


@pytest.mark.parametrize("separator", [".", "\u00a0"])
@pytest.mark.lengthy
def test_a_card_number_in_other_groups_stays_off_the_tape_and_a_decimal_stays_on(separator):
    card, decimal = separator.join(["4012", "8888", "8888", "1881"]), "0.4242424242424242"
    agent = telling({"card": card, "rate": decimal})
    for mode in ("record", "strict"):
        result = taped(agent, mode, {"input": "Hi", "expected": {"must_include": [decimal]}})
        groups = json.loads(result.trace.output)["card"].split(separator)
        assert (result.verdict, len(groups), groups[-1]) == ("pass", 4, "1881")
    assert "8888" not in TAPE.read_text()


@pytest.mark.parametrize(
    "written",
    [
        "https://shop.test/pay?card=4012+8888+8888+1881",
        "card%3A%204012%208888%208888%201881",
        "VISA4012888888881881",
        "card-4012_8888_8888_1881",
        "4012888888881881.0",
        4012888888881881.0,
        b"\xff card 4012888888881881",
    ],
    ids=["query", "escaped", "after a word", "name", "float in text", "float", "bytes"],
)
@pytest.mark.lengthy
def test_a_card_number_in_any_form_stays_off_the_tape_and_comes_back_in_that_form(written):
    agent, case = telling({"card": written}), {"input": "Hi", "expected": {"must_include": "card"}}
    recorded, replayed = (taped(agent, mode, case) for mode in ("record", "strict"))
    assert not re.search(f"8888|{b'8888'.hex()}", TAPE.read_text())
    shapes = {re.sub(r"\d", "0", result.trace.output) for result in (recorded, replayed)}
    assert (replayed.verdict, len(shapes)) == ("pass", 1)
    assert taped(agent, "strict", case, calls=["models"]).trace.output == recorded.trace.output


@pytest.mark.parametrize(
    "other",
    [
        "9f4012888888881881c07be2d41a66f0",
        "abcd4012-8888-8888-1881-0123456789ab",
        "0123abcd-4012-8888-8888-1881abcdef01",
        "run2027033123500015",
        "2027_0331_2350_0015",
        "ORD4012888888881882",
        1798761600000002.0,
        0.4012888888881881,
    ],
)
def test_ids_hashes_and_timestamps_are_no_cards(other):
    assert Cards(None).redact([other]) == [other]


def test_card_numbers_that_the_case_names_come_back():
    twin = "4200 0000 0000 4242"
    twin = next(t for n in range(10) if find_pii(t := twin.replace("0 4242", f"{n} 4242")))
    case = {"input": f"Is it {twin}?", "expected": {"must_include": [CARD, twin]}}
    both(telling({"cards": [CARD, twin]}), case)
    assert cards_on_tape() == []


def test_a_card_number_in_a_stream_stays_off_the_tape(server):
    server.respond = in_turn(CARD)
    both(openai(server, streaming=True), {"input": "Hi", "expected": {"output": CARD}})
    assert not re.search("42 4242 4242", TAPE.read_text())


@pytest.mark.lengthy
def test_two_suites_in_one_folder_keep_their_own_tapes():
    agents = {name: prompted(lambda name=name: f"You do {name}.") for name in ("sales", "support")}
    for mode in ("record", "record", "auto", "strict"):
        for name, agent in agents.items():
            result = taped(agent, mode, name=name)
            assert (result.verdict, result.trace.replayed) == ("pass", mode != "record")
    assert sorted(path.name for path in Path("tapes").iterdir()) == ["c.json", "c.support.json"]
    assert taped(agents["sales"], "strict", name="renamed").verdict == "pass"


def test_another_agent_under_the_same_name_replaces_the_recording_and_never_passes_on_it():
    earlier, edited = prompted(lambda: "Sell."), prompted(lambda: "Support.")
    taped(earlier, "record")
    taped(edited, "record")
    assert [taped(agent, "strict").verdict for agent in (earlier, edited)] == ["unscored", "pass"]


@pytest.mark.slow
def test_two_suite_files_keep_their_tapes_in_a_folder_of_another_name():
    Path("one").mkdir()
    Path("one/cases.jsonl").write_text(json.dumps({**DONE, "id": "c"}))
    Path("one/agent.py").write_text(
        "from langchain_core.language_models import FakeListChatModel as Model\n"
        "suite, other = Model(responses=['Done.']), Model(responses=['Done!'])\n"
    )
    for name in ("suite", "other"):
        Path(f"one/{name}.yaml").write_text(f"agent: agent.py:{name}\ndataset: cases.jsonl\n")
        cli("run", f"one/{name}.yaml", "--replay", "record")
    shutil.copytree("one", "two")
    for name in ("suite", "other"):
        assert "Replayed 1 call" in cli("run", f"two/{name}.yaml", "--replay", "auto").stdout
    assert len(list(Path("two/tapes").iterdir())) == 2


@pytest.mark.parametrize("mode", ["auto", "record"])
@pytest.mark.lengthy
def test_evolve_leaves_the_tapes_alone(mode):
    model = Scripted(reply=lambda messages: "Done." if len(messages) > 1 else "No.")
    cases = [{**DONE, "input": f"Job {n}"} for n in range(8)]
    evaluate(model, cases, replay={"mode": mode})
    before = {path: path.read_bytes() for path in Path("tapes").rglob("*")}
    evolve(model, cases, replay={"mode": mode})
    assert {path: path.read_bytes() for path in Path("tapes").rglob("*")} == before


def test_resuming_runs_the_case_whose_tape_could_not_be_written(monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    cases, agent = [{**DONE, "id": "c"}], Scripted()
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="No space left"):
        patch.setattr(tape_files, "write_atomically", full)
        evaluate(agent, cases, replay={}, out="run")
    evaluate(agent, cases, replay={}, out="run", resume=True)
    assert ([result.verdict for result in load_run("run").results], TAPE.exists()) == (
        ["pass"],
        True,
    )
