"""Serve a page and its JSON on loopback, for the viewer and for reviews."""

import json
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from agent_evals.core.errors import UsageError
from agent_evals.review.answers import ReviewFile
from agent_evals.review.queue import ReviewQueue
from agent_evals.web.pages import REVIEW, page

LONGEST_REQUEST = 100_000

_WRONG_ADDRESS = (
    "This address is out of date or incomplete. agent-evals prints a new one each time it starts: "
    'open the one after "Open" in your terminal. Nothing that was saved is lost.'
)


class LocalServer(ThreadingHTTPServer):
    """A server that answers GET with `page()`, and a POST of JSON with `reply(json)`."""

    def __init__(
        self, page: Callable[[], str], reply: Callable[[Mapping[str, Any]], Any], port: int = 0
    ) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
        self.page, self.reply, self.token = page, reply, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/?token={self.token}"

    def serve_until_stopped(self) -> None:
        with self, suppress(KeyboardInterrupt):
            self.serve_forever()


class _Handler(BaseHTTPRequestHandler):
    server: LocalServer
    timeout = 30

    def _is_allowed(self) -> bool:
        """Check the token against other users, and the Host header against DNS rebinding."""
        token = parse_qs(urlsplit(self.path).query).get("token", [""])[0]
        hosts = [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        if has_token and self.headers.get("Host") in hosts:
            return True
        self._send(403, "text/plain", _WRONG_ADDRESS)
        return False

    def do_GET(self) -> None:
        if self._is_allowed():
            self._send(200, "text/html", self.server.page())

    def do_POST(self) -> None:
        if not self._is_allowed():
            return
        try:
            size = int(self.headers["Content-Length"])
            if not 0 <= size <= LONGEST_REQUEST:
                raise ValueError(f"a request may have {LONGEST_REQUEST:,} bytes")
            reply = json.dumps(self.server.reply(json.loads(self.rfile.read(size))))
        except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
            self._send(400, "text/plain", str(error))
        else:
            self._send(200, "application/json", reply)

    def _send(self, status: int, kind: str, text: str) -> None:
        body = text.encode(errors="replace")
        with suppress(ConnectionError):  # the page was left meanwhile
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Frame-Options", "DENY")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since requests hold the token."""


class ReviewServer(LocalServer):
    """Serves the page on which people answer a review."""

    def __init__(self, queue: ReviewQueue, port: int = 0) -> None:
        super().__init__(lambda: page("Review", REVIEW, {}, is_served=True), self._reply, port)
        self.queue = queue
        self.reviewers: set[str] = set()  # those who have used this server
        self._unclaimed = [queue.reviewer] if queue.reviewer else []

    def _greeting(self) -> dict[str, Any]:
        """Return the known reviewers. Only the first visitor gets the name from `--reviewer`."""
        name = None
        with suppress(IndexError):
            name = self._unclaimed.pop()
        return {"name": name, "known": list(ReviewFile.read(self.queue.path).reviewers.items())}

    def _reply(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Save any answer, and return the next item. The summary names the runs, so comes last."""
        if request.get("greet"):
            return self._greeting()
        queue = self.queue._for_reviewer(request.get("reviewer", self.queue.reviewer))
        self.reviewers.add(queue.reviewer)
        if "choice" in request:
            queue.answer(request["number"], request["choice"], str(request.get("reason", "")))
        file = ReviewFile.read(queue.path)
        answered = file.of_reviewer(queue.reviewer)
        number = request.get("show", -1)
        item = queue.item(number) if number in range(len(queue)) else queue.next()
        return {
            "reviewer": queue.reviewer,
            "item": item,
            "choices": queue.choices,
            "cases": [(each["case_id"], n in answered) for n, each in enumerate(file.items)],
            "summary": None if item else file.summary(),
        }
