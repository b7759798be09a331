"""Fixtures that open the viewer's pages."""

from pathlib import Path
from urllib.parse import urlencode

import pytest

from agent_evals.web.viewer import viewer_server

from browsing import report_of, serving


@pytest.fixture
def served(page):
    """Gives the address of a page of `view`."""
    with serving(viewer_server(Path())) as server:
        yield lambda **where: f"{server.url}#{urlencode(where)}"
        page.close()


@pytest.fixture(params=["file", "view"])
def show(request, page):
    """Opens a run's cases, and gives the address with no filters."""

    def opened(run, **where):
        if request.param == "file":
            home = f"{report_of(run)}#"
        else:
            home = request.getfixturevalue("served")(run=run.path.relative_to(Path.cwd()))
        home += "&tab=cases"
        page.goto(f"{home}&{urlencode(where)}")
        page.locator(".timeline" if "case" in where else "h1").wait_for()
        return home

    return opened
