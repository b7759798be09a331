"""An image reaches a judge or a replayed agent as an image, or is refused by name."""

import base64
import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from agent_evals import Dataset, Judge, UsageError, capture, evaluate, load_run, metric, rescore

from graphs import line, say
from helpers import cli, write_lines
from judging import YES, Tone, approving, judge_at, material_of, scored
from model_server import completion, counting, fault

RAW = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40
PIXELS = base64.b64encode(RAW).decode()
PICTURE = f"data:image/png;base64,{PIXELS}"
PDF = base64.b64encode(b"%PDF-1.7 " + bytes(200)).decode()
ASKED = {"type": "text", "text": "What colour is this door?"}
IMAGE = {"type": "image_url", "image_url": {"url": PICTURE}}
ANSWER = "The door is green."


def about(*parts, **more):
    chat = [{"role": "user", "content": [ASKED, *parts]}, {"role": "assistant", "content": ANSWER}]
    return {"messages": chat, **more}


def sent(request):
    """The text of a request, and the addresses of its images."""
    contents = [message["content"] for message in request["messages"]]
    parts = [p for c in contents for p in ([{"text": c}] if isinstance(c, str) else c)]
    images = [part["image_url"]["url"] for part in parts if "image_url" in part]
    return "\n".join(part.get("text", "") for part in parts), images


@pytest.fixture
def judge(server):
    server.respond = approving()
    return judge_at(server, cache=False, retries=0)


@pytest.mark.parametrize(
    "part",
    [
        IMAGE,
        {"type": "input_image", "image_url": PICTURE},
        {"type": "image", "base64": PIXELS, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}},
        {"type": "image", "image": PIXELS},
        {"type": "file", "mediaType": "image/png", "url": PICTURE},
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PIXELS},
        {"inlineData": {"mimeType": "image/png", "data": PIXELS}},
        {"inline_data": {"mime_type": "image/png", "data": base64.urlsafe_b64encode(RAW).decode()}},
        {"image": {"format": "png", "source": {"bytes": PIXELS}}},
    ],
    ids="openai responses langchain anthropic vercel vercel-ui gen-ai gemini url aws".split(),
)
def test_a_recorded_image_reaches_the_judge_as_an_image(part, judge, server):
    assert scored("quality", about(part), judge).status == "scored"
    text, images = sent(server.requests[0])
    assert (images, PIXELS[100:300] in text, "[image 1]" in text) == ([PICTURE], False, True)


@pytest.mark.parametrize(
    "name", ["faithfulness", "answer_relevancy", "context_relevance", "conversational_coherence"]
)
def test_every_judged_metric_is_shown_it(name, judge, server):
    scored(name, about(IMAGE, contexts=["Doors are green."]), judge)
    assert [sent(request)[1] for request in server.requests] == [[PICTURE]]


@pytest.mark.parametrize("photo", [PICTURE, PIXELS, base64.encodebytes(RAW).decode()], ids=range(3))
def test_an_image_in_a_mapping_is_not_pasted_as_text(photo, judge, server):
    evaluate(
        lambda given: ANSWER, [{"input": {"q": "Colour?", "photo": photo}}], "quality", judge=judge
    )
    text, images = sent(server.requests[0])
    assert (images, PIXELS[100:140] in text) == ([PICTURE], False)


def test_an_image_in_a_live_input_a_tool_result_or_a_long_passage(judge, server):
    given = {"input": {"messages": about(IMAGE)["messages"][:1]}}
    evaluate(line(lambda state: say(ANSWER)), [given], "quality", judge=judge)
    shot = {"name": "screenshot", "result": [{"type": "image", "data": PIXELS}]}
    scored("task_completion", {"input": "Look", "output": ANSWER, "tool_calls": [shot]}, judge)
    large = "data:image/png;base64," + base64.b64encode(RAW * 9).decode()
    case = {"input": "Colour?", "output": ANSWER, "contexts": [f"The door: ![door]({large})"]}
    scored("faithfulness", case, judge)
    assert [sent(request)[1] for request in server.requests] == [[PICTURE], [PICTURE], [large]]
    assert max(len(sent(request)[0]) for request in server.requests) < 3000


def test_a_chat_model_and_a_users_own_metric_get_it_too(server):
    @metric
    async def looks(sample):
        files = sample.trace.messages[0].attachments
        return (await sample.judge.ask("Polite?", {"files": files}, Tone)).is_courteous

    server.respond = lambda request: YES
    model = ChatOpenAI(model="m", base_url=server.url, api_key="none")
    assert scored(looks, about(IMAGE), Judge(model, cache=False)).passed
    assert sent(server.requests[0])[1] == [PICTURE]


def test_a_stored_run_keeps_its_image_and_the_cache_tells_images_apart(server):
    server.respond, other = approving(), {"type": "image", "url": "https://example.com/door.png"}
    cases = [about(IMAGE, id="a"), about(other, id="b")]
    run = evaluate(None, cases, [{"length": {"min": 1}}])
    rescore(load_run(run.path), ["quality"], judge=judge_at(server))
    assert sorted(sent(request)[1] for request in server.requests) == [[PICTURE], [other["url"]]]


