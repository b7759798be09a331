"""The package as users get it, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT


def run(*command):
    subprocess.run(command, check=True, timeout=600)


@pytest.mark.slow
def test_a_wheel_and_a_git_url_each_give_a_working_command():
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip, command = [sys.executable, "-m", "uv", "pip"], Path("env/bin/agent-evals").absolute()
    for folder, source in {
        "a": next(Path("dist").glob("*.whl")),
        "b": f"git+file://{ROOT}",
    }.items():
        run(*pip, "install", "--quiet", "--python", "env", source)
        run(command, "init", folder)
        run(command, "run", f"{folder}/suite.yaml", "--out", f"{folder}/out")
        assert Path(folder, "out/run.json").is_file()
        run(*pip, "uninstall", "--quiet", "--python", "env", "agent-evals")
