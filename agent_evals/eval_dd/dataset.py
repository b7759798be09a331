"""The golden dataset."""

from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self

from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import plain
from agent_evals.files.disk import OutputKind, json_bytes, read_json, starts_with, write_output


@dataclass
class EvaluationCase:
    """One test in an `EvaluationDataset`.

    Attributes:
        id: The case's name.
        input: The text that the function under test is given.
        expected_output: The reference answer.
        expected_behavior: What the function should do, in plain words.
        context: Data for the evaluators, which get it as `context["case_context"]`.
        tags: Labels to select cases by.
        difficulty: "easy", "medium", "hard" or "edge_case".
    """

    id: str
    input: str
    expected_output: str | None = None
    expected_behavior: str | None = None
    context: dict[str, Any] | None = None
    tags: list[str] = field(default_factory=list)
    difficulty: str = "medium"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dictionary."""
        return asdict(self)


class EvaluationDataset:
    """A named list of test cases for an `EvaluationRunner`.

    Args:
        name: The dataset's name.
        description: What the cases are for.
    """

    def __init__(self, name: str, description: str = "") -> None:
        self.name, self.description = name, description
        self.cases: list[EvaluationCase] = []
        self.metadata: dict[str, Any] = {
            "created_at": datetime.now().isoformat(),
            "version": "1.0",
            "author": "",
        }

    def add_case(
        self,
        id: str,
        input: str,
        expected_output: str | None = None,
        expected_behavior: str | None = None,
        context: dict[str, Any] | None = None,
        tags: list[str] | None = None,
        difficulty: str = "medium",
        *,
        expected: str | None = None,
    ) -> Self:
        """Add a case, and return the dataset so that calls can be chained.

        Args:
            id: The case's name.
            input: The text that the function under test is given.
            expected_output: The reference answer.
            expected_behavior: What the function should do, in plain words.
            context: Data for the evaluators, which get it as `context["case_context"]`.
            tags: Labels to select cases by.
            difficulty: "easy", "medium", "hard" or "edge_case".
            expected: Another name for `expected_output`.

        Raises:
            UsageError: `expected` and `expected_output` are both given, and differ.
        """
        if None not in (expected, expected_output) and expected != expected_output:
            raise UsageError(f"case {id!r}: give `expected` or `expected_output`, not both")
        output = expected if expected_output is None else expected_output
        tags = [tags] if isinstance(tags, str) else list(tags or ())
        self.cases.append(
            EvaluationCase(id, input, output, expected_behavior, context, tags, difficulty)
        )
        return self

    def get_cases_by_tag(self, tag: str) -> list[EvaluationCase]:
        """Return the cases that have a tag.

        Args:
            tag: The tag to look for.
        """
        return [case for case in self.cases if tag in case.tags]

    def get_cases_by_difficulty(self, difficulty: str) -> list[EvaluationCase]:
        """Return the cases of one difficulty.

        Args:
            difficulty: The difficulty to look for, such as "hard".
        """
        return [case for case in self.cases if case.difficulty == difficulty]

    def save(self, filepath: str | PathLike[str]) -> None:
        """Write the dataset as JSON.

        Args:
            filepath: The file to write.
        """
        about = {"name": self.name, "description": self.description, "metadata": self.metadata}
        whole = {**about, "cases": [case.to_dict() for case in self.cases]}
        kind = OutputKind("a dataset", starts_with(r'\s*\{.*"cases"\s*:\s*\['))
        write_output(Path(filepath), json_bytes(plain(whole), indent=2), kind)

    @classmethod
    def load(cls, filepath: str | PathLike[str]) -> Self:
        """Return the dataset in a JSON file that `save` wrote.

        Args:
            filepath: The file to read.

        Raises:
            UsageError: The file cannot be read, or a case in it is not valid.
        """
        path = Path(filepath)
        data = read_json(path)
        if not isinstance(data, dict) or not isinstance(data.get("cases"), list):
            raise UsageError(f"{path}: should be a mapping with `name` and a list of `cases`")
        dataset = cls(data.get("name", path.stem), data.get("description", ""))
        dataset.metadata = data.get("metadata", dataset.metadata)
        known = ["expected", *(each.name for each in fields(EvaluationCase))]
        for number, row in enumerate(data["cases"], 1):
            if not isinstance(row, dict) or not row.keys() >= {"id", "input"}:
                raise UsageError(f"{path}, case {number}: needs `id` and `input`")
            if stray := [key for key in row if key not in known]:
                raise UsageError(f"{path}, case {number}: {unknown('field', stray[0], known)}")
            dataset.add_case(**row)
        return dataset

    def __len__(self) -> int:
        return len(self.cases)
