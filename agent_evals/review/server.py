"""The review page, served to this machine alone."""

import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from agent_evals.reports.pages import page
from agent_evals.review.queue import ReviewQueue

LONGEST_REQUEST = 100_000


class ReviewServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, queue: ReviewQueue, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.queue, self.token = queue, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/?token={self.token}"

    def state(self, number: int | None = None) -> dict[str, Any]:
        """The tally stays hidden until the end, as it would tell the sides apart."""
        queue, summary = self.queue, self.queue.summary()
        item = queue.next() if number is None else queue.item(number)
        progress = {key: summary[key] for key in ("total", "answered")}
        return {"item": item, "choices": queue.choices, **(progress if item else summary)}


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def _is_allowed(self) -> bool:
        """The token keeps other users out, and the Host header a web page that rebinds its name."""
        token = parse_qs(urlsplit(self.path).query).get("token", [""])[0]
        hosts = [f"{name}:{self.server.server_port}" for name in ("127.0.0.1", "localhost")]
        has_token = secrets.compare_digest(token.encode(), self.server.token.encode())
        if has_token and self.headers.get("Host") in hosts:
            return True
        self._send(403, "text/plain", "Open the address that `agent-evals review` printed.")
        return False

    def do_GET(self) -> None:
        if self._is_allowed():
            self._send(
                200, "text/html", page("Review", "review.js", self.server.state(), calls_home=True)
            )

    def do_POST(self) -> None:
        if not self._is_allowed():
            return
        try:
            size = int(self.headers["Content-Length"])
            if not 0 <= size <= LONGEST_REQUEST:
                raise ValueError("the reason is too long")
            asked = json.loads(self.rfile.read(size))
            if "choice" in asked:
                self.server.queue.answer(
                    asked["number"], asked["choice"], str(asked.get("reason", ""))
                )
            self._send(200, "application/json", json.dumps(self.server.state(asked.get("show"))))
        except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
            self._send(400, "text/plain", str(error))

    def _send(self, status: int, kind: str, text: str) -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests hold the token, so they are not logged."""
