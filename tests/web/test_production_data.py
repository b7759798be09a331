"""What production's page is told, and how it adds a case."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from traffic import lookup, store_of, three_days

from agent_evals import Dataset, UsageError
from agent_evals.cli.production import monitor
from agent_evals.monitor import Monitor, case_from_event
from agent_evals.web import production
from agent_evals.web.production import Production
from agent_evals.web.viewer import Site, viewer_server

from browsing import serving
from helpers import ROOT

STORE, CASES = "monitor.sqlite", Path("production-cases.jsonl")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / STORE
    return path, three_days(path)


@pytest.fixture
def events(made):
    shutil.copy(made[0], STORE)
    return made[1]


def ask(name, *args, **options):
    return Site(Path.cwd(), **options).reply({"name": name, "args": args})


def test_the_period_ends_with_the_stores_last_day_and_says_that_it_fell_silent(events):
    assert ask("home")["stores"] == [[STORE, STORE]]
    found = ask("production", STORE, "2")
    assert (found["first"], found["last"], found["is_silent"]) == ("2026-01-02", "2026-01-03", True)
    assert found["days"]["2026-01-02"]["metrics"]["excludes"] == {"mean": 0.5, "scored": 2}
    assert ask("conversations", STORE, "1")["read"] == 3


def test_what_users_noticed_comes_first_and_each_failure_has_one_cause(events):
    found = ask("conversations", STORE, "14")
    assert found["worst"] == [events[4], events[5], events[6], events[3]]
    # The thumbs-down does not hide the forbidden word in its reply.
    assert ([cause["size"] for cause in found["causes"]], found["failed"]) == ([3, 1], 4)
    assert "ann@" not in json.dumps(found)


def test_of_a_busy_period_it_reads_the_latest_events_and_says_so(events, monkeypatch):
    monkeypatch.setattr(production, "MOST_READ", 4)
    found = ask("conversations", STORE, "14")
    assert (found["read"], found["since"][:10]) == (4, "2026-01-02")


def test_a_changed_metric_is_marked(events):
    store_of(STORE, [[(lookup("A6"), None)]], [{"excludes": {"phrases": ["sure"]}}], first=3)
    assert ask("production", STORE, "14")["changes"] == [("excludes", "2026-01-04")]


def test_a_secret_that_is_known_by_now_is_masked(monkeypatch):
    store_of(STORE, [[(lookup("Zq8mW2xLp0Rv7Tn4", answer="guarantee Zq8mW2xLp0Rv7Tn4"), None)]])
    monkeypatch.setenv("SHOP_API_KEY", "Zq8mW2xLp0Rv7Tn4")
    assert "Zq8mW2" not in json.dumps(
        [ask(n, STORE, "14") for n in ("production", "conversations")]
    )


def test_a_url_is_never_shown():
    assert Production("postgresql://ann:hunter2@127.0.0.1/shop").name == "PostgreSQL"


def test_a_case_is_added_once_and_the_files_own_lines_stay(events):
    CASES.write_text(own := '{"input":   "Mine", "id": "mine"}\n')
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: ask("add_case", STORE, events[n]), [3, 3, 6, 6])
    assert sum(reply["is_new"] for reply in replies) == 2
    assert CASES.read_text().startswith(own)
    added = {case.id: case for case in Dataset.load(CASES)}
    assert (len(added), added[events[3]]) == (3, case_from_event(events[3], STORE))


def test_a_file_that_has_to_be_rewritten_is_copied_first(events):
    (file := Path("cases.yaml")).write_text(own := "# Mine\n- input: Hi\n")
    assert ask("production", STORE, "14", cases_file=file)["is_rewritten"]
    ask("add_case", STORE, events[3], cases_file=file)
    assert (Path("cases.yaml.bak").read_text(), len(Dataset.load(file))) == (own, 2)


def test_a_damaged_file_of_cases_is_left_as_it_is(events):
    CASES.write_text(own := '{"input": "Mine"}\n{"input": \n{"input": "Too"}\n')
    with pytest.raises(UsageError, match=CASES.name):
        ask("add_case", STORE, events[3])
    assert CASES.read_text() == own


def test_feedback_whose_input_was_not_kept_cannot_become_a_case():
    with Monitor([], store=STORE, alerts=[]) as watching:
        watching.feedback("gone", comment="Bad")
    (event,) = ask("conversations", STORE, "14")["events"]
    assert (event["has_input"], event["why"]) == (False, "user_feedback: Bad")
    with pytest.raises(UsageError, match="was not kept"):
        ask("add_case", STORE, "gone")
    assert not CASES.exists()


def test_only_the_page_itself_can_add_a_case(events):
    body = json.dumps({"name": "add_case", "args": [STORE, events[3]]})
    with serving(viewer_server(Path())) as server:

        def status(token=server.token, **headers):
            with closing(HTTPConnection(*server.server_address)) as client:
                client.request("POST", f"/?token={token}", body, headers)
                return client.getresponse().status

        assert [status("wrong"), status(Host="other.example"), CASES.exists()] == [403, 403, False]
        assert (status(), CASES.exists()) == (200, True)


def test_an_address_opens_no_other_file_as_a_store(events):
    Path("notes.db").touch()
    for key, days in (("notes.db", "14"), ("@monitor", "14"), (STORE, "0"), (STORE, "x")):
        with pytest.raises(UsageError):
            ask("production", key, days)
    assert Path("notes.db").read_bytes() == b""


def test_another_programs_database_is_refused_and_stays_as_it_is():
    with closing(sqlite3.connect(STORE)) as shop:
        shop.execute("CREATE TABLE orders (id TEXT)")
    before = Path(STORE).read_bytes()
    for opening in (
        lambda: viewer_server(Path(), store=STORE),
        lambda: ask("production", STORE, "14"),
        lambda: monitor(STORE),
    ):
        with pytest.raises(UsageError, match=r"monitor\.sqlite as a monitor's store"):
            opening()
    assert Path(STORE).read_bytes() == before


def test_the_advice_on_a_crash_names_no_command_since_none_opens_an_event():
    store_of(STORE, [[(lookup("A1") | {"run_error": "KeyError: 'A1'"}, None)]])
    (cause,) = ask("conversations", STORE, "14")["causes"]
    assert cause["advice"] == "Fix the code. Any traceback is shown below the steps."


def test_a_compressed_file_of_cases_keeps_its_cases(events):
    Dataset([{"id": "mine", "input": "Hi"}]).save(file := Path("cases.jsonl.gz"))
    ask("add_case", STORE, events[4], cases_file=file)
    assert [case.id for case in Dataset.load(file)] == ["mine", events[4]]


def test_view_takes_a_store_from_elsewhere_and_checks_its_flags_first(events):
    Path(STORE).rename("live.db")
    assert ask("home", store="live.db")["stores"] == [["@monitor", "live.db"]]
    assert ask("production", "@monitor", "14", store="live.db")["last"] == "2026-01-03"
    viewer_server(Path("no-runs"), store="live.db").server_close()
    with pytest.raises(UsageError, match="there is no store"):
        viewer_server(Path(), store="typo.db")
    with pytest.raises(UsageError, match="a file of cases ends in"):
        viewer_server(Path(), cases_file=Path("agent.py"))


def test_a_report_replaces_only_a_report(events):
    Path("mine.html").write_text("Mine")
    with pytest.raises(UsageError, match=r"mine\.html"):
        monitor(STORE, report=Path("mine.html"))
    assert Path("mine.html").read_text() == "Mine"


@pytest.mark.parametrize("format_name", ["format-1", "format-2-gaps"])
def test_a_released_store_opens_and_stays_as_it_is(format_name):
    shutil.copy(stored := ROOT / "tests/stored" / format_name / STORE, STORE)
    assert ask("production", STORE, "14")["days"]
    assert ask("conversations", STORE, "14")["read"] > 0
    assert Path(STORE).read_bytes() == stored.read_bytes()
