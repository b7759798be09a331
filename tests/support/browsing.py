"""Opening the product's pages in a browser."""

import threading
from contextlib import contextmanager
from pathlib import Path

from agent_evals.runner.storage.store import stored_baseline
from agent_evals.web.pages import run_page

NARROW = {"width": 390, "height": 800}


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def report_of(run):
    """The address of a run's report."""
    path = Path(run.path, "report.html")
    path.write_text(run_page(run, stored_baseline(run.path)), encoding="utf-8")
    return path.as_uri()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
