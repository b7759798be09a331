"""Run a suite under pytest. Until one is collected, this loads nothing and prints nothing."""

import os
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("agent_evals_suites", "agent-evals suite files to collect", type="paths")


def _listed(config: pytest.Config) -> list[Path]:
    return list(dict.fromkeys(path.resolve() for path in config.getini("agent_evals_suites")))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".yaml", ".yml"):
        return None
    listed = file_path.resolve() in _listed(parent.config)
    # Other plugins collect YAML too, so a file on the command line has to look like a suite.
    if listed or (parent.session.isinitpath(file_path) and b"dataset" in file_path.read_bytes()):
        from agent_evals.pytest_suites import SuiteCollector

        return SuiteCollector.from_parent(parent, path=file_path)
    return None


class _ListedSuites:
    """Collects the suites in `agent_evals_suites` that pytest's own search did not find."""

    def __init__(self) -> None:
        self.reached: set[Path] = set()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if type(collector).__module__ == "agent_evals.pytest_suites":
            self.reached.add(collector.path.resolve())

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # before -k and the like choose among the items
    def pytest_collection_modifyitems(
        self, session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
    ) -> Any:
        for suite in _listed(config):
            if suite not in self.reached and _is_asked_for(suite, config):
                from agent_evals.pytest_suites import SuiteCollector

                name = Path(os.path.relpath(suite, config.rootpath)).as_posix()
                items += session.genitems(
                    SuiteCollector.from_parent(session, path=suite, nodeid=name)
                )
        return (yield)


def _is_asked_for(suite: Path, config: pytest.Config) -> bool:
    """Return whether pytest's arguments cover a suite: the whole project, or its folder."""

    def paths(names: list[str] | None) -> list[Path]:
        return [(config.invocation_params.dir / name).resolve() for name in names or ()]

    if any(map(suite.is_relative_to, paths(config.getoption("ignore")))) or any(
        fnmatch(str(suite), str(pattern)) for pattern in paths(config.getoption("ignore_glob"))
    ):
        return False
    given = paths(config.args)
    is_whole = (
        config.args_source == config.ArgsSource.TESTPATHS or config.rootpath.resolve() in given
    )
    return is_whole or any(map(suite.is_relative_to, given))


class _ResultRecorder:
    """Stores the results that test reports carry, as xdist sends the controller only reports."""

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
    config.pluginmanager.register(_ListedSuites())
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_ResultRecorder())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
    report = yield
    if call.when == "call" and (results := getattr(item, "agent_evals_results", None)):
        report.agent_evals = [str(item.path), *results]
    return report
