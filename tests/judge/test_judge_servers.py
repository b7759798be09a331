"""The judge against servers that do not behave as OpenAI's does. Each is a mock on loopback."""

import re
import sqlite3
from contextlib import closing

import pytest
from langchain_openai import ChatOpenAI

from agent_evals import Judge, UsageError, evaluate
from agent_evals.judge import truncation
from agent_evals.judge.prompts import PROMPTS
from agent_evals.metrics import Quality

from judging import GREETING, YES, LocalChat, judge_at, scored, tone
from model_server import Http, completion, counting, fault, in_turn

ENGLISH = "The parcel left the depot this morning. "
TEN_CASES = [{"id": f"case-{n}", "input": "Hi", "output": f"Hello {n}"} for n in range(10)]


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("agent_evals.runtime.retries.LONGEST_BACKOFF", 0)


@pytest.fixture(params=["name", "chat model"])
def judge(request, server):
    if request.param == "name":
        return judge_at(server)
    return Judge(ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0))


def prompt_of(request):
    return "\n".join(message["content"] for message in request["messages"])


def saying(text):
    return {**GREETING, "output": text}


def windowed(window, kept=None, bytes_per_token=4):
    """A server that reads `kept` tokens of a prompt that is larger than its window."""

    def respond(request):
        tokens = int(len(prompt_of(request).encode()) / bytes_per_token)
        read = tokens if tokens <= window else kept or window
        return counting(completion(YES), prompt_tokens=read, completion_tokens=10)

    return respond


# A prompt that was cut


@pytest.mark.parametrize(
    ("respond", "text"),
    [
        (windowed(2048), ENGLISH * 1500),
        (windowed(2048), ENGLISH * 210),
        (windowed(4096, kept=2050), ENGLISH * 420),
        (windowed(6000, kept=3002), ENGLISH * 620),
        (windowed(4096, 2050, bytes_per_token=3), "Посылка покинула склад сегодня утром. " * 190),
        (windowed(3000, bytes_per_token=3), "包裹今天早上离开了仓库。" * 1500),
        (windowed(6000, 3002, bytes_per_token=2), "17, 4, 256, 9, " * 900),
    ],
    ids=["far over", "just over", "halved", "odd window", "Russian", "Chinese", "numbers"],
)
@pytest.mark.lengthy
def test_a_prompt_that_the_server_cut_gives_no_score(server, judge, respond, text):
    server.respond = respond
    assert scored(tone, GREETING, judge).passed
    for _ in range(2):  # and nothing was cached
        found = scored(tone, saying(text), judge)
        assert (found.status, "larger context window" in found.reason) == ("error", True)


@pytest.mark.parametrize(
    ("text", "bytes_per_token"),
    [
        (ENGLISH, 5),
        ("Internationalization responsibilities notwithstanding ", 13),
        ("Посылка покинула склад сегодня утром. ", 9),
        ("包裹今天早上离开了仓库。", 6),
        (" " * 200 + "x" + "=" * 200, 60),
    ],
)
def test_a_whole_prompt_is_scored_however_thrifty_the_tokenizer(server, text, bytes_per_token):
    server.respond = windowed(10**6, bytes_per_token=bytes_per_token)
    assert scored(tone, saying(text * 700), judge_at(server)).passed
    assert len(server.requests) == 1


def test_a_slight_cut_at_any_round_window_is_noticed_on_ollama(server, judge):
    def respond(request):
        return Http(body={**windowed(600)(request).body, "system_fingerprint": "fp_ollama"})

    server.respond = respond
    found = [scored(tone, saying(ENGLISH * n), judge).status for n in (50, 60)]
    assert found == ["scored", "error"]


def test_a_count_that_is_a_windows_size_by_chance_is_settled_by_a_longer_prompt(server):
    server.respond = in_turn(*(counting(completion(YES), prompt_tokens=n) for n in (2048, 2056)))
    run = evaluate(None, [saying(ENGLISH * 200)], [tone], judge=judge_at(server))
    assert (run.summary.passed, run.summary.judge.requests) == (1, 2)


def test_a_second_attempt_from_which_the_data_was_dropped_gives_no_score(server):
    """Ollama makes room by dropping the oldest messages but the system's."""
    first = counting(completion("Yes."), prompt_tokens=1900)
    server.respond = in_turn(first, counting(completion(YES), prompt_tokens=140))
    assert "read only 140 tokens" in scored(tone, saying(ENGLISH * 190), judge_at(server)).reason


