"""The `init` command, which writes a first suite and cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agent_evals.cli.output import say
from agent_evals.core.errors import UsageError
from agent_evals.reports.text import cli_command


def init(
    folder: Annotated[Path, Argument()] = Path(),
    graph: Annotated[str | None, Option(metavar="NAME")] = None,
    url: Annotated[str | None, Option(metavar="URL")] = None,
    ask: Annotated[str | None, Option(metavar="TEXT")] = None,
    expect: Annotated[str | None, Option(metavar="PHRASE")] = None,
    probe: Annotated[bool, Option("--probe")] = False,
) -> None:
    """Write a first suite and cases for your agent.

    It finds your graph, lists its members and tools, and mocks those that may
    change something. In a terminal, it asks you to confirm that, and for a first
    case. With no graph and no --url, it writes an example. No file is overwritten.

    Examples:
        agent-evals init
        agent-evals init --ask "Where is order A1?" --expect Leeds
        agent-evals init --url http://localhost:8000/chat --probe

    Args:
        folder: The folder to write the files in.
        graph: Which graph to evaluate: one of langgraph.json or of the server, or file.py:name.
            Default: the first that is found.
        url: Evaluate this HTTP service, or a graph on this server.
        ask: What the user says in the first case.
        expect: What a right answer to --ask contains.
        probe: Greet an HTTP service once, to see how it replies.
    """
    from agent_evals.cli.init_wizard import CASES, SUITE, InitWizard

    if (ask is None) != (expect is None) or not (expect is None or expect.strip()):
        raise UsageError("--ask and --expect go together: a question, and a phrase of its answer")
    _refuse_existing(folder, [SUITE, CASES])
    with _writing_to(folder):  # first, since the agent's path is relative to this folder
        folder.mkdir(parents=True, exist_ok=True)
    wizard = InitWizard(folder, ask, expect)
    texts = wizard.for_url(url, graph, probe) if url else wizard.for_folder(graph)
    _refuse_existing(folder, list(texts))
    with _writing_to(folder):
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    command = cli_command("run", folder / SUITE)
    say("\n".join([f"Wrote {', '.join(texts)}.", *wizard.notes, f"Next: {command}"]))


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None


def _refuse_existing(folder: Path, names: list[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise UsageError(f"{folder / taken[0]} already exists; nothing was written")
