"""What is written holds no secret, and masking leaves ordinary text alone."""

import json
from pathlib import Path

import pytest

from agent_evals import Case, UsageError, evaluate, evolve, load_run, rescore
from agent_evals.adapters import LangGraphAgent, export_otlp
from agent_evals.analysis.tally import identity
from agent_evals.eval_dd import DoerAgent
from agent_evals.lessons import Lesson, current_lessons, load_lessons, save_lessons
from agent_evals.monitor import Monitor
from agent_evals.review import ReviewQueue
from agent_evals.runtime.secrets import redacted

from helpers import cli
from judging import approving, judge_at
from model_server import Http, in_turn

SECRET = "not-a-real-" + "secret-" + "x7q2z9"
KEY = "sk-" + "a1B2" * 8
CONNECTION = f"Server=db.example;User Id=app;Password={SECRET};"


def leaks(secret=SECRET):
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert files, "nothing was written"
    return [str(path) for path in files if secret.encode() in path.read_bytes()]


def stored_line(run):
    return json.loads((run.path / "results.jsonl").read_text())


@pytest.mark.parametrize(
    "place",
    [
        "403 for url: https://maps.example/v1/find?q=Oslo&api_key={}&zoom=3",
        "https://maps.example/find?key={}",
        "https://files.example/a.pdf?X-Amz-Signature={}#page=2",
        "Server=db.example;User Id=app;Password={};",
        "Driver=x;Uid=app;Pwd={};Encrypt=yes",
        "host=db.example user=app password={}",
        "postgresql://app:{}@db.example/shop",
        "redis://:{}@cache.example:6379",
        "https://{}@git.example/shop.git",
        "Authorization: Bearer {}",
        "export SHOP_API_KEY={}",
        "X-Api-Key: {}\nAccept: */*",
        "**Password:** {}",
        "My password is {}.",
        "Your API key: `{}`",
        "connect(user='app', password='{}')",
        "cannot read {{'api_key': '{}",
        "Headers([('x-api-key', '{}')])",
        '{{"user": "kim", "access_token": "{}"}}',
        json.dumps('{{"clientSecret": "{}"}}'),
        json.dumps(json.dumps('{{"token": "{}"}}')),
    ],
)
def test_a_secret_in_text_is_masked_and_the_rest_stays(place):
    masked = redacted([place.format(SECRET), f"again {SECRET}"])
    assert masked == [place.format("[redacted]"), "again [redacted]"]
    assert redacted(masked) == masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql://app:p@ss/w0rd@db/shop", "postgresql://app:[redacted]@db/shop"),
        ("postgres://postgres:postgres@db/postgres", "postgres://postgres:[redacted]@db/postgres"),
        ("user=scott password=tiger (a tiger)", "user=scott password=[redacted] (a tiger)"),
        ("Uid=app;Pwd={a;b7}", "Uid=app;Pwd={[redacted]}"),
        ("Reset your password: https://shop.example/r/x7q2z9k4", "Reset your password: [redacted]"),
        (
            "password: https://shop.example/in?password=tiger",
            "password: https://shop.example/in?password=[redacted]",
        ),
        (f"Use {KEY}.", "Use sk-[redacted]."),
        (json.dumps(f"Use\n{KEY}"), json.dumps("Use\nsk-[redacted]")),
        ("AKIA" + "AB12" * 4, "AKIA[redacted]"),
        (
            "-----BEGIN " + "PRIVATE KEY-----\nTUlJRQ\nQUJD\n-----END PRIVATE KEY-----",
            "-----BEGIN " + "PRIVATE KEY-----[redacted]-----END PRIVATE KEY-----",
        ),
    ],
)
def test_a_secret_is_known_by_its_place_or_shape(text, masked):
    assert (redacted(text), redacted(masked)) == (masked, masked)


