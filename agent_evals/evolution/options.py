"""The loop's own options, each declared once, like a run's options in `runner/options.py`.

An entry here is a keyword of `evolve`, a flag of `agent-evals evolve` and a field of
`LoopSettings`. `agent-evals --help` imports this module, so it must load quickly.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from agent_evals.runner.options import LESSONS, LIMITS, CommonOptions, Flag, Option

DEFAULT_MAX_ROUNDS = 10


class _Keywords(TypedDict, total=False):
    protected: Annotated[
        Sequence[str],
        Option((), "The metrics that lessons must not make worse.", Flag("METRIC", LIMITS)),
    ]
    prune: Annotated[
        bool,
        Option(
            False,
            "Learn nothing, and only drop the starting lessons that do not help.",
            Flag(None, LESSONS, "--prune"),
        ),
    ]
    top_k: Annotated[
        int | None,
        Option(
            None,
            "How many of the closest lessons a request gets. Default: chosen on validation.",
            Flag("N", LESSONS),
            limits={"ge": 1},
        ),
    ]
    delivery: Annotated[
        Literal["system", "turns"] | None,
        Option(
            None,
            "Put lessons in the `system` message, or send them as earlier `turns`. Default: chosen "
            "on validation.",
            Flag("system|turns", LESSONS),
        ),
    ]
    per: Annotated[
        Literal["turn", "step"] | None,
        Option(
            None,
            "Select lessons once for each `turn`, or anew at each `step`. Default: chosen on "
            "validation.",
            Flag("turn|step", LESSONS),
        ),
    ]


class LoopOptions(_Keywords, total=False):
    """All options of the loop. These four stand apart because `evolve` takes them by position."""

    observer: Annotated[
        Any,
        Option(
            None,
            "What writes the lessons: examples, reflect, gepa or a function of yours. Default: "
            "reflect if there is a judge, or else examples.",
            Flag("NAME|FILE.py:NAME", LESSONS),
            in_python="The function is `(failures, lessons) -> list[Lesson]`.",
        ),
    ]
    max_rounds: Annotated[
        int,
        Option(
            DEFAULT_MAX_ROUNDS, "The most rounds of learning.", Flag("N", LIMITS), limits={"ge": 0}
        ),
    ]
    max_lessons: Annotated[
        int | None,
        Option(
            None,
            "The most lessons to keep. Default: 10,000, of which one request gets at most 60.",
            Flag("N", LIMITS),
            limits={"ge": 0},
        ),
    ]
    max_rollouts: Annotated[
        int | None,
        Option(
            None,
            "The most runs of the agent on a case, in total: forks and the final test count.",
            Flag("N", LIMITS),
            limits={"ge": 0},
        ),
    ]


class EvolveKeywords(_Keywords, CommonOptions, total=False):
    """The options that `evolve` takes as `**options`."""