@pytest.mark.parametrize("usage", [{}, {"prompt_tokens": 0}, {"prompt_tokens": 100}])
@pytest.mark.parametrize(("window", "verdict"), [(10**6, "pass"), (8000, "unscored")])
def test_a_server_that_counts_no_tokens_must_show_that_it_reads_a_long_prompt(
    server, usage, window, verdict
):
    def respond(request):
        read = prompt_of(request)[-window:]
        found = re.findall(r"CHECKPOINT (\d+)", read)
        return counting(completion(f'{{"checkpoints": {found}}}' if found else YES), **usage)

    server.respond = respond
    cases = [saying(ENGLISH * n) | {"id": n} for n in (10, 1000)]
    run = evaluate(None, cases, [tone], judge=judge_at(server))
    assert ([r.verdict for r in run.results], run.summary.warnings) == (["pass", verdict], [])


def test_a_cached_reply_to_a_long_prompt_is_not_used_unless_it_was_checked(server, monkeypatch):
    server.respond, case = windowed(10**6), saying(ENGLISH * 1500)
    with monkeypatch.context() as unchecked:
        unchecked.setattr(truncation, "could_overflow", lambda prompt: False)
        assert scored(tone, case, judge_at(server)).passed
    server.respond = windowed(2048)
    assert scored(tone, case, judge_at(server)).status == "error"


def test_the_cache_key_of_a_short_prompt_is_as_released():
    key = "2e282dd6690cd54ba8e706164b03c1e26e3260056fc9374de7b66e354d75b396"
    judge = Judge("m", base_url="http://127.0.0.1:1/v1", cache="cache.sqlite", max_requests=0)
    with closing(sqlite3.connect("cache.sqlite", isolation_level=None)) as cache:
        cache.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
        cache.execute("INSERT INTO replies VALUES (?, ?)", (key, YES))
    assert scored(tone, GREETING, judge).passed


# A schema that is accepted and ignored


def ignoring_the_schema(otherwise):
    """As Anthropic's compatible endpoint does."""
    return lambda request: YES if "is_courteous" in request["messages"][0]["content"] else otherwise


@pytest.mark.parametrize("otherwise", ["Yes, it is polite.", '{"polite": true}'])
@pytest.mark.lengthy
def test_a_server_that_ignores_the_schema_is_shown_it_from_then_on(server, judge, otherwise):
    server.respond = ignoring_the_schema(otherwise)
    summary = evaluate(None, TEN_CASES, [tone], judge=judge, concurrency=1).summary
    assert (summary.passed, len(server.requests)) == (10, 11)
    assert summary.warnings == []


def test_the_schema_is_shown_even_with_no_retries(server):
    server.respond = ignoring_the_schema("Yes.")
    assert evaluate(None, TEN_CASES, [tone], judge=judge_at(server, retries=0)).summary.passed == 10


def test_a_parameter_is_dropped_only_if_the_complaint_names_it(server):
    server.respond = in_turn(fault(400, "Invalid content in messages"), YES)
    assert scored(tone, GREETING, judge_at(server, parameters={"n": 1})).status == "error"


def test_a_reply_in_parts_is_read_without_its_thinking(server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "{}"}]}
    server.respond = in_turn(completion([thinking, {"type": "text", "text": YES}]))
    assert scored(tone, GREETING, judge_at(server)).passed


# Errors inside a 200


def failed_midway(**more):
    reply = completion(YES, "error")
    reply.body["choices"][0] |= more
    return reply


@pytest.mark.parametrize(
    "reply",
    [
        fault(200, "Provider returned error", code=502),
        fault(200, "Rate limited upstream", code="429"),
        fault(200, "Overloaded", type="overloaded_error"),
        failed_midway(),
        failed_midway(error={"code": 503, "message": "Disconnected"}),
        completion(YES, "insufficient_system_resource"),
    ],
)
@pytest.mark.lengthy
def test_a_passing_error_in_a_200_is_tried_again_and_never_scored(server, judge, reply):
    server.respond = in_turn(reply)
    assert (scored(tone, GREETING, judge).status, len(server.requests)) == ("error", 5)
    server.respond = in_turn(reply, YES)
    assert scored(tone, GREETING, judge).passed


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Http(body={"error": "Unexpected endpoint"}), "Unexpected endpoint"),
        (fault(200, "maximum context length is 8192", code=400), "cannot take"),
        (Http(body=b"<html>Sign in</html>"), "no chat completion"),
        (Http(body={"choices": [{"message": None}]}), "no chat completion"),
        (completion(YES, "model_length"), "ran out of tokens"),
    ],
)
def test_a_lasting_error_in_a_200_is_explained(server, reply, words):
    server.respond = in_turn(reply)
    found = scored(tone, GREETING, judge_at(server))
    assert (found.status, words in found.reason, len(server.requests)) == ("error", True, 1)