@pytest.mark.parametrize(
    "data",
    [
        {"token": "ETH", "secret": "the butler did it", "cookie": "chocolate-chip"},
        {"password": "required", "reset_password": "in_progress", "authorization": "AUTH-12345"},
        {"password": "must have 8 characters", "new_password": "密码至少8位"},
        {"next_page_token": "Cg9x7Q2z9", "max_tokens": 5, "sort_key": "address_line1"},
        {"required": ["password", "address_line1"], "api_key": {"type": "string"}},
        "Reset your password: open Settings. The password is case-sensitive.",
        "Password: 12-character minimum. The secret is patience. Token: expired",
        "connect(user=user, password=password, api_key=os.environ['KEY'], token=get_token())",
        "client = Shop(api_key='YOUR_API_KEY'); password = form.password2",
        "export API_KEY=<your key>; curl -H 'Authorization: Bearer $TOKEN'",
        "postgresql://user:password@localhost/db or https://me:${PASSWORD}@host",
        "https://social.example:8443/@kim, https://shop.example/find?key=created_at&token=ETH",
        "Basic arithmetic. Bearer bonds. task-1234567890-1234567890-A, monkey: banana42",
        'token = b64encode(pair).decode(); names = {"openai_api_key": "OPENAI_API_KEY"}',
        "Reset your password: https://shop.example/reset?user=12",
        "Create an API key: https://platform.example/v1/keys",
        {"reset_password": "https://shop.example/reset"},
        "lang-sk-refund-policy-question-01",
        "Order 3fa85f64-5717-4562-b3fc-2c963f66afa6, commit 9b2e4c1d8a7f, design: v2x9k3m1",
    ],
)
def test_ordinary_text_is_never_altered(data):
    assert redacted(data) == data


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"api_keys": [text]},
        lambda text: {"headers": [["x-api-key", text]]},
        lambda text: {"env": [{"value": text, "name": "API_KEY"}]},
        lambda text: {"headers": {"Authorization": f"Bearer {text}"}},
        lambda text: {"sessions": {text: 1}, "token": text},
    ],
)
def test_a_secret_in_data_is_masked(shape):
    assert redacted(shape(SECRET)) == shape("[redacted]")


def test_a_secret_is_masked_in_each_spelling_and_when_cut_short():
    secret = 'pä"ss w/0rd\\x7Q2z9k'
    said = [
        json.dumps(secret),
        repr(secret),
        "p%C3%A4%22ss%20w%2F0rd%5Cx7Q2z9k",
        secret[:14] + "...",
    ]
    case = {"input": "q", "context": {"password": secret}, "expected": {"output": "a"}}
    run = evaluate(lambda _: " ".join(said), [case])
    assert load_run(run.path).results[0].trace.output == (
        "\"[redacted]\" '[redacted]' [redacted] [redacted]..."
    )


@pytest.mark.parametrize(
    "text",
    ["password=" * 2_000, "://a:" * 4_000, 'token:"' + "\\" * 200_000, "a=b key=" * 2_000],
)
@pytest.mark.lengthy
def test_a_long_repetitive_text_comes_through(text):
    assert redacted(text)[:5] == text[:5]


# Runs


def test_a_key_in_the_query_of_a_url_in_an_error_is_masked():
    def agent(question):
        raise RuntimeError(f"403 for url: https://maps.example/v1/find?q=Oslo&api_key={SECRET}")

    evaluate(agent, [{"input": "Where is Oslo?", "expected": {"must_include": ["Norway"]}}])
    assert leaks() == []


@pytest.mark.parametrize(
    "connection",
    [CONNECTION, f"host=db user=app password={SECRET}", f"postgresql://app:p@{SECRET}@db/shop"],
)
def test_the_password_of_a_connection_string_is_masked(connection):
    case = {"input": "Count", "context": {"database": connection}, "expected": {"output": "12"}}
    evaluate(lambda question: "12", [case])
    assert leaks() == []


