"""Where a stored trace was masked. A new check cannot know what stood there."""

import re

from agent_evals.core.gaps import Gap, Part
from agent_evals.core.trace import Trace
from agent_evals.language.personal import KINDS
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.secrets import as_json

MASKED = "the stored trace was masked, and the mask may hide what matters; run the agent again"

_MASKS = re.compile("|".join(map(re.escape, [MASK, *(f"[{kind}]" for kind in KINDS)])))


def is_masked(trace: Trace) -> bool:
    return bool(_MASKS.search(as_json(trace)))


def gaps_of_masks(trace: Trace) -> list[Gap]:
    places: list[tuple[object, Part, int, str | None]] = []
    places += [(text, "replies", turn, None) for turn, text in trace.replies]
    places += [(passage.text, "passages", passage.turn, None) for passage in trace.contexts]
    places += [(pause.value, "pauses", pause.turn, None) for pause in trace.interrupts]
    for call in trace.tool_calls:
        places.append((call.args, "arguments", call.turn, call.name))
        places.append((call.result, "results", call.turn, call.name))
    return [
        Gap(reason=MASKED, hides=[part], turn=turn, tool=tool)
        for value, part, turn, tool in places
        if _MASKS.search(str(value))
    ]
