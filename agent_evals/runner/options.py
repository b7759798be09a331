"""Every option of a run, declared once with its default, limits and help.

To add a setting, add one entry to `CommonOptions`, and read it as `plan.settings.NAME`. It is then
a key of the suite file and of a variant, a keyword of `evaluate`, `experiment` and `evolve`, and a
flag of `agent-evals run`.

`agent-evals --help` imports this module, so it must import nothing that is slow to load.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, TypeVar, get_args

from agent_evals.core.errors import ERROR_PATTERN, UsageError, unknown

if TYPE_CHECKING:
    from agent_evals.lessons.lesson import Lessons

Function = TypeVar("Function", bound=Callable[..., Any])
AnyPath = str | PathLike[str]
Kind = Literal["setting", "object", "filter"]

DEFAULT_MAX_REPEATS = 8

# The headings in the commands' help, in their order.
PANELS = AGENT, SCORING, FILTERS, EXECUTION, GATES, REPLAY, LESSONS, LIMITS = (
    "Agent and cases",
    "Scoring",
    "Filters",
    "Execution",
    "Gates (what the run must meet)",
    "Record and replay",
    "Lessons",
    "Limits",
)


@dataclass(frozen=True, eq=False)
class Flag:
    """How an option appears on the command line."""

    metavar: str | None = None
    panel: str = EXECUTION
    name: str | None = None  # by default the option's name, with hyphens


@dataclass(frozen=True, eq=False)
class Option:
    """The declaration of one option.

    Attributes:
        default: The value when the option is not given.
        help: What it means. The docstrings, `--help` and the suite's JSON Schema show this.
        flag: Its command-line flag, or None if it has none.
        in_python: More help for the docstrings, on the forms that the keyword takes.
        limits: Constraints as for pydantic's `Field`, such as `{"ge": 1}`.
        kind: A "setting" is plain data that is stored with the run. An "object" may be any Python
            object. A "filter" selects cases, and is not a key of the suite file.
        fixed_on_resume: Whether a run refuses to resume after this setting has changed.
        per_variant: Whether a variant may change it.
        annotation: The keyword's type, which `options_in` fills in.
    """

    default: Any
    help: str
    flag: Flag | None = Flag()
    _: KW_ONLY
    in_python: str = ""
    limits: Mapping[str, Any] = field(default_factory=dict)
    kind: Kind = "setting"
    fixed_on_resume: bool = True
    per_variant: bool = True
    annotation: Any = Any

    @property
    def keyword_default(self) -> Any:
        """Return the default that a signature shows, where None stands for an empty mapping."""
        return None if self.default == {} else self.default


def _filter(help_text: str, metavar: str = "NAME", flag: str | None = None) -> Option:
    return Option((), help_text, Flag(metavar, FILTERS, flag), kind="filter")


class ScoringOptions(TypedDict, total=False):
    """The options that also apply to `rescore` and `assert_passes`, which run no agent."""

    read_only: Annotated[
        Sequence[str],
        Option(
            (),
            "The tools that change nothing, as names or globs. An extra call of one is free.",
            Flag("TOOL", SCORING),
        ),
    ]
    ignore_expected: Annotated[
        Sequence[str], Option((), "The names of expectations not to check.", Flag("NAME", SCORING))
    ]


class CommonOptions(ScoringOptions, total=False):
    """The options that `evaluate`, `experiment` and `evolve` all take as `**options`."""

    name: Annotated[
        str | None,
        Option(
            None,
            "The run's name.",
            flag=None,
            in_python="By default, the dataset's.",
            kind="object",
            per_variant=False,
        ),
    ]
    baseline: Annotated[
        Any,
        Option(
            None,
            "An earlier run or a baseline file to check for regressions against.",
            Flag("PATH", GATES),
            in_python="A `Run`, or a path.",
            kind="object",
        ),
    ]
    world: Annotated[
        Any,
        Option(
            None,
            "A function that takes a case and gives the `World` that the tools act on.",
            flag=None,
            kind="object",
        ),
    ]
    user_model: Annotated[
        Any,
        Option(
            None,
            "The model that plays simulated users. Default: the judge.",
            flag=None,
            kind="object",
        ),
    ]
    mocks: Annotated[
        Mapping[str, Any] | None,
        Option({}, "Results to return in place of running tools, by the tool's name.", flag=None),
    ]
    replay: Annotated[
        Mapping[str, Any] | None,
        Option(
            None,
            "The mode `record` saves model and tool calls in files called tapes, `strict` only "
            "replays them, and `auto` replays what it has and records the rest.",
            Flag("MODE", REPLAY),
            in_python='For example, `{"mode": "auto", "dir": "tapes"}`.',
            fixed_on_resume=False,  # the tape fixture's identity is compared instead
        ),
    ]
    repeats: Annotated[
        int | Literal["auto"],
        Option(
            1,
            "How many trials each case gets. `auto` adds trials while the verdict is in doubt.",
            Flag("N|auto"),
            per_variant=False,
        ),
    ]
    max_repeats: Annotated[
        int | None,
        Option(
            None,
            f"The most trials that `auto` gives one case. Default: {DEFAULT_MAX_REPEATS}.",
            Flag("N"),
            limits={"ge": 2},
            per_variant=False,
        ),
    ]
    concurrency: Annotated[
        int,
        Option(
            8, "How many cases run at a time.", Flag("N"), limits={"ge": 1}, fixed_on_resume=False
        ),
    ]
    timeout: Annotated[
        float | None,
        Option(
            120,
            "The time limit for one case, in seconds.",
            Flag("SECONDS"),
            in_python="None means no limit.",
            limits={"gt": 0},
        ),
    ]
    retries: Annotated[
        int,
        Option(
            0,
            "How often to run a case again after a model provider error, such as a rate limit.",
            Flag("N"),
            limits={"ge": 0},
            fixed_on_resume=False,
        ),
    ]
    executor: Annotated[
        Literal["local", "ray"],
        Option(
            "local",
            "Run the agent in this process (`local`) or in Ray workers (`ray`).",
            Flag("local|ray"),
            fixed_on_resume=False,
        ),
    ]
    workers: Annotated[
        int | None,
        Option(
            None,
            "How many Ray workers to use. Default: one for each CPU, up to the concurrency.",
            Flag("N"),
            limits={"ge": 1},
            fixed_on_resume=False,
        ),
    ]
    ray_address: Annotated[
        str | None,
        Option(
            None,
            "The Ray cluster. Default: RAY_ADDRESS, or else a local Ray.",
            Flag("ADDRESS"),
            fixed_on_resume=False,
        ),
    ]
    context_tools: Annotated[
        Sequence[str],
        Option((), "The tools whose results count as retrieved passages.", Flag("TOOL", SCORING)),
    ]
    error_pattern: Annotated[
        str,
        Option(
            ERROR_PATTERN,
            "A regular expression. A tool result that matches it marks a failed call.",
            Flag("REGEX", SCORING),
        ),
    ]
    ids: Annotated[str | Iterable[str], _filter("Run only the cases with these ids.", "ID", "--id")]
    tags: Annotated[
        str | Iterable[str], _filter("Run only the cases with one of these tags.", "TAG", "--tag")
    ]
    category: Annotated[str | Iterable[str], _filter("Run only the cases in these categories.")]
    difficulty: Annotated[str | Iterable[str], _filter("Run only the cases of these difficulties.")]
    split: Annotated[
        str | Iterable[str], _filter("Run only these splits: train, validation or test.")
    ]


class RunOptions(CommonOptions, total=False):
    """All options of a run. These three are separate because `evolve` declares its own."""

    judge: Annotated[
        Any,
        Option(
            None,
            "The language model that grades answers.",
            Flag("MODEL", SCORING),
            in_python="A `Judge`, a model's name or a chat model.",
            kind="object",
        ),
    ]
    gates: Annotated[
        Mapping[str, Any] | None,
        Option({}, "What the run must meet to pass. Default: a `min_pass_rate` of 0.9.", flag=None),
    ]
    lessons: Annotated[
        "Lessons | None",
        Option(
            None,
            "A file of lessons to add to the agent's prompts.",
            Flag("FILE", AGENT),
            in_python="It may also be a list of `Lesson` objects or texts.",
            kind="object",
        ),
    ]


def options_in(group: type) -> dict[str, Option]:
    """Return the declarations in one of the classes above, by name."""
    pairs = {name: get_args(hint) for name, hint in group.__annotations__.items()}
    return {name: replace(option, annotation=hint) for name, (hint, option) in pairs.items()}


OPTIONS = options_in(RunOptions)

# The options for which None is a value, as in `timeout: null`. For the rest it means the default.
NULLABLE = {
    name
    for name, option in OPTIONS.items()
    if option.keyword_default is not None and type(None) in get_args(option.annotation)
}


def _unpacked_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the declarations that a function's `**options: Unpack[...]` stands for."""
    return options_in(*get_args(function.__annotations__["options"]))


