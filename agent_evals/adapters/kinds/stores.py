"""A graph's store, here or on a server."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result, SearchOp

from agent_evals.adapters.protocol import Store, Visibility
from agent_evals.runtime.threads import call

_PAGE = 1000

_Place = tuple[tuple[str, ...], str]  # an item's namespace and key

# For each store that outlives its trials, the trial that last wrote or deleted each item.
_writers = WeakKeyDictionary[BaseStore, dict[_Place, object]]()


class WatchedStore(BaseStore):
    """A trial's view of a shared store. Reading what another trial wrote is a fault of the test."""

    def __init__(self, store: BaseStore, sight: Visibility) -> None:
        self._store, self._sight, self._trial = store, sight, object()
        self._writers = _writers.setdefault(store, {})
        self.supports_ttl, self.ttl_config = store.supports_ttl, store.ttl_config

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_store"), name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = self._note_writes(ops)
        return self._note_reads(ops, self._store.batch(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = self._note_writes(ops)
        return self._note_reads(ops, await self._store.abatch(ops))

    def _note_writes(self, ops: Iterable[Op]) -> list[Op]:
        ops = list(ops)
        self._writers |= {(op.namespace, op.key): self._trial for op in ops if type(op) is PutOp}
        return ops

    def _note_reads(self, ops: list[Op], results: list[Any]) -> list[Result]:
        for op, result in zip(ops, results, strict=True):
            read = result if isinstance(op, SearchOp) else [op] if isinstance(op, GetOp) else []
            for item in read:
                if self._writers.get((item.namespace, item.key), self._trial) is not self._trial:
                    self._sight.fault = (
                        f"the agent read {'/'.join((*item.namespace, item.key))}, which another "
                        f"trial changed in the graph's {type(self._store).__name__}; compile the "
                        "graph with an InMemoryStore or with none, or give each trial its own keys"
                    )
        return results


class LocalStore(Store):
    def __init__(self, store: BaseStore, *, is_async: bool, is_shared: bool) -> None:
        self.shared_as = type(store).__name__ if is_shared else None
        self._writers = _writers.get(store, {}) if is_shared else {}
        self._search = store.asearch if is_async else store.search
        self._put = store.aput if is_async else store.put
        self._delete = store.adelete if is_async else store.delete

    async def items(self, namespace: str) -> dict[str, Any]:
        labels, found = tuple(namespace.split("/")), list[Any]()
        while page := await call(self._search, labels, limit=_PAGE, offset=len(found)):
            found += page
        return {item.key: item.value for item in found if item.namespace == labels}

    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        labels = tuple(namespace.split("/"))
        if value is None:
            await call(self._delete, labels, key)
        else:
            await call(self._put, labels, key, value)
        self._writers.pop((labels, key), None)  # the test has set it, or has put it back


class ServerStore(Store):
    def __init__(self, client: Any) -> None:
        self.shared_as, self._store = str(client.http.client.base_url), client.store

    async def items(self, namespace: str) -> dict[str, Any]:
        labels, found, search = namespace.split("/"), list[Any](), self._store.search_items
        while page := (await call(search, labels, limit=_PAGE, offset=len(found)))["items"]:
            found += page
        return {item["key"]: item["value"] for item in found if item["namespace"] == labels}

    async def put(self, namespace: str, key: str, value: dict[str, Any] | None) -> None:
        if value is None:
            await call(self._store.delete_item, namespace.split("/"), key)
        else:
            await call(self._store.put_item, namespace.split("/"), key, value)
