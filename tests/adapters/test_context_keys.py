"""Which keys a context schema takes."""

import typing

import pytest
import typing_extensions
from pydantic import BaseModel, ConfigDict, Field

from agent_evals import UsageError, capture

from graphs import line, say


@pytest.mark.parametrize("module", [typing, typing_extensions])
def test_a_typed_dict_takes_its_keys_and_a_stray_one_is_refused(module):
    schema = module.TypedDict("Style", {"tone": str}, total=False)
    graph = line(lambda _, runtime: say(runtime.context.get("tone", "dry")), context_schema=schema)
    trace = capture(graph, {"input": "Hi", "context": {"tone": "warm"}})
    assert (trace.output, trace.warnings) == ("warm", [])
    with pytest.raises(UsageError, match="did you mean 'tone'"):
        capture(graph, {"input": "Hi", "context": {"tonne": "warm"}})


@pytest.mark.parametrize("key", ["userId", "user_id"])
def test_a_field_may_go_by_its_name_or_its_alias(key):
    class Who(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        user_id: str = Field("nobody", alias="userId")

    graph = line(lambda _, runtime: say(runtime.context.user_id), context_schema=Who)
    trace = capture(graph, {"input": "Hi", "context": {key: "kim"}})
    assert (trace.output, trace.warnings) == ("kim", [])
