"""Put a hook between the agent and its models and tools."""

from collections.abc import Iterator
from contextlib import contextmanager

from agent_evals.adapters.interception import langchain_calls
from agent_evals.adapters.interception.background import leased
from agent_evals.adapters.interception.handovers import CALLBACKS, FOLLOWING, QUEUES
from agent_evals.adapters.interception.hooks import Hook, applied
from agent_evals.adapters.interception.patches import Lease


@contextmanager
def intercepting(hook: Hook) -> Iterator[None]:
    """Apply a hook in this context. Its patches stay until the work that starts here is done."""
    from agent_evals.adapters.interception.sdks.calls import PATCHES  # it loads LangChain

    needed = [*langchain_calls.patches(follows_calls=hook.follows_calls), *PATCHES]
    if hook.follows_calls:
        needed += [*QUEUES, *CALLBACKS]
    hook.lease = Lease(*FOLLOWING, *needed, *hook.patches)
    with leased(hook.lease), applied(hook):
        yield
