"""The server of the review page."""

import json
from http.client import HTTPConnection

import pytest

from agent_evals.review import ReviewQueue
from agent_evals.web.server import ReviewServer

from browsing import serving
from reviewing import answering


@pytest.fixture
def served():
    with serving(ReviewServer(ReviewQueue(answering("old", 2), answering("new", 2)))) as server:
        yield server


def test_the_server_checks_the_token_the_host_and_the_answer(served):
    def status(token=served.token, choice="tie", **headers):
        connection = HTTPConnection(*served.server_address)
        connection.request(
            "POST", f"/?token={token}", json.dumps({"number": 0, "choice": choice}), headers
        )
        with connection.getresponse() as response:
            connection.close()
            return response.status

    assert [status("wrong"), status(Host="other.example"), status(choice="pass")] == [403, 403, 400]
    assert (served.server_address[0], served.queue.summary()["answered"], status()) == (
        "127.0.0.1",
        0,
        200,
    )
