"""Make a trial's config, context, store and checkpointer.

The world's values override the case's, which override the suite's. In a LangGraph project, as on
the server, the context's values are also in `configurable`, and the other way round.
"""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, get_origin, get_type_hints
from uuid import NAMESPACE_URL, uuid4, uuid5

from langchain_core.messages import convert_to_messages
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict  # that of `typing` does not know its TypedDict

from agent_evals.adapters import private
from agent_evals.adapters.live.answers import is_message
from agent_evals.adapters.protocol import Options, Project, world_arguments
from agent_evals.adapters.stage import StageFault
from agent_evals.core.case import Case
from agent_evals.core.errors import UsageError, unknown
from agent_evals.core.values import SCALARS
from agent_evals.runtime.secret_patterns import MASK
from agent_evals.runtime.threads import call, enter


def copy_containers(value: Any) -> Any:
    """Copy the containers, so that an agent which edits its input cannot spoil the next trial."""
    if isinstance(value, dict):
        return {key: copy_containers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copy_containers(item) for item in value]
    return copy(value) if is_message(value) else value


def as_declared(value: Any, kind: Any) -> Any:
    """Return JSON data as the objects that its type declares, or as it is if it does not fit."""
    if isinstance(value, dict) and value.keys() == {private.OVERWRITE_KEY}:
        return {key: as_declared(inner, kind) for key, inner in value.items()}
    with suppress(Exception):  # pydantic cannot build every type
        if isinstance(value, list) and "langchain_core.messages" in str(kind):
            return convert_to_messages(value)
        made = TypeAdapter(kind).validate_python(value) if _is_data(value) else value
        return value if _is_data(made) else made
    return value


def _is_data(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_data(item) for key, item in value.items())
    return all(map(_is_data, value)) if type(value) is list else type(value) in SCALARS


def _unmasked(own: Any, base: Any) -> Any:
    """Return a case's settings without the masked secrets for which the suite has a value."""
    if not isinstance(own, dict):
        return own
    held = base if isinstance(base, Mapping) else getattr(base, "__dict__", {})
    is_masked = {key for key, value in own.items() if isinstance(value, str) and MASK in value}
    return {
        k: _unmasked(v, held.get(k)) for k, v in own.items() if k not in is_masked or k not in held
    }


def config_of(options: Options, case: Case) -> dict[str, Any]:
    layers = (
        copy_containers(options.config),
        _unmasked(copy_containers(case.config), options.config),
        world_arguments(case).get("config"),
    )
    config: dict[str, Any] = dict(merge_configs(*layers))
    configurable = config["configurable"] = dict(config.get("configurable", {}))
    # A thread that two trials shared would let one see the other's conversation.
    named = configurable.get("thread_id") or config.get("thread_id")
    config.pop("thread_id", None)
    configurable["thread_id"] = f"{named}-{uuid4()}" if named else str(uuid4())
    return config


def context_of(options: Options, case: Case) -> Any:
    base = options.context if case.context else copy_containers(options.context)
    own = _overridden(base, _unmasked(copy_containers(case.context), base))
    of_world = world_arguments(case).get("context")
    if of_world is None or isinstance(of_world, dict):
        return _overridden(own, of_world) if of_world else own
    return _overridden(of_world, own if isinstance(own, dict) else case.context)


def _overridden(base: Any, extra: dict[str, Any] | None) -> Any:
    if base is None or not extra:
        return extra if base is None else base
    if isinstance(base, BaseModel):
        return base.model_copy(update=extra)
    if dataclasses.is_dataclass(base) and not isinstance(base, type):
        return dataclasses.replace(base, **extra)
    return {**base, **extra}


def unknown_context_key(
    key: str, known: Collection[str], options: Options, case: Case
) -> UsageError:
    """Return the error for a key, naming the suite or the case, whichever set it."""
    is_agents = isinstance(options.context, dict) and key in options.context
    where = "the `context` of the agent or variant" if is_agents else case.origin
    return UsageError(f"{where}: {unknown('context key', key, known)}")


_USER_KEY = "langgraph_auth_user"


def check_user(project: Project, options: Options, case: Case) -> None:
    """Refuse to guess the user of a graph that always has one when it is deployed."""
    if project.has_auth and _USER_KEY not in config_of(options, case)["configurable"]:
        raise UsageError(
            "the project has `auth`, which only a server applies. Say who is signed in: give "
            f"the agent or each case `config: {{configurable: {{{_USER_KEY}: "
            "{identity: kim}}}`, with `null` for the user if the graph never reads it"
        )