def show_options(*named: type, defaults: bool = True) -> Callable[[Function], Function]:
    """Return a decorator that lists the keywords of `**options` in the signature and docstring.

    In the docstring, they replace the entry for `**options`. A named parameter that is an option
    and has no entry of its own is described there too, by a run's options or a `named` group.
    Without `defaults`, each shows as None.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        for name, option in _unpacked_options(function).items():
            hint = getattr(option.annotation, "__forward_arg__", option.annotation)
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=hint)
            parameters.append(keyword.replace(default=option.keyword_default if defaults else None))
        function.__signature__ = signature.replace(parameters=parameters)

        text = inspect.cleandoc(function.__doc__ or "")
        known = OPTIONS | {name: o for group in named for name, o in options_in(group).items()}
        names = [p.name for p in parameters if p.name in known and f"  {p.name}: " not in text]
        entries = (f"    {n}: {known[n].help} {known[n].in_python}" for n in names)
        listing = "\n".join(textwrap.fill(each, 92, subsequent_indent=" " * 8) for each in entries)
        function.__doc__ = re.sub(r"    \*\*options: .*", lambda _: listing, text)
        return function

    return decorate


def check_keywords(function: Callable[..., Any], given: Iterable[str]) -> None:
    """Refuse a keyword that the function does not take, and suggest the nearest one."""
    known = inspect.signature(function).parameters
    for name in given:
        if name not in known:
            raise UsageError(unknown("setting", name, known))
