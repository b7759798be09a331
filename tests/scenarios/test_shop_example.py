"""The shop example, and how reports show its scenarios."""

import shutil

import pytest

from agent_evals import load_run

from helpers import ROOT, cli

FAILING = {
    "cancel-then-decline-in-other-words",
    "cancel-in-a-hurry",
    "cancel-with-a-loosely-written-number",
    "redirect-one-of-two-orders",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The run, from a copy whose model cannot answer: every reply has to come from the tapes."""
    copy = shutil.copytree(ROOT / "examples/shop", tmp_path_factory.mktemp("shop") / "shop")
    with (copy / "clerk.py").open("a") as clerk:
        clerk.write("\nreply_to = None\n")
    done = cli("run", copy / "suite.yaml", "--replay", "strict", "--out", copy / "run")
    assert done.returncode == 1, done.stdout + done.stderr
    return copy / "run"


@pytest.mark.lengthy
def test_it_runs_from_its_tapes_and_fails_where_it_is_meant_to(folder):
    run = load_run(folder)
    assert {result.case_id for result in run.results if result.verdict != "pass"} == FAILING
    assert (run.summary.passed, run.summary.unscored) == (16, 0)
    assert run.summary.replayed == run.summary.usage.model_calls > 0
    (redirect,) = (r for r in run.results if r.case_id == "redirect-one-of-two-orders")
    assert (redirect.scores["tool_correctness"].passed, redirect.verdict) == (True, "fail")


SHOWN = {
    "redirect-one-of-two-orders": ["simulated user", "orders.A1002.address", "the user was done"],
    "cancel-with-a-loosely-written-number": ["the conversation reached `max_turns`"],
    "track-when-the-carrier-fails-once": ["mocked", "replayed"],
    "refund-that-a-manager-approves": ["refund_order", "answered true"],
}


@pytest.mark.slow
@pytest.mark.parametrize("case", SHOWN)
def test_the_terminal_and_the_page_show_the_scenario(folder, page, case):
    printed = " ".join(cli("show", folder, case).stdout.split())
    assert cli("report", folder, "--format", "html").returncode == 0
    page.goto((folder / "report.html").as_uri() + "#tab=cases")
    page.locator(".cases").get_by_text(case, exact=True).click()
    page.locator(".timeline").wait_for()
    on_page = page.locator(".pane").inner_text()
    assert [text for text in SHOWN[case] if text not in printed or text not in on_page] == []