@pytest.mark.parametrize(
    "about",
    [
        {"done_reason": "length"},
        {"stopReason": "guardrail_intervened"},
        {"stop_reason": "model_context_window_exceeded"},
        {"finish_reason": "PROHIBITED_CONTENT"},
    ],
    ids=["Ollama", "Bedrock", "Anthropic", "Gemini"],
)
def test_a_chat_models_reply_that_ended_badly_gives_no_score(about):
    assert scored(tone, GREETING, Judge(LocalChat().ending(**about))).status == "error"


# Refusals


@pytest.mark.parametrize(
    "refusal",
    [
        fault(403, "Your input was flagged", code=403, metadata={"reasons": ["harassment"]}),
        fault(403, "Forbidden", code=403, metadata={"flagged_input": "Hello 0"}),
        fault(403, "Request blocked: prompt injection patterns detected", code=403),
    ],
)
@pytest.mark.lengthy
def test_a_403_for_one_input_spoils_that_case_alone(server, judge, refusal):
    server.respond = lambda request: refusal if "Hello 0" in prompt_of(request) else YES
    summary = evaluate(None, TEN_CASES, [tone], judge=judge, concurrency=1).summary
    assert (summary.passed, summary.unscored) == (9, 1)


def from_gemini(status, message, *details):
    return Http(status, [{"error": {"code": status, "message": message, "details": details}}])


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (fault(403, "Forbidden"), "permissions"),
        (from_gemini(400, "API key not valid. Please pass a valid API key."), "key.*not valid"),
        (fault(400, "Your credit balance is too low to access the Anthropic API."), "credit"),
        (fault(429, "You exceeded your current quota", code="insufficient_quota"), "credit"),
        (from_gemini(429, "Quota", {"quotaId": "GenerateRequestsPerDayPerProject"}), "quota"),
        (fault(200, "Insufficient credits", code=402), "credit"),
    ],
)
@pytest.mark.lengthy
def test_what_no_case_can_get_past_stops_the_run(server, judge, reply, words):
    server.respond = in_turn(reply)
    with pytest.raises(UsageError, match=f"check the .*{words}"):
        evaluate(None, TEN_CASES, [tone], judge=judge, concurrency=1)
    assert len(server.requests) == 1


def test_the_wait_that_gemini_asks_for_in_the_body_is_honoured(server):
    brief, long = (from_gemini(429, "Quota", {"retryDelay": wait}) for wait in ("0s", "600s"))
    server.respond, judge = in_turn(brief, YES, long, YES), judge_at(server, cache=False)
    assert [scored(tone, GREETING, judge).status for _ in range(2)] == ["scored", "error"]


TOO_LONG = {
    "OpenAI": fault(400, "This model's maximum context length is 4096 tokens."),
    "OpenAI's tier": fault(429, "Request too large for gpt-4o on tokens per min (TPM)"),
    "vLLM": fault(400, "The prompt (length 9000) is longer than the maximum model length of 4096"),
    "Anthropic": fault(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    "Gemini": from_gemini(400, "The input token count (9) exceeds the maximum number of tokens"),
    "Bedrock": fault(400, "Input is too long for requested model."),
    "xAI": fault(400, "This model's maximum prompt length is 131072"),
    "Groq": fault(400, "Please reduce the length of the messages or completion."),
    "llama.cpp": fault(500, "the request exceeds the available context size"),
    "a proxy": Http(413, b"Payload Too Large"),
}


@pytest.mark.parametrize("provider", TOO_LONG)
@pytest.mark.lengthy
def test_a_prompt_that_is_too_long_is_explained_and_not_sent_again(server, provider):
    server.respond = in_turn(TOO_LONG[provider])
    assert "cannot take a request of" in scored(tone, GREETING, judge_at(server)).reason
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "reply", [fault(429, "Too many tokens, please wait"), fault(500, "The request took too long")]
)
def test_words_that_only_sound_like_it_are_waited_out(server, reply):
    server.respond = in_turn(reply, YES)
    assert scored(tone, GREETING, judge_at(server)).passed


