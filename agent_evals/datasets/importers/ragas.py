"""Import the test sets that ragas 0.0 to 0.4 generates."""

import re
from collections.abc import Mapping

from agent_evals.datasets.importers.common import (
    has_field,
    has_keys,
    listed,
    mapping,
    merged,
    respelled,
    without,
)
from agent_evals.datasets.keys import Fields

FOR_ITS_METRICS = ("rubrics", "reference_topics")

_HOP = re.compile(r"\A<\d+-hop>\s*")
# What the old generator writes as `ground_truth` when its passages hold no answer.
_NO_ANSWER = {"nan", "the answer to given question is not present in context"}


def translate(row: Fields) -> Fields:
    if isinstance(row.get("eval_sample"), Mapping) and "synthesizer_name" in row:
        row = merged(without(row, "eval_sample"), mapping(row["eval_sample"], "eval_sample"))
    if "ground_truth_context" in row:
        row = _from_version_0_0(row)
    if has_keys(row, "evolution_type"):
        row = _from_version_0_1(respelled(row, "contexts", "ground_truth", "metadata"))
    return row


def _from_version_0_0(row: Fields) -> Fields:
    """Translate a row of ragas 0.0, which wraps the passage and the answer in lists."""
    passages, answer = row["ground_truth_context"], row.get("ground_truth")
    if "episode_done" in row:
        passages = listed(passages, "ground_truth_context") or None
        answer = "\n".join(map(str, listed(answer, "ground_truth"))) or None
    rest = without(row, "ground_truth_context") | {"ground_truth": answer}
    return merged(rest, {"expected.contexts": passages})


def _from_version_0_1(row: Fields) -> Fields:
    if str(row.get("ground_truth")).lower().rstrip(".") in _NO_ANSWER:
        row["metadata.placeholder"] = str(row.pop("ground_truth"))
    if isinstance(row.get("metadata"), list):
        row["metadata.documents"] = row.pop("metadata")
    # Until a run adds its answer, `contexts` are the passages that the question was made from.
    if not has_field(row, "output") and not has_field(row, "expected", "contexts"):
        row["expected.contexts"] = row.pop("contexts", None)
    return row


def without_hops(passages: list[str] | None) -> list[str] | None:
    """Remove the `<1-hop>` and `<2-hop>` marks that ragas puts before passages."""
    return passages and [_HOP.sub("", passage) for passage in passages]
