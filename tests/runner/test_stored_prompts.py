"""A system prompt is stored once for each run."""

from pathlib import Path

import pytest
from langchain.agents import create_agent

from agent_evals import UsageError, evaluate, load_run, rescore
from agent_evals.adapters import LangGraphAgent
from agent_evals.runner.storage import results

from zoo.core import ScriptedModel

PROMPT = "Answer as the Tromsø office would."
CASES = [{"id": name, "input": name, "expected": {"output": "Hei."}} for name in "abc"]


def run(prompt=PROMPT, **settings):
    agent = create_agent(ScriptedModel(script={"": "Hei."}), system_prompt=prompt)
    return evaluate(LangGraphAgent(agent, version=1), CASES, out="run", **settings)


def prompts(opened):
    return [result.trace.messages[0].content for result in opened.results]


def stored(folder):
    return "".join(path.read_text("utf-8") for path in Path(folder).glob("*.json*"))


@pytest.mark.parametrize("kept", [2000, 0], ids=["small", "large"])
def test_it_is_written_once_and_every_result_gets_it_back(kept, monkeypatch):
    monkeypatch.setattr(results, "KEPT_IN_MEMORY", kept)
    for opened in (run(), load_run("run"), rescore("run", out="again")):
        assert prompts(opened) == [PROMPT] * 3
    assert [stored(folder).count(PROMPT) for folder in ("run", "again")] == [1, 1]


def test_a_run_that_was_killed_while_writing_it_resumes():
    run()
    Path("run/results.jsonl").write_text("")
    Path("run/prompts.jsonl").write_text(Path("run/prompts.jsonl").read_text()[:30])
    run(resume=True)
    assert prompts(load_run("run")) == [PROMPT] * 3


def test_a_run_without_its_prompts_is_refused():
    run()
    Path("run/prompts.jsonl").unlink()
    with pytest.raises(UsageError, match="lacks the system prompt"):
        load_run("run")


def test_a_secret_in_it_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "not-real-" + "k3y9x7q2z1")
    run(f"Sign in with {secret}.")
    assert secret not in stored("run")