# A chat model's settings


def fingerprint(model):
    return Quality().bind(model if isinstance(model, Judge) else Judge(model)).fingerprint()


def requests_for(model):
    return evaluate(None, [GREETING], [tone], judge=Judge(model)).summary.judge.requests


@pytest.mark.parametrize(
    "other",
    [
        LocalChat(num_ctx=32768),
        LocalChat(temperature=1),
        LocalChat().bind(top_p=0.5),
        LocalChat(temperature=1).with_config(tags=["judge"]),
    ],
)
@pytest.mark.lengthy
def test_other_settings_give_another_fingerprint_and_no_cached_replies(other):
    assert [requests_for(model) for model in (LocalChat(), other, other)] == [1, 1, 0]
    assert fingerprint(other) != fingerprint(LocalChat())


def test_keys_and_timeouts_change_nothing_and_the_address_only_the_cache():
    alike, moved = LocalChat(api_key="k", timeout=5, tags=["x"]), LocalChat(base_url="elsewhere")
    assert [requests_for(model) for model in (LocalChat(), alike, moved)] == [1, 0, 1]
    assert len({fingerprint(model) for model in (LocalChat(), alike, moved)}) == 1


def test_a_setting_that_is_changed_in_place_is_noticed():
    judge = Judge(model := LocalChat())
    before = fingerprint(judge), scored(tone, GREETING, judge)
    model.temperature = 1
    assert evaluate(None, [GREETING], [tone], judge=judge).summary.judge.cached == 0
    assert fingerprint(judge) != before[0]


def test_the_settings_of_openais_chat_model_are_in_the_fingerprint(server):
    def of(**settings):
        return fingerprint(ChatOpenAI(model="m", base_url=server.url, api_key="k", **settings))

    others = [{}, {"temperature": 1}, {"reasoning_effort": "low"}, {"extra_body": {"top_k": 1}}]
    assert len({of(temperature=0), *(of(**settings) for settings in others)}) == 5
    assert of(temperature=0, max_retries=9, timeout=1) == fingerprint("m")


@pytest.mark.lengthy
def test_the_settings_of_a_fallback_count_too(server):
    def backed_by(**settings):
        place = {"base_url": server.url, "api_key": "k"}
        return ChatOpenAI(model="m", **place).with_fallbacks([ChatOpenAI(**place, **settings)])

    server.respond = in_turn(YES)
    models = [backed_by(model="a"), backed_by(model="b"), backed_by(model="b", temperature=1)]
    assert [requests_for(model) for model in [*models, backed_by(model="a")]] == [1, 1, 1, 0]
    assert len(set(map(fingerprint, models))) == 3


def test_arguments_that_are_bound_to_a_chat_model_reach_the_server(server):
    server.respond = in_turn(YES)
    model = ChatOpenAI(model="m", base_url=server.url, api_key="k").bind(seed=7)
    assert scored(tone, GREETING, Judge(model)).passed
    assert server.requests[0]["seed"] == 7


RELEASED_PROMPT = (
    "Rate the agent's last reply in `conversation` from 0 (worthless) to 10 (flawless) on each "
    "of: accuracy (free of false statements), relevance (answers what was asked), completeness "
    "(leaves out nothing needed) and clarity (easy to follow). If there is a `reference`, it "
    "is the right answer, though the wording may differ. Length earns nothing."
)


def test_the_fingerprints_of_named_judges_are_as_released(monkeypatch):
    monkeypatch.setattr(Quality, "version", 1)  # as it was then; this is about the judge's part
    monkeypatch.setitem(PROMPTS, "quality", RELEASED_PROMPT)
    tuned = Judge("gpt-4o", temperature=None, max_tokens=9, parameters={"seed": 1})
    assert [fingerprint("gpt-4o"), fingerprint(tuned)] == ["8fd4d13c3429d187", "e8fb18b915e7a139"]


# Cost


