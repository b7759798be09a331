"""What `agent-evals view` answers, and to whom."""

import json
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from agent_evals import UsageError, evaluate
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.storage.baselines import save_baseline
from agent_evals.web import stored
from agent_evals.web.viewer import Site, viewer_server

from browsing import serving
from helpers import COMMAND, cli


def answering(out, *answers, **options):
    rows = [
        {"id": f"é{n}", "input": "q", "output": a, "expected": "yes"} for n, a in enumerate(answers)
    ]
    return evaluate(None, rows, out=out, **options)


def ask(name, *args, root="runs"):
    return Site(Path(root).resolve()).reply({"name": name, "args": args})


def test_it_checks_the_token_and_the_host_and_stays_in_its_folder():
    answering("runs/a", "yes")
    answering("private", "yes")
    with serving(viewer_server(Path("runs"))) as server:

        def status(key="a", token=server.token, **headers):
            connection = HTTPConnection(*server.server_address)
            connection.request(
                "POST", f"/?token={token}", json.dumps({"name": "run", "args": [key]}), headers
            )
            with connection.getresponse() as response:
                connection.close()
                return response.status

        assert (server.server_address[0], status()) == ("127.0.0.1", 200)
        assert [status(token="wrong"), status(Host="other.example")] == [403, 403]
        assert [status("../private"), status(str(Path("private").absolute()))] == [400, 400]


@pytest.mark.parametrize("kind", ["run", "experiment", "loop"])
def test_an_address_of_something_else_gets_a_sentence(kind):
    Path("runs/notes").mkdir(parents=True)
    with pytest.raises(UsageError, match=f"notes is not an? .*{kind}: it has no"):
        ask(kind, "notes")


def test_an_address_from_before_a_restart_says_how_to_get_back():
    with (
        serving(viewer_server(Path())) as server,
        closing(HTTPConnection(*server.server_address)) as client,
    ):
        client.request("GET", "/?token=old")
        assert b"prints a new one each time it starts" in client.getresponse().read()


def test_rows_come_in_parts_and_half_a_line_waits(monkeypatch):
    monkeypatch.setattr(stored, "ROWS_AT_ONCE", 2)
    file = answering("runs/a", "yes", "yes", "no").path / "results.jsonl"
    whole, stamp = file.read_bytes(), ask("run", "a")["stamp"]
    file.write_bytes(whole[:-40])
    first = ask("rows", "a", 0, stamp)
    assert (len(first["rows"]), ask("rows", "a", first["next"], stamp)["rows"]) == (2, [])
    file.write_bytes(whole)
    assert ask("rows", "a", first["next"], stamp)["rows"] == ask("failures", "a")
    assert [trial["verdict"] for trial in ask("case", "a", "é2")] == ["fail"]
    assert ask("rows", "a", 0, "of an earlier state") is None


def test_the_home_page_shows_no_pass_for_a_run_that_lost_results():
    def verdict():
        return ask("home")["suites"][0]["runs"][0]["summary"]["verdict"]

    file = answering("runs/a", "yes", "yes", "yes").path / "results.jsonl"
    assert verdict() == "pass"
    file.write_bytes(file.read_bytes()[:-40])
    assert verdict() == "inconclusive"
    file.unlink()
    assert verdict() == "inconclusive"


def test_a_baseline_file_leads_to_its_run_only_while_that_is_the_same():
    save_baseline(tally_of(answering("old", "yes")), Path("baseline.json"))
    answering("runs/new", "no", baseline="baseline.json")
    found = ask("comparison", "new", "")
    assert (found["name"], ask("case", found["run"], "é0")[0]["verdict"]) == (
        "baseline.json",
        "pass",
    )
    Path("old").rename("older")
    answering("old", "another run")
    assert ask("comparison", "new", "")["run"] is None
    with pytest.raises(UsageError):
        ask("case", found["run"], "é0")


def test_what_is_known_as_a_secret_by_now_is_masked(monkeypatch):
    answering("runs/a", "It is Zq8mW2xLp0Rv7Tn4")
    monkeypatch.setenv("SHOP_API_KEY", "Zq8mW2xLp0Rv7Tn4")
    assert "Zq8mW2" not in json.dumps([ask("case", "a", "é0"), ask("failures", "a")])
    assert ask("search", "a", "Zq8mW2") == []


@pytest.mark.slow
def test_the_command():
    assert "there is no folder" in cli("view").stderr
    answering(None, "yes")
    with subprocess.Popen([*COMMAND, "view"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0]
            with build_opener(ProxyHandler({})).open(url, b'{"name": "home", "args": []}') as reply:
                assert json.load(reply)["suites"][0]["runs"][0]["summary"]["verdict"] == "pass"
        finally:
            process.terminate()