class _User(dict[str, Any]):
    """A signed-in user whose fields are both items and attributes, as on the server."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class _Store(InMemoryStore):
    """A store that accepts a time to live, as a server's does. Nothing expires in a trial."""

    supports_ttl = True


@dataclass(frozen=True)
class GraphResources:
    config: dict[str, Any]
    context: Any
    store: BaseStore
    serializer: SerializerProtocol  # for a checkpointer, if the trial turns out to need one


async def make_resources(
    options: Options, case: Case, project: Project | None, exits: AsyncExitStack
) -> GraphResources:
    config, context = config_of(options, case), context_of(options, case)
    if project is None:
        return GraphResources(config, context, _Store(), _CopyingSerializer())
    configurable = config["configurable"]
    user = configurable.pop(_USER_KEY, None)
    if isinstance(user, Mapping):
        defaults = {"is_authenticated": True, "permissions": []}
        user = _User(defaults | {"display_name": user.get("identity")} | {**user})
    if context is None or isinstance(context, dict):  # the server shows each in the other
        context = {k: v for k, v in configurable.items() if k != "thread_id"} | (context or {})
        configurable |= context
    ids = {
        "graph_id": project.graph_id,
        "assistant_id": str(uuid5(NAMESPACE_URL, project.graph_id)),
        "run_id": str(uuid4()),
        "user_id": "",
    }
    signed_in = {_USER_KEY: user, "langgraph_auth_user_id": getattr(user, "identity", user or "")}
    config["configurable"] = ids | signed_in | configurable
    config["metadata"] = ids | config.get("metadata", {})
    store = project.store or _Store(index=project.index)
    if not isinstance(store, BaseStore):
        store = await enter(await call(store), exits)
    return GraphResources(config, context, store, JsonPlusSerializer(pickle_fallback=True))


class _CopyingSerializer:
    """A serializer that only copies, since a graph that is not served may hold any object."""

    def __init__(self) -> None:
        self._kept: dict[str, Any] = {}

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        key = str(id(copy := [copy_containers(obj)]))
        self._kept[key] = copy
        return "kept", key.encode()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return copy_containers(self._kept[data[1].decode()][0])


def context_fields(schema: Any) -> dict[str, bool] | None:
    """Return whether each key of a context schema is required, or None if it takes any key."""
    schema = get_origin(schema) or schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        fields = {
            about.alias or name: about.is_required() for name, about in schema.model_fields.items()
        }
        return None if schema.model_config.get("extra") == "allow" else fields
    if dataclasses.is_dataclass(schema):
        return {
            about.name: about.default is about.default_factory is dataclasses.MISSING
            for about in dataclasses.fields(schema)
            if about.init
        }
    return None


def context_keys(schema: Any) -> set[str] | None:
    """Return the names under which a context schema takes values, or None if it takes any."""
    if is_typeddict(schema):
        return set(schema.__annotations__)
    if (fields := context_fields(schema)) is None:
        return None
    settings = getattr(schema, "model_config", {})
    by_name = settings.get("populate_by_name") or settings.get("validate_by_name")
    return {*fields, *(schema.model_fields if by_name else ())}


def fitted_context(context: Any, schema: Any, mirrored: Collection[str]) -> Any:
    """Return the context to pass to a graph. An empty mapping gets the schema's defaults.

    `mirrored` are the keys that came from `configurable`. Those that the schema lacks are dropped.
    """
    fields = context_fields(schema)
    if context is None:
        has_defaults = is_typeddict(schema) if fields is None else not any(fields.values())
        return {} if has_defaults else None
    if isinstance(context, dict) and fields is not None:
        known = context_keys(schema) or ()
        context = {k: v for k, v in context.items() if k in known or k not in mirrored}
        is_dataclass = dataclasses.is_dataclass(schema)  # pydantic also takes a field's other names
        if missing := [
            k for k, needed in fields.items() if needed and k not in context and is_dataclass
        ]:
            raise StageFault(f"the context lacks {missing[0]!r}; give it in the agent's `context`")
    if isinstance(context, dict) and dataclasses.is_dataclass(schema):  # it converts no field
        with suppress(NameError):  # a type that was imported only for checking
            kinds = get_type_hints(schema)
            return {key: as_declared(value, kinds.get(key)) for key, value in context.items()}
    return context