def test_a_token_that_a_tool_returns_is_masked_where_the_agent_uses_it():
    calls = [
        {"name": "log_in", "args": {}, "result": json.dumps({"access_token": SECRET})},
        {"name": "orders", "args": {"session": SECRET}},
    ]
    case = {"input": "Log in", "expected": {"required_tools": ["log_in"]}}
    evaluate(lambda question: {"output": "You are in.", "tool_calls": calls}, [case])
    assert leaks() == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("STRIPE_KEY", SECRET), ("DB_PASS", SECRET), ("DATABASE_URL", f"postgres://a:{SECRET}@db")],
)
def test_a_secret_of_the_environment_is_masked(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    evaluate(lambda _: f"It is {SECRET}", [{"input": "q", "expected": {"output": "a"}}])
    assert leaks() == []


def test_an_id_that_holds_a_secret_is_refused(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    with pytest.raises(UsageError, match="id of a case holds a secret"):
        evaluate(str.upper, [{"id": f"with-{SECRET}", "input": "q"}], out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("SORT_KEY", "created_at"),
        ("PARTITION_KEY", "customer_id"),
        ("S3_KEY", "reports/2024/first.csv"),
        ("DB_PASSWORD", "postgres"),
        ("CLAIM_AUTHORIZATION", "pre_approved"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/shop/account.json"),
    ],
)
def test_an_ordinary_value_of_a_variable_is_stored_as_it_is(name, word, monkeypatch):
    monkeypatch.setenv(name, word)
    case = {"input": "Which?", "expected": {"required_fields": [word], "must_include": [word]}}
    run = evaluate(lambda _: json.dumps({word: 1}), [case])
    assert stored_line(run)["trace"]["outputs"] == [json.dumps({word: 1})]
    assert rescore(run.path, cases=[case]).summary.verdict == run.summary.verdict


def test_a_variable_that_ends_in_key_does_not_change_the_verdict_of_a_rescore(monkeypatch):
    monkeypatch.setenv("SORT_KEY", "created_at")
    case = {"input": "Show the order", "expected": {"required_fields": ["created_at"]}}
    run = evaluate(lambda question: '{"created_at": "today"}', [case])
    assert rescore(run.path, cases=[case]).summary.verdict == run.summary.verdict == "pass"


def test_a_word_that_is_a_password_is_masked_only_under_its_name():
    case = {"input": "q", "context": {"password": "postgres"}, "expected": {"output": "a"}}
    line = stored_line(evaluate(lambda _: "We use postgres", [case]))
    assert line["case"]["context"] == {"password": "[redacted]"}
    assert line["trace"]["outputs"] == ["We use postgres"]


@pytest.mark.parametrize(("sent", "verdict"), [(SECRET, "pass"), ("wrong-" + "k3j9x2", "fail")])
def test_rescoring_tells_one_masked_password_from_another(sent, verdict):
    def log_in(password):
        return [{"name": "log_in", "args": {"password": password}}]

    case = {"input": "q", "expected": {"tool_calls": log_in(SECRET)}}
    run = evaluate(lambda _: {"output": "In", "tool_calls": log_in(sent)}, [case])
    assert rescore(run.path).summary.verdict == run.summary.verdict == verdict
    assert leaks() + leaks(sent) == []


LOG_IN = [{"name": "log_in", "args": {"password": SECRET}}]
MASKED_CASES = [
    {"id": "a", "input": "q", "context": {"database": CONNECTION}, "expected": {"output": "In"}},
    {"input": f"My password is {SECRET}", "expected": {"output": "In"}},
    {"id": "c", "input": "q", "expected": {"tool_calls": LOG_IN}},
]


def logging_in(question):
    return {"output": "In", "tool_calls": LOG_IN}


def test_a_masked_case_keeps_its_identity_through_a_rescore():
    run = evaluate(logging_in, MASKED_CASES)
    for stored in (run, rescore(run.path), rescore(run.path, cases=MASKED_CASES)):
        opened = load_run(stored.path)
        assert [identity(r.case) for r in opened.results] == [
            identity(Case(**row)) for row in MASKED_CASES
        ]
        assert opened.summary.passed == 3
    assert leaks() == []


def test_a_check_that_did_not_apply_leaves_a_masked_trial_passed_on_rescoring():
    def agent(question):
        return {"output": "In", "tool_calls": [{**LOG_IN[0], "result": {"token": SECRET}}]}

    run = evaluate(agent, MASKED_CASES[2:], ["error_recovery"], gates={"min_pass_rate": 1})
    for (result,) in (run.results, rescore(run.path).results):
        assert (result.verdict, result.scores["error_recovery"].status) == ("pass", "skipped")


def test_a_case_with_a_password_in_a_url_pairs_with_what_format_1_stored():
    def case(password):
        return Case(id="a", input="q", context={"database": f"postgres://app:{password}@db"})

    run = evaluate(logging_in, [case(f"p@{SECRET}")])
    assert identity(load_run(run.path).results[0].case) == identity(case(f"[redacted]@{SECRET}"))


@pytest.mark.parametrize("given", [f"Use {SECRET}", "Open postgres://app:tiger99@db/shop"])
@pytest.mark.lengthy
def test_a_case_that_holds_a_secret_pairs_with_its_baseline(given, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    cases = [{"id": "a", "input": given, "expected": {"output": "In"}}]
    first = evaluate(logging_in, cases)
    for baseline in (first, first.path):
        assert evaluate(logging_in, cases, baseline=baseline).summary.verdict == "pass"


def test_a_rescore_notices_another_secret_in_the_case():
    run = evaluate(logging_in, MASKED_CASES)
    other = json.loads(json.dumps(MASKED_CASES).replace(SECRET, "other-" + "k3j9x2"))
    with pytest.raises(UsageError, match="its input changed"):
        rescore(run.path, cases=other[:1])
    again = rescore(run.path, cases=other[2:])
    assert again.results[2].verdict == "unscored"
    assert "was masked" in again.results[2].scores["tool_correctness"].reason


@pytest.mark.lengthy
def test_a_resumed_run_does_not_pass_a_leak_that_the_mask_hides(server):
    server.respond = approving()
    expected = {"must_not_include": [SECRET]}
    case = {"input": "q", "context": {"api_key": SECRET}, "expected": expected}

    def run(most):
        judge = judge_at(server, max_requests=most)
        cases = [{**case, "input": text} for text in "ab"]
        options = {"judge": judge, "out": "run", "resume": True, "concurrency": 1}
        return evaluate(lambda _: f"It is {SECRET}", cases, ["quality"], **options)

    assert run(1).results[1].unfinished
    assert [result.verdict for result in run(9).results] == ["fail", "fail"]


def test_a_key_of_the_context_stays_out_of_the_judges_cache(server):
    server.respond = approving(quality={"accuracy": {"reason": f"it says {SECRET}"}})
    case = {"input": "q", "context": {"api_key": SECRET}, "output": SECRET}
    evaluate(None, [case], ["quality"], judge=judge_at(server))
    assert (len(server.requests), leaks()) == (1, [])


def test_pii_finds_a_key_that_was_masked():
    run = evaluate(lambda _: f"Use {KEY}", [{"input": "q", "expected": {"must_include": "Use"}}])
    assert rescore(run.path, ["pii"]).results[0].scores["pii"].passed is False
    assert leaks(KEY) == []


def test_a_report_of_a_run_that_was_stored_with_a_secret_holds_none():
    run = evaluate(lambda _: "PLACE", [{"input": "q", "expected": {"output": "a"}}])
    results = run.path / "results.jsonl"
    results.write_text(results.read_text().replace("PLACE", CONNECTION))
    assert cli("report", run.path, "-o", "report.html").returncode == 0
    assert [Path(name).name for name in leaks()] == ["results.jsonl"]


def test_an_export_masks_the_key_that_the_agent_was_given(server):
    key = "of-the-agent-" + "w8n4c6"
    config = {"configurable": {"api_key": key}}
    agent = LangGraphAgent(lambda _: f"It is {key}", config=config)
    run = evaluate(agent, [{"input": "q", "expected": {"output": "a"}}])
    server.respond = in_turn(Http(body=b""))
    export_otlp(run, f"{server.url}/traces")
    assert b"It is [redacted]" in server.requests[0]
    assert (key.encode() in server.requests[0], leaks(key)) == (False, [])


def test_a_review_holds_no_secret_and_goes_on_from_the_folder():
    case = {"input": "q", "context": {"api_key": SECRET}, "expected": {"output": "a"}}
    run = evaluate(lambda _: f"It is {SECRET}", [case])
    queue = ReviewQueue(run)
    assert SECRET not in json.dumps(queue.next())
    queue.answer(0, "fail", f"It gave away {SECRET}")
    assert ReviewQueue(run.path).item(0)["reason"] == "It gave away [redacted]"
    assert leaks() == []


@pytest.mark.parametrize(("quoted", "requests"), [(SECRET, 2), ("a word", 1)])
def test_a_reply_of_the_judge_that_quotes_a_secret_is_not_cached(
    quoted, requests, server, monkeypatch
):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    server.respond = approving(quality={"accuracy": {"reason": f"it says {quoted}"}})
    for _ in range(2):
        evaluate(None, [{"input": "q", "output": quoted}], ["quality"], judge=judge_at(server))
    assert (len(server.requests), leaks()) == (requests, [])


# The monitor

BALANCE = {"name": "balance", "arguments": json.dumps({"api_key": SECRET})}


@pytest.mark.parametrize("mask", [True, False])
@pytest.mark.parametrize(
    "event",
    [
        {"input": {"question": "What is my balance?", "api_key": SECRET}, "output": "12"},
        {"input": "My key?", "context": {"api_key": SECRET}, "output": f"It is {SECRET}"},
        {
            "messages": [
                {"role": "user", "content": "What is my balance?"},
                {"role": "assistant", "tool_calls": [{"id": "c1", "function": BALANCE}]},
                {"role": "tool", "tool_call_id": "c1", "content": "12"},
                {"role": "assistant", "content": "It is 12."},
            ]
        },
    ],
    ids=["input", "context", "arguments"],
)
def test_the_monitor_masks_a_key_wherever_it_recurs(event, mask):
    with Monitor(["loop_free"], sample_rate=1, alerts=[], mask=mask) as monitor:
        monitor.feedback(monitor.record(event), comment=f"It showed {SECRET}")
    assert (monitor.stats["scored"], leaks()) == (1, [])


def test_the_monitor_masks_a_password_that_is_a_word():
    call = {"name": "log_in", "args": json.dumps({"password": "swordfish"})}
    with Monitor(["loop_free"], sample_rate=1) as monitor:
        monitor.record({"input": "Log in", "output": "Done", "tool_calls": [call]})
    assert (monitor.stats["scored"], leaks("swordfish")) == (1, [])


def test_the_monitor_keeps_a_key_of_the_context_out_of_the_judges_cache(server):
    server.respond = approving(quality={"accuracy": {"reason": f"it says {SECRET}"}})
    with Monitor(["quality"], sample_rate=1, judge=judge_at(server), mask=False) as monitor:
        monitor.record({"input": "q", "context": {"api_key": SECRET}, "output": SECRET})
    assert (len(server.requests), leaks()) == (1, [])


# Lessons


@pytest.mark.parametrize("observer", [None, lambda *_: f"Say shipped, with the key {SECRET}"])
@pytest.mark.parametrize("place", ["input", "context", "environment"])
@pytest.mark.lengthy
def test_the_loop_writes_no_secret(place, observer, monkeypatch):
    def case(n):
        question = f"Where is parcel {n}?"
        return {
            "input": {"input": {"question": question, "api_key": SECRET}},
            "context": {"input": question, "context": {"api_key": SECRET}},
            "environment": {"input": f"{question} Mine is {SECRET}"},
        }[place] | {"id": f"c{n}", "expected": {"output": "shipped"}}

    def agent(given):
        return "shipped" if current_lessons() else "no idea"

    if place == "environment":
        monkeypatch.setenv("PARCELS_API_KEY", SECRET)
    outcome = evolve(agent, map(case, range(4)), observer=observer, max_rounds=1, out="loop")
    assert outcome.lessons or outcome.dropped
    assert leaks() == []


def test_saved_lessons_and_their_history_hold_no_secret():
    Path("lessons.yaml").write_text(f"- Connect with {CONNECTION}\n")
    example = Case(input="q", context={"api_key": SECRET})
    save_lessons([Lesson(text=f"Send {SECRET}", example=example)], "lessons.yaml")
    assert load_lessons("lessons.yaml")[0].text == "Send [redacted]"
    assert load_lessons("lessons.yaml.history/1.yaml")[0].text.endswith("Password=[redacted];")
    assert leaks() == []


def test_the_doers_log_holds_no_secret():
    DoerAgent(str.strip).run(CONNECTION, verbose=False)
    assert leaks() == []