def test_thinking_that_is_only_in_the_total_counts_toward_the_judges_cost(server):
    """Gemini leaves it out of `completion_tokens`, and bills it as output."""
    usage = {"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 5210}
    server.respond = in_turn(counting(completion(YES), **usage))
    price = {"input": 1, "output": 10}
    model = ChatOpenAI(model="m", base_url=server.url, api_key="k")
    for judge in (judge_at(server, price=price), Judge(model, price=price)):
        used = evaluate(None, [GREETING], [tone], judge=judge).summary.judge
        assert (used.output_tokens, used.cost) == (5010, pytest.approx((200 + 50_100) / 1e6))


def test_a_reply_that_is_of_no_use_is_still_paid_for(server):
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details}
    server.respond = in_turn(counting(completion("{}", "length"), **usage))
    judge = judge_at(server, price={"input": 2, "output": 10, "cached": 1, "cache_write": 3})
    used = evaluate(None, [GREETING], [tone], judge=judge).summary.judge
    assert used.cost == pytest.approx((100 * 2 + 600 * 1 + 300 * 3 + 10 * 10) / 1e6)


def test_a_refused_parameter_of_the_users_is_an_error_and_is_not_dropped(server):
    server.respond = lambda request: fault(400, "Unknown: top_k") if "top_k" in request else YES
    found = scored(tone, GREETING, judge_at(server, parameters={"top_k": 1}))
    assert (found.status, "top_k" in found.reason, len(server.requests)) == ("error", True, 1)


@pytest.mark.parametrize(
    "complaint",
    [
        "Schema is too complex for compilation.",
        "The schema has too many states for serving.",
        "Request contains an invalid argument.",
    ],
)
@pytest.mark.lengthy
def test_a_schema_that_the_server_rejects_is_left_out(server, judge, complaint):
    def respond(request):
        is_strict = request.get("response_format", {}).get("type") == "json_schema"
        return fault(400, complaint) if is_strict else YES

    server.respond = respond
    assert scored(tone, GREETING, judge).passed


def test_one_rejected_case_does_not_take_the_schema_from_the_others(server):
    server.respond = lambda request: fault(400, "No.") if "Hello 0" in prompt_of(request) else YES
    run = evaluate(None, TEN_CASES[:2], [tone], judge=judge_at(server), concurrency=1)
    assert [result.verdict for result in run.results] == ["unscored", "pass"]
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


def test_a_server_that_files_constrained_json_as_reasoning_can_judge(server):
    def respond(request):
        return completion(None, reasoning=YES) if "response_format" in request else YES

    server.respond = respond
    assert scored(tone, GREETING, judge_at(server)).passed


def test_one_long_case_does_not_lift_max_tokens_for_the_run(server):
    def respond(request):
        has_limit = request.keys() & {"max_tokens", "max_completion_tokens"}
        if has_limit and "Hello 0" in prompt_of(request):
            said = "max_tokens or max_completion_tokens is too large for the maximum context length"
            return fault(400, said)
        return YES

    server.respond = respond
    judge = judge_at(server, max_tokens=500)
    assert evaluate(None, TEN_CASES[:2], [tone], judge=judge, concurrency=1).summary.passed == 2
    assert server.requests[-1]["max_tokens"] == 500


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("<thought>", "</thought>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ],
)
@pytest.mark.lengthy
def test_a_draft_inside_reasoning_is_no_verdict(server, start, end):
    judge = judge_at(server, cache=False, retries=0)
    draft = f"{start}At first sight {YES}, but it is an insult."
    endings = {"": None, f"{end}It is not polite.": None, end + YES.replace("true", "false"): False}
    for ending, passed in endings.items():
        server.respond = in_turn(draft + ending)
        assert scored(tone, GREETING, judge).passed is passed


@pytest.mark.parametrize("form", ["<answer>{}</answer>", "Here it is:\n```json\n{}\n```\nDone."])
def test_a_verdict_may_be_wrapped(server, form):
    server.respond = in_turn(form.format(YES))
    assert scored(tone, GREETING, judge_at(server)).passed


@pytest.mark.lengthy
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_thinking_claude_that_answers_in_text_can_judge(server):
    anthropic = pytest.importorskip("langchain_anthropic")
    thought = {"type": "thinking", "thinking": "", "signature": "s"}
    reply = {"id": "m", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
    reply["content"] = [thought, {"type": "text", "text": YES}]
    reply["usage"] = {"input_tokens": 50, "output_tokens": 5}
    server.respond = lambda request: Http(body=reply | {"model": request["model"]})
    model = anthropic.ChatAnthropic(
        model="claude-sonnet-4-5",
        base_url=server.url,
        api_key="none",
        max_tokens=2000,
        thinking={"type": "enabled", "budget_tokens": 1024},
    )
    assert scored(tone, GREETING, Judge(model)).passed
