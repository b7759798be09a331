"""Printed commands, and the GitHub workflow's own."""

import json
import os
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import pytest
import yaml

from agent_evals import evaluate, load_run
from agent_evals.reports.text import shell_command
from agent_evals.runner.comparing import tally_of
from agent_evals.runner.storage.baselines import save_baseline

from helpers import ROOT, cli, write_lines

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs bash")


@pytest.mark.parametrize(
    ("word", "printed"),
    [
        (PureWindowsPath(r".agent-evals\runs\1"), ".agent-evals/runs/1"),
        (PureWindowsPath(r"C:\Users\Ann O'Neil\run"), '"C:/Users/Ann O\'Neil/run"'),
        ("Tromsø", "Tromsø"),
        ("a&b, c", '"a&b, c"'),
        ("", '""'),
        ("it's $5", "'it''s $5'"),
    ],
)
def test_quoting_on_windows(word, printed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert shell_command("show", word) == f"show {printed}"


def bash(script, **variables):
    """As a workflow's step is run, with this interpreter's `agent-evals`."""
    command = f'agent-evals() {{ "{sys.executable}" -m agent_evals "$@"; }}\n{script}'
    return subprocess.run(
        ["bash", "-e", "-c", command], env=os.environ | variables, capture_output=True, text=True
    )


@posix_only
@pytest.mark.lengthy
def test_the_printed_command_runs():
    write_lines("cases.jsonl", [{"id": "-it's $5", "output": "wrong", "expected": "right"}])
    printed = cli("run", "--dataset", "cases.jsonl", "--out", "my run").stdout
    assert "-it's $5" in bash(printed.partition("See the steps: ")[2]).stdout


@posix_only
@pytest.mark.slow
def test_the_workflow_runs_before_and_after_the_first_baseline(tmp_path):
    steps = yaml.safe_load((ROOT / "examples/github-actions.yml").read_text())["jobs"]["evaluate"]
    scripts = {step.get("name"): step.get("run") for step in steps["steps"]}

    def pull_request(right, base="main"):
        cases = [{"id": n, "output": str(n < right), "expected": "True"} for n in range(20)]
        save_baseline(tally_of(evaluate(None, cases)), Path("evals/baseline.json"))
        write_lines("evals/cases.jsonl", cases)
        given = {"GITHUB_BASE_REF": base, "RUNNER_TEMP": str(tmp_path), "GITHUB_ENV": "added"}
        done = bash("rm -rf eval-run; : > added\n" + scripts["Get the baseline"], **given)
        added = dict(line.split("=", 1) for line in Path("added").read_text().splitlines())
        return done.returncode or bash(scripts["Run the suite"], **added).returncode

    merge = "git -c user.name=a -c user.email=a@a.example commit -qm a"
    merge = f"git add evals; {merge}; git update-ref refs/remotes/origin/main HEAD"
    Path("evals").mkdir()
    suite = {"dataset": "cases.jsonl", "gates": {"min_pass_rate": 0.5, "max_regression": 0.05}}
    Path("evals/suite.yaml").write_text(json.dumps(suite))
    assert bash(f"git init -q; {merge}").returncode == 0
    assert pull_request(20) == 0
    assert load_run("eval-run").summary.gates[-1].verdict == "not_applied"
    assert bash(merge).returncode == 0
    assert pull_request(12) == 1  # though it brings a lower baseline of its own
    assert pull_request(12, base="not-fetched") == 128
