"""Runs for people to review."""

from agent_evals import evaluate


def answering(text, size=20):
    rows = [{"id": n, "input": f"<img src=x> </script> q{n}", "output": text} for n in range(size)]
    return evaluate(None, rows, ["steps"], out=text)


def better_side(item):
    return "left" if item["sides"][0]["steps"][-1]["text"] == "new" else "right"
