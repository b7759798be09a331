"""Send one run's judge requests, with retries, a rate limit, a budget and a cache."""

import asyncio
import json
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Literal

from tenacity import Future

from agent_evals.core.usage import JudgeUsage, Tokens
from agent_evals.core.values import clip
from agent_evals.judge.clients import Client, RequestAdjusted
from agent_evals.judge.errors import JudgeError, Stopped, TooLong
from agent_evals.judge.options import JudgeOptions, cost_of
from agent_evals.judge.replies import ModelReply
from agent_evals.runtime.retries import complaint, http_status, is_too_long, retrying
from agent_evals.runtime.secrets import redacted
from agent_evals.runtime.threads import call, wait_or_cancel

DEFAULT_CACHE = Path(".agent-evals/judge-cache.sqlite")


class Cache:
    """Valid replies by the hash of their request, in a SQLite file that processes can share.

    A broken cache costs money but changes no score, so it only sets `fault`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.fault: str | None = None

    def get(self, key: str) -> Any:
        if not self.path.exists():
            return None
        row = self._execute("SELECT reply FROM replies WHERE key = ?", key)
        return json.loads(row[0]) if row else None

    def put(self, key: str, reply: Any) -> None:
        """Store a reply, unless it quotes a secret: a masked one might score differently."""
        if redacted(reply) == reply:
            self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, json.dumps(reply))

    def _execute(self, statement: str, *values: str) -> Any:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)"
                )
                return database.execute(statement, values).fetchone()
        except (OSError, sqlite3.Error) as error:
            self.fault = f"the judge's cache {self.path} cannot be used: {error}"
            return None


FIRST_REQUEST_HEAD_START = 2.0


class Budget:
    """Enforces one run's caps. A request is charged its estimate until its cost is known."""

    def __init__(self, max_requests: int | None, max_cost: float | None) -> None:
        self.max_requests, self.max_cost = max_requests, max_cost
        self.requests, self.cost = 0, 0.0
        self.stopped: Stopped | None = None
        self._lock = threading.Lock()

    def add(self, usage: JudgeUsage) -> None:
        """Count what was spent before, or correct an estimate."""
        with self._lock:
            self.requests += usage.requests
            self.cost += usage.cost or 0

    def divide(self, processes: int) -> None:
        """Reduce the caps to this process's share of them."""
        self.max_requests = self.max_requests and self.max_requests // processes
        self.max_cost = self.max_cost and self.max_cost / processes

    def reserve(self, estimate: float) -> None:
        with self._lock:
            if self.stopped:
                raise self.stopped
            if self.max_requests is not None and self.requests >= self.max_requests:
                cap = f"max_requests ({self.max_requests})"
            elif self.max_cost is not None and self.cost + estimate > self.max_cost:
                cap = f"max_cost (${self.max_cost:g})"
            else:
                self.requests += 1
                self.cost += estimate
                return
            self.stopped = Stopped(f"reached {cap}", by_cap=True)
            raise self.stopped


