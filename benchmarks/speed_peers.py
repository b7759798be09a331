"""The same work in each library, at its fastest documented settings."""

import contextlib
import io
import json


def ours(rows):
    from agent_evals import evaluate

    return lambda: evaluate(None, rows, ["tool_correctness"]).summary.total


def pydantic_evals(rows):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    def work():
        cases = [
            Case(name=row["id"], inputs=row, expected_output=row["expected"]["tool_calls"])
            for row in rows
        ]
        dataset = Dataset(name="speed", cases=cases, evaluators=[EqualsExpected()])
        return len(dataset.evaluate_sync(task, progress=False).cases)

    async def task(row):
        return row["tool_calls"]

    return work


def deepeval(rows):
    from deepeval import evaluate
    from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
    from deepeval.metrics import ToolCorrectnessMetric
    from deepeval.models import GPTModel
    from deepeval.test_case import LLMTestCase, ToolCall, ToolCallParams

    unused = GPTModel(model="gpt-4o", api_key="none", base_url="http://127.0.0.1:9/v1")
    metric = ToolCorrectnessMetric(
        model=unused, evaluation_params=[ToolCallParams.INPUT_PARAMETERS], include_reason=False
    )
    options = {
        "async_config": AsyncConfig(run_async=False),
        "cache_config": CacheConfig(write_cache=False),
        "display_config": DisplayConfig(show_indicator=False, print_results=False),
    }

    def calls(listed):
        return [ToolCall(name=call["name"], input_parameters=call["args"]) for call in listed]

    def work():
        cases = [
            LLMTestCase(
                input=row["input"],
                actual_output=row["output"],
                tools_called=calls(row["tool_calls"]),
                expected_tools=calls(row["expected"]["tool_calls"]),
            )
            for row in rows
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            return len(evaluate(cases, [metric], **options).test_results)

    return work


def ragas(rows):
    import asyncio

    from ragas.messages import AIMessage, ToolCall
    from ragas.metrics.collections import ToolCallF1

    async def score(metric):
        return [
            await metric.ascore(
                [AIMessage(content="", tool_calls=[ToolCall(**c) for c in row["tool_calls"]])],
                [ToolCall(**call) for call in row["expected"]["tool_calls"]],
            )
            for row in rows
        ]

    return lambda: len(asyncio.run(score(ToolCallF1())))


def agentevals(rows):
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    match = create_trajectory_match_evaluator(trajectory_match_mode="unordered")

    def chat(listed):
        calls = [
            {"function": {"name": c["name"], "arguments": json.dumps(c["args"])}} for c in listed
        ]
        return [{"role": "assistant", "content": "", "tool_calls": calls}]

    return lambda: len(
        [
            match(
                outputs=chat(r["tool_calls"]), reference_outputs=chat(r["expected"]["tool_calls"])
            )
            for r in rows
        ]
    )
