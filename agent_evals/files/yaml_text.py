"""Read and write YAML, keeping text as it was typed and the line of each value.

Only what JSON would call a number, a boolean or null is one. `007`, `no` and `2024-01-15` are text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from agent_evals.core.errors import UsageError
from agent_evals.core.models import Location
from agent_evals.files.disk import MAX_DEPTH

MAX_ALIASED_VALUES = 5_000_000

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]{0,99})",
    "float": r"-?((0|[1-9][0-9]{0,99})(\.[0-9]+)?|\.[0-9]+)"
    r"([eE][-+]?[0-9]{1,2}|e[-+][0-3][0-9]{2})?",
    "merge": r"<<",
}
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not getattr(node, "merged", False):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: Any) -> None:
        node.merged = True  # from here on, a repeated key is an override
        super().flatten_mapping(node)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that we or another YAML reader would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None
        )


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


@dataclass(frozen=True)
class Document:
    """Parsed YAML, with the nodes that tell which line a value is on."""

    name: str
    data: Any
    root: yaml.Node | None

    def node(self, location: Location) -> tuple[yaml.Node | None, int]:
        """Return the node at a location, and the line of its deepest part that exists."""
        node, line = self.root, 0
        for part in location:
            if (
                isinstance(node, yaml.SequenceNode)
                and isinstance(part, int)
                and part < len(node.value)
            ):
                mark = node = node.value[part]
            elif isinstance(node, yaml.MappingNode) and (
                pairs := [pair for pair in node.value if pair[0].value == part]
            ):
                mark, node = pairs[-1]
            else:
                return None, line + 1
            line = mark.start_mark.line
        return node, line + 1

    def place(self, *location: str | int) -> str:
        return f"{self.name}:{self.node(location)[1]}"


def parse_yaml(
    text: str, name: str, prepare: Callable[[yaml.Node], None] | None = None
) -> Document:
    """Parse YAML. `prepare` may change the nodes' tags first. Raises UsageError."""
    try:
        _check_size(text, name)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root and prepare:
            prepare(root)
        return Document(name, root and loader.construct_document(root), root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = (
            f" ({error.context}, from line {error.context_mark.line + 1})"
            if error.context_mark
            else ""
        )
        raise UsageError(f"{name}:{line}: not valid YAML: {error.problem}{began}") from None
    except UsageError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{name}: not valid YAML: {error}") from None


def _check_size(text: str, name: str) -> None:
    """Refuse deep nesting and alias bombs, before anything is built."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    total = aliased = 0
    for event in yaml.parse(text, _Loader):
        place = f"{name}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias inside itself never ends
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size = 1 + len(event.value) // 100
            total += size
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            aliased += sizes.get(event.anchor, 0)
        if len(open_nodes) > MAX_DEPTH:
            raise UsageError(f"{place}: nested more than {MAX_DEPTH} levels deep")
        if aliased > MAX_ALIASED_VALUES:
            raise UsageError(
                f"{place}: its aliases expand to more than {MAX_ALIASED_VALUES:,} values"
            )