class RateLimiter:
    """Spaces out the requests of all cases."""

    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0.0
        self._next = 0.0
        self._head_start: float | None = None
        self._lock = threading.Lock()

    async def wait(self) -> None:
        # The first request goes alone, so a bad key or parameter is refused once, not per case.
        if self._head_start is None:
            self._head_start = time.monotonic() + FIRST_REQUEST_HEAD_START
        else:
            while time.monotonic() < self._head_start:
                await asyncio.sleep(0.01)
        with self._lock:
            start = max(self._next, time.monotonic())
            self._next = start + self._gap
        await asyncio.sleep(start - time.monotonic())

    def answered(self) -> None:
        self._head_start = 0.0

    def pause(self, seconds: float) -> None:
        """Hold back every request, since the server's limit is for all of them."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)


MOST_ADJUSTMENTS = 8

_WHAT_TO_CHECK = {
    401: "key",
    402: "credit or quota",
    403: "key's permissions",
    404: "model's name and base_url",
}


@dataclass(frozen=True)
class Server:
    """What all runs of a judge share: the client, with what it has learned, and the rate limit."""

    client: Client
    rate_limiter: RateLimiter
    secret: str | None


@dataclass
class QuestionBudget:
    """The seconds left for one question, and a callback that is told what it costs.

    Waiting for the rate limit is not counted.
    """

    seconds: float
    charge: Callable[[JudgeUsage], None]


class JudgeSession:
    """One run's use of a judge. With `rehearsal`, it counts requests and sends none."""

    def __init__(
        self, options: JudgeOptions, server: Server, cache: Path | None, *, rehearsal: bool = False
    ) -> None:
        self.options, self.client = options, server.client
        self.identity = self.client.identity()
        self.cache = Cache(cache) if cache and self.identity is not None else None
        self.budget = Budget(options.max_requests, options.max_cost)
        self.longest_read = 0  # in bytes: the longest prompt that the model proved to read whole
        self.images: Literal["untried", "read", "dropped", "unknown"] = "untried"
        self._server, self._rehearsal = server, rehearsal

    def notes(self) -> list[str]:
        """Return messages for the user about a broken cache or a judge that stopped."""
        faults = [self.cache.fault] if self.cache and self.cache.fault else []
        if stopped := self.budget.stopped:
            advice = "; to finish the run, raise the cap and resume" if stopped.by_cap else ""
            faults.append(f"the judge {stopped}{advice}")
        return faults

    async def request(
        self, send: Callable[[float], ModelReply], guess: Tokens, size: int, account: QuestionBudget
    ) -> ModelReply:
        """Send a request, retrying after temporary errors. Raises JudgeError."""
        if self._rehearsal:
            account.charge(self._usage(guess) + JudgeUsage(requests=1))
            raise JudgeError("was not asked")
        adjustments = count(1)

        async def until_accepted() -> ModelReply:
            while True:
                await self._server.rate_limiter.wait()
                try:
                    return await self._attempt(send, guess, account)
                except RequestAdjusted:
                    if next(adjustments) > MOST_ADJUSTMENTS:
                        raise

        def server_error(outcome: Future) -> BaseException | None:
            error = outcome.exception()
            is_from_server = isinstance(error, Exception) and not isinstance(error, JudgeError)
            return error if is_from_server else None

        def before_wait(outcome: Future, seconds: float) -> None:
            account.seconds -= seconds
            if (error := outcome.exception()) and http_status(error) == 429:
                self._server.rate_limiter.pause(seconds)

        with_retries = retrying(
            self.options.retries, server_error, before_wait, seconds_left=lambda: account.seconds
        )
        try:
            return await with_retries(until_accepted)
        except JudgeError:
            raise
        except Exception as error:
            raise self._explain(error, size) from None

    async def _attempt(
        self, send: Callable[[float], ModelReply], guess: Tokens, account: QuestionBudget
    ) -> ModelReply:
        estimate = self._usage(guess).cost or 0.0
        self.budget.reserve(estimate)
        account.charge(JudgeUsage(requests=1))
        started, task = time.monotonic(), asyncio.create_task(call(send, account.seconds + 1))
        try:
            in_time = await wait_or_cancel(task, account.seconds)
        finally:
            account.seconds -= time.monotonic() - started
            self._server.rate_limiter.answered()
        if not in_time:  # it may still be billed, so the budget keeps the estimate
            raise JudgeError(f"gave no reply within {self.options.timeout:g} s")
        self.budget.add(JudgeUsage(cost=-estimate))
        reply: ModelReply = task.result()
        used = self._usage(reply.tokens or guess, reply.model)
        self.budget.add(used)
        account.charge(used)
        return reply

    def _usage(self, tokens: Tokens, model: str | None = None) -> JudgeUsage:
        listed = cost_of(model, tokens) if model else None
        return JudgeUsage(
            input_tokens=tokens.input_tokens,
            output_tokens=tokens.output_tokens,
            cost=listed or cost_of(self.options.model, tokens, self.options.price),
        )

    def _explain(self, error: Exception, size: int) -> JudgeError:
        status, said = http_status(error), f"{type(error).__name__}: {complaint(error)}"
        secret = self._server.secret
        said = clip(said.replace(secret, "[redacted]") if secret else said, 300)
        if status in _WHAT_TO_CHECK:
            message = f"cannot be used; check the {_WHAT_TO_CHECK[status]}. {said}"
            self.budget.stopped = Stopped(message, by_cap=False)
            return self.budget.stopped
        if is_too_long(error):
            return TooLong(f"cannot take a request of {size:,} characters: {said}")
        return JudgeError(f"failed: {said}")
