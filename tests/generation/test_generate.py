"""`dataset generate`. The model is scripted, so this shows the checks, and not a model's skill."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from agent_evals import Dataset, UsageError, evaluate
from agent_evals.generation.documents import QuestionGenerator, read_passages
from agent_evals.generation.generate import generate_cases
from agent_evals.generation.requests import RequestGenerator, Tool
from agent_evals.runtime.threads import run_sync

from helpers import ROOT, cli
from judging import judge_at, material_of, schema_of

PLACES = "aquarium bakery chapel dockyard embassy foundry gymnasium hospital inn jetty".split()
TEXT = "\n\n".join(
    f"The {place} is on the square. It has {n + 11} windows." for n, place in enumerate(PLACES)
)
VERDICTS = {"is_supported": True, "follow": True}
VERDICTS |= {"language_of_question": "English", "language_of_passages": "english"}


def writer(**changes):
    def respond(request):
        asked, material = schema_of(request)["properties"], material_of(request)
        found = re.findall(r"The (\w+) .*? (\d+)", " ".join(material["passages"]))
        places = " and ".join(place for place, _ in found)
        reply = {
            "question": f"Windows of {places}?" if "answer" in asked else f"Who built {places}?",
            "answer": " and ".join(number for _, number in found),
        }
        return {key: (reply | VERDICTS | changes).get(key, False) for key in asked}

    return respond


def generate(server, number, file="cases.jsonl", **options):
    Path("town.md").write_text(TEXT)
    questions = QuestionGenerator(read_passages([Path("town.md")])[0], 0)
    model = judge_at(server, retries=0, **options)._for_run()
    return run_sync(generate_cases(Path(file), questions, model, number, lambda case: None))


def test_it_writes_the_number_asked_for_of_each_kind_and_says_where_each_came_from(server):
    server.respond = writer()
    assert generate(server, 10).lacking == 0
    cases = Dataset.load("cases.jsonl").cases
    kinds = Counter(case.metadata["source"]["kind"] for case in cases)
    assert kinds == {"one_passage": 6, "two_passages": 2, "unanswerable": 2}
    assert all("generated" in case.tags and "test-model" in case.created_by for case in cases)
    double = next(case for case in cases if "two_passages" in case.tags)
    assert double.metadata["source"]["files"] == ["town.md"] * 2
    assert double.expected.contexts == [
        f"It has {n} windows." for n in double.expected.output.split(" and ")
    ]


@pytest.mark.parametrize("file", ["cases.jsonl", "cases.yaml"])
@pytest.mark.lengthy
def test_it_resumes_after_a_cap_and_keeps_what_the_file_had(server, file):
    server.respond = writer()
    Dataset([{"id": "mine", "input": "Windows of bakery?"}]).save(file)
    stopped = generate(server, 8, file, max_requests=10)
    assert (
        "cap" in stopped.stopped or "max_requests" in stopped.stopped,
        0 < stopped.lacking < 8,
    ) == (True, True)
    before = Dataset.load(file).cases
    assert generate(server, 8, file).earlier == len(before) - 1
    after = Dataset.load(file).cases
    assert (after[: len(before)], len({case.input for case in after})) == (before, 9)
    asked = len(server.requests)
    assert (generate(server, 8, file).new, len(server.requests)) == ([], asked)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"answer": "99"}, "numbers that the passages lack"),
        ({"is_supported": False}, "do not support"),
        ({"one_passage_is_enough": True}, "only one of their two"),
        ({"is_answered": True}, "the documents give one"),
        ({"question": "Сколько окон на площади?"}, "not in the language"),
        ({"language_of_question": "Dutch"}, "not in the language"),
        ({"question": "How many windows does the passage name?"}, "a user cannot see"),
        ({"question": "Who built the windows on the square?"}, "nearly the same"),
        ({"question": 7}, "does not fit"),
    ],
)
@pytest.mark.lengthy
def test_a_draft_that_fails_a_check_is_not_kept(server, changes, why):
    server.respond = writer(**changes)
    written = generate(server, 10)
    assert any(why in reason for reason in written.rejected), written.rejected
    assert written.given_up


def test_documents_as_people_save_them():
    text = "# Öffnungszeiten\n\nDas Bad öffnet werktags um 7 Uhr.\n\n"
    text += "Sonntags bleibt die Sauna ganz geschlossen."
    Path("docs/.git").mkdir(parents=True)
    Path("docs/scan.pdf").write_bytes(b"%PDF")
    Path("docs/.git/notes.txt").write_text("Not a document, though it is long enough.")
    found = []
    for content in (
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.encode("cp1252"),
    ):
        Path("docs/bad.MD").write_bytes(content)
        found.append(read_passages([Path("docs")]))
    assert found[0] == found[1] == found[2]
    assert (len(found[0][0]), found[0][1]) == (2, ["scan.pdf"])
    Path("page.html").write_text(
        "<script>var hidden</script><p>The pool opens at 7 on <b>all</b> weekdays.</p>"
    )
    assert read_passages([Path("page.html")])[0][0].text == "The pool opens at 7 on all weekdays."
    Path("page.html").write_text("<p>Fees for the large pool:</p><tr><td>5</td><td>20</td></tr>")
    assert "5 | 20" in read_passages([Path("page.html")])[0][0].text
    for path, words in (
        ("docs/scan.pdf", "have to be text"),
        ("gone.md", "gone.md"),
        ("docs/.git/x.md", "x.md"),
    ):
        with pytest.raises(UsageError, match=words):
            read_passages([Path(path)])


SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "why": {"$ref": "#/$defs/Why"},
        "note": {"type": "string"},
    },
    "required": ["id", "why"],
    "$defs": {"Why": {"enum": ["damaged", "late"]}},
}
GOOD = {
    "args": {"id": "A7", "why": "damaged", "note": "it came in two pieces"},
    "request": "A7 is broken, pay me back",
}


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, None),
        ({"args": {"id": "A8", "why": "late"}}, "the request does not give"),
        ({"args": {"id": "A7", "why": "bored"}}, "does not fit"),
        ({"args": {"id": "A7", "why": "late", "colour": "broken"}}, "do not fit the tool's schema"),
        ({"request": "Call refund_order for A7"}, "as a user would"),
        ({"tool": "get_order"}, "another tool"),
        ({"follow": False}, "do not follow"),
    ],
)
@pytest.mark.lengthy
def test_a_request_is_checked_against_its_tool(server, changes, why):
    reply = GOOD | VERDICTS | {"tool": "refund_order"} | changes
    server.respond = lambda request: {key: reply[key] for key in schema_of(request)["properties"]}
    tools = {"refund_order": Tool("Pay back.", SCHEMA), "get_order": Tool("Look up.", {})}
    model = judge_at(server, retries=0)._for_run()
    written = run_sync(
        generate_cases(
            Path("c.jsonl"), RequestGenerator(tools, ["refund_order"], [], 0), model, 1, print
        )
    )
    if why:
        assert (written.lacking, why in next(iter(written.rejected))) == (1, True)
    else:
        due = {"id": "A7", "why": "damaged", "note": {"$any": True}}
        assert Dataset.load("c.jsonl").cases[0].expected.tool_calls[0].args == due


@pytest.mark.slow
def test_the_command_aims_at_what_the_audit_found_uncovered(server):
    shutil.copytree(ROOT / "examples/support", ".", dirs_exist_ok=True)
    cli("run", "--tag", "orders", "--tag", "policies", "--out", "out")
    cli("audit", "out")
    args = {"order_id": "A1001", "amount": 39, "reason": "damaged"}
    reply = VERDICTS | {
        "args": args,
        "request": "A1001 came cracked, refund 39 euros",
        "tool": "refund_order",
    }
    server.respond = lambda request: {key: reply[key] for key in schema_of(request)["properties"]}
    flags = [
        "--tools",
        "--suite",
        "suite.yaml",
        "--run",
        "out",
        "--judge",
        "m",
        "--base-url",
        server.url,
    ]
    done = cli("dataset", "generate", "new.jsonl", *flags, "-n", 2)
    assert (done.returncode, "Writing for: refund_order\n" in done.stdout) == (1, True)
    assert ("1 of the 2 are lacking" in done.stdout, "nearly the same" in done.stdout) == (
        True,
        True,
    )
    metrics = [{"tool_correctness": {"read_only": ["get_order"]}}]
    assert evaluate("agent.py:graph", "new.jsonl", metrics).summary.verdict == "pass"
