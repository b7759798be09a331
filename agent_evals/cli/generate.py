"""The commands that write new cases: `dataset generate` and `dataset vary`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from agent_evals.cli.output import EXIT_CODES, say, warn
from agent_evals.core.errors import UsageError
from agent_evals.core.values import clip, compact, count

if TYPE_CHECKING:
    from agent_evals.core.case import Case
    from agent_evals.generation.generate import CaseGenerator, Generated
    from agent_evals.judge.judge import RunningJudge
    from agent_evals.runner.suite import Suite

_MODEL = "The model that writes"

SuitePath = Annotated[
    Path | None,
    Option(metavar="FILE", help="A suite to take settings from. Its judge is the default model."),
]
Model = Annotated[
    str | None,
    Option(
        "--judge",
        metavar="MODEL",
        help="The model's name. Default: the judge of --suite.",
        rich_help_panel=_MODEL,
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="The address of the model's OpenAI-compatible server.",
        rich_help_panel=_MODEL,
    ),
]
Seed = Annotated[int, Option(metavar="N", help="The seed for random choices.")]


def generate(
    file: Path,
    docs: Annotated[list[Path] | None, Option(metavar="PATH")] = None,
    tools: Annotated[bool, Option("--tools")] = False,
    number: Annotated[int, Option("--number", "-n", min=1, max=10000, metavar="N")] = 20,
    run: Annotated[Path | None, Option(metavar="RUN")] = None,
    suite: SuitePath = None,
    model: Model = None,
    base_url: BaseUrl = None,
    seed: Seed = 0,
) -> None:
    """Have a model write cases from documents or an agent's tools.

    Give either --docs or --tools. The added cases are tagged for you to review, and have their
    origin in `metadata.source`. It exits 1 if it cannot reach the number.

    Examples:
        agent-evals dataset generate cases.jsonl --docs docs --judge gpt-4o
        agent-evals dataset generate cases.jsonl --tools --suite suite.yaml

    Args:
        file: The file of cases to add to. It is created if it does not exist.
        docs: Write questions about this document or folder. Repeatable.
        tools: Write requests for the tools of the agent in --suite or --run.
        number: How many cases the file should have from this source.
        run: With --tools, focus on the tools that this run's audit found untested.
    """
    from agent_evals.generation.generate import generate_cases
    from agent_evals.runner.suite import Suite
    from agent_evals.runtime.threads import run_sync

    if bool(docs) == tools or (run and not tools):
        raise UsageError("give --docs, or --tools with a --suite or a --run")
    loaded = Suite.load(suite) if suite else None
    if not (judge := _judge(loaded, model, base_url)):
        raise UsageError("name the model that writes: give --judge, or a --suite that has a judge")
    generator = _question_generator(docs, seed) if docs else _request_generator(loaded, run, seed)
    written = run_sync(
        generate_cases(
            file, generator, judge, number, lambda c: say(f"+ {clip(compact(c.input), 100)}")
        )
    )
    _print_written(written, file)
    raise typer.Exit(EXIT_CODES["fail" if written.lacking else "pass"])


def _judge(suite: "Suite | None", model: str | None, base_url: str | None) -> "RunningJudge | None":
    from agent_evals.judge.judge import as_judge

    own = suite.content.judge if suite else None
    given = {key: value for key, value in {"model": model, "base_url": base_url}.items() if value}
    options = (own.model_dump(exclude_defaults=True) if own else {}) | given
    judge = as_judge(options or None)
    return judge._for_run() if judge else None


def _question_generator(docs: list[Path], seed: int) -> "CaseGenerator":
    from agent_evals.analysis.comparison import some_of
    from agent_evals.generation.documents import QuestionGenerator, read_passages

    excerpts, left_out = read_passages(docs)
    if left_out:
        warn(f"left out, as they are not text ({len(left_out)}): {some_of(left_out)}")
    if len(excerpts) < 2:
        warn("there is only one passage, so no question needs two")
    return QuestionGenerator(excerpts, seed)


def _request_generator(suite: "Suite | None", folder: Path | None, seed: int) -> "CaseGenerator":
    from agent_evals.generation.requests import RequestGenerator, tools_of, uncovered
    from agent_evals.runner.loading.agents import build_agent
    from agent_evals.runner.storage.store import find_run

    run, spec = find_run(folder) if folder else None, suite.content.agent if suite else None
    tools = tools_of(build_agent(spec, suite.root("agent"))[0] if suite and spec else None, run)
    untested = uncovered(run) if run else None
    targets = [name for name in untested or () if name in tools] or list(tools)
    if run and untested is None:
        warn("the run has no audit, so all tools are aimed at alike")
    say(f"Writing for: {', '.join(targets)}")
    cases = [result.case for result in run.results] if run else []
    if not run and suite and (suite.root("dataset") / suite.content.dataset).exists():
        cases = list(suite.load_cases())
    examples = dict.fromkeys(
        c.input[:300] for c in cases if isinstance(c.input, str) and not c.created_by
    )
    return RequestGenerator(tools, targets, list(examples), seed)


def _print_written(written: "Generated", file: Path) -> None:
    from agent_evals.datasets.checks import REVIEW_TAG
    from agent_evals.reports.terminal import usage_text

    earlier = f", which had {written.earlier} from this source" if written.earlier else ""
    say(f"Added {count(len(written.new), 'case')} to {file}{earlier}.", "bold")
    _say_if_rewritten(written.copy)
    if written.rejected:
        drafts = len(written.new) + written.rejected.total()
        say(f"{len(written.new)} of {drafts} drafts passed the checks.")
    for why, times in written.rejected.most_common():
        say(f"  {times} {why}")
    if written.given_up:
        say(f"Gave up, after too many failures in a row: {', '.join(written.given_up)}", "yellow")
    if written.lacking:
        why = written.stopped or "no more drafts passed; try more material or a stronger model"
        say(f"{written.lacking} of the {written.wanted} are lacking: {why}.", "red")
    if written.usage.requests or written.usage.cached:
        say(f"The model took {usage_text(written.usage)}.")
    if written.new:
        say(f"They are tagged {REVIEW_TAG}: check what each expects, then remove the tag.")
    if any(case.expected.behavior for case in written.new):
        say("Only the `criteria` metric checks the unanswerable ones: list it, with a judge.")


def _say_if_rewritten(copy: Path | None) -> None:
    if copy:
        say(f"The file was written anew, without any comments or layout. The old one is {copy}.")


def _warn_about_sources(sources: "list[Case]") -> None:
    if bare := sum(not case.expectations() and case.expected.status == "ok" for case in sources):
        advice = "if the suite has `dataset_keys`, give --suite"
        warn(f"no expectation was found in {count(bare, 'case')}; {advice}")
    if unnamed := sum(case.id == case.content_id() for case in sources):
        advice = "an edit would part each from its derived cases"
        warn(f"there is no `id` in {count(unnamed, 'case')}, so {advice}")


def vary(
    file: Path,
    kind: Annotated[list[str] | None, Option(metavar="KIND")] = None,
    language: Annotated[list[str] | None, Option(metavar="NAME")] = None,
    forbid: Annotated[list[str] | None, Option(metavar="TOOL")] = None,
    run: Annotated[Path | None, Option(metavar="RUN")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE")] = None,
    suite: SuitePath = None,
    model: Model = None,
    base_url: BaseUrl = None,
    seed: Seed = 0,
) -> None:
    """Add harder variations of your cases, such as with typos.

    A variation may also add small talk, make a tool fail, put a prompt injection
    in a tool's result, or reword or translate the input.

    Examples:
        agent-evals dataset vary cases.jsonl --kind typos -o harder.jsonl
        agent-evals dataset vary cases.jsonl --language German --judge gpt-4o

    Args:
        file: A file of cases.
        kind: The kind of variation: typos, casing, chatter, tool_failure, injection or paraphrase.
            Repeatable. Default: all but paraphrase, which needs a model.
        language: Have a model translate the cases into this language, named in English. Repeatable.
        forbid: The tool that an injection asks for, in cases that forbid none. Repeatable.
        run: A run of these cases. Injections are then added to its real tool results.
        output: The file to add the variations to. Default: the same file.
    """
    from agent_evals.datasets.dataset import Dataset
    from agent_evals.generation.vary import KINDS_WITHOUT_MODEL, VariationGenerator
    from agent_evals.runner.storage.store import find_run
    from agent_evals.runner.suite import Suite
    from agent_evals.runtime.threads import run_sync

    kinds = kind or ([] if language else list(KINDS_WITHOUT_MODEL))
    needs_model, loaded = language or "paraphrase" in kinds, Suite.load(suite) if suite else None
    if (model or base_url) and not needs_model:
        raise UsageError("a model is used only for `--kind paraphrase` and --language")
    keys = loaded.content.dataset_keys if loaded else {}
    if keys and (output or file).resolve() == file.resolve():
        raise UsageError("new cases have our own field names, not `dataset_keys`; name an --output")
    sources = Dataset.load(file, keys=keys).cases
    _warn_about_sources(sources)
    judge = _judge(loaded, model, base_url) if needs_model else None
    generator = VariationGenerator(
        kinds, language or (), forbid or (), find_run(run) if run else None, judge, seed
    )
    varied = run_sync(generator.vary(sources, output or file))
    for name in dict.fromkeys([*varied.new, *varied.left_out]):
        reasons = "".join(f"; {times} {why}" for why, times in varied.left_out[name].items())
        say(f"{name}: {varied.new[name]} new{reasons}")
    say(f"Added {count(varied.new.total(), 'case')} to {output or file}.", "bold")
    _say_if_rewritten(varied.copy)
    if varied.stopped:
        say(f"Stopped early: {varied.stopped}.", "red")
        raise typer.Exit(EXIT_CODES["fail"])
