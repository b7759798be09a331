"""How long `agent-evals view` takes to open a run of 100,000 cases, in Chromium.

python benchmarks/large_view.py OUT

The runs are kept in OUT, so a second call only times the pages.
"""

import json
import shutil
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from agent_evals import evaluate
from agent_evals.web.viewer import viewer_server

CASES = 100_000


def recording(number):
    """One in 2,000 fails, so that the failures are spread over the whole file."""
    due = {"name": "get_order", "args": {"order": f"A{number}"}}
    made = due if number % 2000 else due | {"args": {"order": "A"}}
    return {
        "id": f"case-{number}",
        "input": f"Where is order A{number}?",
        "output": "It has been shipped.",
        "tool_calls": [made | {"result": "shipped"}],
        "expected": {"tool_calls": [due]},
    }


def main(out):
    if not Path(out, "run").exists():
        evaluate(None, map(recording, range(CASES)), out=Path(out, "run"))
    if not Path(out, "later").exists():  # so that the home page has two runs to compare
        header = shutil.copytree(Path(out, "run"), Path(out, "later")) / "run.json"
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        header.write_text(json.dumps(json.loads(header.read_bytes()) | {"started_at": now}))
    with viewer_server(Path(out)) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def note(label, selector):
            page.locator(selector).first.wait_for(timeout=600_000)
            print(f"{label}: {time.perf_counter() - started:.1f} s")

        started = time.perf_counter()
        page.goto(server.url)
        note("the home page, with two such runs", ".suite")
        note("what newly broke", ".broke:has-text('newly broke')")
        page.goto("about:blank")
        started = time.perf_counter()
        page.goto(f"{server.url}#run=run")
        note("the verdict", "h1")
        note("the causes", ".reason")
        page.locator("#tab-cases").click()
        page.locator(".case a").first.click()
        note("one case, opened", ".timeline")
        note("every row", f"#show-all:has-text('{CASES:,}')")
        server.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