def test_an_image_that_cannot_be_shown_is_an_error(judge, server):
    found = scored("quality", about({"type": "input_image", "file_id": "file-1"}), judge)
    assert (found.status, "image" in found.reason, server.requests) == ("error", True, [])
    many = [{"type": "image", "url": f"https://example.com/{n}.png"} for n in range(21)]
    assert "more than 20 images" in scored("quality", about(*many), judge).reason
    server.respond = lambda request: fault(400, "content must be a string")
    assert "1 image" in scored("quality", about(IMAGE), judge).reason


@pytest.mark.parametrize(("tokens_for_an_image", "status"), [(0, "error"), (85, "scored")])
def test_a_server_that_drops_images_in_silence_is_found_out(tokens_for_an_image, status, server):
    def respond(request):
        text, images = sent(request)
        tokens = len(text) // 3 + tokens_for_an_image * len(images)
        reply = completion(json.dumps(approving()(request)))
        return counting(reply, prompt_tokens=tokens, completion_tokens=9)

    server.respond = respond
    cases = [about(IMAGE, id=str(n)) for n in range(3)]
    run = evaluate(None, cases, "quality", judge=judge_at(server, cache=False), concurrency=1)
    assert {result.scores["quality"].status for result in run.results} == {status}
    assert len(server.requests) == 4


def test_an_image_in_the_system_message_is_not_dropped_in_silence(judge):
    case = about()
    case["messages"].insert(0, {"role": "system", "content": [IMAGE]})
    found = scored("quality", case, judge)
    assert (found.status, found.reason) == (
        "error",
        "the judge was not shown the image in the system message",
    )
    assert scored("quality", about(IMAGE), judge).passed


FILE = {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}}


@pytest.mark.parametrize("grade", [0, 10])
def test_a_judge_that_was_not_shown_the_file_does_not_grade_what_was_said_of_it(
    judge, server, grade
):
    server.respond = approving(quality={"accuracy": {"score": grade, "needs_file": False}})
    run = evaluate(None, [about(FILE)], "quality", judge=judge)
    assert (run.results[0].verdict, run.summary.warnings, server.requests) == ("unscored", [], [])
    assert run.results[0].scores["quality"].reason == "the judge was not shown the file"


@pytest.mark.parametrize(("needs_file", "verdict"), [(False, "pass"), (True, "unscored")])
@pytest.mark.parametrize("name", ["criteria", "conversational_coherence"])
def test_a_file_that_is_no_image_costs_only_a_verdict_that_needs_it(
    judge, server, name, needs_file, verdict
):
    server.respond = approving(**{name: {"1": {"needs_file": needs_file}}})
    metric = {name: {"criteria": "It is polite."} if name == "criteria" else {}}
    assert evaluate(None, [about(FILE)], [metric], judge=judge).results[0].verdict == verdict
    assert PDF[:40] not in str(server.requests)
    turn = material_of(server.requests[0])["conversation"]["1"]
    assert "not shown" in turn["user_attachments"][0]


@pytest.mark.parametrize(("saw", "status"), [(True, "scored"), (False, "error")])
def test_a_server_that_counts_no_tokens_is_asked_whether_it_saw_the_image(
    judge, server, saw, status
):
    def respond(request):
        reply = approving()(request) | ({"saw_images": saw} if sent(request)[1] else {})
        return counting(completion(json.dumps(reply)))

    server.respond = respond
    run = evaluate(None, [about(IMAGE)], "quality", judge=judge)
    assert (run.results[0].scores["quality"].status, run.summary.warnings) == (status, [])


@pytest.mark.parametrize(
    "metric", ["task_completion", {"criteria": {"criteria": "It read the file."}}]
)
def test_so_does_a_file_that_a_tool_returned(judge, metric):
    call = {"name": "fetch", "args": {}, "result": f"data:application/pdf;base64,{PDF}"}
    case = {"input": "Sum it up.", "output": ANSWER, "tool_calls": [call]}
    (score,) = evaluate(None, [case], [metric], judge=judge).results[0].scores.values()
    assert (score.status, "the judge was not shown the file" in score.reason) == ("error", True)


def test_an_engine_without_eyes_says_so_and_counts_no_base64_as_words():
    case = {"input": {"q": "Which colour has the door?", "photo": PICTURE}, "output": ANSWER}
    found = scored({"answer_relevancy": {"engine": "lexical"}}, case)
    assert (found.status, found.reason) == ("error", "the lexical engine cannot read the image")
    assert found.details["estimate"] > 0.1


@pytest.mark.parametrize(
    "text", ["Write data:image/png;base64,AAAA there.", "See /9j/ and R0lGOD."]
)
def test_talk_about_base64_stays_text(text, judge, server):
    scored("quality", {"input": "How?", "output": text}, judge)
    assert material_of(server.requests[0])["conversation"]["1"]["agent"] == text


