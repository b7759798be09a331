"""Flags that commands share, flags generated from a run's options, and the help's layout."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

from agent_evals.runner.options import GATES, OPTIONS, PANELS, SCORING, Function, options_in
from agent_evals.runner.options import Option as Declaration

# An entry under `Args:`: its name, and its text with any lines that continue it.
_DOCUMENTED_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def _flag_type(option: Declaration) -> Any:
    """Return the type that typer parses a flag as. The settings model does the rest."""
    hint = option.annotation
    if hint in (Sequence[str], str | Iterable[str]):
        return list[str]
    return next((kind for kind in (bool, int, float) if hint in (kind, kind | None)), str)


def _flag(option: Declaration) -> Any:
    """Return the typer option for a declared option."""
    kind = _flag_type(option)
    assert option.flag
    text = f"{option.help} Repeatable." if kind == list[str] else option.help
    if option.keyword_default not in (None, ()) and kind is not bool:
        text += f" Default: {option.default}."
    return Option(
        *filter(None, [option.flag.name]),
        metavar=option.flag.metavar,
        help=text,
        rich_help_panel=option.flag.panel,
    )


def _annotation(option: Declaration) -> Any:
    return Annotated[_flag_type(option) | None, _flag(option)]


def with_flags(group: type) -> Callable[[Function], Function]:
    """Return a decorator that gives a command the flags of a group of options.

    The command gets them as `**options`, with None for each flag that was not given. In each panel
    of the help, they are listed between the parameters before and after the signature's `*`.
    """

    def panel_order(parameter: Parameter) -> int:
        panel = get_args(parameter.annotation)[1].rich_help_panel
        return PANELS.index(panel) if panel else -1

    def decorate(command: Any) -> Any:
        own = inspect.signature(command).parameters.values()
        declared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_annotation(option))
            for name, option in sorted(options_in(group).items(), key=lambda each: each[1].kind)
            if option.flag
        ]
        before = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
        after = [p for p in own if p.kind is p.KEYWORD_ONLY]
        parameters = sorted([*before, *declared, *after], key=panel_order)
        command.__signature__ = inspect.Signature(parameters)
        return command

    return decorate


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Return these option values as command-line words, without the filters that choose cases."""
    words = []
    for name, value in values.items():
        option = OPTIONS.get(name)
        if value is None or (option and option.kind == "filter"):
            continue
        flag = (option and option.flag and option.flag.name) or f"--{name.replace('_', '-')}"
        items = value if isinstance(value, list | tuple) else [value]
        words += [word for item in items for word in (flag, str(item))]
    return words


JudgeModel = Annotated[str | None, _flag(OPTIONS["judge"])]
Baseline = Annotated[Path | None, _flag(OPTIONS["baseline"])]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        "-m",
        metavar="METRIC",
        help="A metric to use in place of the listed ones: a name, file.py:function or 'name: "
        "{option: value}'. Repeatable.",
        rich_help_panel=SCORING,
    ),
]
MinPassRate = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        help="The share of trials that must pass, from 0 to 1.",
        rich_help_panel=GATES,
    ),
]
Out = Annotated[
    Path | None,
    Option(
        metavar="FOLDER", help="Where to store the run. Default: a new folder in .agent-evals/runs."
    ),
]
Variant = Annotated[
    str | None, Option(metavar="NAME", help="Use only this one of the suite's variants.")
]
RunFolder = Annotated[
    Path,
    Argument(metavar="RUN", help="A run's folder, its name in .agent-evals/runs, or 'latest'."),
]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON, and nothing else.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Port = Annotated[
    int,
    Option(
        min=0,
        max=65535,
        metavar="PORT",
        help="The port to serve the page on. 0 takes any free one.",
    ),
]


def _without_help_noise(parameters: list[Any]) -> list[Any]:
    """Hide what typer adds to the help: `<bool>` on a flag, and a default of None."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        if parameter.default is None:
            parameter.show_default = False
    return parameters


class Command(TyperCommand):
    """A command whose docstring may end with `Args:`, which holds the help of its own options."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.help, _, listed = (self.help or "").partition("\n\nArgs:\n")
        parameters: dict[str | None, Any] = {each.name: each for each in self.params}
        for name, text in _DOCUMENTED_ARGUMENT.findall(listed):
            parameters[name].help = " ".join(text.split())

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Make a flag's value optional if its metavar is in brackets, which typer cannot do."""
        optional = {o for p in self.params if (p.metavar or "").startswith("[") for o in p.opts}
        given = [
            f"{arg}=" if arg in optional and (after[:1] == "-" or Path(after).is_file()) else arg
            for arg, after in zip(args, [*args[1:], "-"], strict=False)
        ]
        return super().parse_args(ctx, given)

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_help_noise(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_help_noise(super().get_params(ctx))
