"""Each guide works as written, in an empty folder.

The blocks of a page are followed in order:

- `sh` holds one command, which exits 0 unless it ends in a comment such as `# exits 1`.
- `text` holds lines that this command printed, in order. A line of `...` marks a cut.
- Any other block follows a line that ends in a file's name, in backticks, and a colon. It is that
  file whole, or as `diff` it holds edits to the file, with an empty line between them.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, cli

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
TERMINAL = {"COLUMNS": "100", "PYTHONUTF8": "1"}


def run(command):
    """Run a command, check its exit code, and give what it printed."""
    assert command.count("\n") == 1, f"one command to a block: {command}"
    program, *arguments = shlex.split(command, comments=True)
    if program == "cp":  # cp -r "$AGENT_EVALS"/examples/NAME/. .
        shutil.copytree(arguments[1].replace("$AGENT_EVALS", str(ROOT)), ".", dirs_exist_ok=True)
        return ""
    if program == "python":
        done = subprocess.run(
            [sys.executable, *arguments],
            capture_output=True,
            encoding="utf-8",
            env=os.environ | TERMINAL,
            timeout=120,
        )
    else:
        assert program == "agent-evals", command
        done = cli(*arguments, env=TERMINAL)
    stated = re.search(r"# exits (\d+)$", command)
    assert done.returncode == (int(stated[1]) if stated else 0), command + done.stdout + done.stderr
    return done.stdout


def lines(output):
    """The lines without run ids, and without the padding that follows a table's widest cell."""
    output = re.sub(r"\d{8}-\d{6}-\d{6}", "RUN", re.sub("─+", "─", output))
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]


def check_output(shown, printed):
    remaining = iter(lines(printed))
    for line in lines(shown):
        assert line == "..." or line in remaining, f"{line}\nis not in its place in:\n{printed}"


def edit(path, diff):
    text = path.read_text(encoding="utf-8")
    for change in diff.split("\n\n"):
        old, new = (
            "".join(line[1:] + "\n" for line in change.splitlines() if line[0] in (" ", sign))
            for sign in "-+"
        )
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text, encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_works_as_written(page):
    printed = ""
    for name, language, body in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "sh":
            printed = run(body)
        elif language == "text":
            check_output(body, printed)
        elif not name:
            pytest.fail(f"no file is named before this block:\n{body}")
        elif language == "diff":
            edit(Path(name), body)
        else:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(body, encoding="utf-8")
    assert printed, "the guide ran no command"


@pytest.mark.lengthy
def test_the_demo_prints_what_the_readme_shows():
    blocks = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    (shown,) = (body for _, language, body in blocks if language == "text")
    suite = shlex.quote(str(ROOT / "examples/support/suite.yaml"))
    check_output(shown, run(f"agent-evals run {suite}\n"))
