"""Keep of a snapshot only what an expectation asks about."""

from typing import Any

from agent_evals.core.changes import Found, Keys
from agent_evals.metrics.comparing.matching import ABSENT, Comparer
from agent_evals.metrics.state.end_values import named_values, needs_content, unmet
from agent_evals.scenarios.worlds.snapshots import Snapshot, opened, value_of


def findings(expected: dict[str, Any], taken: Snapshot) -> list[Found]:
    return [_found(keys, wanted, taken) for keys, wanted in named_values(expected)]


def meets(expected: dict[str, Any], taken: Snapshot, comparer: Comparer) -> bool:
    return not any(unmet(expected, findings(expected, taken), comparer))


def _found(keys: Keys, wanted: Any, taken: Any) -> Found:
    """What is at `keys`, or where the way to it ends."""
    depth, taken = 0, opened(taken)
    while depth < len(keys) and isinstance(taken, dict):
        depth, taken = depth + 1, opened(taken.get(keys[depth], ABSENT))
    place = Found.at(keys[:depth])
    if taken is ABSENT:
        return Found(**place, absent=True)
    if isinstance(taken, dict | list) and depth == len(keys) and not needs_content(wanted):
        return Found(**place, value={} if isinstance(taken, dict) else [], emptied=bool(taken))
    return Found(**place, value=value_of(taken))