def test_a_replayed_graph_or_chat_model_gets_the_image():
    given = []

    def look(state):
        given.append(state["messages"][-1].content)
        return say(ANSWER)

    class Seeing(GenericFakeChatModel):
        def _generate(self, messages, *args, **kwargs):
            given.append(messages[-1].content)
            return super()._generate(messages, *args, **kwargs)

    for agent in (line(look), Seeing(messages=iter([ANSWER]))):
        (asked,) = (m for m in capture(agent, about(IMAGE)).messages if m.role == "user")
        assert [file.url for file in asked.attachments] == [PICTURE]
    assert given == [[ASKED, IMAGE]] * 2


@pytest.mark.parametrize(
    ("agent", "part"),
    [(str.upper, IMAGE), (line(lambda state: say("")), {"type": "image", "file_id": "file-1"})],
)
def test_a_replay_without_the_image_is_refused(agent, part):
    with pytest.raises(UsageError, match="the user's image cannot be sent"):
        evaluate(agent, [about(part)], "loop_free")


def test_a_case_made_of_a_log_keeps_its_image():
    write_lines("log.jsonl", [about(IMAGE)])
    done = cli("dataset", "add", "cases.jsonl", "--from", "log.jsonl")
    assert done.returncode == 0, done.stderr
    assert Dataset.load("cases.jsonl").cases[0].input["messages"][0]["content"] == [ASKED, IMAGE]


def after_tool(content):
    asks = {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "look"}]}
    found = {"role": "tool", "tool_call_id": "1", "content": content}
    return [("user", "Look."), asks, found, ("assistant", ANSWER)]


WEB = "https://example.com/door.png"


@pytest.mark.parametrize(
    ("messages", "image"),
    [
        ([{"role": "user", "content": "Colour?", "images": [PIXELS]}, ("ai", ANSWER)], PICTURE),
        (
            [("user", "Draw."), {"role": "assistant", "content": "Here.", "images": [IMAGE]}],
            PICTURE,
        ),
        ([("user", "Draw."), {"type": "image_generation_call", "result": PIXELS}], PICTURE),
        (after_tool([{"type": "image", "source": {"type": "url", "url": WEB}}]), WEB),
        (
            [
                {
                    "role": "user",
                    "content": "Colour?",
                    "experimental_attachments": [{"url": PICTURE}],
                },
                ("assistant", ANSWER),
            ],
            PICTURE,
        ),
    ],
    ids=["ollama", "reply", "generated", "tool", "vercel"],
)
def test_an_image_outside_a_users_content_is_shown_too(messages, image, judge, server):
    assert scored("task_completion", {"messages": messages}, judge).status == "scored"
    assert sent(server.requests[0])[1] == [image]


def test_a_tools_file_of_any_type_is_named_and_its_listing_of_files_stays_text(judge, server):
    sound = base64.b64encode(b"ID3" + RAW).decode()
    parts = [
        {"type": "audio", "data": sound, "mimeType": "audio/mpeg"},
        {"type": "file", "id": "a7"},
    ]
    metric = {"criteria": {"criteria": "It plays the right tune."}}
    score = scored(metric, {"messages": after_tool(parts)}, judge)
    text, _ = sent(server.requests[0])
    assert (sound[50:150] in text, "a7" in text) == (False, True)
    assert (score.status, "the judge was not shown the audio" in score.reason) == ("error", True)
    by_id = {"messages": after_tool([{"type": "image", "file_id": "file-1"}])}
    assert scored("task_completion", by_id, judge).status == "error"


def test_an_image_of_long_ago_is_still_shown(judge, server):
    later = [("user", "And the door in my photo?"), ("assistant", ANSWER)] * 5
    scored("answer_relevancy", {"messages": about(IMAGE)["messages"] + later}, judge)
    assert sent(server.requests[0])[1] == [PICTURE]


def test_a_replayed_message_keeps_the_order_and_the_details_of_its_parts():
    sharp = {"type": "image_url", "image_url": {"url": WEB, "detail": "high"}}
    file = {"filename": "lease.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}
    note = {"type": "document", "source": {"type": "text", "data": "red"}}
    parts, got = [IMAGE, {"type": "text", "text": "After:"}, sharp], []

    def look(state):
        got.append(state["messages"][-1].content)
        return {"messages": [("assistant", ANSWER)]}

    graph = StateGraph(MessagesState).add_node(look).add_edge(START, "look").compile()
    evaluate(graph, [about(*parts, {"type": "file", "file": file}, note)])
    assert got == [
        [
            ASKED,
            *parts,
            {
                "type": "file",
                "filename": "lease.pdf",
                "base64": PDF,
                "mime_type": "application/pdf",
            },
            {"type": "file", "base64": "cmVk", "mime_type": "text/plain"},
        ]
    ]
