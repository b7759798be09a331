"""A run with one trial of each kind that cannot be scored, and one that breaks a prohibition."""

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from agent_evals import Score, evaluate, metric

from model_server import fault

# What each report must say of each case.
REASONS = {
    "gap": "only the answer was seen",
    "caveat": "the chart could not be read",
    "outage": "503",
    "replay": "record again",
}


@tool
def delete_account() -> str:
    """Delete the user's account."""
    return "deleted"


@metric
def tidy(sample):
    caveats = [REASONS["caveat"]] if sample.case.id == "caveat" else []
    return Score(passed=True, reason="it is tidy", caveats=caveats)


def unscored_run(server):
    server.respond = lambda request: fault(503) if "outage" in str(request) else "Done."
    model = ChatOpenAI(model="m", base_url=server.url, api_key="unused", max_retries=0)

    def agent(text):
        if text == "forbidden":
            delete_account.invoke({})
        return "Done." if text == "gap" else model.invoke(text).text

    expected = {"must_include": ["Done"], "forbidden_tools": ["delete_account"]}
    names = ["fine", "forbidden", *REASONS]
    cases = [{"id": name, "input": name, "expected": expected} for name in names]
    evaluate(agent, cases, [tidy], replay={"mode": "record"})
    cases[-1]["input"] = "words that were not recorded"
    return evaluate(agent, cases, [tidy], replay={"mode": "strict"}, out="out")
