"""Run a suite under pytest. Until one is collected, this loads nothing and prints nothing."""

from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("agent_evals_suites", "agent-evals suite files to collect", type="paths")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    listed = file_path in [path.resolve() for path in parent.config.getini("agent_evals_suites")]
    # Other plugins collect YAML too, so a file on the command line has to look like a suite.
    if listed or (parent.session.isinitpath(file_path) and b"dataset" in file_path.read_bytes()):
        from agent_evals.pytest_suites import SuiteFile

        return SuiteFile.from_parent(parent, path=file_path)
    return None


class _Reports:
    """Under xdist, the controller sees only the reports, so those carry the results."""

    def __init__(self) -> None:
        self.runs: Any = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if carried := getattr(report, "agent_evals", None):
            from agent_evals.pytest_suites import Runs

            self.runs = self.runs or Runs()
            self.runs.add(*carried)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.runs and not self.runs.finish() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.runs:
            terminalreporter.section("agent-evals")
            terminalreporter.line("\n".join(self.runs.lines))


def pytest_configure(config: pytest.Config) -> None:
    for suite in config.getini("agent_evals_suites"):
        if not suite.is_file():
            raise pytest.UsageError(f"agent_evals_suites: there is no file {suite}")
        is_reached = any(suite.is_relative_to(Path(arg).absolute()) for arg in config.args)
        if config.args_source == config.ArgsSource.TESTPATHS and not is_reached:
            config.args.append(str(suite))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Reports())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
    report = yield
    if call.when == "call" and (results := getattr(item, "agent_evals_results", None)):
        report.agent_evals = [str(item.path), results]
    return report
