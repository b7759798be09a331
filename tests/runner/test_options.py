"""Each option is declared once, and reaches every way of starting a run."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from agent_evals import (
    UsageError,
    aevaluate,
    assert_passes,
    capture,
    evaluate,
    evolve,
    experiment,
    rescore,
)
from agent_evals.cli.app import app
from agent_evals.runner.editor_schemas import suite_schema
from agent_evals.runner.options import OPTIONS
from agent_evals.runner.settings import DEFAULT_SETTINGS, Settings
from agent_evals.runner.suite import Suite

AGENT, CASES = "echo.py:agent", "cases.jsonl"
SETTINGS = [name for name, option in OPTIONS.items() if option.kind == "setting"]

# A value other than the default, for each setting that takes more than a number or any names.
SAMPLES = {
    "gates": {"min_pass_rate": 0.5},
    "mocks": {"search": {"returns": "nothing"}},
    "replay": {"mode": "record"},
    "executor": "ray",
    "ray_address": "127.0.0.1:6379",
    "error_pattern": "^Oops",
    "ignore_expected": ["output"],
}


class Planned(BaseException):
    """Carries a plan out of the call that was about to run it."""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("echo.py").write_text("def agent(text):\n    return text\n")
    Path(CASES).write_text('{"input": "hi", "expected": {"output": "hi", "must_include": ["hi"]}}')


@pytest.fixture
def plan_of(monkeypatch):
    """Return a function that gives the last plan that a call would run, and runs nothing."""

    def stop(plans, *_):
        raise Planned(plans[-1] if isinstance(plans, list) else plans)

    for name in ("runner.api.run_plans", "runner.api.run_experiment", "evolution.api.run_loop"):
        monkeypatch.setattr(f"agent_evals.{name}", stop)
    monkeypatch.setattr("agent_evals.cli.run._execute", stop)

    def plan_of(function, *arguments, **keywords):
        with pytest.raises(Planned) as stopped:
            function(*arguments, **keywords)
        return stopped.value.args[0]

    return plan_of


def suite(**keys):
    Path("suite.yaml").write_text(yaml.safe_dump({"agent": AGENT, "dataset": CASES, **keys}))
    return Path("suite.yaml")


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.lengthy
def test_a_setting_reaches_every_way_of_starting_a_run(name, plan_of):
    option = OPTIONS[name]
    value = SAMPLES.get(name, ["search"] if option.default == () else 3)
    given = {name: value} | ({"repeats": "auto"} if name == "max_repeats" else {})
    plans = {
        "suite file": Suite.load(suite(**given)).plan(),
        "run SUITE": plan_of(command, "run"),
        "evolve SUITE": plan_of(command, "evolve"),
        "evaluate": plan_of(evaluate, AGENT, CASES, **given),
        "experiment": plan_of(experiment, AGENT, CASES, {"a": None, "b": None}, **given),
        "evolve": plan_of(evolve, AGENT, CASES, **given),
    }
    if option.per_variant:
        variants = {"a": None, "b": given}
        plans["variant"] = plan_of(experiment, AGENT, CASES, variants)
        plans["suite's variant"] = Suite.load(suite(variants=variants)).plans()[-1]
    if option.flag:
        suite(**{key: each for key, each in given.items() if key != name})
        word = value["mode"] if name == "replay" else value[0] if option.default == () else value
        plans["flag"] = plan_of(command, "run", f"--{name.replace('_', '-')}={word}")

    def found(settings):  # each variant has its own folder of tapes
        return settings.model_dump(exclude={"replay": {"dir"}})[name]

    wanted = found(Settings.model_validate(given))
    assert wanted != found(DEFAULT_SETTINGS)
    assert {way: found(plan.settings) for way, plan in plans.items()} == dict.fromkeys(
        plans, wanted
    )


@pytest.mark.parametrize("function", [evaluate, aevaluate, experiment, evolve])
def test_the_signature_and_the_docstring_show_every_option(function):
    parameters = inspect.signature(function).parameters
    for name, option in OPTIONS.items():
        assert f"\n    {name}: " in function.__doc__
        if (function, name) != (evolve, "lessons"):
            assert parameters[name].default == option.keyword_default


def test_the_schema_describes_every_option_but_the_filters():
    described = {key: each.get("description") for key, each in suite_schema()["properties"].items()}
    for name, option in OPTIONS.items():
        assert described.get(name) == (None if option.kind == "filter" else option.help)


def test_a_misspelt_keyword_gets_a_hint():
    trace = capture(str.upper, "hi")
    for function, arguments in [
        (evaluate, (AGENT, CASES)),
        (experiment, (AGENT, CASES, {"a": None, "b": None})),
        (evolve, (AGENT, CASES)),
        (rescore, ("a-run",)),
        (assert_passes, (trace,)),
    ]:
        with pytest.raises(UsageError, match="'readonly'; did you mean 'read_only'"):
            function(*arguments, readonly=["search"])
    with pytest.raises(UsageError, match="unknown setting 'repeats'"):
        assert_passes(trace, repeats=3)


def test_a_limit_holds_in_a_file_a_keyword_and_a_flag():
    limit = "concurrency: should be greater than or equal to 1"
    with pytest.raises(UsageError, match=rf"suite\.yaml:\d: {limit}"):
        Suite.load(suite(concurrency=0))
    with pytest.raises(UsageError, match=f"^{limit}"):
        evaluate(AGENT, CASES, concurrency=0)
    with pytest.raises(UsageError, match=f"^{limit}"):
        command("run", str(suite()), "--concurrency=0")


def test_rescoring_keeps_a_scoring_setting_unless_it_is_given():
    run = evaluate(AGENT, CASES, read_only=["search"])
    assert rescore(run).header.suite["read_only"] == ["search"]
    assert rescore(run, read_only=[]).header.suite["read_only"] == []


@pytest.mark.lengthy
def test_the_commands_load_without_the_settings_model():
    script = "import sys, agent_evals.cli.app; assert 'pydantic' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
