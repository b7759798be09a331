"""Name, compare and copy the items of a LangGraph store."""

import json
from contextlib import suppress
from copy import copy
from inspect import unwrap
from typing import Any

from langgraph.store.base import GetOp, Item, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from agent_evals.core.values import digest

ItemPath = tuple[str, ...]  # an item's namespace, then its key


def path_of(item: Any) -> ItemPath:
    """Return the path of an item, or of an operation on one."""
    return (*item.namespace, item.key)


def content_of(value: Any) -> str | None:
    """Return a digest, or None if the value is not JSON, as each database stores that its way."""
    try:
        return digest(json.loads(json.dumps(value, allow_nan=False), parse_int=float))
    except (TypeError, ValueError):
        return None


def is_same(value: Any, other: Any) -> bool:
    content = content_of(value)
    return content is not None and content == content_of(other)


def would_show(read: Op, path: ItemPath, value: Any) -> bool:
    """Return whether a read would show this item, if the store held no other."""
    if value is None:
        return False
    if isinstance(read, GetOp):
        return path_of(read) == path
    if isinstance(read, SearchOp):
        if path[:-1][: len(read.namespace_prefix)] != tuple(read.namespace_prefix):
            return False
        # A database reads a dotted key as a path into the value, and InMemoryStore does not.
        wanted = {key: each for key, each in (read.filter or {}).items() if "." not in key}
        read = SearchOp((), wanted)
    elif isinstance(read, ListNamespacesOp):
        read = read._replace(offset=0)
    store, batch = InMemoryStore(), unwrap(InMemoryStore.batch)  # as no patch is to see this
    batch(store, [PutOp(path[:-1], path[-1], value)])
    with suppress(TypeError, ValueError):  # a comparison that only the database can make
        return bool(batch(store, [read])[0])
    return True


def copied(value: Any) -> Any:
    """Copy tables, items and the containers in their values. Other objects are shared."""
    if isinstance(value, dict):
        table = copy(value)  # first, as another trial may add to the original meanwhile
        table.update({key: copied(each) for key, each in table.items()})
        return table
    if isinstance(value, Item):
        item = copy(value)
        item.value = copied(value.value)
        return item
    if isinstance(value, list) and not (value and isinstance(value[0], float)):  # not a vector
        return list(map(copied, value))
    return copy(value) if isinstance(value, list | set) else value
