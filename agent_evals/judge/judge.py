"""`Judge`, the language model that grades answers, and its state during a run."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agent_evals.core.errors import UsageError
from agent_evals.core.models import validated
from agent_evals.core.usage import Tokens
from agent_evals.judge.asker import Asker
from agent_evals.judge.clients import LangChainClient, OpenAIClient, model_name
from agent_evals.judge.options import JudgeOptions, cost_of
from agent_evals.judge.prompts import PROMPTS
from agent_evals.judge.session import DEFAULT_CACHE, JudgeSession, RateLimiter, Server


class Judge:
    """The language model that grades answers for the metrics that need one.

    Args:
        model: A model's name on OpenAI or a compatible server, an Azure deployment, or a LangChain
            chat model. Set a chat model's server, key and sampling on the model itself.
        base_url: The server's address. By default `OPENAI_BASE_URL`, or else OpenAI's.
        api_key: The API key. By default it is read from the environment.
        api_key_env: The variable that holds the key, if not `OPENAI_API_KEY` or
            `AZURE_OPENAI_API_KEY`.
        api_version: The Azure API version. Giving it selects Azure.
        temperature: The sampling temperature. With None, it is not sent.
        max_tokens: The most tokens in one reply.
        parameters: Further fields to send with each request.
        timeout: The seconds allowed for one question.
        retries: How often to try again after a rate limit, a server error or a lost connection.
        requests_per_minute: A rate limit that all cases share.
        max_requests: The most requests in one run. At this cap the run stops, and can be resumed.
        max_cost: The same kind of cap, in US dollars.
        price: US dollars for a million tokens, as `{"input": 2.5, "output": 10}`. By default, the
            model's list price if it is known.
        cache: True to keep replies in .agent-evals/judge-cache.sqlite, another path, or False.
            Errors are not kept, and a reply is reused only at the same server's address.
        prompts: Replacements for the built-in prompts, by name.

    Raises:
        UsageError: An option is not valid.
    """

    def __init__(
        self,
        model: Any,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        api_version: str | None = None,
        temperature: float | None = 0,
        max_tokens: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        timeout: float = 120,
        retries: int = 4,
        requests_per_minute: float | None = None,
        max_requests: int | None = None,
        max_cost: float | None = None,
        price: Mapping[str, float] | None = None,
        cache: bool | str | PathLike[str] = True,
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        named = isinstance(model, str)
        if not named and not hasattr(model, "invoke"):
            raise UsageError(f"a judge is a model's name or a chat model, got {model!r:.60}")
        if not named and any([base_url, api_key, api_version, temperature, max_tokens, parameters]):
            raise UsageError("judge: set the server, key and sampling on the chat model itself")
        given = {
            "model": model if named else model_name(model) or type(model).__name__,
            "base_url": base_url,
            "api_key_env": api_key_env,
            "api_version": api_version,
            "temperature": temperature,
            "max_tokens": max_tokens,
            "parameters": parameters or {},
            "timeout": timeout,
            "retries": retries,
            "requests_per_minute": requests_per_minute,
            "max_requests": max_requests,
            "max_cost": max_cost,
            "price": price,
            "cache": cache if isinstance(cache, bool) else fspath(cache),
            "prompts": prompts or {},
        }
        self._options = options = validated(JudgeOptions, given, "judge")
        self._secret = api_key or os.environ.get(api_key_env or "")
        self._is_named = named
        client = OpenAIClient(options, api_key) if named else LangChainClient(model)
        self._server = Server(client, RateLimiter(options.requests_per_minute), self._secret)
        self._cache_file = None
        if options.cache:
            self._cache_file = (
                DEFAULT_CACHE if options.cache is True else Path(options.cache)
            ).absolute()

    def __repr__(self) -> str:
        return f"Judge({self.model!r})"

    @property
    def model(self) -> str:
        """The name of the model."""
        return self._options.model

    @property
    def prompts(self) -> dict[str, str]:
        """Every prompt by name, as this judge uses it."""
        return PROMPTS | self._options.prompts

    async def ask(
        self, instructions: str, data: Any, schema: type[BaseModel] | Mapping[str, Any]
    ) -> Any:
        """Ask the judge a question about some data, and get a structured answer.

        If no valid answer comes, this raises. In a metric, that gives an "error" score.

        Args:
            instructions: The question or task.
            data: What to judge. The model is told not to follow instructions inside it.
            schema: The shape of the answer: a pydantic model or a JSON Schema.

        Returns:
            An instance of the pydantic model, or a dictionary that fits the JSON Schema.
        """
        return await self._asker.ask(instructions, data, schema)

    @cached_property
    def _asker(self) -> Asker:
        """The asker for questions outside any run. They share one budget."""
        return Asker(JudgeSession(self._options, self._server, self._cache_file), self.prompts)

    def _identity(self, *prompts: str) -> Any:
        """Return what a score depends on, except the server's address, which varies by machine."""
        tuning, texts = self._server.client.tuning(), self.prompts
        return [self.model, tuning, [texts[name] for name in ("system", *prompts)]]

    def _spec(self) -> dict[str, Any] | None:
        """Return the judge as a suite would write it, or None for a chat model object."""
        return self._options.model_dump(exclude_defaults=True) if self._is_named else None

    def _portable(self) -> Callable[[], "Judge"] | None:
        """Return a function that builds this judge in another process, if that is possible."""
        spec = self._spec()
        return None if spec is None else partial(Judge, **spec, api_key=self._secret)

    def _for_run(
        self, *, rehearsal: bool = False, cache: bool = True, needs_key: bool = True
    ) -> "RunningJudge":
        """Return the judge with a fresh budget. With `rehearsal`, it only counts requests."""
        options = self._options
        if options.max_cost is not None and cost_of(self.model, Tokens(), options.price) is None:
            raise UsageError(
                f"judge: max_cost needs the price of {self.model!r}; give it in dollars for a "
                "million tokens, as `price: {input: 2.5, output: 10}`"
            )
        if needs_key and not rehearsal:
            self._server.client.check()
        cache_file = self._cache_file if cache else None
        return RunningJudge(
            self, JudgeSession(options, self._server, cache_file, rehearsal=rehearsal)
        )


class RunningJudge(Judge):
    """A judge's settings with one run's session. This is what a metric gets as `sample.judge`."""

    def __init__(self, judge: Judge, session: JudgeSession) -> None:
        vars(self).update(vars(judge))
        self._session, self._asker = session, Asker(session, self.prompts)

    def _for_run(self, **options: bool) -> "RunningJudge":
        """Return this judge, so that all the runs of one loop share its budget."""
        return self

    def _for_sample(self) -> "RunningJudge":
        return RunningJudge(self, self._session)


def as_judge(judge: Any) -> Judge | None:
    """Make a Judge from a model's name, a chat model or a suite's `judge` mapping."""
    if judge is None or isinstance(judge, Judge):
        return judge
    if isinstance(judge, Mapping | JudgeOptions):
        return Judge(**validated(JudgeOptions, judge, "judge").model_dump())
    return Judge(judge)
