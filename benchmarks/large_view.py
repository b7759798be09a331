"""How long `agent-evals view` takes to open a run of 100,000 cases, in Chromium.

python benchmarks/large_view.py OUT
"""

import shutil
import sys
import threading
import time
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
    with viewer_server(Path(out)) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(f"{server.url}#run=run")

        def note(label, selector):
            page.locator(selector).first.wait_for(timeout=600_000)
            print(f"{label}: {time.perf_counter() - started:.1f} s")

        note("the verdict", "h1")
        note("the causes", ".reason")
        page.locator("#tab-cases").click()
        page.locator(".case a").first.click()
        note("one case, opened", ".timeline")
        note("every row", f"#show-all:has-text('{CASES:,}')")
        server.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
